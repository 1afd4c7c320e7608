"""From the splits of one table to their verdicts, each with a plain sentence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stage2_decode.auditing.bootstrap import LEVEL, holm
from stage2_decode.auditing.split import Split

# A percentile interval from fewer differing images than this is too coarse to rule anything out.
ENOUGH_IMAGES = 10
_SAME = 1e-6  # the precision to which probabilities are proven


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
    if abs(gain) < _SAME:
        return "scores the same"
    return f"scores {points(gain)} {'higher' if gain > 0 else 'lower'}"


def _sentence(name: str, split: Split) -> str:
    gain, score = split.gain.value, scores(split.gain.value)
    opening, paired = f"{_cause(split)} {score}", not math.isnan(split.within)
    if not split.both_labels:
        return f"{opening}, but the labels have one class: neither the residual nor the AUROC check can run."
    unchecked = "no question text has both labels, so the check within a question could not run"
    if name == "priors" and not paired:
        return f"{opening} and beats the matched control, but object priors could explain that: {unchecked}."
    same = "a threshold on the plain margin makes the same flips"
    if not split.flips["no_to_yes"] + split.flips["yes_to_no"]:
        same = "no greedy answer flips between yes and no"
    unshown, residual = "is not shown to rank better", split.terms["residual"]
    if residual.p < LEVEL:  # its interval leaves out zero, which a reader will notice
        unshown = f"{'beats' if residual.value > 0 else 'trails'} the control only before Holm's correction"
    sentence = {
        "real": f"It ranks better, even within a question, {'and' if gain > 0 else 'but'} {score}",
        "priors": f"{opening}; it beats the matched control, but that is not shown beyond object priors",
        "shift-only": f"{opening}; {same}",
        "worse": f"It ranks worse than plain decoding, {'and' if gain < 0 else 'but'} {score}",
        "unproven": f"{opening}, and {unshown}: {_bound(split)}",
    }[name]
    return f"{sentence}." if paired else f"{sentence}; {unchecked}."


def _cause(split: Split) -> str:
    """The sentence's opening, which names the term that makes up most of the gain, if one does."""
    gain = split.gain.value
    term = max(split.terms, key=lambda term: split.terms[term].value * gain)
    if abs(gain) < _SAME or term == "residual" or split.terms[term].value / gain <= 0.5:
        return "It"
    more_yes = split.flips["no_to_yes"] > split.flips["yes_to_no"]
    cause = {
        "sampling": f"making sampling {'more' if gain > 0 else 'less'} like greedy",
        "format": f"giving {'fewer' if gain > 0 else 'more'} answers that are neither yes nor no",
        "shift": f"saying yes {'more' if more_yes else 'less'} often",
    }[term]
    return f"{'By' if abs(split.terms[term].value - gain) < _SAME else 'Mostly by'} {cause}, it"


def _bound(split: Split) -> str:
    if split.differing < ENOUGH_IMAGES:
        return f"too few images ({split.differing}) differ from the control to bound the residual"
    high = math.ceil(round(1000 * split.terms["residual"].high, 6)) / 10  # up, or it would claim too much
    return f"a residual above {f'{high:.1f} points' if high > 0 else 'zero'} is ruled out"
