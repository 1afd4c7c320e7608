import math
from dataclasses import replace

import pytest

from stage2_decode.auditing.bootstrap import Estimate
from stage2_decode.auditing.split import Split
from stage2_decode.auditing.verdict import judge

UP, DOWN = Estimate(0.02, 0.01, 0.03, 0.001), Estimate(-0.02, -0.03, -0.01, 0.001)
FLAT, UNKNOWN = Estimate(0.002, -0.004, 0.00812, 0.5), Estimate(math.nan, math.nan, math.nan, 1)


def split(residual, within_change, gain=UP, **fields):
    flips = {"no_to_yes": 9, "yes_to_no": 1}
    return replace(Split(gain, {"residual": residual}, 0.9, 0, 0.9, within_change, flips, 50, True), **fields)


@pytest.mark.parametrize(
    ("case", "name", "words"),
    [
        (split(UP, UP), "real", "ranks better, even within a question, and scores 2.0 points higher"),
        (split(UP, UP, DOWN), "real", "but scores 2.0 points lower"),
        (split(UP, FLAT), "priors", "not shown beyond object priors"),
        (split(UP, DOWN), "priors", "not shown beyond object priors"),
        (split(UP, UNKNOWN, within=math.nan), "priors", "no question text has both labels"),
        (split(DOWN, UP), "worse", "ranks worse than plain decoding, but scores 2.0 points higher"),
        (split(FLAT, UP), "unproven", "a residual above 0.9 points is ruled out"),
        (split(FLAT, UNKNOWN, within=math.nan), "unproven", "could not run"),
        (split(FLAT, UP, differing=3), "unproven", "too few images (3) differ"),
        (split(FLAT, FLAT, differing=0), "shift-only", "a threshold on the plain margin"),
        (split(FLAT, FLAT, terms={"residual": FLAT, "shift": UP}), "unproven", "By saying yes more often"),
        (
            split(
                UP, FLAT, replace(UP, value=0.05), terms={"residual": UP, "sampling": replace(UP, value=0.03)}
            ),
            "priors",
            "Mostly by making sampling more like greedy, it scores 5.0 points higher",
        ),
        (split(FLAT, UNKNOWN, both_labels=False), "unproven", "the labels have one class"),
        (split(FLAT, FLAT, Estimate(-0.0001, 0, 0, 1)), "unproven", "scores 0.01 points lower"),
    ],
)
def test_verdicts(case, name, words):
    (verdict,) = judge([case])
    assert verdict.name == name
    assert words in verdict.sentence


def test_both_tests_are_adjusted_over_every_row():
    barely = replace(UP, p=0.03)
    assert judge([split(barely, barely)])[0].name == "real"
    assert judge([split(UP, barely), split(FLAT, FLAT)])[0].name == "priors"
    first, _ = judge([split(barely, UP), split(FLAT, FLAT)])
    assert (first.name, first.p) == ("unproven", 0.06)
    assert "beats the control only before Holm's correction" in first.sentence
