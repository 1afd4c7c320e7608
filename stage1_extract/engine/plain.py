"""The slow and obvious way: one prompt through the network's own forward pass. It defines every condition."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from mirage_shared.errors import MirageError
from stage1_extract.conditions.at import Trace
from stage1_extract.conditions.registry import Prompt
from stage1_extract.engine.editing import (
    Editor,
    Tracer,
    attended,
    attention_scores,
    early_logits,
    raise_faults,
)
from stage1_extract.engine.jobs import Edit, Job
from stage1_extract.engine.pruning import as_edit
from stage1_extract.models.base import Model, View
from stage1_extract.models.kernels import attention_set_to, fused

# What the network handed its language model for each prompt, so that an image is not encoded again.
Handed = dict[tuple[View | None, Prompt], tuple[Any, Any]]


@dataclass(frozen=True)
class Plain:
    hidden: Tensor  # [width], as the output head gets it
    logits: Tensor  # the network's own, in its own precision
    weights: Tensor | None  # the attention to each image token that SID chose by
    layers: Tensor | None  # [layer, width], entering each layer; None if the model has no list of layers


def plain_pass(
    model: Model,
    job: Job,
    kept: Tensor | None = None,
    *,
    traces: Mapping[str, Trace] | None = None,
    layers: Tensor | None = None,
    handed: Handed | None = None,
) -> Plain:
    """`kept`, `traces` and `layers` overrule what an edit reads: SID's choice, other passes, `at.logits`."""
    edit = as_edit(job, kept)
    editor = Editor(model, job, edit, traces or _traces(model, edit), strict=True) if edit else None
    return _Hooks(model, editor, layers).run(job, handed)


def plain_trace(model: Model, job: Job, handed: Handed | None = None) -> Trace:
    tracer, last = Tracer(model, job), []
    with model.decoder.norm.register_forward_pre_hook(lambda module, args: last.append(args[0][:, -1])):
        layers = _Hooks(model, tracer).run(job, handed).layers
    assert layers is not None
    return tracer.trace(torch.cat([layers[1:], last[0].to(layers.device)]))


def _traces(model: Model, edit: Edit) -> dict[str, Trace]:
    return {name: plain_trace(model, job) for name, job in edit.reads.items()}


def _forward(model: Model, job: Job, handed: Handed) -> tuple[Tensor, Tensor]:
    """The last state, and its logits."""
    prompt, states = (job.view, job.prompt), []
    if prompt in handed:
        args, kwargs = handed[prompt]
        hidden = model.decoder(*args, **kwargs)[0][0, -1]
        return hidden, model.head(hidden)
    head = model.network.get_output_embeddings()
    with (
        model.decoder.register_forward_pre_hook(
            lambda _, args, kwargs: handed.update({prompt: (args, kwargs)}), with_kwargs=True
        ),
        head.register_forward_pre_hook(lambda _, args: states.append(args[0][0, -1])),
    ):
        output = model.network(**model.inputs(job.tokens, job.view), use_cache=False, logits_to_keep=1)
    return states[0], output.logits[0, -1, : len(model.head)]


class _Hooks:
    """One forward pass, with an edit's function called from hooks."""

    def __init__(self, model: Model, editor: Editor | None, read: Tensor | None = None) -> None:
        self.model, self.editor, self.read = model, editor, read
        self.changes = editor and editor.changes
        self.entering: list[Tensor] = []

    def run(self, job: Job, handed: Handed | None) -> Plain:
        model, editor = self.model, self.editor
        with ExitStack() as hooks:
            if editor and self.changes == "model":
                hooks.enter_context(hooked(editor))
            if self.changes == "scores":
                hooks.callback(_EDITING.reset, _EDITING.set(self))
                hooks.enter_context(attention_set_to("mirage_edited", model.decoder.config))
            for layer in getattr(model.decoder, "layers", ()):
                hooks.enter_context(layer.register_forward_pre_hook(self._enter, with_kwargs=True))
                if self.changes == "mlp":
                    hooks.enter_context(layer.mlp.register_forward_hook(self._leave_mlp))
            hidden, logits = _forward(model, job, {} if handed is None else handed)
        raise_faults([editor] if editor else [])
        layers = torch.stack([each.to(hidden.device) for each in self.entering]) if self.entering else None
        weights = editor.memory.get("weights") if editor and job.changes == "image_tokens" else None
        return Plain(hidden.clone(), logits, None if weights is None else weights.cpu(), layers)

    def edited(self, subject: Tensor, **more: Any) -> Tensor:
        assert self.editor
        depth = len(self.entering) - 1
        # An edit of `hidden` reads the state before its own change, which `read` does not hold.
        state = self.entering[-1] if self.read is None or self.changes == "hidden" else self.read[depth]
        result = self.editor(subject, depth, logits=partial(early_logits, self.model, state), **more)
        return subject if result is None else result

    def _enter(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        states = args[0] if args else kwargs["hidden_states"]
        self.entering.append(states[..., -1, :].flatten().clone())
        if not (self.editor and self.changes == "hidden"):
            return None
        states, rows = states.clone(), slice(self.editor.start, None)
        states[0, rows] = self.edited(states[0, rows])
        self.entering[-1] = states[0, -1].clone()
        return ((states, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": states})

    def _leave_mlp(self, mlp: Any, args: tuple[Tensor, ...], output: Tensor) -> None:
        assert self.editor
        rows = slice(self.editor.start, None)
        output[0, rows] = self.edited(output[0, rows], input=args[0][0, rows])


_EDITING: ContextVar[_Hooks] = ContextVar("editing")


def _edited_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float,
    **options: Any,
) -> tuple[Tensor, None]:
    hooks = _EDITING.get()
    assert hooks.editor
    query, key, value, start = query[0], key[0], value[0], hooks.editor.start
    output = fused(query, key, value, scaling, is_causal=True)
    scores = hooks.edited(attention_scores(query[:, start:], key, scaling))
    output[:, start:] = attended(scores, value)
    return output.transpose(0, 1)[None].contiguous(), None


AttentionInterface.register("mirage_edited", _edited_attention)


@contextmanager
def hooked(editor: Editor, step: int = 0) -> Iterator[None]:
    """Inside this, the model has the hooks of an edit of `model`."""
    model, variant = editor.model, editor.job.variant

    def no_logits() -> Tensor:
        raise AttributeError("an edit of `model` has no at.logits")

    def hooks() -> list[object]:
        modules = list(model.network.modules())
        return [(len(each._forward_hooks), len(each._forward_pre_hooks)) for each in modules]

    before, ended = hooks(), object()
    steps = editor.function(
        model.network, at=editor.at(0, step, model.device, no_logits, None), **editor.traces
    )
    with variant.blamed():
        began = next(steps, ended) is not ended
        try:
            yield
        finally:
            finished = next(steps, ended) is ended
    if not (began and finished and hooks() == before):
        raise MirageError(
            f"The condition {variant.entry.label} must set its hooks, yield once, and remove them all. "
            "That pass was not stored."
        )
