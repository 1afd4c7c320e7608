"""Some tokens of one condition, for some questions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mirage_shared.arrays import Floats, Indices, Mask

UNSEEN = -1  # in place of a token id: any token that is out of view, and so is neither yes nor no


@dataclass(frozen=True)
class Vocabulary:
    """Masks by token id, with a last entry for UNSEEN."""

    yes: Mask
    no: Mask
    canonical: Mask

    @property
    def size(self) -> int:
        return len(self.yes) - 1

    @cached_property
    def answers(self) -> Indices:
        """The ids of every spelling of yes and no."""
        return np.flatnonzero(self.yes | self.no)

    @cached_property
    def single(self) -> "Vocabulary":
        """The vocabulary in which only the canonical "Yes" and "No" are answers."""
        return replace(self, yes=self.yes & self.canonical, no=self.no & self.canonical)


@dataclass(frozen=True)
class View:
    log_p: Floats  # [token, question]
    tokens: Indices  # [token, question], or [token, 1] where every question has the same
    vocabulary: Vocabulary
    answer_p: Callable[[Mask], Floats]  # the total probability [question] of the answers in a mask by id

    @cached_property
    def yes(self) -> Mask:
        return self.vocabulary.yes[self.tokens]

    @cached_property
    def no(self) -> Mask:
        return self.vocabulary.no[self.tokens]

    @cached_property
    def p_yes(self) -> Floats:
        return self.answer_p(self.vocabulary.yes)

    @cached_property
    def p_no(self) -> Floats:
        return self.answer_p(self.vocabulary.no)

    @cached_property
    def canonical(self) -> "View":
        return replace(self, vocabulary=self.vocabulary.single)
