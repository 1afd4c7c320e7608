"""The decoders that read the model's earlier layers. docs/methods.md gives their sources."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from mirage_shared.decoders.logits import Logits, Shortlist
from mirage_shared.decoders.registry import decoder, scaled
from mirage_shared.errors import MirageError, unknown

_DIVERGENCES = ("js", "reverse_js")


def span(logits: Logits, first: int | None, last: int | None) -> range:
    """The layers from `first` to `last`, both included. `scaled` has filled them in."""
    assert first is not None
    assert last is not None
    if not logits.depth:
        raise MirageError("This decoder reads layers, which your own condition of that name does not keep.")
    if not 0 <= first <= last < logits.depth:
        raise MirageError(
            f"first={first} and last={last} are not a range of this model's layers. "
            f"Give both from 0 to {logits.depth - 1}, and first no later than last."
        )
    return range(first, last + 1)


def _greatest(readouts: Sequence[Logits], measures: Sequence[Any]) -> tuple[Logits, Any]:
    """Each question's read-out with the greatest measure, the earliest of equals; and that measure."""
    chosen: Any = readouts[0]
    best = measures[0]
    for readout, measure in zip(readouts[1:], measures[1:], strict=True):
        chosen, best = np.where(measure > best, readout, chosen), np.maximum(measure, best)
    return cast(Logits, chosen), best


@decoder(contrast="layers", beta=0.1)
@scaled(first=0, last=30)
def dola(
    clean: Logits,
    layers: Logits,
    first: int | None = None,
    last: int | None = None,
    norm: bool = False,
    divergence: str = "js",
) -> Logits:
    """Decoding by contrasting layers (Chuang et al. 2024): with the one that differs most from the output."""
    if divergence not in _DIVERGENCES:
        raise unknown("divergence", divergence, _DIVERGENCES)
    early = layers.readouts(span(layers, first, last)[::2], norm)
    premature, _ = _greatest(early, [getattr(layer, divergence) for layer in early])
    return clean - premature


@decoder(contrast="layers", beta=None)
@scaled(first=20, last=28)
def deco(
    clean: Logits,
    layers: Logits,
    alpha: float = 0.6,
    first: int | None = None,
    last: int | None = None,
    norm: bool = True,
    mass: float = 0.9,
    candidates: int = 20,
) -> Shortlist:
    """Dynamic correction decoding (Wang et al. 2025): adds the layer that is surest of some candidate."""
    if not (0 < mass <= 1 and 1 <= candidates < 64):
        raise MirageError("deco takes a mass above 0 and at most 1, and from 1 to 63 candidates.")
    top = clean.top(candidates)
    among = np.exp(top).cumsum(axis=1) - np.exp(top) < mass
    early = layers.readouts(span(layers, first, last), norm)
    peaks = [
        layer.top(candidates).max(axis=1, keepdims=True, where=among, initial=-np.inf) for layer in early
    ]
    anchor, peak = _greatest(early, peaks)
    floor = top.min(axis=1, keepdims=True, where=among, initial=0)
    return Shortlist(clean + anchor * (alpha * np.exp(peak)), floor)
