"""JSON as records, whether its rows are lines, an array, or the `logs` of an old lmms-eval run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError
from mirage_shared.questions import limits
from mirage_shared.questions.records import Record, named_row

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def read_json(path: Path) -> Iterator[Record]:
    limits.check_size(path, path.stat().st_size, limits.MAX_WHOLE_BYTES)
    limits.check_json(path)
    for place, value in _values(path, path.read_text("utf-8-sig")):
        if isinstance(value, dict) and isinstance(logs := value.get("logs"), list):
            limits.check_rows(path, len(logs))
            yield from (named_row(path, f"row {number}", row) for number, row in enumerate(logs, 1))
        else:
            yield named_row(path, place, value)


def _values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Each outermost value and its place. An array is entered, so that one row is parsed at a time."""
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    row: int | None = None  # within an array
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        if text[start] == ("[" if row is None else "]"):
            row, end = 0 if row is None else None, start + 1
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _broken(path, line, error) from None
        row = None if row is None else row + 1
        yield f"row {row}" if row else f"line {line}", value
    if row is not None:
        raise _broken(path, line, "its array is never closed")


def _broken(path: Path, line: int, cause: object) -> MirageError:
    return MirageError(
        f"{path}, line {line}: the JSON that starts here is broken or cut off ({cause}). "
        "Mend or remove that row."
    )
