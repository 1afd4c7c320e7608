"""The questions that each decoder fixed and broke, under greedy."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stage2_decode.auditing.cached import right
from stage2_decode.auditing.results import Record
from stage2_decode.plan.runs import Run
from stage2_decode.reporting.study import Study
from stage2_decode.reporting.table import Column, Table

ON_THE_PAGE = 50  # of each decoder, data and kind of change
_LENGTH = 200  # of a text on the page


def changes(study: Study) -> list[Record]:
    """By data and decoder. Those that plain decoding was surest of come first."""
    comparison, questions, plain = study.comparison, study.comparison.questions, study.comparison.plain()

    def said(run: Run) -> Any:
        yes, no = comparison.answers(run)
        return np.select([yes > 0.5, no > 0.5], ["yes", "no"], "other").tolist()

    margin, before, records = comparison.margin(plain), said(plain), []
    order = np.argsort(-np.abs(margin), kind="stable")
    for run in study.runs("greedy"):
        gained, after, label = right(comparison, run) - right(comparison, plain), said(run), study.label(run)
        for row in order[np.abs(gained[order]) > 0.5].tolist():
            asked = questions.rows[row]
            record = {
                "model": comparison.model,
                "data": study.name(questions.data[row]),
                "decoder": label,
                "change": "fixed" if gained[row] > 0 else "broken",
                "question_id": asked.id,
                "image": asked.image,
                "question": asked.question,
                "label": "yes" if questions.label[row] else "no",
                "plain": before[row],
                "answer": after[row],
                "plain_margin": float(margin[row]),
            }
            records.append((questions.data[row], record))
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]


def _kinds(records: Sequence[Record]) -> dict[tuple[str, str, str], list[Record]]:
    kinds = defaultdict(list)
    for record in records:
        kinds[record["decoder"], record["data"], record["change"]].append(record)
    return kinds


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def browser(records: Sequence[Record]) -> list[dict[str, Any]]:
    """What the page's script reads."""
    fields = ("question", "label", "plain", "answer", "image", "question_id")
    return [
        {
            "decoder": decoder,
            "data": data,
            "change": change,
            "count": len(of_kind),
            "rows": [
                [_clipped(record[name], _LENGTH) for name in fields] for record in of_kind[:ON_THE_PAGE]
            ],
        }
        for (decoder, data, change), of_kind in _kinds(records).items()
    ]


def examples(study: Study, records: Sequence[Record]) -> Table | None:
    """For a paper: the first that each decoder fixed, and the first that it broke."""
    first: dict[tuple[str, str], Record] = {}
    for record in sorted(records, key=lambda record: -abs(record["plain_margin"])):
        first.setdefault((record["decoder"], record["change"]), record)
    whole = study.audit[study.whole, study.plain("greedy")]
    size = {name: whole[name] for name in ("data", "n", "coverage")}

    def column(name: str) -> Column:
        return Column(name.capitalize(), lambda record: _clipped(record[name], 50), numeric=False)

    columns = list(map(column, ("decoder", "change", "image", "question", "answer")))
    rows = [record | {"asked_in": record["data"]} | size for _, record in sorted(first.items())]
    title = f"The surest answers that each decoder changed: {study.comparison.model}"
    return Table(study.file("changed-examples"), title, columns, rows) if rows else None
