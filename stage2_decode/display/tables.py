"""Flat records as text, in each format, and as a frame."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

FORMATS = ("table", "json", "csv", "markdown", "latex")
FOR_READING = ("table", "markdown", "latex")

_SCORES = ("accuracy", "precision", "recall", "f1", "yes_rate", "other_rate")
RATES = (*_SCORES, "coverage", *(f"{name}_{of}" for name in _SCORES for of in ("mean", "sd")))

# Values at which a setting has no effect, and which a table therefore leaves out.
IDLE = [("temperature", 1), ("top_k", 0), ("top_p", 1), ("single_tokens", False)]

Records = Sequence[Mapping[str, Any]]

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as part of the \\ before them
    "*": "{*}",
}


def columns_of(records: Records) -> list[str]:
    """Every field. One that only some records have comes just before the field that follows it there."""
    columns: list[str] = []
    for fields in dict.fromkeys(map(tuple, records)):
        place = len(columns)
        for name in reversed(fields):
            if name in columns:
                place = min(place, columns.index(name))
            else:
                columns.insert(place, name)
    return columns


def frame(records: Records) -> "pl.DataFrame":
    import polars as pl  # it takes as long to import as a whole decode

    return pl.DataFrame({c: [record.get(c) for record in records] for c in columns_of(records)}, strict=False)


def render(
    records: Records, format: str, *, percent: Collection[str] = RATES, notes: Sequence[str] = ()
) -> str:
    """The fields in `percent` are fractions, which the formats for reading show as percentages."""
    if format == "json":
        # A record a line, in one call. JSON escapes the line breaks within a text, so these are all ours.
        return json.dumps(list(records), separators=(",\n", ": ")).replace(',\n"', ', "')
    if format == "csv":
        return _csv(records)
    if format == "table":
        return "\n\n".join([*_sections(records, percent), *(textwrap.fill(printable(n), 100) for n in notes)])
    columns = columns_of(records)
    rows = [columns, *([_cell(name, record.get(name), percent) for name in columns] for record in records)]
    right = [_is_numeric(records, name) for name in columns]
    return (_markdown if format == "markdown" else _latex)(rows, right, notes)


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def latex_text(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def csv_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _csv(records: Records) -> str:
    columns = []
    for name in columns_of(records):
        values = [record.get(name) for record in records]
        cells = {value: _csv_cell(value) for value in set(values)}  # a sweep repeats most values
        columns.append([name, *map(cells.__getitem__, values)])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue().removesuffix("\n")


def _csv_cell(value: Any) -> str:
    return csv_text(value) if isinstance(value, str) else "" if value is None else str(value)


def _cell(name: str, value: Any, percent: Collection[str]) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str):
        return printable(value)
    if name in percent:
        return f"{100 * value:z.1f}"
    return f"{value:.2f}" if name.startswith("mme_score") else f"{value:.10g}"


def _is_numeric(records: Records, name: str) -> bool:
    return not any(isinstance(record.get(name), str | bool) for record in records)


def _markdown(rows: list[list[str]], right: list[bool], notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![a-z0-9])_|_(?![a-z0-9])", r"\\\g<0>", printable(text))

    lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in rows]
    lines.insert(1, "| " + " | ".join("---:" if numeric else "---" for numeric in right) + " |")
    return "\n\n".join(["\n".join(lines), *map(escaped, notes)])


def _latex(rows: list[list[str]], right: list[bool], notes: Sequence[str]) -> str:
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in rows)
    begin = r"\begin{tabular}{" + "".join("r" if numeric else "l" for numeric in right) + "}"
    comments = (f"% {printable(note)}" for note in notes)
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", *comments]
    )


def _sections(records: Records, percent: Collection[str]) -> list[str]:
    """A table for each model and data, under a heading that holds what its rows share."""
    sections = []
    for (model, data), group in groupby(records, lambda record: (record.get("model"), record.get("data"))):
        rows = [_with_settings_joined(record) for record in group]
        heading, said = " on ".join(printable(name) for name in (model, data) if name), {"model", "data"}
        shared = {name: value for name, value in rows[0].items() if all(r.get(name) == value for r in rows)}
        if shared.get("strategy"):
            heading += f", {shared['strategy']}"
        if "n" in shared:
            heading += f": {shared['n']:,} questions"
        if "n" in shared and shared.get("coverage", 1) < 1:
            heading += f" ({min(shared['coverage'], 0.999):.1%} of the data is covered)"
        said |= shared.keys() & ({"strategy", "n", "coverage"} if "n" in shared else {"strategy"})
        columns = [
            c for c in columns_of(rows) if c not in said and any(r.get(c) not in (None, "") for r in rows)
        ]
        sections.append(heading.lstrip(":, ") + "\n" + _table(rows, columns, percent))
    return sections


def _with_settings_joined(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record's settings lie between `strategy` and `n`."""
    names, items = list(record), list(record.items())
    if "strategy" not in record or "n" not in record or names.index("n") < names.index("strategy"):
        return dict(record)
    start, end = names.index("strategy") + 1, names.index("n")
    shown = [
        (name, value) for name, value in items[start:end] if (name, value) not in IDLE and value is not None
    ]
    settings = " ".join(f"{name}={_cell(name, value, ())}" for name, value in shown)
    return dict([*items[:start], ("settings", settings), *items[end:]])


def _table(rows: Records, columns: list[str], percent: Collection[str]) -> str:
    from rich.cells import cell_len  # rich's own tables take longer to import than this takes to run

    cells = [[name.replace("_", " ") for name in columns]]
    cells += [[_cell(name, row.get(name), percent) for name in columns] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    right = [_is_numeric(rows, name) for name in columns]

    def padded(text: str, width: int, numeric: bool) -> str:
        space = " " * (width - cell_len(text))
        return space + text if numeric else text + space

    return "\n".join("  ".join(map(padded, row, widths, right)).rstrip() for row in cells)
