"""Edits in the packed pass. A job shares every node until the layer where its edit first changes something,
and from then on has a branch of its own for the edit's rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stage1_extract.engine.editing import Editor, attended, attention_scores
from stage1_extract.engine.flow import Flow, Forked, Part, beside
from stage1_extract.engine.tree import Nodes, Tree

_AT_ONCE = 2**22  # scores, or numbers in the keys, of the jobs that are worked on together


class _Branches(Part):
    def __init__(self, editors: Mapping[int, Editor]) -> None:
        self.editors, self.shared = editors, set(editors)
        self.fellows = tuple(editors)
        self.edited: dict[int, Tensor] = {}
        self.edited_at = -1  # so that a layer that begins again calls no function twice
        self._tree: Tree | None = None
        self._paths: dict[tuple[tuple[int, ...], torch.device], Tensor] = {}

    def edit(self, flow: Flow, index: int, subject: Tensor, **more: Any) -> Tensor | None:
        logits = partial(flow.early_logits, index, self.fellows)
        return self.editors[index](subject, flow.depth, logits=logits, **more)

    def paths(self, flow: Flow, indices: Sequence[int], like: Tensor) -> Tensor:
        """[job, token]: the nodes of jobs of one length."""
        if self._tree is not flow.tree:
            self._tree, self._paths = flow.tree, {}
        if (key := (tuple(indices), like.device)) not in self._paths:
            self._paths[key] = beside(np.stack([flow.tree.paths[index] for index in indices]), like)
        return self._paths[key]

    def rows(self, flow: Flow, index: int, like: Tensor) -> Tensor:
        return self.paths(flow, [index], like)[0, self.editors[index].start :]

    def fork(self, flow: Flow, edited: Mapping[int, Tensor | None]) -> bool:
        """Keep this layer's results. Whether any job needed a new branch for them."""
        self.edited = {index: result for index, result in edited.items() if result is not None}
        self.edited_at = flow.depth
        if new := self.shared & self.edited.keys():
            self.shared -= new
            flow.fork({index: self.editors[index].start for index in new})
        return bool(new)

    def written(self, flow: Flow, states: Tensor) -> Tensor:
        for index, result in self.edited.items():
            states[self.rows(flow, index, states)] = result
        return states


class HiddenEdits(_Branches):
    def entering(self, flow: Flow) -> None:
        states = flow.hidden
        self.fork(flow, {i: self.edit(flow, i, states[self.rows(flow, i, states)]) for i in self.editors})
        self.written(flow, flow.hidden)


class MlpEdits(_Branches):
    needs_every_mlp = True

    def leaving_mlp(self, flow: Flow, input: Tensor, output: Tensor) -> Tensor:
        if self.edited_at != flow.depth:
            rows = {index: self.rows(flow, index, output) for index in self.editors}
            if self.fork(
                flow, {i: self.edit(flow, i, output[own], input=input[own]) for i, own in rows.items()}
            ):
                raise Forked
        return self.written(flow, output)


class ScoresEdits(_Branches):
    def attending(
        self, flow: Flow, query: Tensor, key: Tensor, value: Tensor, scaling: float
    ) -> Sequence[tuple[Nodes, Tensor]]:
        if self.edited_at != flow.depth:
            edited: dict[int, Tensor] = {}
            for group in self._groups(query):
                edited |= self._attend(flow, group, query, key, value, scaling)
            if self.fork(flow, edited):
                raise Forked
        if not self.edited:
            return ()
        nodes = np.concatenate([flow.tree.paths[index][self.editors[index].start :] for index in self.edited])
        return [(nodes, torch.cat(list(self.edited.values())))]

    def _groups(self, query: Tensor) -> Iterator[list[int]]:
        """Jobs of one shape, whose products are done together."""
        alike = defaultdict(list)
        for index, editor in self.editors.items():
            alike[editor.start, len(editor.job.tokens.ids)].append(index)
        _, heads, size = query.shape
        for (start, keys), indices in alike.items():
            step = max(1, _AT_ONCE * (1 if query.is_cpu else 16) // (heads * keys * max(keys - start, size)))
            yield from (indices[at : at + step] for at in range(0, len(indices), step))

    def _attend(
        self, flow: Flow, group: list[int], query: Tensor, key: Tensor, value: Tensor, scaling: float
    ) -> dict[int, Tensor]:
        """[row, head, size] for each job whose scores were changed."""
        first, paths = self.editors[group[0]], self.paths(flow, group, query)
        queries = query[paths[:, first.start :]].transpose(1, 2)
        scores = attention_scores(queries, key[paths].transpose(1, 2), scaling)
        results = {index: self.edit(flow, index, own) for index, own in zip(group, scores, strict=True)}
        if not (changed := {index: result for index, result in results.items() if result is not None}):
            return {}
        values = value[self.paths(flow, list(changed), value)].transpose(1, 2)
        outputs = attended(torch.stack(list(changed.values())), values)
        return dict(zip(changed, outputs.transpose(1, 2), strict=True))


BRANCHES = {"hidden": HiddenEdits, "scores": ScoresEdits, "mlp": MlpEdits}
