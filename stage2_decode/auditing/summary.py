"""What `decode audit` prints."""

import heapq
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from stage2_decode.auditing.cells import (
    FLIPS,
    INTERVALS,
    Record,
    interval,
    p_value,
    percent,
    settings,
    signed,
)
from stage2_decode.auditing.split import TERMS
from stage2_decode.display.records import FOR_READING, render
from stage2_decode.display.tables import printable

WIDTH = 100
_LARGE, _BEST = 25, 10  # a terminal shows the best of a sweep that has more settings than this


def summarise(records: Sequence[Record], format: str) -> str:
    if format not in FOR_READING:
        return render(records, format)
    notes = [INTERVALS]
    if len(records) > 1:
        notes.append(f"Each p has Holm's correction over all {len(records):,} rows.")
    if any(record["strategy"] == "sample" for record in records):
        notes.append(
            "Sampled gains are exact expectations. The flips and the verdicts are of greedy answers."
        )
    if "select" in records[0]:
        notes.append("Settings were picked on half of the images. This audit is of the other half.")
    if format != "table":
        said = [
            f"{_titled(r['decoder'], r)} on {r['data']}, {r['strategy']}: {r['sentence']}" for r in records
        ]
        return render([_flat(record) for record in records], format, notes=[*said, *notes])
    shown = [
        record
        for sweep in _grouped(records, "model", "data", "strategy", "decoder", "condition")
        for record in _best(sweep)
    ]
    if len(shown) < len(records):
        notes.append(f"Only each sweep's {_BEST} largest gains are shown. --format csv prints every row.")
    blocks = map(_block, _grouped(shown, "model", "data", "strategy", "n"))
    return "\n\n".join([*blocks, textwrap.fill(" ".join(notes), WIDTH)])


def _grouped(records: Iterable[Record], *names: str) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[name] for name in names)].append(record)
    return list(groups.values())


def _best(sweep: list[Record]) -> list[Record]:
    return sweep if len(sweep) <= _LARGE else heapq.nlargest(_BEST, sweep, lambda record: record["gain"])


def _flat(record: Record) -> Record:
    names = list(record)
    return {
        **{name: record[name] for name in names[: names.index("accuracy") + 1]},
        **{name: interval(record, name) for name in ("gain", *TERMS, "within_change")},
        **{name: record[name] for name in FLIPS},
        "p_value": p_value(record["p_value"]),
        "verdict": record["verdict"],
    }


def _names(records: Sequence[Record]) -> list[str]:
    """Each decoder, with what tells its rows apart."""
    names = []
    for record in records:
        rivals = [settings(other) for other in records if other["decoder"] == record["decoder"]]
        own = [each for each in settings(record) if any(each not in rival for rival in rivals)]
        alone = record["decoder"] == "plain" and record["condition"] not in ("clean", *own)
        names.append(" ".join([record["decoder"], *[record["condition"]] * alone, *own]))
    return names


def _block(records: Sequence[Record]) -> str:
    """One model, data and strategy: its tables, then the verdicts' sentences."""
    names = _names(records)
    lines = _tables(records, names).split("\n")
    if max(map(len, lines[1:])) > WIDTH:  # number the long names; the sentences spell them out
        names = [
            name if len(name) <= 16 else f"{record['decoder'][:12]} #{number}"
            for number, (name, record) in enumerate(zip(names, records, strict=True), 1)
        ]
        lines = _tables(records, names).split("\n")
    sentences = [
        _wrapped(f"{_titled(name, record)}: {record['verdict']}. {record['sentence']}")
        for name, record in zip(names, records, strict=True)
        if (record["decoder"], record["condition"]) != ("plain", "clean") or len(records) == 1
    ]
    return "\n".join([_wrapped(lines[0]), *lines[1:], "", *sentences])


def _tables(records: Sequence[Record], names: Sequence[str]) -> str:
    sampled = records[0]["strategy"] == "sample"

    def table(columns: Mapping[str, Callable[[Record], str]], heading: Record) -> str:
        cells = {title: [cell(record) for record in records] for title, cell in columns.items()}
        rows = [
            {**heading, "decoder": name, **{title: _aligned(title, of)[row] for title, of in cells.items()}}
            for row, name in enumerate(names)
            if any(of[row] for of in cells.values())
        ]
        return render(rows, "table") if rows else ""

    split = {
        "gain": lambda r: interval(r, "gain"),
        "sampling": lambda r: signed(r["sampling"]) * sampled,
        "format": lambda r: signed(r["format"]),
        "shift": lambda r: signed(r["shift"]),
        "residual": lambda r: interval(r, "residual"),
        "verdict": lambda r: r["verdict"],
    }
    evidence = {
        "accuracy": lambda r: percent(r["accuracy"]),
        "no>yes": lambda r: str(r["no_to_yes"]),
        "yes>no": lambda r: str(r["yes_to_no"]),
        "fixed": lambda r: str(r["fixed"]),
        "broken": lambda r: str(r["broken"]),
        "apc gain": lambda r: signed(r["apc_gain"]) * sampled,
        "one token": lambda r: percent(r["one_token"]),
        "draw sd": lambda r: "" if r["draw_sd"] is None else f"{100 * r['draw_sd']:.2f}",
    }
    ranking = {
        "residual p": lambda r: p_value(r["p_value"]),
        "AUROC": lambda r: percent(r["auroc"]),
        "within a question": lambda r: percent(r["within_auroc"]),
        "change": lambda r: interval(r, "within_change"),
        "change p": lambda r: "" if r["within_change"] is None else p_value(r["within_p_value"]),
    }
    noise = {
        "noise sd": lambda r: "" if r["noise_sd"] is None else f"{100 * r['noise_sd']:.2f}",
        "over seeds": lambda r: "" if r["noise_sd"] is None else str(r["noise_seeds"]),
    }
    heading = {name: records[0][name] for name in ("model", "data", "n", "strategy", "coverage")}
    tables = [table(split, heading), *(table(columns, {}) for columns in (ranking, evidence, noise))]
    return "\n".join(filter(None, tables))


def _titled(name: str, record: Record) -> str:
    rest = [each for each in settings(record) if f" {each} " not in f"{name} "]
    return f"{name} ({' '.join(rest)})" if rest else name


def _aligned(title: str, cells: Sequence[str]) -> list[str]:
    """Numbers flush right, each with its interval after it."""
    if title == "verdict" or not any(cells):
        return list(cells)
    parts = [cell.partition(" ") for cell in cells]
    width = max(len(number) for number, _, _ in parts)
    if not any(rest for _, _, rest in parts):
        width = max(width, len(title))
    return [number.rjust(width) + space + rest for number, space, rest in parts]


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def summarise_answers(records: Sequence[Record], format: str) -> str:
    if format not in FOR_READING:
        return render(records, format)
    rates = ("accuracy", "yes_rate", "other_rate", "hit_rate", "false_alarm_rate")
    note = INTERVALS + " Each p has Holm's correction over all rows." * (len(records) > 1)

    def side(record: Record, role: str) -> Record:
        prefix = "baseline_" * (role == "baseline")
        sizes = {name: record[prefix + name] for name in ("d_prime", "criterion")}
        return {
            **{name: record[name] for name in ("data", "n", "coverage")},
            "answers": role,
            **{name: record[prefix + name] for name in rates},
            **{name: None if size is None else f"{size:z.2f}" for name, size in sizes.items()},
        }

    def change(record: Record) -> Record:
        flips = {name: record[name] for name in FLIPS}
        return {"gain": interval(record, "gain"), "p_value": p_value(record["p_value"]), **flips}

    def said(record: Record) -> str:
        return f"{record['verdict']}. {record['sentence']}"

    if format != "table":
        rows = [row for r in records for row in (side(r, "baseline"), {**side(r, "candidate"), **change(r)})]
        notes = [*(f"{record['data']}: {said(record)}" for record in records), note]
        return render(rows, format, percent=(*rates, "coverage"), notes=notes)
    blocks = [
        f"{render([side(r, 'baseline'), side(r, 'candidate')], format, percent=rates)}\n"
        f"{render([change(r)], format)}\n\n{_wrapped(f'candidate: {said(r)}')}"
        for r in records
    ]
    return "\n\n".join([*blocks, textwrap.fill(note, WIDTH)])
