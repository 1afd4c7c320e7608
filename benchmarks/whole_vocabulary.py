"""Decoders that need the whole vocabulary: a plug-in for `benchmarks.decode_speed`."""

import numpy as np

from stage2_decode import Logits, decoder


@decoder(contrast="noised", beta=0.1)
def by_entropy(clean: Logits, noised: Logits, alpha: float = 1.0) -> Logits:
    """More contrast where the model is unsure. The entropy is written out, as any release can run it."""
    weight = -alpha * (np.exp(clean) * clean).sum(axis=1, keepdims=True)
    return clean + (clean - noised) * weight


@decoder(contrast="noised", beta=0.1)
def by_divergence(clean: Logits, noised: Logits, alpha: float = 1.0) -> Logits:
    """More contrast where the noise changes little."""
    middle = np.logaddexp(clean, noised) - np.log(2)
    divergence = sum((np.exp(z) * (z - middle)).sum(axis=1, keepdims=True) for z in (clean, noised)) / 2
    return clean + (clean - noised) * (alpha * (1 - divergence))
