"""`decode audit`."""

from typing import Any

import click

from mirage_shared.errors import MirageError
from stage2_decode.auditing.cached import audit_records
from stage2_decode.auditing.summary import summarise, summarise_answers
from stage2_decode.cli.options import format_option, given, request_from, request_options
from stage2_decode.pipeline import resolve


def _one_file(context: click.Context, option: click.Parameter, files: tuple[str, ...]) -> str | None:
    if len(files) > 1:  # click would keep the last, and its score be taken for the first's
        raise MirageError(f"--{option.name} is given twice. Audit one pair of files at a time.")
    return files[0] if files else None


_ANSWERS: dict[str, Any] = {"metavar": "ANSWERS", "multiple": True, "callback": _one_file}


@click.command("audit")
@request_options
@click.option("--baseline", help="An answer file to compare with, in place of a cache.", **_ANSWERS)
@click.option("--candidate", help="The answer file that claims a gain over it.", **_ANSWERS)
@click.option(
    "--rule", metavar="strict|pope|vcd", help="How those files' free text is read.  [default: strict]"
)
@format_option
def command(
    baseline: str | None, candidate: str | None, rule: str | None, format: str, **options: Any
) -> None:
    """Is a decoder's gain real? Split it into its causes, and give a verdict.

    With --baseline, --candidate and --data, compare two answer files that other code wrote.
    """
    if baseline is None and candidate is None:
        if rule is not None:
            raise MirageError(
                "--rule applies only to answer files. Add --baseline and --candidate, or drop it."
            )
        request = request_from(options)
        click.echo(summarise(audit_records(resolve(request), request.seeds), format))
        return
    if baseline is None or candidate is None:
        raise MirageError("Two answer files are compared: give both --baseline and --candidate.")
    data = options.pop("data")
    for flag in given(options):
        raise MirageError(f"{flag} applies to cached logits, not to answer files. Leave it out.")
    from stage2_decode.auditing.answer_files import answer_records  # the readers are slow to import

    click.echo(summarise_answers(answer_records(baseline, candidate, data, rule or "strict"), format))
