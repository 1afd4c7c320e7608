"""The flags that set decoders' settings, in both stages' commands."""

from collections.abc import Mapping
from typing import Any

import click

from mirage_shared.errors import MirageError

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

setting_options = [
    *(
        click.option(f"--{name.replace('_', '-')}", name, multiple=True, metavar="VALUES", help=text)
        for name, text in _SETTINGS.items()
    ),
    click.option("--set", multiple=True, metavar="NAME=VALUES", help="Any other setting of a decoder."),
]


def settings_among(options: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """The settings that the values of `setting_options` give, and the other options."""
    settings = {name: ",".join(options[name]) for name in _SETTINGS if options.get(name)}
    for pair in options.get("set", ()):
        name, equals, value = (part.strip() for part in pair.partition("="))
        name = name.replace("-", "_").rstrip("_")
        if not (name and equals):
            raise MirageError(f"Write --set NAME=VALUE, not --set {pair}.")
        if name in settings:
            raise MirageError(f"{name} is given twice. To sweep it, give one list, as in 0.5,1.")
        settings[name] = value
    return settings, {name: value for name, value in options.items() if name not in (*_SETTINGS, "set")}
