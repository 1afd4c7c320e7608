"""What an edit's function is told. docs/extending.md describes each attribute."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `decode` loads a plugin's conditions too, and has no torch
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class At:
    """Where an edit is called."""

    layer: int
    layers: int
    step: int
    rows: slice
    image: Tensor
    before: Tensor
    visible: Tensor
    memory: dict[str, Any]
    input: Tensor | None
    _features: Callable[[], Tensor]
    _logits: Callable[[], Tensor]

    @property
    def features(self) -> Tensor:
        return self._features().to(self.image.device, copy=True).float()

    @property
    def logits(self) -> Tensor:
        return self._logits().to(self.image.device, copy=True)


@dataclass(frozen=True)
class Trace:
    """What an unedited pass did at the prompt's last token, in float32."""

    outputs: Tensor  # [layer, width], the state leaving each layer
    attention: Tensor  # [layer, head, key], after the softmax

    def on(self, device: torch.device) -> Trace:
        return Trace(self.outputs.to(device), self.attention.to(device))

    def clone(self) -> Trace:
        return Trace(self.outputs.clone(), self.attention.clone())
