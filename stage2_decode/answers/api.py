"""`score`: the usual metrics of an answer file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mirage_shared.errors import MirageError
from mirage_shared.questions.sources import load_data
from stage2_decode.answers.joining import Answered, join_answers
from stage2_decode.answers.reading import read_answers
from stage2_decode.display.tables import frame
from stage2_decode.plan.request import user_path
from stage2_decode.scoring.benchmarks import official_scores, rates

if TYPE_CHECKING:
    import polars as pl


def score(
    answers: str | Path, data: str | Path | Sequence[str | Path] | None = None, *, rule: str = "strict"
) -> "pl.DataFrame":
    """Score an answer file against `data`: a row for each data or, for MME and AMBER, each category.

    With no `data`, the file must hold its own questions and labels, as an MME results file does.
    `rule` says how free text is read: "strict", "pope" or "vcd".
    """
    return frame(score_records(answers, data, rule))


def score_records(
    answers: str | Path, data: str | Path | Sequence[str | Path] | None, rule: str
) -> list[dict[str, Any]]:
    file = user_path(answers)
    specs = [str(spec) for spec in ([data] if isinstance(data, str | Path) else data or [])]
    if not specs or any(user_path(spec).resolve() == file.resolve() for spec in specs):
        if not read_answers(file).has_labels:
            raise MirageError(
                f"{file} does not hold both responses and labels. Name its question file with --data."
            )
        specs = specs or [str(file.absolute())]
    joined = join_answers(file, load_data(specs), rule)
    return [record for answered in joined for record in _records(answered, file, rule)]


def _records(answered: Answered, file: Path, rule: str) -> Iterator[dict[str, Any]]:
    everything = answered.data.questions
    questions = [row for row, answer in zip(everything, answered.answers, strict=True) if answer]
    if not questions:
        return
    readings = np.array([answer for answer in answered.answers if answer])
    truth = np.array([question.label == "yes" for question in questions])
    p_yes, p_no = (readings == "yes").astype(float), (readings == "no").astype(float)
    categories, images = [row.category for row in questions], [row.image for row in questions]
    by_category = official_scores(categories, images, truth, p_yes, p_no)
    for category, scores in (by_category or {"": rates(truth, p_yes, p_no)}).items():
        yield {
            "model": answered.model or file.stem,
            "data": answered.data.name,
            **({"category": category} if category else {}),
            **dict.fromkeys(("decoder", "condition", "strategy")),  # an answer file does not say
            "rule": rule,
            "n": int(scores["n"]),
            "coverage": len(questions) / len(everything),
            **{name: float(value) for name, value in scores.items() if name != "n"},
        }
