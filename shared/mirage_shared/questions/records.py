"""A row of a question or answer file, whatever its format, and the usual names of its columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError

# In each, an earlier name wins. `text` and `answer` mean different things in different files, so come last.
ID = ("question_id", "questionid", "qid", "id", "index")
IMAGE = ("image", "image_path", "image_name", "image_file", "file_name", "filename", "image_source")
QUESTION = ("question", "query", "prompt", "text")
LABEL = ("label", "truth", "ground_truth", "gt", "gt_answer", "answer")
RESPONSE = ("response", "prediction", "pred", "output", "model_answer", "text", "answer")
CATEGORY = ("category",)
CAPTIONED = ("image_id", "caption")
KNOWN = frozenset(ID + IMAGE + QUESTION + LABEL + RESPONSE + CATEGORY + CAPTIONED)


class OtherContentError(MirageError):
    """The file holds no rows of the kind wanted. In a folder, such a file is passed over."""


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """`Question ID` as `question_id`."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def excerpt(value: object) -> str:
    """A value from a file, quoted and short enough for a message."""
    shown = repr(value)
    return shown if len(shown) <= 120 else shown[:117] + "..."


@dataclass(frozen=True, slots=True)
class Record:
    file: Path
    place: str  # "line 7" or "row 7"
    cells: Mapping[str, Any]  # by `column_name`

    def error(self, problem: str) -> MirageError:
        return MirageError(f"{self.file}, {self.place}: {problem}")

    def column(self, names: Sequence[str]) -> str | None:
        """The first of `names` that this row has."""
        return next(filter(self.cells.__contains__, names), None)

    def require(self, what: str, names: Sequence[str]) -> str:
        if found := self.column(names):
            return found
        raise self.error(
            f"there is no {what} among the columns {excerpt(', '.join(self.cells))}. "
            f"Name it with --column {what}=NAME, or call it {', '.join(names[:-1])} or {names[-1]}."
        )

    def text(self, column: str | None) -> str:
        """A cell as written; empty if there is none."""
        value = self.cells.get(column) if column else None
        if isinstance(value, dict | list | bytes):
            raise self.error(f"{column} must be a single text or number, not {excerpt(value)}.")
        return "" if value is None else str(value)

    @property
    def id(self) -> str:
        # Spreadsheets and data frames write 7 as 7.0.
        text = self.text(self.column(ID)).strip()
        return re.sub(r"^(\d+)\.0+$", r"\1", text) if "." in text else text


def named_row(path: Path, place: str, value: Any) -> Record:
    if not isinstance(value, dict):
        raise OtherContentError(
            f"{path}, {place}: a row must be an object with named fields: {excerpt(value)}."
        )
    return Record(path, place, {column_name(key): cell for key, cell in value.items()})
