"""Streams that began at one step, with their keys and values.

Prompts are padded on the left, so all are one length. A step writes each stream's new key and value in
place, and attends to them where they lie.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from stage1_extract.captioning.streams import Stream
from stage1_extract.engine.flow import beside

_GROWTH = 64  # tokens that room is made for at a time


class Cohort:
    def __init__(self, streams: Sequence[Stream]) -> None:
        self.streams, self.age = list(streams), 0
        self.prompt = max(len(stream.job.tokens.ids) for stream in streams)
        self.memory: list[
            list[Tensor]
        ] = []  # for each layer, the keys and the values: [row, head, token, size]
        self._masks: dict[torch.device, Tensor | None] = {}

    @property
    def length(self) -> int:
        return self.prompt + self.age

    @property
    def most_rows(self) -> int:
        """How many it has once every caption has gone its own way."""
        return sum(len(stream.readers) for stream in self.streams)

    def padding(self, row: int) -> int:
        return self.prompt - len(self.streams[row].job.tokens.ids)

    def fill(self, row: int, layers: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Take a prompt's keys and values, each [head, token, size]."""
        padding = self.padding(row)
        for depth, pair in enumerate(layers):
            if depth == len(self.memory):
                self.memory.append([self._room(states) for states in pair])
            for kept, states in zip(self.memory[depth], pair, strict=True):
                kept[row, :, padding : self.prompt] = states
                if padding:
                    kept[row, :, :padding] = 0

    def _room(self, like: Tensor) -> Tensor:
        return like.new_empty(self.most_rows, like.shape[-3], self.length + _GROWTH, like.shape[-1])

    def advance(self) -> None:
        """After a choice of tokens: drop the streams that ended, fork those that part, and add a place."""
        parts = [stream.parted() for stream in self.streams]
        count = sum(map(len, parts))
        rows = {row: of[0] for row, of in enumerate(parts[:count]) if of}
        moving = [(row, stream) for row, of in enumerate(parts) for stream in of[row in rows :]]
        holes = [row for row in range(count) if row not in rows]
        rows.update(zip(holes, (stream for _, stream in moving), strict=True))
        if moving or count != len(self.streams):
            self.streams, self._masks = [rows[row] for row in range(count)], {}
        if moving:
            moves = np.array([holes, [row for row, _ in moving]])
            for pair in self.memory:
                to, source = beside(moves, pair[0])
                for kept in pair:
                    kept[to, :, : self.length] = kept[source, :, : self.length]
        if count and self.length == self.memory[0][0].shape[2]:
            for pair in self.memory:
                for place, kept in enumerate(pair):
                    pair[place] = self._room(kept)
                    pair[place][:count, :, : self.length] = kept[:count]
        self.age += 1

    def remember(self, depth: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the newest token's, [row, head, size], and give those of all the tokens."""
        keys, values = (kept[: len(key), :, : self.length] for kept in self.memory[depth])
        keys[:, :, -1], values[:, :, -1] = key, value
        return keys, values

    def mask(self, like: Tensor) -> Tensor | None:
        """[row, 1, 1, token], to be added to the scores. None if nothing is padded."""
        known = self._masks.get(like.device)
        if like.device not in self._masks or (known is not None and known.shape[-1] < self.length):
            padding = np.array([self.padding(row) for row in range(len(self.streams))])
            padded = beside(np.arange(self.length + _GROWTH) < padding[:, None, None, None], like)
            known = like.new_zeros(padded.shape).masked_fill_(padded, -torch.inf) if padding.any() else None
            self._masks[like.device] = known
        return None if known is None else known[..., : self.length]

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scaling: float) -> Any:
        """The heads that share a key head are so many queries of it. Takes and gives [row, head, size]."""
        grouped = query.reshape(*keys.shape[:2], -1, query.shape[-1])
        return scaled_dot_product_attention(grouped, keys, values, self.mask(query), scale=scaling).flatten(
            1, 2
        )
