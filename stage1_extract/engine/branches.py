"""Edits in the packed pass. A job shares every node until the layer where its edit first changes something,
and from then on has a branch for the edit's rows.

Most edits treat a row alike whatever follows it, so one variant's jobs may share a branch as far as their
prompts agree. Each job's function is still called on all its own rows, and the results are compared. Where
they disagree, the pass is void, and must be run again with that variant's jobs apart.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stage1_extract.conditions.registry import Variant
from stage1_extract.engine.editing import Editor, attended, attention_scores
from stage1_extract.engine.flow import Flow, Forked, Part, beside
from stage1_extract.engine.tree import Nodes, Tree

_AT_ONCE = 2**22  # scores, or numbers in the keys, of the jobs that are worked on together
_ROUNDING = 1e-4  # between two float32 results for one row, over its mean magnitude


class Branches(Part):
    def __init__(self, editors: Mapping[int, Editor], together: Collection[Variant]) -> None:
        self.editors, self.fellows, self.unbranched = editors, tuple(editors), set(editors)
        firsts: dict[object, int] = {}
        self.branch = {  # each is named after its first job
            index: firsts.setdefault(
                (each.job.variant, each.job.view) if each.job.variant in together else index, index
            )
            for index, each in editors.items()
        }
        self._edited: tuple[list[int], Nodes, Tensor] | None = None  # jobs, their distinct rows, results
        self.edited_at = -1  # so that a layer that begins again calls no function twice
        self._agreements: list[tuple[Nodes, Tensor]] = []  # jobs, and whether each agreed on a shared row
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

    def keep(self, flow: Flow, results: Mapping[int, Tensor | None]) -> bool:
        """Keep this layer's results, each of which begins with its rows. Whether they needed new branches."""
        self._edited, self.edited_at = None, flow.depth
        if not (changed := {index: result for index, result in results.items() if result is not None}):
            return False
        touched = {self.branch[index] for index in changed}
        members = {index for index, branch in self.branch.items() if branch in touched}
        if new := members & self.unbranched:
            self.unbranched -= new
            flow.fork({index: (self.editors[index].start, self.branch[index]) for index in new})
        own = self._nodes(flow, changed)
        _, first, inverse = np.unique(np.concatenate(own), return_index=True, return_inverse=True)
        rows = torch.cat(list(changed.values()))
        self._edited = list(changed), first, rows[beside(first, rows)]

        if len(again := np.flatnonzero(first[inverse] != np.arange(len(inverse)))):
            mine, taken = (rows[beside(at, rows)].flatten(1).float() for at in (again, first[inverse[again]]))
            agreed = (mine - taken).abs().amax(1) <= _ROUNDING * taken.abs().mean(1)
            self._agreements.append((np.repeat(list(changed), list(map(len, own)))[again], agreed))
        if unchanged := list(members - changed.keys()):
            self._agreements.append((np.array(unchanged), rows.new_zeros(len(unchanged), dtype=torch.bool)))
        return bool(new)

    def disagreeing(self) -> set[Variant]:
        """Those whose jobs shared a row and edited it in different ways. It waits for the device."""
        if not self._agreements:
            return set()
        jobs, agreed = zip(*self._agreements, strict=True)
        flags = torch.cat([each.to(agreed[0].device) for each in agreed]).cpu().numpy()
        return {self.editors[index].job.variant for index in np.unique(np.concatenate(jobs)[~flags])}

    def _nodes(self, flow: Flow, indices: Iterable[int]) -> list[Nodes]:
        return [flow.tree.paths[index][self.editors[index].start :] for index in indices]

    def edited(self, flow: Flow) -> Iterator[tuple[Nodes, Tensor]]:
        """This layer's results, if any, at their present nodes: another edit may have changed the tree."""
        if self._edited:
            indices, distinct, results = self._edited
            yield np.concatenate(self._nodes(flow, indices))[distinct], results

    def written(self, flow: Flow, states: Tensor) -> Tensor:
        for nodes, results in self.edited(flow):
            states[beside(nodes, states)] = results
        return states


class HiddenEdits(Branches):
    def entering(self, flow: Flow) -> None:
        states = flow.hidden
        self.keep(flow, {i: self.edit(flow, i, states[self.rows(flow, i, states)]) for i in self.editors})
        self.written(flow, flow.hidden)


class MlpEdits(Branches):
    needs_every_mlp = True

    def leaving_mlp(self, flow: Flow, input: Tensor, output: Tensor) -> Tensor:
        if self.edited_at != flow.depth:
            rows = {index: self.rows(flow, index, output) for index in self.editors}
            results = {i: self.edit(flow, i, output[own], input=input[own]) for i, own in rows.items()}
            if self.keep(flow, results):
                raise Forked
        return self.written(flow, output)


class ScoresEdits(Branches):
    def attending(
        self, flow: Flow, query: Tensor, key: Tensor, value: Tensor, scaling: float
    ) -> Sequence[tuple[Nodes, Tensor]]:
        if self.edited_at != flow.depth:
            edited: dict[int, Tensor] = {}
            for group in self._groups(query):
                edited |= self._attend(flow, group, query, key, value, scaling)
            if self.keep(flow, edited):
                raise Forked
        return [(nodes, results.to(query.dtype)) for nodes, results in self.edited(flow)]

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
        scores = attention_scores(_along(query, paths[:, first.start :]), _along(key, paths), scaling)
        results = {index: self.edit(flow, index, own) for index, own in zip(group, scores, strict=True)}
        if not (changed := {index: result for index, result in results.items() if result is not None}):
            return {}
        values = _along(value, self.paths(flow, list(changed), value)).float()
        outputs = attended(torch.stack(list(changed.values())), values)
        return dict(zip(changed, outputs.transpose(1, 2), strict=True))


def _along(states: Tensor, paths: Tensor) -> Tensor:
    """[job, head, token, size] from [node, head, size]. On a CPU, plain indexing is several times slower."""
    taken = states.transpose(0, 1).index_select(1, paths.flatten())
    return taken.view(len(taken), *paths.shape, -1).transpose(0, 1).contiguous()


BRANCHES = {"hidden": HiddenEdits, "scores": ScoresEdits, "mlp": MlpEdits}
