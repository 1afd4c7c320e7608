"""The constraint, and the filters of sampling, with transformers' rules for ties.

Arrays are [token, question]. Tokens are in the order of their ids, which breaks ties.
"""

from typing import NamedTuple

import numpy as np

from mirage_shared.arrays import Floats, Mask


class Sampler(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 is no limit
    top_p: float = 1.0


def log_beta(beta: float | Floats) -> Floats:
    """The constraint keeps a token whose logit, less the best, is at least this."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(beta, np.float64))


def in_top_k(scores: Floats, k: int) -> tuple[Mask, Floats]:
    """The tokens that top-k keeps, which include those tied with the k-th, and the k-th score."""
    kth = np.partition(scores, -k, axis=0)[-k] if k <= len(scores) else np.full_like(scores[0], -np.inf)
    return scores >= kth, kth


def in_top_p(scores: Floats, weights: Floats, p: float, *rests: Floats | float) -> list[Mask]:
    """The tokens that top-p keeps, for each total weight in `rests` of lower tokens that are not shown."""
    order = np.argsort(scores, axis=0, kind="stable")
    rising = np.take_along_axis(weights, order, axis=0).cumsum(axis=0)
    masks = [np.empty(scores.shape, bool) for _ in rests]
    for mask, rest in zip(masks, rests, strict=True):
        kept = (rest + rising) / (rest + rising[-1]) > 1 - p
        kept[-1] = True
        np.put_along_axis(mask, order, kept, axis=0)
    return masks
