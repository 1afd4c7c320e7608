"""SID's edit: defined as a mask on the scores, and done in the packed pass by dropping the hidden tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from stage1_extract.conditions.at import At
from stage1_extract.conditions.paper import Pruning
from stage1_extract.engine.editing import attention_scores
from stage1_extract.engine.flow import Flow, Part, beside
from stage1_extract.engine.jobs import Edit, Job
from stage1_extract.engine.tree import Nodes, Tree


def as_edit(job: Job, kept: Tensor | None = None) -> Edit | None:
    """A job's edit as a function. `kept` overrules SID's choice by attention, made anew for each token."""
    pruning = job.edit
    if not isinstance(pruning, Pruning):
        return pruning

    def hide(scores: Tensor, at: At) -> Tensor:
        image = beside(job.tokens.image, scores)
        if at.layer == pruning.layer - 1 and pruning.kept is None:
            at.memory["weights"] = scores[:, -1].softmax(-1).mean(0)[image]
        if at.layer < pruning.layer:
            return scores
        if pruning.kept is not None:
            chosen = beside(pruning.kept, scores)
        else:
            chosen = _least(at.memory["weights"], pruning) if kept is None else kept
        hidden = at.image.index_fill(0, image[chosen.to(image.device)], False)
        return scores.masked_fill(hidden, torch.finfo(scores.dtype).min)

    return Edit("scores", "all", lambda: hide)


def _least(weights: Tensor, pruning: Pruning) -> Tensor:
    return weights.argsort(stable=True)[: pruning.count].sort().values


class Prunings(Part):
    def __init__(self, prunings: Mapping[int, Pruning]) -> None:
        self.prunings = prunings
        self.kept: dict[int, Tensor] = {}  # for each job pruned by attention, the image tokens that it kept

    def attending(
        self, flow: Flow, query: Tensor, key: Tensor, value: Tensor, scaling: float
    ) -> Sequence[tuple[Nodes, Tensor]]:
        for index, pruning in self.prunings.items():
            if pruning.kept is None and pruning.layer == flow.depth + 1:
                path, image = flow.tree.paths[index], beside(flow.jobs[index].tokens.image, key)
                keys = key[beside(path, key)].transpose(0, 1)
                scores = attention_scores(query[int(path[-1]), :, None], keys, scaling)
                self.kept[index] = _least(scores[:, 0].softmax(-1).mean(0)[image], pruning)
        return ()

    def entering(self, flow: Flow) -> None:
        """Which tokens attention keeps is known only on the device, but how many is known here. So such a
        job's image span gets nodes of its own, and the device fills in where they come from."""
        cut = {index: pruning for index, pruning in self.prunings.items() if pruning.layer == flow.depth}
        if not cut:
            return
        sequences, hidden, chosen = list(flow.tree.paths), flow.hidden, []
        for index, pruning in cut.items():
            image, path = flow.jobs[index].tokens.image, sequences[index]
            if pruning.kept is not None:
                sequences[index] = np.delete(path, np.delete(image, pruning.kept))
                continue
            between = np.setdiff1d(np.arange(image[0], image[-1]), image)  # the text between an image's tiles
            kept = beside(path[image], hidden)[self.kept[index].to(hidden.device)]
            nodes = torch.cat([kept, beside(path[between], hidden)]).sort().values
            chosen.append((index, slice(image[0], image[0] + len(nodes)), nodes))
            sequences[index] = np.concatenate(
                [path[: image[0]], np.full(len(nodes), -1 - index), path[image[-1] + 1 :]]
            )
        tree = Tree(sequences)
        sources = beside(tree.by_node(sequences), hidden)
        for index, slots, nodes in chosen:
            sources[beside(tree.paths[index][slots], hidden)] = nodes
        flow.regroup(tree, sources)
