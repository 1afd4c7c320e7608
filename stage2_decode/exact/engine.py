"""Runs a decoder, for many settings at once, on the fewest tokens that give the exact answer.

1. Under the constraint, a question needs only the tokens that it leaves.
2. Otherwise its likeliest tokens may do, if bounds on the rest prove it.
3. What is still unproved is rebuilt from the hidden states, once for all settings.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mirage_shared.arrays import Floats, Indices, Mask
from mirage_shared.decoders.calling import call, call_on_all, check_alone, unusable
from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.sampling import log_beta
from mirage_shared.decoders.sources import on_grid
from mirage_shared.errors import MirageError
from mirage_shared.naming import Value
from stage2_decode.exact.blocks import Block, OpenBlock, answer_block, open_blocks, top_block
from stage2_decode.exact.constraint import Cells, cut
from stage2_decode.exact.rebuilding import rebuilt_blocks
from stage2_decode.exact.sampling import Choice, Unseen, choose
from stage2_decode.loading.stored import Stored
from stage2_decode.plan.runs import Job

_FEW = 4  # likeliest tokens that are tried before all the stored ones


class Piece(NamedTuple):
    """Part of a job's result. Pieces add up: a cell that one leaves at zero may come again in another."""

    job: int
    cells: Cells
    p_yes: Floats
    p_no: Floats


Unproved = dict[tuple[int, int], Mask]  # by job and beta, [question]


@dataclass(frozen=True)
class Engine:
    decoder: Decoder
    conditions: Sequence[Stored]
    describe: Callable[[int], str]  # a question, for messages

    def sweep(self, jobs: Sequence[Job], betas: Floats) -> Iterator[Piece]:
        """Every job under every one of the falling `betas`."""
        self._check_repeats(jobs[-1].settings)
        unproved: Unproved = {}
        yield from self._constrained(jobs, betas, unproved)
        depth = self.conditions[0].depth
        for count in sorted({min(_FEW, depth), depth}):
            bounded = {key: mask for key, mask in unproved.items() if self._has_slope(jobs[key[0]])}
            likeliest = open_blocks(self.conditions, self._any(bounded), count)
            yield from self._settle(likeliest, jobs, betas, bounded)
        unproved = {key: mask for key, mask in unproved.items() if mask.any()}
        if unproved:
            across = any(
                call(self.decoder, jobs[job].settings, self._probe.views) is None for job, _ in unproved
            )
            whole = rebuilt_blocks(self.decoder, self.conditions, self._any(unproved), across)
            yield from self._settle(whole, jobs, betas, unproved)

    def margin(self, settings: Mapping[str, Value]) -> Floats:
        """The best yes score less the best no score, with no constraint, [question]."""
        margin = np.empty(len(self.conditions[0]))
        blocks: Iterable[Block] = [answer_block(self.conditions)]
        if call(self.decoder, settings, self._probe.views) is None:
            blocks = rebuilt_blocks(self.decoder, self.conditions, np.arange(len(margin)), True)
        for block in blocks:
            scores, view = call_on_all(self.decoder, settings, block.views, False), block.views[0]
            yes, no = (scores[mask[:, 0]].max(axis=0, initial=-np.inf) for mask in (view.yes, view.no))
            self._check(block, np.maximum(yes, no) < np.inf, settings)
            with np.errstate(invalid="ignore"):
                margin[block.questions] = np.where(yes == no, 0, yes - no)
        return on_grid(margin)  # rounding must not break a tie between two questions

    def needs_every_token(self, job: Job, beta: float) -> bool:
        across = call(self.decoder, job.settings, self._probe.views) is None
        return across or not (beta or self._has_slope(job))

    @cached_property
    def _probe(self) -> OpenBlock:
        """One question, on which to see what kind of function the decoder is."""
        return next(open_blocks(self.conditions, np.arange(1), 1))

    def _check_repeats(self, settings: Mapping[str, Value]) -> None:
        """A number drawn in the function would differ between blocks, and between an audit's terms."""
        clean = self.conditions[0]
        views = top_block(self.conditions, np.arange(min(len(clean), 8)), clean.depth).views
        first, second = (call(self.decoder, settings, views) for _ in range(2))
        if first and second and not np.array_equal(first[0], second[0], equal_nan=True):
            raise MirageError(
                f"The decoder {self.decoder.name} gives other scores each time. It must not be random: "
                "put randomness in a condition, or use --strategy sample."
            )
        if first and (alone := call(self.decoder, settings, [view.first_question() for view in views])):
            check_alone(self.decoder, alone.values, first.values)

    def _has_slope(self, job: Job) -> bool:
        result = call(self.decoder, job.settings, self._probe.views)
        return result is not None and not math.isnan(result[1])

    def _any(self, unproved: Unproved) -> Indices:
        union = np.zeros(len(self.conditions[0]), bool)
        for mask in unproved.values():
            union |= mask
        return np.flatnonzero(union)

    def _constrained(self, jobs: Sequence[Job], betas: Floats, unproved: Unproved) -> Iterator[Piece]:
        by_count, uncovered = cut(self.conditions[0], betas)
        blocks = [top_block(self.conditions, cells.questions, count) for count, cells in by_count.items()]
        for block, cells in zip(blocks, by_count.values(), strict=True):
            # A token that a contrast lacks is kept by every smaller beta too.
            np.minimum.at(uncovered, cells.questions[~block.complete], cells.first[~block.complete])
        for index, job in enumerate(jobs):
            results = [call(self.decoder, job.settings, block.views) for block in blocks]
            start = np.zeros_like(uncovered) if any(result is None for result in results) else uncovered
            for beta in range(start.min(), len(betas)):
                unproved[index, beta] = start <= beta
            if start is not uncovered:
                continue
            for block, cells, result in zip(blocks, by_count.values(), results, strict=True):
                assert result is not None
                choice = self._choose(block, result[0], job, None, block.complete)
                yield Piece(index, cells, *(np.where(block.complete, p, 0) for p in choice[:2]))

    def _settle(
        self, blocks: Iterable[Block], jobs: Sequence[Job], betas: Floats, unproved: Unproved
    ) -> Iterator[Piece]:
        """What `blocks` prove, which is struck from `unproved`."""
        for block in blocks:
            scored = None
            for (index, beta), mask in unproved.items():
                wanted, job = mask[block.questions] & block.complete, jobs[index]
                if not wanted.any():
                    continue
                if scored is None or scored[0] != job.settings:
                    scored = job.settings, self._scored(block, job.settings)
                if scored[1] is None:
                    continue
                choice = self._choose_among(block, *scored[1], job, betas[beta], wanted)
                done = wanted & choice.proved
                questions = block.questions[done]
                mask[questions] = False
                first = np.full_like(questions, beta)
                yield Piece(index, Cells(questions, first, first + 1), choice.p_yes[done], choice.p_no[done])

    def _scored(self, block: Block, settings: Mapping[str, Value]) -> tuple[Floats, float] | None:
        if not isinstance(block, OpenBlock):
            return call_on_all(self.decoder, settings, block.views), math.nan
        result = call(self.decoder, settings, block.views)
        return None if result is None or math.isnan(result.slope) else result[:2]

    def _choose_among(
        self, block: Block, scores: Floats, slope: float, job: Job, beta: float, wanted: Mask
    ) -> Choice:
        if beta:
            scores = np.where(block.gap >= log_beta(beta), scores, -np.inf)
        if not isinstance(block, OpenBlock):
            return self._choose(block, scores, job, None, wanted)
        unseen = block.unseen(scores[-1], slope, job.sampler.temperature if job.sampler else 1, beta > 0)
        return self._choose(block, np.where(block.distinct, scores, -np.inf), job, unseen, wanted)

    def _choose(self, block: Block, scores: Floats, job: Job, unseen: Unseen | None, wanted: Mask) -> Choice:
        choice = choose(scores, block.views[0].yes, block.views[0].no, job.sampler, unseen)
        if unseen is None:  # so only scores that are not numbers can have left it unproved
            self._check(block, choice.proved | ~wanted, job.settings)
        return choice

    def _check(self, block: Block, usable: Mask, settings: Mapping[str, Value]) -> None:
        if not usable.all():
            raise unusable(self.decoder, settings, self.describe(block.questions[~usable][0]))
