"""The options that `decode` shares with its subcommands."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from mirage_shared.errors import MirageError
from mirage_shared.presets import PRESETS
from stage2_decode.display.records import FORMATS
from stage2_decode.plan.request import SELECTABLE, Request

Command = TypeVar("Command", bound=Callable[..., Any])

_SETTINGS = {
    "alpha": "The weight of the contrast.",
    "beta": "The constraint: keep tokens at least this share as likely as the best. 0 keeps all.",
    "tau": "How close yes and no must be for olm to say yes.",
    "lambda": "Use icd's formula as written, z - lambda z'.",
    "bias": "What the bias decoder adds to the yes logits.",
    "temperature": "For sampling.  [default: 1]",
    "top_k": "For sampling.  [default: 0, no limit]",
    "top_p": "For sampling.  [default: 1]",
}

cache_option = click.option(
    "--cache", type=click.Path(path_type=Path), default="cache", show_default=True, help="The cache's folder."
)
model_option = click.option("--model", multiple=True, metavar="SETUP", help="[default: each one cached]")
data_option = click.option(
    "--data",
    multiple=True,
    metavar="DATA",
    help="A cached name, or a question file with new labels. Repeatable.  [default: each one cached]",
)
preset_option = click.option("--preset", metavar="|".join(PRESETS), help="A released code's settings.")
plugin_option = click.option(
    "--plugin", multiple=True, metavar="FILE", help="A Python file of your own decoders."
)
partial_option = click.option("--allow-partial", is_flag=True, help="Use an unfinished extraction's rows.")
format_option = click.option("--format", type=click.Choice(FORMATS), default="table", show_default=True)

_REQUEST = [
    click.option("--decoder", multiple=True, metavar="NAMES", help="[default: all that the cache can serve]"),
    click.option("--strategy", multiple=True, metavar="greedy|sample", help="Or both.  [default: greedy]"),
    *(
        click.option(f"--{name.replace('_', '-')}", name, multiple=True, metavar="VALUES", help=text)
        for name, text in _SETTINGS.items()
    ),
    click.option("--set", multiple=True, metavar="NAME=VALUES", help="Any other setting of a decoder."),
    click.option("--seeds", type=int, metavar="N", help="Also sample N real draws, and give their spread."),
    click.option(
        "--select",
        metavar="|".join(SELECTABLE),
        help="Pick a sweep's best setting; score it on other images.",
    ),
    click.option(
        "--condition", multiple=True, metavar="VARIANT", help="The variant to read, as in noised:step=500."
    ),
    preset_option,
    plugin_option,
    cache_option,
    model_option,
    data_option,
    partial_option,
]


def request_options(command: Command) -> Command:
    for option in reversed(_REQUEST):
        command = option(command)
    return command


def request_from(options: Mapping[str, Any]) -> Request:
    """The request that the values of `request_options`, or of some of them, make."""
    rest = {name: value for name, value in options.items() if name not in (*_SETTINGS, "set")}
    settings = {name: ",".join(options[name]) for name in _SETTINGS if options.get(name)}
    for pair in options.get("set", ()):
        name, equals, value = (part.strip() for part in pair.partition("="))
        name = name.replace("-", "_").rstrip("_")
        if not (name and equals):
            raise MirageError(f"Write --set NAME=VALUE, not --set {pair}.")
        if name in settings:
            raise MirageError(f"{name} is given twice. To sweep it, give one list, as in 0.5,1.")
        settings[name] = value
    return replace(Request.of(**rest), settings=settings)


def given(options: Mapping[str, Any]) -> list[str]:
    """The flags, among `options`, that the user typed."""
    context = click.get_current_context()
    return [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name in options
        and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE
    ]
