"""The `extract` command."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar

import click
from click.core import ParameterSource

import stage1_extract as library
from mirage_shared.errors import MirageError
from mirage_shared.stopping import Program

Command = TypeVar("Command", bound=Callable[..., Any])


def _require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise MirageError(
            'Stage 1 is not installed. In a clone of mirage-audit, run: pip install ".[extract]"'
        )


def _run_options(command: Command) -> Command:
    option = click.option
    for add in reversed(
        [
            option(
                "--model", metavar="SETUP", help="A built-in name, a hub id or a folder: llava7b:pixels=pad."
            ),
            option("--data", multiple=True, metavar="DATA", help="A built-in name, a file or NAME=FILE."),
            option("--images", multiple=True, metavar="DIR", help="Where the images are."),
            option("--cache", default="cache", metavar="DIR", show_default=True),
            option(
                "--condition",
                multiple=True,
                metavar="VARIANT",
                help="Such as noised:step=500. Default: noised, icd, sid and pba. clean is always included.",
            ),
            option("--preset", metavar="NAME", help="A released code's settings: mirage, vcd or sid."),
            option("--instruction", metavar="TEXT", help="Follows each question, in place of the model's."),
            option("--system", metavar="TEXT", help="The system text, in place of the model's."),
            option("--revision", metavar="REV", help="A hub model's branch, tag or commit."),
            option("--dtype", default="auto", help="auto, float32, float16 or bfloat16."),
            option("--device", default="auto", help="auto, cpu, mps, cuda or cuda:N."),
            option("--limit-images", type=int, metavar="N", help="Only the first N images of each data."),
            option("--skip-missing", is_flag=True, help="Leave out images that are missing or unreadable."),
            option("--plugin", multiple=True, metavar="FILE", help="A Python file with your own conditions."),
        ]
    ):
        command = add(command)
    return command


def _require_run(options: dict[str, Any]) -> None:
    _require("torch", "transformers", "PIL", "accelerate")
    if not options["model"] or not options["data"]:
        raise MirageError("Give --model and --data, as in: extract --model smolvlm --data sample")


@click.group(cls=Program, invoke_without_command=True)
@_run_options
@click.option("--shard", metavar="I/N", help="Do the I-th of N shares of the images, counting from 0.")
@click.pass_context
def main(context: click.Context, /, **options: Any) -> None:
    """Run a vision-language model once under each condition, and cache its answer-position logits.

    Run it again to resume: only what is missing is computed. --data, --images, --condition and --plugin
    may repeat.
    """
    if name := context.invoked_subcommand:
        for key in options:
            if context.get_parameter_source(key) is ParameterSource.COMMANDLINE:
                raise MirageError(f"--{key.replace('_', '-')} stands before `{name}`. Put options after it.")
        return
    _require_run(options)
    done = library.extract(**options)
    click.echo(f"{done.model}: computed {done.computed:,} rows; {done.reused:,} were already cached.")


@main.command()
@click.option("--data", multiple=True, default=["pope"], metavar="DATA", show_default=True)
@click.option("--images", multiple=True, metavar="DIR", help="Images that you have. The rest are fetched.")
@click.option("--no-images", is_flag=True, help="Only the question files.")
@click.option("--mirror", metavar="URL", help="Download from here. Default: $MIRAGE_MIRROR.")
def fetch(data: tuple[str, ...], images: tuple[str, ...], no_images: bool, mirror: str | None) -> None:
    """Download POPE's question files, RePOPE, and the images that they need."""
    _require("pooch", "PIL")
    click.echo(f"The data is in {library.fetch(data, images=False if no_images else images, mirror=mirror)}")


@main.command()
@click.argument("annotations")
@click.option("--out", required=True, metavar="DIR", help="Where to write the three question files.")
@click.option("--name", help="Their common name. Default: the annotation file's.")
@click.option("--limit-images", type=int, default=500, metavar="N", show_default=True)
@click.option("--per-image", type=int, default=3, show_default=True, help="Yes questions, and as many no.")
@click.option("--seed", type=int, default=0, show_default=True)
def questions(annotations: str, out: str, **options: Any) -> None:
    """Build POPE's random, popular and adversarial splits from COCO-format ANNOTATIONS."""
    for path in library.build_questions(annotations, out, **options):
        click.echo(path)


@main.command()
@_run_options
@click.option("--questions", type=click.IntRange(1), default=8, show_default=True, help="How many to try.")
def verify(**options: Any) -> None:
    """Hold `decode` to the model's own `generate`, on some cached questions.

    Give the options that you gave to `extract`. The exit status is 1 if an answer differs by more than
    rounding explains.
    """
    _require_run(options)
    results = library.verify(**options)
    width = max(len("decoder"), *(len(result.decoder) for result in results)) + 2
    click.echo(f"{'decoder':<{width}}agrees with decode  near ties  first token decides  example")
    for r in results:
        agreed, decided = f"{r.agreed}/{r.questions}", f"{r.first_token_decides}/{r.questions}"
        click.echo(f"{r.decoder:<{width}}{agreed:>18}  {r.near_ties:>9}  {decided:>19}  {r.example!r}")
    if any(result.agreed + result.near_ties < result.questions for result in results):
        raise MirageError(
            "generate and decode disagree beyond rounding. Do not use this cache, and report it."
        )


@main.command("list")
@click.option("--plugin", multiple=True, metavar="FILE", help="A Python file with your own conditions.")
def list_names(plugin: tuple[str, ...]) -> None:
    """Show the models, data, conditions and presets, with their default settings."""
    _require("torch", "transformers", "PIL")
    from stage1_extract.catalogue import catalogue

    click.echo(catalogue(plugin))
