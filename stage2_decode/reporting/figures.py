"""The numbers behind each figure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from mirage_shared.arrays import Floats, Indices, Mask
from stage2_decode.auditing.ranking import ranks
from stage2_decode.auditing.split import TERMS
from stage2_decode.plan.runs import Run
from stage2_decode.reporting import plots
from stage2_decode.reporting.study import Study, Subset

_POINTS = 400  # on a curve
_TOKENS = 4


@dataclass(frozen=True)
class Figure:
    stem: str
    title: str
    plot: Callable[[Axes], None]


def _figure(study: Study, kind: str, subset: Subset, title: str, plot: Callable[[Axes], None]) -> Figure:
    name = study.name(subset)
    return Figure(study.file(kind, name), f"{study.comparison.model}, {name}: {title}", plot)


def _rivals(study: Study, strategy: str) -> list[Run]:
    """Less plain, and less the constraint alone under greedy, which is plain."""
    idle = [study.plain(strategy), *(run for run in study.runs("greedy") if run.decoder.name == "apc")]
    return [run for run in study.runs(strategy) if run not in idle]


def cuts(margin: Floats, label: Mask) -> tuple[Indices, Indices]:
    """The false alarms and the hits of each threshold, from one above every margin to one below."""
    rank = ranks(margin)
    alarms, hits = (
        np.bincount(rank[label == truth], minlength=rank.max() + 1)[::-1] for truth in (False, True)
    )
    return np.cumsum([0, *alarms]), np.cumsum([0, *hits])


def _thinned(size: int) -> Indices:
    return np.unique(np.linspace(0, size - 1, _POINTS).round().astype(np.intp))


def threshold_curve(study: Study, subset: Subset) -> tuple[Floats, Floats]:
    """The yes rate and the accuracy of each threshold on the plain margin. Other answers stay other."""
    comparison, rows = study.comparison, study.subsets[subset]
    said = rows[np.add(*comparison.answers(comparison.plain()))[rows] > 0.5]
    if not len(said):
        return np.zeros(1), np.zeros(1)
    alarms, hits = cuts(comparison.margin(comparison.plain())[said], comparison.questions.label[said])
    return (alarms + hits) / len(rows), (hits + alarms[-1] - alarms) / len(rows)


def threshold(study: Study, subset: Subset) -> Iterator[Figure]:
    rates, accuracies = threshold_curve(study, subset)
    kept = slice(None, None, 1 + len(rates) // (3 * _POINTS))
    points = {
        study.look(run): (
            100 * study.comparison.answers(run).p_yes[study.subsets[subset]].mean(),
            100 * study.audit[subset, run]["accuracy"],
        )
        for run in [study.plain("greedy"), *_rivals(study, "greedy")]
    }
    plot = partial(plots.threshold, curve=(100 * rates[kept], 100 * accuracies[kept]), points=points)
    yield _figure(study, "threshold", subset, "accuracy against yes rate", plot)


def terms(study: Study, subset: Subset) -> Iterator[Figure]:
    keys = [name + end for name in ("gain", *TERMS) for end in ("", "_low", "_high")]
    for strategy, words in [("greedy", "greedy"), ("sample", "sampling")]:
        records = {
            study.look(run): {key: 100 * study.audit[subset, run][key] for key in keys}
            for run in _rivals(study, strategy)
        }
        plot = partial(plots.terms, records=records)
        yield _figure(study, f"terms-{strategy}", subset, f"the gain under {words}", plot)


def roc(study: Study, subset: Subset) -> Iterator[Figure]:
    rows, curves = study.subsets[subset], {}
    label = study.comparison.questions.label[rows]
    if label.any() and not label.all():
        for run in [study.plain("greedy"), *_rivals(study, "greedy")]:
            if run.decoder.name not in ("bias", "olm"):  # they move the cut, and have no ranking of their own
                alarms, hits = cuts(study.comparison.margin(run)[rows], label)
                kept = np.union1d(_thinned(len(hits)), [1])  # the first run of ties may be long
                area = 100 * study.audit[subset, run]["auroc"]
                curves[study.look(run)] = (100 * alarms[kept] / alarms[-1], 100 * hits[kept] / hits[-1], area)
        yield _figure(study, "roc", subset, "ROC curves, with areas", partial(plots.roc, curves=curves))


def flips(study: Study, subset: Subset) -> Iterator[Figure]:
    comparison, rows = study.comparison, study.subsets[subset]
    label, before, counts = comparison.questions.label[rows], comparison.answers(comparison.plain()), {}
    for run in _rivals(study, "greedy"):
        after = comparison.answers(run)
        up, down = (before.p_no * after.p_yes)[rows] > 0.5, (before.p_yes * after.p_no)[rows] > 0.5
        counts[study.look(run)] = [
            int(kind.sum()) for kind in (up & label, up & ~label, down & ~label, down & label)
        ]
    yield _figure(study, "flips", subset, "flips under greedy", partial(plots.flips, counts=counts))


def constraint(study: Study, subset: Subset) -> Iterator[Figure]:
    """A question whose wrong answer the constraint removes: a likely one, but visibly short of the cut."""
    comparison, rows, plain = study.comparison, study.subsets[subset], study.plain("sample")
    if not (apc := next((run for run in study.runs("sample") if run.decoder.name == "apc"), None)):
        return
    label, left = comparison.questions.label, comparison.tokens_left(apc)
    removed = np.where(label, *np.subtract(comparison.answers(plain), comparison.answers(apc))[::-1])
    if not len(rows := rows[left[rows] <= _TOKENS]):
        return
    row = int(rows[np.argmin(abs(removed[rows] - 0.7 * removed[rows].max()))])
    top = comparison.top_tokens(plain, row, _TOKENS)
    tokens, chances = zip(*top[: max(2, left[row], sum(chance >= 0.0005 for _, chance in top))], strict=True)
    before = 100 * np.array(chances)
    after = before * (np.arange(len(before)) < left[row])
    bars = {study.looks["plain"]: before, study.look(apc): 100 * after / after.sum()}
    plot = partial(plots.constraint, tokens=tokens, chances=bars, cut=(apc.beta or 0) * before[0])
    asked = comparison.questions.rows[row]
    title = f"“{asked.question}” ({asked.image}; the label is {'yes' if label[row] else 'no'})"
    yield _figure(study, "one-question", subset, title, plot)


def skew(study: Study) -> Figure:
    comparison = study.comparison
    rows = [rows for subset, rows in study.subsets.items() if subset is not None]
    said, labelled = (
        100 * np.array([yes[of_data].mean() for of_data in rows])
        for yes in (comparison.answers(comparison.plain()).p_yes, comparison.questions.label)
    )
    plot = partial(plots.skew, names=comparison.questions.names, said=said, labelled=labelled)
    return Figure(study.file("skew"), f"{comparison.model}: plain greedy answers", plot)
