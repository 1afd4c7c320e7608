"""How large a file may be. Each limit is checked before the rows are read, so that a refusal is quick."""

import zipfile
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from mirage_shared.errors import MirageError

MAX_WHOLE_BYTES = 256 * 2**20  # JSON, and a workbook once unpacked, are held whole
MAX_FILE_BYTES = 8 * 2**30  # the other formats are streamed, and may embed images
MAX_LINE = 64 * 2**20
MAX_LINES = 10_000_000  # of a table, whose rows may be empty or span several
MAX_ROWS = 1_000_000
MAX_VALUES = 5_000_000  # in one JSON object. An old lmms-eval log is a single object.

_BLOCK = 2**22
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{}[,'))


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise MirageError(f"{path} is {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB. Split it.")


def check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise MirageError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Split it.")


def check_table(path: Path, rows: Iterable[object]) -> None:
    """Counts `rows`, the bare rows of a text file, if it has enough lines to hold too many."""
    lines = 0
    with path.open("rb") as file:
        for block in _blocks(file):
            lines += block.count(b"\n") or block.count(b"\r")
            if lines > MAX_LINES:
                raise MirageError(
                    f"{path} has more than {MAX_LINES:,} lines. The limit is {MAX_ROWS:,} rows. Split it."
                )
    if lines > MAX_ROWS:
        check_rows(path, sum(1 for _ in islice(rows, MAX_ROWS + 1)))


def check_json(path: Path) -> None:
    """Counts the outermost objects, and the values in each, from the punctuation outside the strings."""
    rows = depth = quotes = values = 0
    escape = b""
    with path.open("rb") as file:
        for block in _blocks(file):
            block = (escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" if block.endswith(b"\\") else b""
            marks = np.frombuffer(block.translate(None, _NOT_STRUCTURE), np.uint8)
            is_quote = marks == ord('"')
            marks = marks[~is_quote & (np.logical_xor.accumulate(is_quote) == quotes % 2)]
            quotes += int(np.count_nonzero(is_quote))
            braces = np.flatnonzero(marks >= ord("{"))
            steps = np.where(marks[braces] == ord("{"), 1, -1)
            starts = braces[(steps == 1) & (depth + steps.cumsum() == 1)]
            sizes = np.diff(starts, prepend=-values, append=len(marks))
            rows, depth, values = rows + len(starts), depth + int(steps.sum()), int(sizes[-1])
            check_rows(path, rows)
            if sizes.max() > MAX_VALUES:
                raise MirageError(
                    f"{path} has more than {MAX_VALUES:,} values in one place, the limit. "
                    f"Write one object for each row, and at most {MAX_ROWS:,} rows."
                )


def check_workbook(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WHOLE_BYTES:
            raise MirageError(
                f"{path} unpacks to {size >> 20:,} MiB, over the limit of {MAX_WHOLE_BYTES >> 20:,} MiB. "
                "Split it, or save it as CSV."
            )
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as sheet:  # an empty row has no closing tag, and one is the header
                    check_rows(path, sum(block.count(b"</row>") for block in _blocks(sheet)) - 1)


def _blocks(file: IO[bytes]) -> Iterable[bytes]:
    return iter(partial(file.read, _BLOCK), b"")
