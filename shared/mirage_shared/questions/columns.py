"""`--column ROLE=NAME`: which column holds what, where a file does not use the usual names."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import click

from mirage_shared.errors import MirageError, unknown
from mirage_shared.questions.records import LABEL, Record, column_name, excerpt

# A named column is renamed to the usual name that wins over all others.
_USUAL = {"id": "question_id"}
QUESTION_ROLES = ("id", "image", "question", "label", "category")
ROLES = (*QUESTION_ROLES, "response", "margin")
_EXCLUSIVE = ("question", "label", "response")  # such a column serves no second role
_ONLY_LABELS = {*LABEL, "target"} - {"answer"}
_ABSENT = object()

Named = Mapping[str, str] | Iterable[str] | None  # {"label": "gold"}, or ["label=gold"]

column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    help=f"The column that holds a role, in the files that have it. Roles: {', '.join(ROLES)}.",
)


class Columns:
    """The named columns of one command. Its files differ, so each takes only the names that it has.

    Leaving the outermost `with` block is an error if no file had one of them, since a typo would go unseen.
    """

    def __init__(self, given: Named = None) -> None:
        if isinstance(given, Mapping):
            given = [f"{role}={name}" for role, name in given.items()]
        self.named: dict[str, str] = {}
        self._depth = 0
        self._found: set[str] = set()
        self._headings: dict[str, None] = {}
        for text in [given] if isinstance(given, str) else given or ():
            role, _, name = map(column_name, text.partition("="))
            if not name:
                raise MirageError(f"--column takes ROLE=NAME, such as response=output, not {excerpt(text)}.")
            if role not in ROLES:
                raise unknown("--column role", role, ROLES)
            if self.named.setdefault(role, name) != name:
                raise MirageError(f"--column names two columns as the {role}. Keep one.")
        if (response := self.named.get("response")) and response in (self.named.get("label"), *_ONLY_LABELS):
            raise MirageError(
                f"--column response={response} would score the labels against themselves. "
                "Name the column that the model wrote."
            )

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._depth -= 1
        unused = [f"{role}={name}" for role, name in self.named.items() if role not in self._found]
        if unused and not failure and not self._depth:
            known = f"The columns are {excerpt(', '.join(self._headings))}." if self._headings else ""
            raise MirageError(
                f"--column {unused[0]} fits no file that was read. {known or 'Name a file, or leave it out.'}"
            )

    def rename(self, records: Iterable[Record], roles: Collection[str] = ROLES) -> Iterator[Record]:
        """One file's rows under the usual names. Its first row decides, so a gap is never filled."""
        here: dict[str, str] | None = None
        for record in records:
            if here is None:
                wanted = {role: name for role, name in self.named.items() if role in roles}
                here = {role: name for role, name in wanted.items() if _cell(record, name) is not _ABSENT}
                self._found.update(here)
                self._headings |= dict.fromkeys(record.cells)
                taken = {name for role, name in here.items() if role in _EXCLUSIVE}
            if here:
                cells = {name: cell for name, cell in record.cells.items() if name not in taken}
                for role, name in here.items():
                    cells[_USUAL.get(role, role)] = None if (cell := _cell(record, name)) is _ABSENT else cell
                record = replace(record, cells=cells)
            yield record


def _cell(record: Record, name: str) -> Any:
    """A name with dots reaches into nested objects: `result.text`."""
    if name in record.cells:
        return record.cells[name]
    value: Any = record.cells
    for part in name.split("."):
        if not isinstance(value, Mapping):
            return _ABSENT
        value = {column_name(key): cell for key, cell in value.items()}.get(part, _ABSENT)
    return value
