"""One variant's stored logits, for a list of (image hash, question) pairs."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from mirage_shared.arrays import Floats, Indices, Mask
from mirage_shared.cache.files import damaged, read_parquet
from mirage_shared.cache.schema import LOGITS, TOP
from mirage_shared.cache.store import VariantStore
from mirage_shared.decoders.sources import Ranked, Vocabulary, on_grid

Pair = tuple[str, str]


class Places:
    """Where a variant keeps each pair: `part` (-1 if nowhere) and `row`, both [pair]."""

    def __init__(self, variant: VariantStore, pairs: Mapping[Pair, int]) -> None:
        self.variant = variant
        self.paths: list[Path] = []
        self.part, self.row = np.full((2, len(pairs)), -1, np.intp)
        for path, table in variant.parts(["image_hash", "question"]):
            keys = zip(table["image_hash"].to_pylist(), table["question"].to_pylist(), strict=True)
            found, rows = np.unique(
                np.array([pairs.get(key, -1) for key in keys], np.intp), return_index=True
            )
            found, rows = found[found >= 0], rows[found >= 0]
            new = self.part[found] < 0
            self.part[found[new]], self.row[found[new]] = len(self.paths), rows[new]
            self.paths.append(path)


class Stored(Ranked):
    """The stored tokens of some pairs, which are the "questions" of every array here."""

    def __init__(self, places: Places, pairs: Indices, vocabulary: Vocabulary) -> None:
        self.variant, self.paths, self.vocabulary = places.variant, places.paths, vocabulary
        self.part, self.row = places.part[pairs], places.row[pairs]
        self.depth = min(TOP, vocabulary.size)  # so many of a question's first tokens are its true top
        self._start, self._end = np.empty((2, len(pairs)), np.intp)
        logsumexp = np.empty(len(pairs))
        ids, logits, filled = [], [], 0
        for part in np.flatnonzero(np.bincount(self.part)):
            table = read_parquet(self.paths[part], LOGITS, ["token_ids", "logits", "logsumexp"])
            lists = table["token_ids"].combine_chunks()
            mine = np.flatnonzero(self.part == part)
            offsets, rows = lists.offsets.to_numpy().astype(np.intp) + filled, self.row[mine]
            self._start[mine], self._end[mine] = offsets[rows], offsets[rows + 1]
            logsumexp[mine] = table["logsumexp"].to_numpy()[rows]
            ids.append(lists.values.to_numpy())
            logits.append(table["logits"].combine_chunks().values.to_numpy())
            filled += len(ids[-1])
        self._ids, self._logits = np.concatenate(ids), np.concatenate(logits)
        self.normaliser = on_grid(logsumexp)
        self.total = np.exp(logsumexp - self.normaliser)  # of exp(log_p) over the whole vocabulary

    def __len__(self) -> int:
        return len(self.part)

    def ranked(self, questions: Indices, ranks: int | Indices) -> tuple[Indices, Floats]:
        """The ids and log-probabilities of the tokens at `ranks`, which broadcast against `questions`."""
        at = self._start[questions] + ranks
        return self._ids[at].astype(np.intp), self._logits[at] - self.normaliser[questions]

    def top(self, questions: Indices, count: int) -> tuple[Indices, Floats]:
        """The ids and log-probabilities [token, question] of the `count` likeliest tokens."""
        return self.ranked(questions, np.arange(count)[:, None])

    def all_of(self, question: int) -> tuple[Indices, Floats]:
        """The ids and log-probabilities of every token stored for one question."""
        return self.ranked(np.array([question]), np.arange(self._end[question] - self._start[question]))

    def statistic(self, name: str, questions: Indices) -> Floats:
        raise NotImplementedError

    def find(self, questions: Indices, tokens: Indices) -> Floats:
        found = np.full(tokens.size, np.nan)
        cells, wanted = np.arange(tokens.size), tokens.ravel()
        at, end = (np.tile(edge[questions], len(tokens)) for edge in (self._start, self._end))
        while len(cells):  # a token that is likely in one condition is near the start in the others too
            hit = self._ids[at] == wanted
            found[cells[hit]] = self._logits[at[hit]]
            left = np.flatnonzero(~hit & (at + 1 < end))
            cells, wanted, at, end = cells[left], wanted[left], at[left] + 1, end[left]
        log_p: Floats = found.reshape(tokens.shape) - self.normaliser[questions]
        return log_p

    @cached_property
    def answers(self) -> Floats:
        """The log-probabilities [spelling, question] of `vocabulary.answers`."""
        spellings = self.vocabulary.answers
        at = np.flatnonzero((self.vocabulary.yes | self.vocabulary.no)[self._ids])
        first, last = np.searchsorted(at, self._start), np.searchsorted(at, self._end)
        for question in np.flatnonzero(last - first != len(spellings))[:1]:
            raise damaged(self.paths[self.part[question]], "a row lacks some spellings of yes and no")
        mine = at[first + np.arange(len(spellings))[:, None]]
        log_p = np.empty(mine.shape)
        np.put_along_axis(log_p, np.searchsorted(spellings, self._ids[mine]), self._logits[mine], axis=0)
        return log_p - self.normaliser

    def answer_p(self, questions: Indices, tokens: Mask) -> Floats:
        total: Floats = np.exp(self.answers[np.ix_(tokens[self.vocabulary.answers], questions)]).sum(axis=0)
        return total
