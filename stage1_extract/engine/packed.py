"""One packed pass through the language model. It never waits for the device."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from stage1_extract.conditions.at import Trace
from stage1_extract.conditions.paper import Pruning
from stage1_extract.conditions.registry import Variant
from stage1_extract.engine.attention import KeysTaken, Plan
from stage1_extract.engine.branches import BRANCHES, Branches
from stage1_extract.engine.editing import Editor, Tracer
from stage1_extract.engine.flow import Flow, Forked, Part, beside
from stage1_extract.engine.jobs import Edit, Job
from stage1_extract.engine.pruning import Prunings, as_edit
from stage1_extract.engine.tree import Nodes, Tree
from stage1_extract.models.base import Model, NotPackable
from stage1_extract.models.kernels import attention_set_to

# Not cuDNN's, which builds a plan for each new shape, and a tree's blocks come in hundreds.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# A hook fires for every thread, so each finds its own pass here.
_RUNNING: ContextVar[tuple[Flow, Sequence[Part]] | None] = ContextVar("running", default=None)


class _Memory(Part):
    """Keeps each layer's keys and values."""

    def __init__(self) -> None:
        self.layers: dict[int, tuple[Tree, Tensor, Tensor]] = {}

    def attending(
        self, flow: Flow, query: Tensor, key: Tensor, value: Tensor, scaling: float
    ) -> Sequence[tuple[Nodes, Tensor]]:
        self.layers[flow.depth] = flow.tree, key, value
        return ()


@dataclass(frozen=True)
class Packed:
    hidden: Tensor  # [job, width], after the final norm
    layers: Tensor  # [job, layer, width], entering each layer at the answer position
    kept: dict[int, Tensor]  # for each job pruned by attention, the image tokens that it kept
    editors: dict[int, Editor]  # give them to `raise_faults` before any result is used
    traces: dict[int, dict[str, Trace]]  # what edits read of other passes
    memory: _Memory
    branches: Sequence[Branches]

    def disagreeing(self) -> set[Variant]:
        """Variants whose jobs could not be `together`. If there are any, this pass is void."""
        return set().union(*(each.disagreeing() for each in self.branches))

    def keys_values(self, index: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For each layer, one job's keys and values as [head, token, size]. The pass must have kept them."""
        for tree, key, value in self.memory.layers.values():
            path = beside(tree.paths[index], key)
            yield key[path].transpose(0, 1), value[path].transpose(0, 1)


@contextmanager
def packing(model: Model) -> Iterator[None]:
    """Set the model up for packed passes. Inside this, several threads may run them at once."""
    with ExitStack() as held:
        held.enter_context(model.tuned())
        held.enter_context(attention_set_to("mirage_tree", model.decoder.config))
        held.enter_context(sdpa_kernel(_KERNELS))
        for layer in model.decoder.layers:
            if hasattr(layer, "mlp") and _leaving_mlp not in layer.mlp._forward_hooks.values():
                held.enter_context(layer.mlp.register_forward_hook(_leaving_mlp))
        yield


def packed_pass(
    model: Model, jobs: Sequence[Job], together: Collection[Variant] = (), keep: bool = False
) -> Packed:
    """The jobs of a variant that is `together` share edited rows too.

    `keep` is for generation, which goes on from every token's keys and values, SID's hidden ones too.
    """
    edits = {index: as_edit(job) if keep else job.edit for index, job in enumerate(jobs)}
    functions = {index: edit for index, edit in edits.items() if isinstance(edit, Edit)}
    prunings = Prunings({index: edit for index, edit in edits.items() if isinstance(edit, Pruning)})
    strict = {jobs[index].variant: index for index in functions}.values()  # the last of each variant
    with packing(model):
        traces = _traces(model, {index: edit.reads for index, edit in functions.items() if edit.reads})
        editors = {
            index: Editor(model, jobs[index], edit, traces.get(index, {}), index in strict)
            for index, edit in functions.items()
        }
        memory, branches = _Memory(), _branches(editors, together)
        states = _forward(Flow(model, jobs), [prunings, *branches, *[memory] * keep])
        hidden = model.decoder.norm(states[:, -1])
    return Packed(hidden, states[:, :-1], prunings.kept, editors, traces, memory, branches)


def _traces(model: Model, wanted: Mapping[int, Mapping[str, Job]]) -> dict[int, dict[str, Trace]]:
    """Run the unedited passes that edits read, each prompt once."""
    distinct = {(job.view, job.prompt): job for reads in wanted.values() for job in reads.values()}
    if not distinct:
        return {}
    jobs = list(distinct.values())
    tracers = {index: Tracer(model, job) for index, job in enumerate(jobs)}
    states = _forward(Flow(model, jobs), _branches(tracers, ()))
    traces = {key: tracers[index].trace(states[index, 1:]) for index, key in enumerate(distinct)}
    return {
        index: {name: traces[job.view, job.prompt] for name, job in reads.items()}
        for index, reads in wanted.items()
    }


def _branches(editors: Mapping[int, Editor], together: Collection[Variant]) -> list[Branches]:
    kinds = dict.fromkeys(editor.changes for editor in editors.values())
    return [
        BRANCHES[kind]({i: e for i, e in editors.items() if e.changes == kind}, together) for kind in kinds
    ]


def _forward(flow: Flow, parts: Sequence[Part]) -> Tensor:
    """[job, layer + 1, width]: each answer position's state entering each layer, and leaving the last."""
    layers, states = flow.model.decoder.layers, []
    running = _RUNNING.set((flow, parts))
    try:
        for layer in layers:
            for part in parts:
                part.entering(flow)
            states.append(flow.answers())
            if layer is layers[-1] and not any(part.needs_every_mlp for part in parts):
                states.append(_answers_only(flow, layer, parts))
                break
            flow.leave_layer(_through(flow, layer, parts))
        else:
            states.append(flow.answers())
    finally:
        _RUNNING.reset(running)
    return torch.stack([each.to(states[-1].device) for each in states], dim=1)


def _through(flow: Flow, layer: Any, parts: Sequence[Part]) -> Tensor:
    while True:
        plan = replace(flow.plan, attending=[partial(part.attending, flow) for part in parts])
        with suppress(Forked):
            output: Tensor = layer(flow.hidden[None], attention_mask=plan, position_embeddings=flow.rotary)[0]
            return output


def _answers_only(flow: Flow, layer: Any, parts: Sequence[Part]) -> Tensor:
    """Of the last layer, other tokens are needed only for their keys and values."""
    answers, order = np.unique(flow.tree.leaves, return_inverse=True)
    plan = Plan(flow.tree, queries=answers, attending=[partial(part.attending, flow) for part in parts])
    try:
        with suppress(KeysTaken):
            layer(flow.hidden[None], attention_mask=plan, position_embeddings=flow.rotary)
            raise NotPackable("its layers do not use the library's attention interface")
    except Forked:
        return _answers_only(flow, layer, parts)
    hidden = flow.hidden[None, beside(answers, flow.hidden)]
    positions = flow.positions[..., None, beside(answers, flow.positions)].to(hidden.device)
    rotary = flow.model.decoder.rotary_emb(hidden, positions)
    output: Tensor = layer(hidden, attention_mask=plan, position_embeddings=rotary)[0]
    return output[beside(order, output)]


def _leaving_mlp(mlp: Any, args: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    if not (running := _RUNNING.get()) or not isinstance(output, Tensor) or output.ndim != 3:
        return None
    flow, parts = running
    output = output[0]
    for part in parts:
        output = part.leaving_mlp(flow, args[0][0], output)
    return output[None]
