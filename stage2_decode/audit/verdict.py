"""From the splits of one table to their verdicts, each with a plain sentence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stage2_decode.audit.bootstrap import LEVEL, holm
from stage2_decode.audit.split import Split

# A percentile interval from fewer differing images than this is too coarse to rule anything out.
ENOUGH_IMAGES = 10


@dataclass(frozen=True)
class Verdict:
    name: str
    sentence: str
    p: float  # of the residual, adjusted
    within_p: float  # of the change in AUROC within a question text, adjusted


def judge(splits: Sequence[Split]) -> list[Verdict]:
    """Each of the two tests is adjusted by Holm's method over all of `splits`."""
    residual = holm([split.terms["residual"].p for split in splits])
    within = holm([split.within_change.p for split in splits])
    verdicts = []
    for split, p, within_p in zip(splits, residual, within, strict=True):
        name = _name(split, p, within_p)
        verdicts.append(Verdict(name, _sentence(name, split), p, within_p))
    return verdicts


def _name(split: Split, p: float, within_p: float) -> str:
    if split.differing == 0:
        return "shift-only"
    if p >= LEVEL:
        return "unproven"
    if split.terms["residual"].value < 0:
        return "worse"
    return "real" if within_p < LEVEL and split.within_change.value > 0 else "priors"


def points(rate: float) -> str:
    """The size of a rate in percentage points, never rounded to nothing."""
    size = abs(100 * rate)
    return f"{size:.1f} points" if size >= 0.05 or size == 0 else f"{size:.1g} points"


def scores(gain: float) -> str:
    if abs(gain) < 1e-6:  # the precision to which probabilities are proven
        return "scores the same"
    return f"scores {points(gain)} {'higher' if gain > 0 else 'lower'}"


def _sentence(name: str, split: Split) -> str:
    gain, score = split.gain.value, scores(split.gain.value)
    if not split.both_labels:
        return f"It {score}, but the labels have one class: neither the residual nor the AUROC check can run."
    unchecked = "no question text has both labels, so the check within a question could not run"
    paired = not math.isnan(split.within)
    if name == "priors" and not paired:
        return f"It {score} and beats the matched control, but object priors could explain that: {unchecked}."
    sentence = {
        "real": f"It ranks better, even within a question, {'and' if gain > 0 else 'but'} {score}",
        "priors": f"It {score} and beats the matched control, but that is not shown beyond object priors",
        "shift-only": f"It {score}, and a threshold on the plain margin gives the same greedy yeses and noes",
        "worse": f"It ranks worse than plain decoding, {'and' if gain < 0 else 'but'} {score}",
        "unproven": f"It {score}, and is not shown to rank better: {_bound(split)}",
    }[name]
    return f"{sentence}." if paired else f"{sentence}; {unchecked}."


def _bound(split: Split) -> str:
    if split.differing < ENOUGH_IMAGES:
        return f"too few images ({split.differing}) differ from the control to bound the residual"
    high = math.ceil(round(1000 * split.terms["residual"].high, 6)) / 10  # up, or it would claim too much
    return f"a residual above {max(high, 0.0):.1f} points is ruled out"
