"""AMBER keeps its labels in a second file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mirage_shared.errors import MirageError, log
from mirage_shared.questions.benchmarks import AMBER_TYPES
from mirage_shared.questions.formats import read_records
from mirage_shared.questions.records import Record, excerpt


def find_annotations(queries: Path) -> Path:
    """Beside the queries or, as in AMBER's repository, one folder up."""
    for folder in queries.absolute().parents[:2]:
        if (folder / "annotations.json").is_file():
            return folder / "annotations.json"
    raise MirageError(
        f"{queries} holds queries with no labels. Add a label column or, for AMBER, name its annotations "
        f"too: {queries}+PATH/annotations.json"
    )


def labelled(queries: Iterable[Record], annotations: Path) -> Iterator[Record]:
    """The yes/no queries, each with its label and category."""
    by_id: dict[str, Record] = {}
    for annotation in read_records(annotations):
        if by_id.setdefault(annotation.id, annotation) is not annotation or not annotation.id:
            raise annotation.error("its id is missing or repeated. Use AMBER's annotations.json unchanged.")
    generative = 0
    for query in queries:
        if query.id not in by_id:
            raise query.error(
                f"{annotations} has no id {excerpt(query.id)}. Name these queries' annotations."
            )
        kind = by_id[query.id].text("type")
        if kind == "generative":
            generative += 1
        elif kind in AMBER_TYPES:
            label = by_id[query.id].text("truth")
            yield replace(query, cells={**query.cells, "label": label, "category": AMBER_TYPES[kind]})
        else:
            raise by_id[query.id].error(
                f"{excerpt(kind)} is not a type of AMBER's. Use its annotations.json."
            )
    if generative:
        log.warning(f"Left out {generative:,} of AMBER's queries, which ask for a description.")
