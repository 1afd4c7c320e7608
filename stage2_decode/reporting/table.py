"""A table, for the page, for LaTeX and for CSV."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from stage2_decode.auditing.cells import Record
from stage2_decode.display.tables import latex_text, printable, render


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Record], str]
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    """The CSV has every field of the records, unrounded. The other two have `columns`, by data."""

    stem: str
    title: str
    columns: Sequence[Column]
    records: Sequence[Record]
    notes: Sequence[str] = ()

    @property
    def shown(self) -> list[Column]:
        """The columns that are not empty."""
        return [column for column in self.columns if any(map(column.cell, self.records))]

    def groups(self) -> list[tuple[str, list[list[str]]]]:
        """Each data's name and size, and its rows of cells."""
        shown = self.shown
        return [
            (heading, [[column.cell(record) for column in shown] for record in records])
            for heading, records in groupby(self.records, describe)
        ]

    def csv(self) -> str:
        return render(self.records, "csv") + "\n"

    def latex(self) -> str:
        shown = self.shown
        lines = [f"% {printable(line)}" for line in (f"{self.title}. Needs booktabs.", *self.notes)]
        lines += [r"\begin{tabular}{" + "".join("r" if c.numeric else "l" for c in shown) + "}", r"\toprule"]
        lines.append(" & ".join(latex_text(column.title) for column in shown) + r" \\")
        for heading, rows in self.groups():
            lines += [r"\midrule", rf"\multicolumn{{{len(shown)}}}{{l}}{{\emph{{{latex_text(heading)}}}}} \\"]
            lines += [" & ".join(map(_latex_cell, row, shown)) + r" \\" for row in rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def describe(record: Record) -> str:
    """A data's name, with how much of it the numbers cover."""
    covered = f", {min(record['coverage'], 0.999):.1%} covered" if record["coverage"] < 1 else ""
    return f"{record['data']} ({record['n']:,} questions{covered})"


def _latex_cell(text: str, column: Column) -> str:
    return re.sub(r"[-+]", r"$\g<0>$", latex_text(text)) if column.numeric else latex_text(text)
