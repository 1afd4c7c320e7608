"""The paper's tables, and the audit's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stage2_decode.auditing.cells import FLIPS, INTERVALS, Record, interval, p_value, percent, signed
from stage2_decode.plan.runs import Run
from stage2_decode.reporting.published import (
    CAUTIONS,
    COPIED_ROWS,
    METRICS,
    paper_model,
    paper_splits,
    published,
)
from stage2_decode.reporting.study import Study, Subset
from stage2_decode.reporting.table import Column, Table

_TITLES = {"accuracy": "Accuracy", "f1": "F1", "yes_rate": "Yes"}
_LABEL = Column("Decoder", lambda record: record["label"], numeric=False)


@dataclass(frozen=True)
class Analysis:
    stem: str
    title: str
    numbers: tuple[int, ...]  # of the paper's tables
    text: str
    metrics: tuple[str, ...]

    @property
    def source(self) -> str:
        *others, last = map(str, self.numbers)
        return f"Tables {', '.join(others)} and {last}" if others else f"Table {last}"


GREEDY = Analysis(
    "greedy", "Decoders under greedy", (1,),
    "A decoder that only says yes more often gains where yes is too rare, and loses elsewhere.",
    ("accuracy", "yes_rate"),
)  # fmt: skip
CONDITIONS = Analysis(
    "conditions", "Contrast conditions alone", (2,),
    "Each condition, decoded greedily by itself. Subtracting one that leans to no pushes the answer to yes.",
    ("accuracy", "yes_rate"),
)  # fmt: skip
STRATEGY = Analysis(
    "strategies", "Greedy against sampling", (3,),
    "Plain decoding under both strategies. Sampled scores are exact expectations.",
    ("accuracy", "yes_rate"),
)  # fmt: skip
ADJUSTMENTS = Analysis(
    "adjustments", "Forced shifts towards yes", (4, 6, 7),
    "Under greedy. pba asks the model to say yes, olm says yes when yes and no are close, and bias adds a "
    "constant to yes. None of them is meant to see the image any better.",
    METRICS,
)  # fmt: skip
CONSTRAINT = Analysis(
    "constraint", "The constraint alone", (5, 8, 9),
    "Under sampling. apc is the plausibility constraint with no contrast. Scores are exact expectations, and "
    "F1 is that of the expected counts.",
    METRICS,
)  # fmt: skip


def _rows(study: Study) -> dict[Analysis, dict[str, Run]]:
    """Each analysis's runs by label. The first is what the others change from."""
    plain, sampled = study.plain("greedy"), study.plain("sample")
    greedy = {study.label(run): run for run in study.runs("greedy")}
    shifts = ("plain", "vcd", "sid", "pba", "olm", "bias")
    labels = study.comparison.source.labels
    alone = [replace(plain, variants=(v,), condition=labels[v]) for v in study.variants]
    return {
        GREEDY: {label: run for label, run in greedy.items() if run.decoder.name not in ("apc", *shifts[3:])},
        CONDITIONS: {run.condition: run for run in alone if run.variants[0].name != "pba"},
        STRATEGY: {"greedy": plain, "sampling": sampled},
        ADJUSTMENTS: {label: run for label, run in greedy.items() if run.decoder.name in shifts},
        CONSTRAINT: {"plain": sampled}
        | {study.label(run): run for run in study.runs("sample") if run.decoder.name not in shifts[3:]},
    }


def paper_tables(study: Study) -> dict[Analysis, list[Table]]:
    """For each analysis, a table for each set of data."""
    splits = paper_splits(study)
    return {analysis: list(_tables(study, analysis, runs, splits)) for analysis, runs in _rows(study).items()}


def _tables(
    study: Study, analysis: Analysis, runs: dict[str, Run], splits: dict[Subset, str]
) -> Iterator[Table]:
    scores = study.scores(list(runs.values()))
    for name, members in study.sets.items():
        records: list[Record] = []
        for data in members:
            for (label, run), record in zip(runs.items(), scores[data], strict=True):
                changes = {f"{m}_change": record[m] - scores[data][0][m] for m in analysis.metrics}
                paper = published(study, splits[data], run, analysis.numbers) if data in splits else {}
                beside = {f"published_{key}": value for key, value in paper.items()}
                beside |= {f"{m}_difference": record[m] - paper[m] for m in METRICS if m in paper}
                records.append({"label": label} | record | changes | beside)
        cited = {record.get("published_table") for record in records} - {None}
        notes = [CAUTIONS] * bool(cited) + [COPIED_ROWS] * bool(
            cited & {8, 9} and paper_model(study) == "llava7b"
        )
        first = replace(
            _LABEL, title={CONDITIONS: "Condition", STRATEGY: "Strategy"}.get(analysis, "Decoder")
        )
        columns = [
            first,
            *(column for metric in analysis.metrics for column in _columns(analysis, metric)),
        ]
        columns.append(Column("Other", lambda record: percent(record["other_rate"])))
        title = f"{analysis.title}: {study.comparison.model}, {name}"
        yield Table(study.file(analysis.stem, name), title, columns, records, notes)


def _columns(analysis: Analysis, metric: str) -> Iterator[Column]:
    yield Column(_TITLES[metric], lambda record: percent(record[metric]))
    yield Column("Paper", lambda record: percent(record.get(f"published_{metric}")))
    yield Column("Diff.", lambda record: signed(record.get(f"{metric}_difference")))
    if metric == "accuracy":
        yield Column("Gain", lambda record: signed(record["accuracy_change"]))
    elif "f1" not in analysis.metrics:
        yield Column("Change", lambda record: signed(record[f"{metric}_change"]))


def audit_tables(study: Study, subsets: Sequence[Subset], name: str) -> list[Table]:
    """The split under each strategy, and the evidence beside it."""

    def term(key: str) -> Column:
        return Column(key.capitalize(), lambda record: signed(record[key]))

    def bounded(title: str, key: str) -> Column:
        return Column(title, lambda record: interval(record, key))

    def count(key: str) -> Column:
        return Column(key.replace("_", " ").capitalize(), lambda record: f"{record[key]:,}")

    gain, rest = bounded("Gain", "gain"), [term("format"), term("shift"), bounded("Residual", "residual")]
    test = [
        Column("p", lambda r: p_value(r["p_value"])),
        Column("Verdict", lambda r: r["verdict"] or "baseline", False),
    ]
    constraint = [
        Column("apc gain", lambda r: signed(r["apc_gain"])),
        Column("One token", lambda r: percent(r["one_token"])),
    ]
    ranking = [
        Column("AUROC", lambda record: percent(record["auroc"])),
        Column("Within", lambda record: percent(record["within_auroc"])),
        bounded("Change within", "within_change"),
    ]
    noise = Column("Noise sd", lambda r: "" if r["noise_sd"] is None else f"{100 * r['noise_sd']:.2f}")
    kinds = [
        ("audit-greedy", "The gain under greedy", "greedy", [gain, *rest, *test, noise]),
        ("audit-sample", "The gain under sampling", "sample", [gain, term("sampling"), *rest, *constraint]),
        ("audit-ranking", "AUROC and flips", "greedy", [*ranking, *map(count, FLIPS)]),
    ]
    return [
        Table(
            study.file(stem, name),
            f"{title}: {study.comparison.model}, {name}",
            [_LABEL, *columns],
            [
                {"label": study.label(run)} | study.audit[s, run]
                for s in subsets
                for run in study.runs(strategy)
            ],
            [INTERVALS],
        )
        for stem, title, strategy, columns in kinds
    ]
