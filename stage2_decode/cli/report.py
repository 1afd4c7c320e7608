"""`decode report`."""

from pathlib import Path
from typing import Any

import click

from mirage_shared.questions.columns import column_option
from stage2_decode.cli.options import (
    cache_option,
    data_option,
    model_option,
    partial_option,
    plugin_option,
    preset_option,
)
from stage2_decode.reporting.api import report


@click.command("report")
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="DIR", help="The folder to write in."
)
@click.option(
    "--condition", multiple=True, metavar="VARIANT", help="A variant to read, as in noised:step=500."
)
@preset_option
@plugin_option
@cache_option
@model_option
@data_option
@column_option
@partial_option
def command(out: Path, **options: Any) -> None:
    """Write a page of verdicts, with tables and figures for a paper."""
    click.echo(report(out, **options))
