"""The rows of an answer file."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shared.errors import MirageError
from shared.questions.formats import read_records
from shared.questions.images import image_name
from shared.questions.reading import as_label
from shared.questions.records import LABEL, QUESTION, RESPONSE, Record, column_name


@dataclass(frozen=True, slots=True, eq=False)
class Answer:
    """A response, and whatever the file says of the question that it answers. The unsaid is empty."""

    place: str
    response: str
    id: str
    prompt: str
    image: str
    category: str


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
    answers, models = [], set()
    for record in chain(head, records):
        if record.cells.get(response) is None:
            raise record.error(f"it has no {response}. Remove the row, to score the file as partial.")
        models.add(record.text("model_id"))
        about = record.id, record.text(prompt), image_name(record), record.text("category")
        answers.append(Answer(record.place, record.text(response), *about))
    if not any(answer.response.strip() for answer in answers):
        raise MirageError(f"{path}: every {response} is empty. Check that the model's run wrote its answers.")
    if len(models) > 1:
        raise MirageError(f"{path} has more than one model_id. Put each model's answers in its own file.")
    if all(answer.response.strip().lower() in ("0", "1", "false", "true") for answer in answers):
        answers = [replace(answer, response=str(as_label(answer.response))) for answer in answers]
    label = head[0].column(LABEL)
    has_labels = label not in (None, "answer") or (label == "answer" and response not in ("answer", "text"))
    return AnswerFile(path, answers, models.pop() or None, has_labels, may_be_labels=response == label)


def _columns(head: list[Record]) -> tuple[str, str | None]:
    """The response's and the question's. `text` is a response in some files and the question in others."""
    first = head[0]
    prompt = first.column(QUESTION)
    if prompt == "text" and 2 * sum("?" in record.text("text") for record in head) <= len(head):
        prompt = None
    responses = [name for name in RESPONSE if name != prompt]
    if not first.column(responses) and first.column(LABEL):
        raise first.error(
            "this is a question with its label, and no model's response. Give the question file to --data, "
            f"or add a column named {', '.join(responses[:-1])} or {responses[-1]}."
        )
    return first.require("response", responses), prompt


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
