"""What `decode` prints: its records, with the notes that a reader needs."""

import heapq
from collections import defaultdict

from stage2_decode.display.tables import render
from stage2_decode.scoring.results import Record

_LARGE, _BEST = 25, 10  # a table shows the best of a sweep that has more settings than this


def summarise(records: list[Record], format: str) -> str:
    notes = []
    if any(record["strategy"] == "sample" for record in records):
        notes.append(
            "Sampled scores are exact expectations. Precision and F1 are those of the expected counts."
        )
    if any("seeds" in record for record in records):
        notes.append("Each mean and sd (standard deviation) is over that many seeds' real draws.")
    if "select" in records[0]:
        notes.append("Settings were picked on half of the images. These scores are on the other half.")
    if format == "table" and len(best := _best(records)) < len(records):
        notes.append(
            f"These are each sweep's {_BEST} most accurate settings, of {len(records):,} rows in all; "
            "--format csv prints every row. The best of many is optimistic: --select accuracy scores it on "
            "other images."
        )
        records = best
    return render(records, format, notes=notes)


def _best(records: list[Record]) -> list[Record]:
    sweeps: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        key = [record.get(name) for name in ("model", "data", "decoder", "condition", "strategy", "category")]
        sweeps[tuple(key)].append(record)
    if all(len(sweep) <= _LARGE for sweep in sweeps.values()):
        return records
    return [
        record
        for sweep in sweeps.values()
        for record in (
            sweep if len(sweep) <= _LARGE else heapq.nlargest(_BEST, sweep, lambda r: r["accuracy"])
        )
    ]
