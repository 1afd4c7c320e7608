"""`decode score`."""

import click

from stage2_decode.answers.api import score_results
from stage2_decode.answers.rules import RULES
from stage2_decode.cli.options import format_option
from stage2_decode.display.scores import show_scores


@click.command("score")
@click.argument("answers", type=click.Path())
@click.option(
    "--data",
    multiple=True,
    metavar="DATA",
    help="The questions that were answered: a file or a built-in name. An MME results file needs none.",
)
@click.option(
    "--rule",
    type=click.Choice(list(RULES)),
    default="strict",
    show_default=True,
    help="How free text is read as yes or no.",
)
@format_option
def command(answers: str, data: tuple[str, ...], rule: str, format: str) -> None:
    """Score an answer file that other code wrote."""
    click.echo(show_scores(score_results(answers, data, rule), format))
