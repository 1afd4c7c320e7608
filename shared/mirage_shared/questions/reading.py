"""Records as questions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from mirage_shared.errors import MirageError, log
from mirage_shared.questions import amber
from mirage_shared.questions.benchmarks import MME_SUBTASKS, benchmark_of
from mirage_shared.questions.built_in import SPLITS
from mirage_shared.questions.formats import read_records
from mirage_shared.questions.images import Images
from mirage_shared.questions.records import IMAGE, LABEL, QUESTION, Record, excerpt
from mirage_shared.questions.rows import Data, Question

MAX_QUESTION = 4000  # characters

_LABELS = {"yes": "yes", "true": "yes", "1": "yes", "no": "no", "false": "no", "0": "no"}


def read_data(name: str, path: Path, annotations: Path | None = None) -> list[Data]:
    """One Data or, where the file mixes POPE's splits, one for each: `<name>-random` and so on."""
    records = read_records(path)
    first = next(records)
    rows: Iterator[Record] = chain([first], records)
    if annotations or ("query" in first.cells and not first.column(LABEL)):
        rows = amber.labelled(rows, annotations or amber.find_annotations(path))
    questions = _mark_mme(_questions(rows))
    if not questions:
        raise MirageError(f"{path} has no yes/no questions. For AMBER, name query_discriminative.json.")
    if benchmark_of(question.category for question in questions) == "mme" and (odd := _unpaired(questions)):
        log.warning(f"{path}: MME asks two questions of an image, and {excerpt(odd[0])} lacks one.")
    folder = path if path.is_dir() else path.parent
    return [Data(name + suffix, part, folder) for suffix, part in _by_split(path, questions).items()]


def as_label(text: str) -> str | None:
    return _LABELS.get(text.strip().removesuffix(".0").rstrip(".").lower())  # data frames write 1 as 1.0


def _columns(first: Record) -> tuple[str, str]:
    """The question's and the label's. They are chosen once, so that a gap is never filled from another."""
    question, label = first.require("question", QUESTION), first.require("label", LABEL)
    first.require("image", IMAGE)
    if question == "prompt" and label == "answer" and "text" in first.cells:
        raise first.error("this is a model's answer, with no label. Give the question file as the data.")
    return question, label


def _questions(records: Iterator[Record]) -> list[Question]:
    images, questions = Images(), []
    for number, record in enumerate(records, 1):
        if number == 1:
            text_column, label_column = _columns(record)
            has_ids = bool(record.id)
        text, label = record.text(text_column), record.text(label_column)
        if not text.strip():
            raise record.error(f"its {text_column} is empty. Write the question there, or remove the row.")
        if len(text) > MAX_QUESTION:
            raise record.error(f"the question is over the limit of {MAX_QUESTION:,} characters. Shorten it.")
        if not (truth := as_label(label)):
            raise record.error(f"its {label_column} is {excerpt(label)}. Make it yes or no.")
        if has_ids != bool(record.id):
            raise record.error("some rows have an id and some have none. Give one to all, or to none.")
        image, content = images.read(record)
        category = record.text("category").strip() or None
        question = Question(record.id or str(number), image, text, truth, category, content)
        try:
            f"{question.id}{image}{text}{category}".encode()
        except UnicodeError:
            raise record.error("it holds half of a \\u escape pair, which is not text. Mend it.") from None
        questions.append(question)
    for index, question in enumerate(questions):
        if question.image_bytes is None and question.image in images.by_row_id:
            image, content = images.by_row_id[question.image]
            questions[index] = replace(question, image=image, image_bytes=content)
    return questions


def _unpaired(questions: list[Question]) -> list[str]:
    """The images with an odd number of questions in some category."""
    counts = Counter((row.category, row.image) for row in questions)
    return [image for (_, image), count in counts.items() if count % 2]


def _mark_mme(questions: list[Question]) -> list[Question]:
    """lmms-lab's and VLMEvalKit's copies of MME give the bare subtask as the category."""
    if not all((question.category or "").lower() in MME_SUBTASKS for question in questions):
        return questions
    if _unpaired(questions):
        return questions
    if not any("yes or no" in question.text.lower() for question in questions):
        return questions
    return [replace(question, category=f"mme/{question.category}".lower()) for question in questions]


def splits_in(category: str | None) -> list[str]:
    """The POPE splits that a category names. VLMEvalKit joins a row's splits by commas."""
    named = [part.strip() for part in (category or "").lower().split(",")]
    return [split for split in SPLITS if split in named] if set(named) <= set(SPLITS) else []


def _by_split(path: Path, questions: list[Question]) -> dict[str, list[Question]]:
    splits_of = {category: splits_in(category) for category in {row.category for row in questions}}
    named = [split for split in SPLITS if any(split in splits for splits in splits_of.values())]
    if len(named) < 2:
        return {"": questions}
    if odd := next((row for row in questions if not splits_of[row.category]), None):
        raise MirageError(
            f"{path} mixes POPE's splits, and question {excerpt(odd.id)} is in none: its category is "
            f"{excerpt(odd.category or '')}. Make it random, popular or adversarial."
        )
    return {
        f"-{split}": [replace(row, category=split) for row in questions if split in splits_of[row.category]]
        for split in named
    }
