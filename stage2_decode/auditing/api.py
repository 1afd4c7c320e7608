"""`audit` and `audit_answers`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stage2_decode.auditing.cached import audit_records
from stage2_decode.display.records import frame
from stage2_decode.pipeline import resolve
from stage2_decode.plan.request import Decoders, Request

if TYPE_CHECKING:
    import polars as pl


def audit(decoder: Decoders = None, **options: Any) -> "pl.DataFrame":
    """Split each decoder's gain over plain decoding into its causes, and give a verdict.

    It takes the arguments of `decode`. There is a row for each model, data, decoder and setting, and a
    pooled one where there are several data.
    """
    request = Request.of(decoder, **options)
    return frame(audit_records(resolve(request), request.seeds))


def audit_answers(
    baseline: str | Path,
    candidate: str | Path,
    data: str | Path | Sequence[str | Path],
    *,
    rule: str = "strict",
) -> "pl.DataFrame":
    """Compare two answer files on the questions of `data` that both answer.

    `rule` says how free text is read: "strict", "pope" or "vcd".
    """
    from stage2_decode.auditing.answer_files import answer_records  # the readers are slow to import

    specs = [data] if isinstance(data, str | Path) else data
    return frame(answer_records(baseline, candidate, [str(spec) for spec in specs], rule))
