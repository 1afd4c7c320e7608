"""Logits into cache rows, on a thread of its own so that the device never waits for the disk."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from mirage_shared.cache.schema import LOGITS, TOP
from mirage_shared.cache.store import SetupStore
from mirage_shared.errors import log
from mirage_shared.naming import Entry
from stage1_extract.engine.check import not_finite
from stage1_extract.engine.jobs import Job
from stage1_extract.models.head import stored
from stage1_extract.store.inventory import Key

# A killed run loses at most this, and the pass in flight.
COMMIT_SECONDS = 40
COMMIT_ROWS = 4096

_RECENT = 1024  # a question's variants follow its clean row, within one pass's worth of questions
_ENOUGH_TO_JUDGE = 50


class Writer:
    def __init__(
        self,
        store: SetupStore,
        clean_tops: dict[Key, NDArray[np.int32]],
        made_with: Mapping[str, str],
        advance: Callable[[int], None],
    ) -> None:
        self.store, self.made_with, self.advance = store, made_with, advance
        self.cached_tops = clean_tops
        self.recent_tops: dict[Key, NDArray[np.int32]] = {}
        tokens = store.tokens()
        self.texts = tokens["text"]
        self.answers = np.flatnonzero(tokens["answer"].is_valid().to_numpy())
        self.rows: defaultdict[Entry, list[tuple[dict[str, Any], NDArray[Any]]]] = defaultdict(list)
        self.committed_at = time.monotonic()
        self.masses: list[float] = []  # of yes and no, in the first clean rows
        self.favourites: Counter[int] = Counter()
        self.thread = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None

    def add(self, jobs: Sequence[Job], hidden: Tensor, logits: Tensor) -> None:
        top = logits.topk(min(TOP, logits.shape[1])).indices
        if not logits.is_cuda:  # MPS cannot be used from two threads
            hidden, logits, top = hidden.cpu(), logits.cpu(), top.cpu()
        self._wait()
        self.pending = self.thread.submit(self._add, jobs, hidden, logits, top)

    def close(self) -> None:
        """Commit every finished row, whatever ended the run."""
        try:
            self._wait()
        finally:
            self.thread.shutdown()
            self._commit()
        if 0 < len(self.masses) < _ENOUGH_TO_JUDGE:
            self._judge()

    def _wait(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            pending.result()

    def _add(self, jobs: Sequence[Job], hidden: Tensor, logits: Tensor, top: Tensor) -> None:
        for job, state, row, own in zip(jobs, stored(hidden), stored(logits), stored(top), strict=True):
            if not np.isfinite(row).all():
                raise not_finite(job)
            highest = float(row[own[0]])
            total = highest + float(np.log(np.exp(row.astype(np.float64) - highest).sum()))
            key = job.image_hash, job.question
            if job.variant.entry.name == "clean":
                self.recent_tops[key] = own.copy()
                if len(self.recent_tops) > _RECENT:
                    del self.recent_tops[next(iter(self.recent_tops))]
                self._observe(float(np.exp(row[self.answers] - total).sum()), int(own[0]))
            clean = self.recent_tops[key] if key in self.recent_tops else self.cached_tops[key]
            extra = np.setdiff1d(np.concatenate([clean, self.answers]), own)
            ids = np.concatenate([own, extra[np.argsort(-row[extra], kind="stable")]]).astype(np.int32)
            values = (*key, job.tokens.text, job.shown_hash, ids, row[ids], total)
            self.rows[job.variant.entry].append((dict(zip(LOGITS.names, values, strict=True)), state))
        self.advance(len(jobs))
        overdue = time.monotonic() - self.committed_at > COMMIT_SECONDS
        if overdue or sum(map(len, self.rows.values())) >= COMMIT_ROWS:
            self._commit()

    def _commit(self) -> None:
        # Clean goes first: another variant's row is of no use without it.
        for entry in sorted(self.rows, key=lambda entry: entry.name != "clean"):
            rows, states = zip(*self.rows[entry], strict=True)
            table = pa.Table.from_pylist(rows, LOGITS)
            self.store.variant(entry).write_part(table, np.stack(states), self.made_with)
            del self.rows[entry]
        self.committed_at = time.monotonic()

    def _observe(self, mass: float, favourite: int) -> None:
        if len(self.masses) < _ENOUGH_TO_JUDGE:
            self.masses.append(mass)
            self.favourites[favourite] += 1
            if len(self.masses) == _ENOUGH_TO_JUDGE:
                self._judge()

    def _judge(self) -> None:
        if (mass := np.mean(self.masses)) < 0.6:
            log.warning(
                "Yes and no hold only %.0f%% of the probability in the first %d questions, and the commonest "
                'first token is %r. Try another --instruction, such as "Answer yes or no."',
                100 * mass,
                len(self.masses),
                self.texts[self.favourites.most_common(1)[0][0]].as_py(),
            )
