"""A file past a limit is refused before any of its rows is made."""

import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mirage_shared.errors import MirageError
from mirage_shared.questions import limits
from mirage_shared.questions.formats import read_records

ROW = {"image": "a.jpg", "question": 'Is "{it}" \\ [here]?', "label": "no"}


def workbook(path, count):
    book = openpyxl.Workbook()
    for row in [list(ROW), *[list(ROW.values())] * count]:
        book.active.append(row)
    book.save(path)


WRITERS = {
    "lines": lambda path, count: path.write_text((json.dumps(ROW | {"m": {}}) + "\n") * count),
    "array": lambda path, count: path.write_text(json.dumps([ROW] * count)),
    "logs": lambda path, count: path.write_text(json.dumps({"logs": [ROW] * count})),
    "csv": lambda path, count: path.write_text("image,text,label\n" + 'a,"b\nc",no\n,,\n' * count),
    "mme": lambda path, count: path.write_text("a.jpg\tIs it?\tNo\tNo,\nit is not.\n" * count),
    "parquet": lambda path, count: pq.write_table(pa.Table.from_pylist([ROW] * count), path),
    "workbook": workbook,
}


@pytest.mark.parametrize("format", WRITERS)
def test_rows(tmp_path, monkeypatch, format):
    monkeypatch.setattr(limits, "MAX_ROWS", 5)
    WRITERS[format](tmp_path / "q", 5)
    assert len(list(read_records(tmp_path / "q"))) == 5
    WRITERS[format](tmp_path / "q", 6)
    with pytest.raises(MirageError, match="more than 5 rows, the limit"):
        next(read_records(tmp_path / "q"))


@pytest.mark.parametrize(
    ("limit", "format", "message"),
    [
        ("MAX_VALUES", "logs", "values in one"),
        ("MAX_LINES", "csv", "lines"),
        ("MAX_WHOLE_BYTES", "workbook", "unpacks"),
    ],
)
def test_size(tmp_path, monkeypatch, limit, format, message):
    monkeypatch.setattr(limits, limit, 10)
    WRITERS[format](tmp_path / "q", 5)
    with pytest.raises(MirageError, match=message):
        next(read_records(tmp_path / "q"))


def test_json_is_counted_as_it_is_parsed_wherever_a_block_ends(tmp_path, monkeypatch):
    draw = random.Random(0)
    for _ in range(40):
        texts = ["".join(draw.choices('\\"{}[],a', k=6)) for _ in range(draw.randrange(1, 9))]
        (tmp_path / "q").write_text(json.dumps([{text: [{"a": text}]} for text in texts]))
        monkeypatch.setattr(limits, "_BLOCK", draw.randrange(3, 40))
        monkeypatch.setattr(limits, "MAX_ROWS", len(texts))
        limits.check_json(tmp_path / "q")
        monkeypatch.setattr(limits, "MAX_ROWS", len(texts) - 1)
        with pytest.raises(MirageError):
            limits.check_json(tmp_path / "q")
