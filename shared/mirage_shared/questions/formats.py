"""Files as records. The format is told from the content, since JSON lines are often named `.json`."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from mirage_shared.errors import MirageError
from mirage_shared.questions.benchmarks import MME_SUBTASKS
from mirage_shared.questions.records import KNOWN, Record, column_name, excerpt

MAX_JSON_BYTES = 256 * 2**20  # JSON is read whole
MAX_FILE_BYTES = 8 * 2**30  # the other formats are streamed, and may embed images
MAX_LINE = 64 * 2**20
MAX_ROWS = 1_000_000

_TITLE_LINES = 20  # how far down a table's header may be
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")


def read_records(path: Path) -> Iterator[Record]:
    """The rows of a file or, in a folder, of its Parquet shards or MME subtasks. There is at least one."""
    count = 0
    try:
        for count, record in enumerate(_folder(path) if path.is_dir() else _file(path), 1):
            if count > MAX_ROWS:
                raise MirageError(f"{path} has more than {MAX_ROWS:,} rows, the limit. Split it.")
            yield record
    except OSError as error:
        raise MirageError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    except UnicodeError:
        raise MirageError(f"{path} is not UTF-8 text. Save it as UTF-8: JSON lines, CSV or TSV.") from None
    if not count:
        raise MirageError(f"{path} has no rows. Check that it is the right file, and was written whole.")


def _check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise MirageError(f"{path} is {size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB. Split it.")


def _file(path: Path) -> Iterator[Record]:
    if path.exists() and not path.is_file():
        raise MirageError(f"{path} is a pipe or a device. Save its content to a file, and name that.")
    _check_size(path, MAX_FILE_BYTES)
    with path.open("rb") as binary:
        start = binary.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"PAR1"):
        yield from _parquet(path)
    elif start.startswith(b"PK\x03\x04"):
        raise MirageError(f"{path} is a workbook or an archive. Save the table in it as UTF-8 CSV.")
    elif start.startswith((b"{", b"[")):
        yield from _json(path)
    elif start:
        with path.open(encoding="utf-8-sig") as file:
            yield from _table(path, file)


def _folder(path: Path) -> Iterator[Record]:
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    shards = [entry for entry in entries if entry.suffix == ".parquet"]
    subtasks = [entry for entry in entries if entry.stem.lower() in MME_SUBTASKS]
    files = shards or [entry for entry in subtasks if entry.suffix == ".txt"]
    if not files and not subtasks:
        raise MirageError(
            f"{path} is a folder with no Parquet files and no MME subtasks, such as existence.txt. "
            "Name a file in it."
        )
    for file in files:
        yield from _file(file)
    for subtask in [] if files else subtasks:  # MME as released: a text file for each image
        for file in sorted(subtask.rglob("[!.]*.txt")):
            with file.open(encoding="utf-8-sig") as text:
                lines = (f"{file.name}\t{line}" if line.strip() else "" for line in _lines(file, text))
                yield from _mme(file, lines, subtask.name)


def _parquet(path: Path) -> Iterator[Record]:
    import pyarrow as pa  # here, so that commands which read no Parquet start sooner
    import pyarrow.parquet as pq

    try:
        # Small batches: Parquet stores a repeated image once, and each row that is read gets a copy.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=32, use_threads=False)
            for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield _object(path, f"row {number}", row)
    except (pa.ArrowException, OSError) as error:
        raise MirageError(f"{path} is a damaged Parquet file ({error}). Download it again.") from None


def _object(path: Path, place: str, value: Any) -> Record:
    if not isinstance(value, dict):
        raise MirageError(f"{path}, {place}: a row must be an object with named fields: {excerpt(value)}.")
    return Record(path, place, {column_name(key): cell for key, cell in value.items()})


def _json(path: Path) -> Iterator[Record]:
    """One value after another: a row, an array of rows, or an old lmms-eval log with its rows in `logs`."""
    _check_size(path, MAX_JSON_BYTES)
    text, decoder = path.read_text("utf-8-sig"), json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise MirageError(
                f"{path}, line {line}: the JSON that starts here is broken or cut off ({error}). "
                "Mend or remove that row."
            ) from None
        rows = value.get("logs") if isinstance(value, dict) else value
        if isinstance(rows, list):
            yield from (_object(path, f"row {number}", row) for number, row in enumerate(rows, 1))
        else:
            yield _object(path, f"line {line}", value)


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise MirageError(f"{path}, line {number} is over the limit of {MAX_LINE >> 20} MiB. Shorten it.")
        if "\0" in line:
            raise UnicodeError
        yield line


def _table(path: Path, file: TextIO) -> Iterator[Record]:
    lines = _lines(path, file)
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in "\t,;|":
            header = [column_name(cell.strip().strip('"')) for cell in line[:4096].split(separator)]
            if len(KNOWN.intersection(header)) >= 2:
                yield from _delimited(path, lines, separator, header, number)
                return
        if _mme_cells(line):
            file.seek(0)
            yield from _mme(path, _lines(path, file), path.stem)
            return
    raise MirageError(
        f"{path} is not JSON, Parquet or an MME file, and its first {_TITLE_LINES} lines hold no header. "
        "Give it one, such as image,question,label for questions, or question_id,response for answers."
    )


def _delimited(
    path: Path, lines: Iterator[str], separator: str, header: list[str], header_line: int
) -> Iterator[Record]:
    for name in KNOWN.intersection(header):
        if header.count(name) > 1:
            raise MirageError(f"{path}, line {header_line}: two columns are named {name}. Keep one.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    place = f"line {header_line + 1}"
    try:
        for cells in reader:
            record = Record(path, place, dict(zip(header, cells, strict=False)))
            place = f"line {header_line + reader.line_num + 1}"
            is_header = all(cell.lower() == name for name, cell in record.cells.items() if name in KNOWN)
            if not any(map(str.strip, cells)) or (is_header and len(cells) == len(header)):
                continue
            if any(map(str.strip, cells[len(header) :])):
                raise record.error(
                    f"it has {len(cells)} cells and the header has {len(header)}. "
                    f"Put quotes around text that holds {separator!r}."
                )
            yield record
    except csv.Error as error:
        raise MirageError(
            f"{path}, {place}: a quote is misplaced or never closed ({error}). "
            "Put quotes around the whole cell, and double those inside it."
        ) from None


def _mme_cells(line: str) -> dict[str, str] | None:
    """MME has no header and no quoting, but a spreadsheet may have put quotes around a whole cell."""
    cells = [
        cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
        for cell in line.rstrip("\n").split("\t", 3)
    ]
    if [cell.strip().lower() in ("yes", "no") for cell in cells[1:3]] != [False, True]:
        return None
    return dict(zip(("image", "question", "label", "response"), cells, strict=False))


def _mme(path: Path, lines: Iterator[str], subtask: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if cells := _mme_cells(line):
            yield Record(path, f"line {number}", cells | {"category": f"mme/{subtask.lower()}"})
        elif line.strip():
            raise MirageError(
                f"{path}, line {number}: an MME line is an image, a question, Yes or No, and perhaps a "
                f"response, between tabs, not {excerpt(line)}. Remove it, or join it to its row."
            )
