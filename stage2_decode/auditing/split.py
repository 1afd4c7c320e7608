"""A decoder's gain over plain decoding, split into sampling, format, shift and residual."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stage2_decode.auditing.bootstrap import RESAMPLES, Array, Estimate, Resamples
from stage2_decode.auditing.ranking import auroc, auroc_within, comparable, matched, matched_hits, ranks

TERMS = ("sampling", "format", "shift", "residual")


@dataclass(frozen=True)
class Labelled:
    """The questions, as arrays of [row]. Equal values of `data`, `image` and `text` mean the same thing."""

    data: Array
    image: Array
    text: Array
    present: Array  # the label is yes


@dataclass(frozen=True)
class Decoded:
    """What one decoder does, as arrays of [row]."""

    yes: Array  # its greedy answer is yes
    no: Array  # its greedy answer is no; neither means other
    right: Array  # the chance of the right answer under the strategy
    margin: Array  # best yes score less best no score, without the constraint

    def __getitem__(self, rows: Array) -> "Decoded":
        return Decoded(self.yes[rows], self.no[rows], self.right[rows], self.margin[rows])


@dataclass(frozen=True)
class Split:
    gain: Estimate
    terms: dict[str, Estimate]
    auroc: float
    auroc_change: float
    within: float  # the AUROC within a question text
    within_change: Estimate
    flips: dict[str, int]
    differing: int  # images on which the decoder's answers are not the control's
    both_labels: bool


def flips(before_yes: Array, before_no: Array, yes: Array, no: Array, present: Array) -> dict[str, int]:
    was_right, right = np.where(present, before_yes, before_no), np.where(present, yes, no)
    return {
        "no_to_yes": int((before_no & yes).sum()),
        "yes_to_no": int((before_yes & no).sum()),
        "fixed": int((~was_right & right).sum()),
        "broken": int((was_right & ~right).sum()),
    }


class Scope:
    """Some of the rows, with the resamples that every decoder is compared on.

    The resamples depend on those rows' images alone, so other data in the run never move an interval.
    """

    def __init__(self, questions: Labelled, rows: Array, clean_margin: Array, count: int = RESAMPLES) -> None:
        self.rows = rows
        self.present = questions.present[rows]
        self.data, self.image, self.text = (
            np.unique(column[rows], return_inverse=True)[1]
            for column in (questions.data, questions.image, questions.text)
        )
        self.resamples = Resamples.draw(int(self.image.max()) + 1, count)
        self.clean_rank = ranks(clean_margin[rows])

    def _within(self, rank: Array) -> Array:
        return auroc_within(rank, self.present, self.image, self.text, self.resamples)

    @cached_property
    def _clean_within(self) -> Array:
        return self._within(self.clean_rank)

    @cached_property
    def _paired_images(self) -> int:
        """The images behind the scarcer label, among texts that have both."""
        paired = comparable(self.text, self.present)
        return min(len(np.unique(self.image[paired & (self.present == label)])) for label in (True, False))

    def _control(self, plain: Decoded, decoder: Decoded, rest: Array) -> tuple[Array, int]:
        """The right answers that the decoder has more than its control, and the images where they differ."""
        # At a margin of exactly zero the token ids decide. Follow them, or plain would differ from itself.
        rank = 2 * self.clean_rank + plain.yes
        excess, differs = np.zeros(self.resamples.weights.shape[1]), np.zeros(len(rest), bool)
        for data in range(self.data.max() + 1):
            rows = np.flatnonzero(rest & (self.data == data))
            yes, present, image = decoder.yes[rows], self.present[rows], self.image[rows]
            quota, hits = self.resamples.totals(image, yes, yes & present)
            # With as many yeses, each further hit is also one false alarm fewer.
            excess += 2 * (hits - matched_hits(rank[rows], present, image, quota, self.resamples))
            differs[rows] = matched(rank[rows], int(yes.sum())) != yes
        return excess, len(np.unique(self.image[differs]))

    def split(self, plain: Decoded, decoder: Decoded) -> Split:
        """Both are given for all the questions, under one strategy."""
        plain, decoder, present = plain[self.rows], decoder[self.rows], self.present
        gained = decoder.right - plain.right
        greedy = np.where(present, decoder.yes, decoder.no) * 1.0 - np.where(present, plain.yes, plain.no)
        rest = (plain.yes | plain.no) & (decoder.yes | decoder.no)
        n, gain, sampling, other, answered = self.resamples.totals(
            self.image, np.ones(len(rest)), gained, gained - greedy, greedy * ~rest, greedy * rest
        )
        residual, differing = self._control(plain, decoder, rest)
        rank = ranks(decoder.margin)
        within = self._clean_within if np.array_equal(rank, self.clean_rank) else self._within(rank)
        overall = auroc(rank, present)
        return Split(
            gain=Estimate.of(gain / n),
            terms={
                "sampling": Estimate.of(sampling / n),
                "format": Estimate.of(other / n),
                "shift": Estimate.of((answered - residual) / n),
                "residual": Estimate.of(residual / n, differing),
            },
            auroc=overall,
            auroc_change=overall - auroc(self.clean_rank, present),
            within=float(within[0]),
            within_change=Estimate.of(within - self._clean_within, self._paired_images),
            flips=flips(plain.yes, plain.no, decoder.yes, decoder.no, present),
            differing=differing,
            both_labels=bool(present.any() and not present.all()),
        )
