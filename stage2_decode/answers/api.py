"""`score`: the usual metrics of an answer file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mirage_shared.errors import MirageError
from mirage_shared.questions.sources import load_data
from stage2_decode.answers.joining import Answered, join_answers
from stage2_decode.answers.reading import read_answers
from stage2_decode.display.records import frame
from stage2_decode.plan.request import user_path
from stage2_decode.scoring.benchmarks import scores_by_category
from stage2_decode.scoring.results import Extent, Method, Result, Scores

if TYPE_CHECKING:
    import polars as pl


def score(
    answers: str | Path, data: str | Path | Sequence[str | Path] | None = None, *, rule: str = "strict"
) -> "pl.DataFrame":
    """Score an answer file against `data`: a row for each data or, for MME and AMBER, each category.

    With no `data`, the file must hold its own questions and labels, as an MME results file does.
    `rule` says how free text is read: "strict", "pope" or "vcd".
    """
    return frame([result.record() for result in score_results(answers, data, rule)])


def score_results(
    answers: str | Path, data: str | Path | Sequence[str | Path] | None, rule: str
) -> list[Result]:
    file = user_path(answers)
    specs = [str(spec) for spec in ([data] if isinstance(data, str | Path) else data or [])]
    if not specs or any(user_path(spec).resolve() == file.resolve() for spec in specs):
        if not read_answers(file).has_labels:
            raise MirageError(
                f"{file} does not hold both responses and labels. Name its question file with --data."
            )
        specs = specs or [str(file.absolute())]
    joined = join_answers(file, load_data(specs), rule)
    return [result for answered in joined for result in _results(answered, file, rule)]


def _results(answered: Answered, file: Path, rule: str) -> Iterator[Result]:
    everything = answered.data.questions
    questions = [row for row, answer in zip(everything, answered.answers, strict=True) if answer]
    if not questions:
        return
    readings = np.array([answer for answer in answered.answers if answer])
    truth = np.array([question.label == "yes" for question in questions])
    p_yes, p_no = (readings == "yes").astype(float), (readings == "no").astype(float)
    categories, images = [row.category for row in questions], [row.image for row in questions]
    method = Method(answered.model or file.stem, settings={"rule": rule})
    for category, (n, scores) in scores_by_category(categories, images, truth, p_yes, p_no).items():
        extent = Extent(answered.data.name, n, len(questions) / len(everything), category)
        yield Result(method, extent, Scores(*map(float, scores.values())))
