"""MME's text files, which have no header and no quoting."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from mirage_shared.errors import MirageError
from mirage_shared.questions.records import Record, excerpt

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_OPENS_A_ROW = re.compile(r'"?[^\t]+\.(txt|jpe?g|png)"?\t', re.IGNORECASE)


def mme_cells(line: str) -> dict[str, str] | None:
    """A spreadsheet may have put quotes around a whole cell."""
    cells = [
        cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
        for cell in line.rstrip("\n").split("\t", 3)
    ]
    if [cell.strip().lower() in ("yes", "no") for cell in cells[1:3]] != [False, True]:
        return None
    return dict(zip(("image", "question", "label", "response"), cells, strict=False))


def read_mme(path: Path, lines: Iterable[str], subtask: str) -> Iterator[Record]:
    """Scripts write a response with its line breaks, so a line that opens no row continues the last."""
    place, row = "", list[str]()
    answered = False

    def finished() -> Iterator[Record]:
        if cells := mme_cells("".join(row[:1]) + "".join(row[1:]).rstrip()):
            yield Record(path, place, cells | {"category": f"mme/{subtask.lower()}"})

    for number, line in enumerate(lines, 1):
        if cells := mme_cells(line):
            yield from finished()
            place, row, answered = f"line {number}", [line], "response" in cells
        elif answered and not _OPENS_A_ROW.match(line):
            row.append(line)
        elif line.strip():
            raise MirageError(
                f"{path}, line {number}: an MME line is an image, a question, Yes or No, and perhaps a "
                f"response, between tabs, not {excerpt(line)}. Remove it, or join it to its row."
            )
    yield from finished()
