"""One packed pass through the language model. It never waits for the device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from stage1_extract.engine.attention import KeysTaken, Plan
from stage1_extract.engine.jobs import Job
from stage1_extract.engine.tree import Nodes, Tree
from stage1_extract.models.base import Model, NotPackable, View
from stage1_extract.models.devices import send
from stage1_extract.models.kernels import attention_set_to

_VIEWS_AT_ONCE = 8
# Not cuDNN's, which builds a plan for each new shape, and a tree's blocks come in hundreds.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Packed:
    hidden: Tensor  # [job, width], after the final norm
    kept: dict[int, Tensor]  # for each job pruned by attention, the image tokens that it kept


@contextmanager
def packing(model: Model) -> Iterator[None]:
    """Set the model up for packed passes. Inside this, several threads may run them at once."""
    with model.tuned(), attention_set_to("mirage_tree", model.decoder.config), sdpa_kernel(_KERNELS):
        yield


def packed_pass(model: Model, jobs: Sequence[Job]) -> Packed:
    with packing(model):
        return _forward(model, jobs)


def _forward(model: Model, jobs: Sequence[Job]) -> Packed:
    decoder = model.decoder
    views = list(dict.fromkeys(job.view for job in jobs if job.view))
    _encode(model, [view for view in views if view.features is None])
    tree, hidden = _embed(model, jobs, views)
    positions = _tensor(tree.by_node([model.positions(job.tokens, job.view) for job in jobs]), hidden)
    plan, rotary = Plan(tree), _rotary(decoder, hidden, positions)
    kept: dict[int, Tensor] = {}

    for depth, layer in enumerate(decoder.layers):
        if cut := [index for index, job in enumerate(jobs) if job.pruning and job.pruning.layer == depth]:
            tree, sources = _prune(plan, jobs, cut, kept, hidden)
            hidden, positions = hidden[:, sources], positions[..., sources.to(positions.device)]
            plan, rotary = Plan(tree), _rotary(decoder, hidden, positions)
        if depth == len(decoder.layers) - 1:
            break
        plan.watched = [
            index
            for index, job in enumerate(jobs)
            if job.pruning and job.pruning.kept is None and job.pruning.layer == depth + 1
        ]
        hidden = layer(hidden, attention_mask=plan, position_embeddings=rotary)

    # Of the last layer, other tokens are needed only for their keys and values.
    answers, order = np.unique(tree.leaves, return_inverse=True)
    plan = Plan(tree, queries=answers)
    with suppress(KeysTaken):
        layer(hidden, attention_mask=plan, position_embeddings=rotary)
        raise NotPackable("its layers do not use the library's attention interface")
    hidden, positions = hidden[:, _tensor(answers, hidden)], positions[..., _tensor(answers, positions)]
    hidden = layer(hidden, attention_mask=plan, position_embeddings=_rotary(decoder, hidden, positions))
    hidden = decoder.norm(hidden)[0]
    return Packed(hidden[_tensor(order, hidden)], kept)


def _tensor(nodes: Nodes, like: Tensor) -> Tensor:
    return send(torch.from_numpy(nodes), like.device)


def _rotary(decoder: Any, hidden: Tensor, positions: Tensor) -> Any:
    return decoder.rotary_emb(hidden, positions.unsqueeze(-2).to(hidden.device))


def _encode(model: Model, views: Sequence[View]) -> None:
    for start in range(0, len(views), _VIEWS_AT_ONCE):
        batch = views[start : start + _VIEWS_AT_ONCE]
        for view, features in zip(batch, model.encode(batch), strict=True):
            view.features = features.to(model.device)


def _embed(model: Model, jobs: Sequence[Job], views: Sequence[View]) -> tuple[Tree, Tensor]:
    """An image token's key names its row of features, so two views never merge though their ids are equal."""
    features = [view.features for view in views if view.features is not None]
    first_row = dict(zip(views, np.cumsum([0, *map(len, features)]), strict=False))
    sequences = [job.tokens.ids.copy() for job in jobs]
    for job, keys in zip(jobs, sequences, strict=True):
        if job.view:
            keys[job.tokens.image] = -1 - first_row[job.view] - np.arange(len(job.tokens.image))
    tree = Tree(sequences)
    keys = tree.by_node(sequences)
    hidden = model.network.get_input_embeddings()(model.load(torch.from_numpy(keys.clip(min=0))))
    if features:
        nodes = np.flatnonzero(keys < 0)
        hidden[_tensor(nodes, hidden)] = torch.cat(features)[_tensor(-1 - keys[nodes], hidden)]
    return tree, hidden[None]


def _prune(
    plan: Plan, jobs: Sequence[Job], cut: Sequence[int], kept: dict[int, Tensor], hidden: Tensor
) -> tuple[Tree, Tensor]:
    """The tree after the jobs in `cut` lose their image tokens, and the old node that each new one continues.

    Which tokens attention keeps is known only on the device, but how many is known here. So such a job's
    image span gets nodes of its own, and the device fills in where they come from.
    """
    sequences = list(plan.tree.paths)
    chosen = []
    for index in cut:
        pruning, image, path = jobs[index].pruning, jobs[index].tokens.image, sequences[index]
        assert pruning
        if pruning.kept is not None:
            sequences[index] = np.delete(path, np.delete(image, pruning.kept))
            continue
        weights = plan.weights[index].to(hidden.device)[_tensor(image, hidden)]
        kept[index] = weights.argsort(stable=True)[: pruning.count].sort().values
        between = np.setdiff1d(np.arange(image[0], image[-1]), image)  # the text between an image's tiles
        span = torch.cat([_tensor(path[image], hidden)[kept[index]], _tensor(path[between], hidden)])
        chosen.append((index, slice(image[0], image[0] + len(span)), span.sort().values))
        sequences[index] = np.concatenate(
            [path[: image[0]], np.full(len(span), -1 - index), path[image[-1] + 1 :]]
        )
    tree = Tree(sequences)
    sources = _tensor(tree.by_node(sequences), hidden)
    for index, slots, nodes in chosen:
        sources[_tensor(tree.paths[index][slots], hidden)] = nodes
    return tree, sources
