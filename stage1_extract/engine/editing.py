"""The seam for edits: calling an edit's function, and the guards on what it gives back.

Every pass calls an edit through an `Editor`, on one prompt's own rows and keys and no others. So an edit
cannot tell what else shares its pass.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mirage_shared.errors import MirageError
from stage1_extract.conditions.at import At, Trace
from stage1_extract.engine.jobs import Edit, Job
from stage1_extract.models.base import Model
from stage1_extract.models.devices import send

_NOT_FINITE = (
    "returned values that are not finite. To hide a key, give it a very low score, such as -1e9. If the "
    "edit is sound, the precision overflowed: try --dtype float32."
)
_LOOKS_AHEAD = (
    "looks at keys which its row cannot see, or draws random numbers from outside `rng`. Before a sum, a "
    "maximum or a softmax over keys, hide the others, as in scores.where(at.visible, -1e9)."
)
_UNTRACKED = "changed its argument through .data or .numpy(). Return a new tensor."


def early_logits(model: Model, states: Tensor) -> Tensor:
    """The logits that these states would give if the remaining layers were skipped."""
    return model.head(model.decoder.norm(states))


def features(model: Model, job: Job) -> Tensor:
    assert job.view
    return model.encode([job.view])[0] if job.view.features is None else job.view.features


class Editor:
    """One edit at work on one prompt, and on the tokens generated after it. It never waits for the device.

    A `strict` one also tries whether the function reads what it should not, at twice the cost.
    """

    def __init__(
        self, model: Model, job: Job, edit: Edit, traces: Mapping[str, Trace], strict: bool = False
    ) -> None:
        self.model, self.job, self.changes, self.strict = model, job, edit.changes, strict
        self.start = edit.start(job.tokens)  # the first of the prompt's rows that it edits
        self.layers: int = model.decoder.config.get_text_config().num_hidden_layers
        self.function, self.traces = edit.begin(), {name: trace.clone() for name, trace in traces.items()}
        self.memory: dict[str, Any] = {}
        self.changed = False
        self.twin = Editor(model, job, edit, traces) if strict and edit.changes == "scores" else None
        self.flags: list[tuple[int, str, Tensor]] = []  # a layer, a fault, and whether it is absent
        self._masks: tuple[object, tuple[Tensor, ...]] = None, ()

    def copy(self) -> "Editor":
        """For another continuation of the same prompt."""
        other = copy(self)
        other.function, other.memory = deepcopy((self.function, self.memory))
        other.twin, other.flags = self.twin and self.twin.copy(), list(self.flags)
        return other

    def __call__(
        self,
        subject: Tensor,
        layer: int,
        *,
        logits: Callable[[], Tensor],
        step: int = 0,
        input: Tensor | None = None,
    ) -> Tensor | None:
        """The edited `subject`, or None if the edit left it alone. Step 0 is the prompt."""
        at = self.at(layer, step, subject.device, logits, input)
        result = self._result(subject, at)
        if self.twin:
            self._try_other_keys(self.twin, subject, result, at)
        if result is not None:
            self.changed = True
            seen = _seen(result) if self.changes == "scores" else result
            self.flags.append((layer, _NOT_FINITE, seen.abs().amax() < torch.inf))
        return result

    def at(
        self, layer: int, step: int, device: torch.device, logits: Callable[[], Tensor], input: Tensor | None
    ) -> At:
        image, before, visible = self._masks_at(step, device)
        keys = len(self.job.tokens.ids) + step
        rows = slice(keys - 1 if step else self.start, keys)
        input = None if input is None else input.to(torch.float32, copy=True)
        lazy = lambda: features(self.model, self.job), logits
        # A model's layers may be on several GPUs.
        self.memory.update(
            {
                key: kept.to(device)
                for key, kept in self.memory.items()
                if torch.is_tensor(kept) and kept.is_cuda
            }
        )
        return At(layer, self.layers, step, rows, image, before, visible, self.memory, input, *lazy)

    def _masks_at(self, step: int, device: torch.device) -> tuple[Tensor, ...]:
        if self._masks[0] != (step, device):
            tokens = self.job.tokens
            image = np.zeros(len(tokens.ids) + step, bool)
            image[tokens.image] = True
            keys = torch.arange(len(image), device=device)
            visible = keys <= keys[-1 if step else self.start :, None]
            masks = send(torch.from_numpy(image), device), keys < int(image.argmax()), visible
            self._masks = (step, device), masks
        return self._masks[1]

    def _result(self, subject: Tensor, at: At) -> Tensor | None:
        with torch.inference_mode(False):  # only then does torch count the changes made to it in place
            given = subject.to(torch.float32, copy=True)
        version = given._version
        traces = {name: trace.on(subject.device) for name, trace in self.traces.items()}
        result = self.function(given, at=at, **traces)
        if result is given and given._version == version:
            if self.strict:
                self.flags.append((at.layer, _UNTRACKED, given.isclose(subject.float(), 0, 0, True).all()))
            return None
        if not (isinstance(result, Tensor) and result.is_floating_point() and result.shape == subject.shape):
            kind = (
                f"{result.dtype} {list(result.shape)}"
                if isinstance(result, Tensor)
                else type(result).__name__
            )
            wanted = f"a float tensor shaped like `{self.changes}`, {list(subject.shape)}, in every layer"
            raise self.fault(at.layer, f"returned {kind}. It must return {wanted}.")
        return result.to(subject)

    def _try_other_keys(self, twin: "Editor", scores: Tensor, result: Tensor | None, at: At) -> None:
        """With the unseen keys' scores moved far up and down, the seen ones must come out the same."""
        visible = _seen(torch.ones_like(at.visible))
        heads, keys = (torch.arange(count, device=scores.device) for count in scores.shape[::2])
        moved = scores.where(visible, scores + torch.where((heads[:, None, None] + keys) % 2 == 0, 613, -379))
        other = twin._result(moved, twin.at(at.layer, at.step, scores.device, at._logits, None))
        if result is not None or other is not None:
            first, second = (scores if each is None else each for each in (result, other))
            same = first.isclose(second, rtol=1e-5, atol=1e-5, equal_nan=True)
            self.flags.append((at.layer, _LOOKS_AHEAD, (same | ~visible).all()))

    def fault(self, layer: int, cause: str) -> MirageError:
        return MirageError(
            f"In layer {layer}, for {self.job.question!r}, the condition {self.job.variant.entry.label} "
            f"{cause} That pass was not stored."
        )


def raise_faults(editors: Iterable[Editor]) -> None:
    """Wait for the device, and name the earliest fault: a later one may only be its consequence."""
    flags = []
    for editor in editors:
        flags += [(editor, *flag) for flag in editor.flags]
        editor.flags = []
    if flags:
        sound = torch.stack([flag.to(flags[0][-1].device) for *_, flag in flags]).tolist()
        faults = [flag for flag, is_sound in zip(flags, sound, strict=True) if not is_sound]
        if faults:
            editor, layer, cause, _ = min(faults, key=lambda fault: (fault[1], fault[2] != _NOT_FINITE))
            raise editor.fault(layer, cause)


def attention_scores(query: Tensor, key: Tensor, scaling: float) -> Tensor:
    """[..., head, row, key] in float32, from [..., head, token, size]. Heads may share keys."""
    grouped = (query.float() * scaling).reshape(*key.shape[:-2], -1, query.shape[-1])
    return (grouped @ key.float().mT).view(*query.shape[:-1], -1)


def _seen(scores: Tensor) -> Tensor:
    """With 0 for the keys after each row. The rows are those of the last keys."""
    return scores.tril(scores.shape[-1] - scores.shape[-2])


def attended(scores: Tensor, value: Tensor) -> Tensor:
    """[..., head, row, size]: the rest of attention, from the causal mask on."""
    rows, keys = scores.shape[-2:]
    mask = scores.new_full((rows, keys), -torch.inf).triu(keys - rows + 1)
    weights = _seen(scores).add_(mask).softmax(-1).to(value.dtype)
    return (weights.reshape(*value.shape[:-2], -1, weights.shape[-1]) @ value).view(*scores.shape[:-1], -1)


def _watching(scores: Tensor, at: At) -> Tensor:
    at.memory.setdefault("attention", []).append(scores[:, -1].softmax(-1))
    return scores


class Tracer(Editor):
    """Changes nothing, and keeps the last row's attention."""

    def __init__(self, model: Model, job: Job) -> None:
        super().__init__(model, job, Edit("scores", "last", lambda: _watching), {})

    def trace(self, outputs: Tensor) -> Trace:
        attention = torch.stack([each.to(outputs.device) for each in self.memory["attention"]])
        return Trace(outputs.float(), attention)
