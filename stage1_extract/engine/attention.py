"""Attention over a tree, in blocks, so that its cost grows with the tree's depth and not with its size.

The library's own layers call `tree_attention` through transformers' attention interface.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from stage1_extract.engine.tree import Nodes, Run, Tree
from stage1_extract.models.base import NotPackable
from stage1_extract.models.devices import send
from stage1_extract.models.kernels import attend, fused

# Queries under one mask. Most of a block's own keys are masked, which costs a CPU more than many calls do.
_BLOCK, _CPU_BLOCK = 256, 96

# From a layer's query, key and value, [node, head, size], and scaling: some nodes, and their own results.
Attending = Callable[[Tensor, Tensor, Tensor, float], Sequence[tuple[Nodes, Tensor]]]


@dataclass(frozen=True)
class _Block:
    queries: slice
    keys: Tensor
    mask: Tensor | None  # None: a chain from the root, which is plainly causal and can use the flash kernel


class KeysTaken(Exception):
    """Ends a layer early: its keys and values were all that was needed."""


@dataclass
class Plan:
    """How one tree's nodes attend. It is handed to the layers in place of a mask."""

    tree: Tree
    queries: Nodes | None = None  # sorted; if given, only these nodes go through the layer
    memory: tuple[Tensor, Tensor] | None = None  # then these are all the nodes' keys and values
    attending: Sequence[Attending] = ()
    edited: Sequence[tuple[Nodes, Tensor]] = ()  # what those gave
    _blocks: dict[torch.device, list[_Block]] = field(default_factory=dict)

    def among_queries(self, nodes: Nodes, results: Tensor) -> tuple[Nodes, Tensor]:
        """Those of these nodes that go through the layer, counted among the queries, and their results."""
        if self.queries is None:
            return nodes, results
        _, rows, own = np.intersect1d(self.queries, nodes, return_indices=True)
        return rows, results[send(torch.from_numpy(own), results.device)]

    def blocks(self, like: Tensor) -> list[_Block]:
        if like.device not in self._blocks:
            most = _CPU_BLOCK if like.is_cpu else _BLOCK
            blocks = [self._block(runs, like) for runs in _grouped(self.tree.runs, most)]
            self._blocks[like.device] = blocks
        return self._blocks[like.device]

    def _block(self, runs: Sequence[Run], like: Tensor) -> _Block:
        # Depth first, whatever a block's nodes see outside it is an ancestor of its first node.
        first, start, stop = runs[0], runs[0].start, runs[-1].stop
        queries = np.arange(start, stop)
        keys = np.concatenate([self.tree.paths[first.sequence][: first.shared], queries])
        index = send(torch.from_numpy(keys), like.device)
        if self.queries is not None:
            start, stop = np.searchsorted(self.queries, [start, stop])
            queries = self.queries[start:stop]
        elif len(runs) == 1 and first.shared < len(queries):
            return _Block(slice(start, stop), index, None)
        seen = send(torch.from_numpy(self.tree.sees(queries, keys)), like.device)
        return _Block(slice(start, stop), index, like.new_full(seen.shape, -torch.inf).masked_fill_(seen, 0))


def _grouped(runs: Sequence[Run], most: int) -> Iterator[list[Run]]:
    """Short runs together, and a long one (an image) alone."""
    group: list[Run] = []
    for run in runs:
        if group and run.stop - group[0].start > most:
            yield group
            group = []
        group.append(run)
    yield group


def tree_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Plan,
    scaling: float,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [1, head, node, size] and gives [1, node, head, size], as the interface asks."""
    for option in ("sliding_window", "softcap", "s_aux"):
        if options.get(option) is not None:
            raise NotPackable(f"its attention uses {option}")
    plan = attention_mask
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    if plan.memory is not None:
        key, value = plan.memory
    else:
        plan.edited = [each for attending in plan.attending for each in attending(query, key, value, scaling)]
        if plan.queries is not None:
            plan.memory = key, value
            raise KeysTaken

    output = query.new_empty(*query.shape[:2], value.shape[-1])
    done = np.zeros(len(query), bool)
    edited = [plan.among_queries(*each) for each in plan.edited]
    for rows, _ in edited:
        done[rows] = True
    for block in plan.blocks(query):
        if done[block.queries].all():
            continue
        keys, values = (states.index_select(0, block.keys).transpose(0, 1) for states in (key, value))
        if block.mask is None:  # the ancestors' queries make it square, and their results are dropped
            queries = query.index_select(0, block.keys).transpose(0, 1)
            attended = fused(queries, keys, values, scaling, is_causal=True)
        else:
            attended = attend(query[block.queries].transpose(0, 1), keys, values, block.mask, scaling)
        output[block.queries] = attended.transpose(0, 1)[block.queries.start - block.queries.stop :]
    for rows, attended in edited:
        output[send(torch.from_numpy(rows), output.device)] = attended
    return output[None], None


AttentionInterface.register("mirage_tree", tree_attention)
