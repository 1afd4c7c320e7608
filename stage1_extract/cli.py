"""The `extract` command."""

from collections.abc import Callable
from functools import reduce
from importlib.util import find_spec
from typing import Any, TypeVar

import click
from click.core import ParameterSource

import stage1_extract as library
from mirage_shared.decoders.flags import setting_options, settings_among
from mirage_shared.errors import MirageError
from mirage_shared.presets import PRESETS
from mirage_shared.questions.columns import column_option
from mirage_shared.stopping import Program

Command = TypeVar("Command", bound=Callable[..., Any])


def _require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise MirageError(
            'Stage 1 is not installed. In a clone of mirage-audit, run: pip install ".[extract]"'
        )


def _with(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


_option = click.option
_RUN = {
    "model": _option(
        "--model", metavar="SETUP", help="A built-in name, a hub id or a folder: llava7b:pixels=pad."
    ),
    "data": _option("--data", multiple=True, metavar="DATA", help="A built-in name, a file or NAME=FILE."),
    "columns": column_option,
    "images": _option("--images", multiple=True, metavar="DIR", help="Where the images are."),
    "cache": _option("--cache", default="cache", metavar="DIR", show_default=True),
    "condition": _option(
        "--condition",
        multiple=True,
        metavar="VARIANT",
        help="Such as noised:step=500. Default: noised, icd, sid and pba. clean is always included.",
    ),
    "preset": _option("--preset", metavar="NAME", help=f"A released code's settings: {', '.join(PRESETS)}."),
    "instruction": _option(
        "--instruction", metavar="TEXT", help="Follows each question, in place of the model's."
    ),
    "system": _option("--system", metavar="TEXT", help="The system text, in place of the model's."),
    "revision": _option("--revision", metavar="REV", help="A hub model's branch, tag or commit."),
    "dtype": _option("--dtype", default="auto", help="auto, float32, float16 or bfloat16."),
    "device": _option("--device", default="auto", help="auto, cpu, mps, cuda or cuda:N."),
    "limit": _option("--limit-images", type=int, metavar="N", help="Only the first N images of each data."),
    "skip": _option("--skip-missing", is_flag=True, help="Leave out images that are missing or unreadable."),
    "plugin": _option(
        "--plugin", multiple=True, metavar="FILE", help="A Python file with your own conditions."
    ),
}
_run_options = _with(*_RUN.values())
_shard_option = _option(
    "--shard", metavar="I/N", help="Do the I-th of N shares of the images, counting from 0."
)


def _require_run(options: dict[str, Any]) -> None:
    _require("torch", "transformers", "PIL", "accelerate")
    if not options["model"] or not options["data"]:
        raise MirageError("Give --model and --data, as in: extract --model smolvlm --data sample")


@click.group(cls=Program, invoke_without_command=True)
@_run_options
@_shard_option
@click.pass_context
def main(context: click.Context, /, **options: Any) -> None:
    """Run a vision-language model once under each condition, and cache its answer-position logits.

    Run it again to resume: only what is missing is computed. --data, --images, --condition and --plugin
    may repeat.
    """
    if name := context.invoked_subcommand:
        for option in context.command.params:
            if context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE:
                raise MirageError(f"{option.opts[0]} stands before `{name}`. Put options after it.")
        return
    _require_run(options)
    done = library.extract(**options)
    click.echo(f"{done.model}: computed {done.computed:,} rows; {done.reused:,} were already cached.")


_CAPTIONS = {name: option for name, option in _RUN.items() if name != "instruction"} | {
    "data": _option(
        "--data", multiple=True, metavar="DATA", help="chair, a folder of images, or question data."
    ),
    "condition": _option("--condition", multiple=True, metavar="VARIANT", help="Such as noised:step=500."),
    "plugin": _option("--plugin", multiple=True, metavar="FILE", help="Your own decoders and conditions."),
}


@main.command()
@_with(*_CAPTIONS.values())
@click.option(
    "--decoder", multiple=True, metavar="NAMES", help="Such as plain,vcd:alpha=0.5.  [default: plain]"
)
@_with(*setting_options)
@click.option("--prompt", metavar="TEXT", default="Please describe this image in detail.", show_default=True)
@click.option("--max-tokens", type=int, default=512, metavar="N", show_default=True)
@click.option("--strategy", multiple=True, metavar="greedy|sample", help="Or both.  [default: greedy]")
@click.option("--seeds", type=int, metavar="N", help="Sample N captions of each image.  [default: 1]")
@click.option(
    "--batch", type=int, metavar="N", help="The most streams at once.  [default: by the free memory]"
)
@_shard_option
def captions(**options: Any) -> None:
    """Caption images with each decoder, and cache the captions for `decode captions`.

    Run it again to resume. Several values of a setting make a sweep, and each writes captions of its own.
    """
    _require_run(options)
    settings, rest = settings_among(options)
    # With a closing underscore, a decoder's setting may have the name of an option.
    rest.update({f"{name}_": value for name, value in settings.items()})
    done = library.captions(**rest)
    click.echo(f"{done.model}: wrote {done.computed:,} captions; {done.reused:,} were already cached.")


@main.command()
@click.option("--data", multiple=True, default=["pope"], metavar="DATA", show_default=True)
@click.option("--images", multiple=True, metavar="DIR", help="Images that you have. The rest are fetched.")
@click.option("--no-images", is_flag=True, help="Only the question files.")
@click.option("--mirror", metavar="URL", help="Download from here. Default: $MIRAGE_MIRROR.")
def fetch(data: tuple[str, ...], images: tuple[str, ...], no_images: bool, mirror: str | None) -> None:
    """Download POPE's and RePOPE's questions or, for chair, COCO's annotations; and the images."""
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
