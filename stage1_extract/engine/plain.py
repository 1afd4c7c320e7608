"""The slow and obvious way: one prompt through the network's own forward pass. It defines every condition."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from stage1_extract.engine.jobs import Job
from stage1_extract.models.base import Model


@dataclass
class Pruned:
    """What SID did to each row of a batch."""

    kept: dict[int, Tensor] = field(default_factory=dict)
    weights: dict[int, Tensor] = field(default_factory=dict)  # attention to each image token


@dataclass(frozen=True)
class Plain:
    hidden: Tensor  # [width], as the output head gets it
    logits: Tensor  # the network's own, in its own precision
    weights: Tensor | None


def plain_pass(model: Model, job: Job, kept: Tensor | None = None) -> Plain:
    """`kept` overrules SID's choice by attention."""
    states: list[Tensor] = []
    head = model.network.get_output_embeddings()
    with (
        head.register_forward_pre_hook(lambda module, args: states.append(args[0][0, -1])),
        pruning_by_mask(model, [job], {} if kept is None else {0: kept}) as pruned,
    ):
        output = model.network(**model.inputs(job.tokens, job.view), use_cache=False, logits_to_keep=1)
    return Plain(states[0].clone(), output.logits[0, -1, : len(model.head)], pruned.weights.get(0))


@contextmanager
def pruning_by_mask(model: Model, jobs: Sequence[Job], kept: dict[int, Tensor]) -> Iterator[Pruned]:
    """SID as its authors do it, for a batch of one variant padded on the right: hide tokens behind a mask."""
    pruned, pruning = Pruned(kept), jobs[0].pruning
    if pruning is None:
        yield pruned
        return
    for row, job in enumerate(jobs):
        if job.pruning and job.pruning.kept is not None:
            pruned.kept[row] = torch.from_numpy(job.pruning.kept)
    length = max(len(job.tokens.ids) for job in jobs)
    causal = torch.full((length, length), torch.finfo(model.dtype).min, dtype=model.dtype).triu(1)
    mask = causal.to(model.device).repeat(len(jobs), 1, 1, 1)
    config, layers = model.decoder.config, model.decoder.layers
    usual = config._attn_implementation

    def masked(layer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, kwargs | {"attention_mask": mask}

    def go_eager(attention: Any, args: Any) -> None:
        config._attn_implementation = "eager"

    def choose(attention: Any, args: Any, output: tuple[Tensor, Tensor]) -> None:
        config._attn_implementation = usual
        for row, job in enumerate(jobs):
            weights = output[1][row, :, len(job.tokens.ids) - 1].float().mean(0).cpu()[job.tokens.image]
            pruned.weights[row] = weights
            pruned.kept.setdefault(row, weights.argsort(stable=True)[: pruning.count])

    def hide(layer: Any, args: Any) -> None:
        for row, job in enumerate(jobs):
            dropped = torch.ones(len(job.tokens.image), dtype=torch.bool).index_fill(
                0, pruned.kept[row].cpu(), False
            )
            mask[row, :, :, torch.from_numpy(job.tokens.image)[dropped]] = torch.finfo(model.dtype).min

    with ExitStack() as hooks:
        hooks.callback(setattr, config, "_attn_implementation", usual)
        if pruning.kept is None:
            scorer = layers[pruning.layer - 1]
            hooks.enter_context(scorer.register_forward_pre_hook(masked, with_kwargs=True))
            hooks.enter_context(scorer.self_attn.register_forward_pre_hook(go_eager))
            hooks.enter_context(scorer.self_attn.register_forward_hook(choose))
        hooks.enter_context(layers[pruning.layer].register_forward_pre_hook(hide))
        for layer in layers[pruning.layer :]:
            hooks.enter_context(layer.register_forward_pre_hook(masked, with_kwargs=True))
        yield pruned
