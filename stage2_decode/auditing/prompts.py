"""Whether two sides were asked the same thing. A prompt alone can move the yes rate by many points."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq

import numpy as np

from mirage_shared.arrays import Mask
from mirage_shared.questions.records import excerpt
from stage2_decode.auditing.sides import Piece, Side

_MATTERS = "The gain may come from the prompt."


def compare_prompts(
    before: Side, after: Side, common: Sequence[tuple[Piece, Piece, Mask]]
) -> tuple[str, list[str]]:
    """One of same, different and unknown, and the sentence that says so unless they are the same."""
    both = f"The prompts of {before.name} and {after.name}"
    if before.setup and after.setup:
        for part in ("instruction", "system"):
            old, new = (str(setup.settings.get(part, "")) for setup in (before.setup, after.setup))
            if old.split() != new.split():
                return "different", [f"{both} differ in their {part}: {old!r} and {new!r}. {_MATTERS}"]
        return "same", []
    rows = [
        (old.data.questions[row].text, old.prompts[row] or "", new.prompts[row] or "")
        for old, new, kept in common
        for row in np.flatnonzero(kept).tolist()
    ]
    for place, (side, other) in enumerate([(before, after), (after, before)], 1):
        if not any(row[place] for row in rows):
            return "unknown", [f"{both} cannot be compared: {side.name} does not record them."]
        if other.setup and all(
            row[place].split() == row[0].split() != row[3 - place].split() for row in rows
        ):
            return "unknown", [f"{both} cannot be compared: {side.name} records only the question."]
    differing = [(old, new) for _, old, new in rows if old.split() != new.split()]
    if not differing:
        return "same", []
    example = " and ".join(_around_the_difference(*differing[0]))
    return "different", [
        f"{both} differ in {len(differing):,} of {len(rows):,} rows, as in {example}. {_MATTERS}"
    ]


def _around_the_difference(old: str, new: str) -> list[str]:
    same = sum(1 for _ in takewhile(bool, map(eq, old, new)))
    start = max(0, same - 30)
    return [excerpt("..." * bool(start) + prompt[start:]) for prompt in (old, new)]
