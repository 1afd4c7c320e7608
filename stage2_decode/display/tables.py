"""A table, and its text for a terminal, for Markdown and for LaTeX. Users' text stays text in each."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Generic, TypeVar

Row = TypeVar("Row")

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, these would be read as part of the \\ before them
)


class Bold(str):
    """A cell that stands out. A terminal marks it with a star."""


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], str]
    numeric: bool = True
    over: str = ""  # a title that it shares with its neighbours


@dataclass(frozen=True)
class Table(Generic[Row]):
    columns: Sequence[Column[Row]]  # the first names each row
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    heading: Callable[[Row], str] = lambda row: ""  # neighbouring rows with one heading stand under it

    @cached_property
    def shown(self) -> list[Column[Row]]:
        """The columns that are not empty."""
        return [column for column in self.columns if any(map(column.cell, self.rows))]

    def groups(self) -> list[tuple[str, list[list[str]]]]:
        """Each heading, and its rows of cells."""
        return [
            (heading, [[column.cell(row) for column in self.shown] for row in rows])
            for heading, rows in groupby(self.rows, self.heading)
        ]

    def text(self, format: str) -> str:
        return {"table": self._terminal, "markdown": self._markdown, "latex": self._latex}[format]()

    def _terminal(self) -> str:
        blocks = [
            "\n".join(filter(None, [paragraph(heading), *self._fitted(rows)]))
            for heading, rows in self.groups()
        ]
        return "\n\n".join([*blocks, *map(paragraph, self.notes)])

    def _fitted(self, rows: list[list[str]]) -> list[str]:
        """The columns that do not fit the terminal follow below, again with the rows' names."""
        from tabulate import SEPARATING_LINE, tabulate

        def lines(places: list[int]) -> str:
            columns = [self.shown[place] for place in places]
            over = [[printable(c.over) for c in columns]] * any(c.over for c in columns)
            body = [["*" * isinstance(row[p], Bold) + printable(row[p]) for p in places] for row in rows]
            cells = [*over, [printable(c.title) for c in columns], SEPARATING_LINE, *body]
            align = ["right" if column.numeric else "left" for column in columns]
            return "\n".join(tabulate(cells, colalign=align, disable_numparse=True).split("\n")[1:-1])

        pieces, left = [], list(range(1, len(self.shown)))
        while left or not pieces:
            count = len(left)
            while max(map(len, (piece := lines([0, *left[:count]])).split("\n"))) > width() and count > 1:
                count -= 1
            pieces.append(piece)
            del left[:count]
        return pieces

    def _markdown(self) -> str:
        def escaped(text: str) -> str:
            safe = re.sub(r"[\\`*\[\]<>|&~$]|(?<![a-z0-9])_|_(?![a-z0-9])", r"\\\g<0>", printable(text))
            return f"**{safe}**" if isinstance(text, Bold) else safe

        rows = [[escaped(f"{column.over} {column.title}".strip()) for column in self.shown]]
        rows.append(["---:" if column.numeric else "---" for column in self.shown])
        for heading, cells in self.groups():
            rows += [[f"*{escaped(heading)}*", *[""] * (len(self.shown) - 1)]] * bool(heading)
            rows += [list(map(escaped, row)) for row in cells]
        return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *map(escaped, self.notes)])

    def _latex(self) -> str:
        def cell(text: str, column: Column[Row]) -> str:
            safe = re.sub(r"[-+]", r"$\g<0>$", latex_text(text)) if column.numeric else latex_text(text)
            return rf"\textbf{{{safe}}}" if isinstance(text, Bold) else safe

        shown = self.shown
        spans = [(over, len(list(of))) for over, of in groupby(column.over for column in shown)]
        lines = [r"\begin{tabular}{" + "".join("r" if c.numeric else "l" for c in shown) + "}", r"\toprule"]
        if any(over for over, _ in spans):
            lines.append(
                " & ".join(rf"\multicolumn{{{n}}}{{c}}{{{latex_text(o)}}}" for o, n in spans) + r" \\"
            )
        lines.append(" & ".join(latex_text(column.title) for column in shown) + r" \\")
        for heading, rows in self.groups():
            title = rf"\multicolumn{{{len(shown)}}}{{l}}{{\emph{{{latex_text(heading)}}}}} \\"
            lines += [r"\midrule", *[title] * bool(heading)]
            lines += [" & ".join(map(cell, row, shown)) + r" \\" for row in rows]
        return "\n".join(
            [*lines, r"\bottomrule", r"\end{tabular}", *(f"% {printable(n)}" for n in self.notes)]
        )


def width() -> int:
    """The terminal's. A file or a pipe has no edge."""
    return shutil.get_terminal_size((sys.maxsize, 0)).columns


def paragraph(text: str, indent: str = "") -> str:
    """Prose for the terminal. `indent` starts every line but the first."""
    return textwrap.fill(printable(text), min(width(), 100), subsequent_indent=indent, break_on_hyphens=False)


def printable(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def latex_text(text: str) -> str:
    return printable(text).translate(_LATEX)
