"""The audit of decoders on cached logits, as flat records."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mirage_shared.arrays import Floats, Indices
from mirage_shared.errors import MirageError
from stage2_decode.auditing.split import Decoded, Labelled, Scope, Split
from stage2_decode.auditing.verdict import judge
from stage2_decode.plan.runs import Run
from stage2_decode.scoring.comparison import Comparison
from stage2_decode.scoring.draws import draw, uniforms

MAX_RUNS = 1_000  # for one model
_QUICK = 30  # more runs than this show progress

Record = dict[str, Any]


def audit_records(comparisons: Iterable[Comparison], seeds: int | None = None) -> list[Record]:
    """A record for each data and run, and pooled ones for several data. p is adjusted over them all."""
    return judged([row for comparison in comparisons for row in audit_rows(comparison, seeds)])


def judged(rows: list[tuple[Record, Split]]) -> list[Record]:
    return [
        record | {"within_p_value": v.within_p, "p_value": v.p, "verdict": v.name, "sentence": v.sentence}
        for (record, _), v in zip(rows, judge([split for _, split in rows]), strict=True)
    ]


def subsets(comparison: Comparison) -> dict[int | None, Indices]:
    """The rows of each data and, under None, of all of them if there are several."""
    data, count = comparison.questions.data, len(comparison.questions.names)
    pooled = {None: np.arange(len(data))} if count > 1 else {}
    return {each: np.flatnonzero(data == each) for each in range(count)} | pooled


def right(comparison: Comparison, run: Run) -> Floats:
    """Each row's chance of the right answer."""
    return np.where(comparison.questions.label, *comparison.answers(run))


def decoded(comparison: Comparison, run: Run) -> Decoded:
    yes, no = comparison.answers(run.greedy())
    return Decoded(yes > 0.5, no > 0.5, right(comparison, run), comparison.margin(run))


def audit_rows(comparison: Comparison, seeds: int | None = None) -> list[tuple[Record, Split]]:
    """By data, then by run."""
    if len(comparison.runs) > MAX_RUNS:
        raise MirageError(
            f"That is {len(comparison.runs):,} settings to audit, and the limit is {MAX_RUNS:,}. Use larger "
            "steps, or add --select accuracy to audit the best setting on images that did not pick it."
        )
    questions, clean = comparison.questions, decoded(comparison, comparison.plain())
    labelled = Labelled(questions.data, questions.image, questions.text, questions.label)
    scopes = {data: Scope(labelled, rows, clean.margin) for data, rows in subsets(comparison).items()}
    found: dict[int | None, list[tuple[Record, Split]]] = {data: [] for data in scopes}
    for run in _with_progress(comparison):
        plain = Decoded(clean.yes, clean.no, right(comparison, comparison.plain(run)), clean.margin)
        decoder, beside = decoded(comparison, run), _beside(comparison, run, seeds)
        for (data, scope), extra in zip(scopes.items(), beside, strict=True):
            split = scope.split(plain, decoder)
            record = comparison.record(run, data) | {"accuracy": float(decoder.right[scope.rows].mean())}
            found[data].append((record | _fields(split) | extra, split))
    return [row for rows in found.values() for row in rows]


def _with_progress(comparison: Comparison) -> Iterable[Run]:
    if len(comparison.runs) <= _QUICK:
        return comparison.runs
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(
        comparison.runs, "Auditing", console=console, transient=True, disable=not console.is_terminal
    )


def _fields(split: Split) -> Record:
    numbers = split.gain.fields("gain")
    for name, term in split.terms.items():
        numbers |= term.fields(name)
    numbers |= {"auroc": split.auroc, "auroc_change": split.auroc_change, "within_auroc": split.within}
    numbers |= split.within_change.fields("within_change")
    return {name: None if math.isnan(value) else value for name, value in numbers.items()} | split.flips


def _beside(comparison: Comparison, run: Run, seeds: int | None) -> Iterator[Record]:
    """For each subset: the constraint alone, and how far the accuracy moves by chance alone."""
    own, apc, twins = right(comparison, run), comparison.apc(run), comparison.other_seeds(run)
    apc_gain = right(comparison, apc) - right(comparison, comparison.plain(run)) if apc else None
    lone = comparison.tokens_left(run) == 1 if apc and run.sampler else None
    scopes = list(subsets(comparison).values())

    def spread(rights: Iterable[Any]) -> list[float | None]:
        means = [[each[rows].mean() for rows in scopes] for each in rights]
        return [
            float(np.std(of_scope, ddof=1)) if len(means) > 1 else None for of_scope in np.transpose(means)
        ]

    if run.sampler and seeds:
        questions, chances = comparison.questions, comparison.answers(run)
        draws = spread(draw(*chances, uniforms(questions, seed)) == questions.label for seed in range(seeds))
    else:
        variance = np.maximum(own * (1 - own), 0)
        draws = [math.sqrt(variance[rows].sum()) / len(rows) if run.sampler else None for rows in scopes]
    noises = spread(right(comparison, twin) for twin in twins)
    for rows, draw_sd, noise_sd in zip(scopes, draws, noises, strict=True):
        yield {
            "apc_gain": None if apc_gain is None else float(apc_gain[rows].mean()),
            "one_token": None if lone is None else float(lone[rows].mean()),
            **({"seeds": seeds} if run.sampler and seeds else {}),
            "draw_sd": draw_sd,
            "noise_seeds": len(twins) if "seed" in run.variants[-1].settings else None,
            "noise_sd": noise_sd,
        }
