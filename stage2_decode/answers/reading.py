"""The rows of an answer file."""

import re
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError
from mirage_shared.questions.formats import read_records
from mirage_shared.questions.images import image_name
from mirage_shared.questions.reading import as_label
from mirage_shared.questions.records import KNOWN, LABEL, QUESTION, RESPONSE, Record, column_name, excerpt

_OPENING = re.compile(r"\W*(yes|no)\b", re.IGNORECASE)
_CODED = ("0", "1", "0.0", "1.0", "false", "true")


@dataclass(frozen=True, slots=True, eq=False)
class Answer:
    """A response, and whatever the file says of the question that it answers. The unsaid is empty."""

    place: str
    response: str
    id: str
    prompt: str
    image: str
    category: str
    label: str | None  # the file's own


@dataclass(frozen=True)
class AnswerFile:
    path: Path
    answers: list[Answer]
    model: str | None
    has_labels: bool  # in a column of their own
    may_be_labels: bool  # the responses are in `answer`, where question files keep their labels


def read_answers(path: Path) -> AnswerFile:
    records = map(_flatten, read_records(path))
    head = list(islice(records, 20))
    response, prompt = _columns(head)
    label = head[0].column(LABEL)
    has_labels = label not in (None, "answer") or (label == "answer" and response not in ("answer", "text"))
    rivals = _unknown_answers(head) if response == label else []
    answers, models = [], set()
    for record in chain(head, records):
        if record.cells.get(response) is None:
            raise record.error(f"it has no {response}. Remove the row, to score the file as partial.")
        for rival in rivals:
            if _opening(record.cells.get(rival)) != _opening(record.cells[response]):
                raise record.error(
                    f"`answer` and {excerpt(rival)} both hold answers, and differ. "
                    "Name the model's column `response`, or the true one `label`."
                )
        models.add(record.text("model_id"))
        about = record.id, record.text(prompt), image_name(record), record.text("category")
        truth = as_label(str(record.cells.get(label))) if label and has_labels else None
        answers.append(Answer(record.place, record.text(response), *about, truth))
    if not any(answer.response.strip() for answer in answers):
        raise MirageError(f"{path}: every {response} is empty. Check that the model's run wrote its answers.")
    if len(models) > 1:
        raise MirageError(f"{path} has more than one model_id. Put each model's answers in its own file.")
    if all(answer.response.strip().lower() in _CODED for answer in answers):
        answers = [replace(answer, response=str(as_label(answer.response))) for answer in answers]
    return AnswerFile(path, answers, models.pop() or None, has_labels, may_be_labels=response == label)


def _columns(head: list[Record]) -> tuple[str, str | None]:
    """The response's and the question's. `text` is a response in some files and the question in others."""
    first = head[0]
    prompt = first.column(QUESTION)
    if prompt == "text" and 2 * sum("?" in record.text("text") for record in head) <= len(head):
        prompt = None
    # A row copied from POPE keeps its question in `text`, even when the full prompt is put beside it.
    copied = all("?" in (text := row.text("text").strip()) and text in row.text(prompt) for row in head)
    responses = [name for name in RESPONSE if name != prompt and not (name == "text" and copied)]
    if not first.column(responses) and first.column(LABEL):
        raise first.error(
            "this is a question with its label, and no model's response. Give the question file to --data, "
            f"or add a column named {', '.join(responses[:-1])} or {responses[-1]}."
        )
    return first.require("response", responses), prompt


def _opening(cell: object) -> str | None:
    found = _OPENING.match(cell) if isinstance(cell, str) else None
    return found[1].lower() if found else None


def _unknown_answers(head: list[Record]) -> list[str]:
    """Columns of no usual name that mostly say yes or no. Beside one, `answer` may well be the label."""
    unknown = [name for name in head[0].cells if name not in KNOWN]
    return [name for name in unknown if 2 * sum(bool(_opening(r.cells.get(name))) for r in head) > len(head)]


def _flatten(record: Record) -> Record:
    """An lmms-eval sample as a plain row. Its `doc.answer` and `target` are labels, never responses."""
    column = record.column(("filtered_resps", "resps"))
    if column is None:
        return record
    response: Any = record.cells[column]
    while isinstance(response, list) and len(response) == 1:
        response = response[0]
    cells = {"index": record.cells.get("doc_id"), "prompt": record.cells.get("input")}
    if isinstance(doc := record.cells.get("doc"), dict):
        cells |= {column_name(key): cell for key, cell in doc.items()}
    return replace(record, cells=cells | {"response": response})
