"""A table of the report, with its files."""

from collections.abc import Sequence

from stage2_decode.auditing.cells import Record
from stage2_decode.display import tables
from stage2_decode.display.records import render

Column = tables.Column[Record]


class Table:
    """The CSV has every field of the records, unrounded. The page and LaTeX have `columns`, by data."""

    def __init__(
        self,
        stem: str,
        title: str,
        columns: Sequence[Column],
        records: Sequence[Record],
        notes: Sequence[str] = (),
    ) -> None:
        self.stem, self.title, self.notes, self.records = stem, title, notes, records
        self.table = tables.Table(columns, records, [f"{title}. Needs booktabs.", *notes], describe)
        self.shown, self.groups = self.table.shown, self.table.groups

    def csv(self) -> str:
        return render(self.records, "csv") + "\n"

    def latex(self) -> str:
        return self.table.text("latex") + "\n"


def describe(record: Record) -> str:
    """A data's name, with how much of it the numbers cover."""
    covered = f", {min(record['coverage'], 0.999):.1%} covered" if record["coverage"] < 1 else ""
    return f"{record['data']} ({record['n']:,} questions{covered})"
