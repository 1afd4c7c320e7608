"""One step of generation: from the whole vocabulary's logits to each stream's next token."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_shared.arrays import Floats, Indices, Mask
from mirage_shared.decoders.calling import call, call_on_all, unusable
from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.sampling import Sampler, in_top_k, in_top_p, log_beta
from mirage_shared.decoders.sources import Dense, ReadsLayers, Vocabulary
from mirage_shared.decoders.view import View
from mirage_shared.fingerprint import fingerprint
from mirage_shared.naming import Value

RECIPE = "1"  # raise it when a correction changes the captions of the built-in decoders


def recipe_of(decoder: Decoder) -> str:
    """A user's decoder is identified by its code, so that an edit never meets the old captions."""
    return RECIPE if decoder.is_built_in else RECIPE + fingerprint(decoder.function)


def next_tokens(
    decoder: Decoder,
    settings: Mapping[str, Value],
    logits: Sequence[NDArray[Any]],
    vocabulary: Vocabulary,
    step: int,
    sampler: Sampler | None = None,
    uniforms: Floats | None = None,
    layers: Sequence[ReadsLayers | None] = (),
) -> Indices:
    """The token [stream] that `decoder` chooses after `step` earlier ones: greedily, or by `uniforms`.

    `logits` [stream, token] and `layers` have an item for each of its conditions. Settings that are left
    out have their defaults.
    """
    sources = [Dense(values, vocabulary, read) for values, read in zip_longest(logits, layers)]
    if step and decoder.first_token_only:
        tokens, scores = vocabulary.all, logits[0].T.astype(np.float64)
    else:
        tokens, scores = _scores(decoder, decoder.at_step(settings, step), sources)
    best = scores.max(axis=0)
    if not np.isfinite(best).all():
        raise unusable(decoder, settings, f"token {step + 1} of a text")
    if sampler is None:
        places = scores.argmax(axis=0)
    else:
        weights = np.exp((scores - best) / sampler.temperature)
        if sampler.top_k:
            weights *= in_top_k(scores, sampler.top_k)[0]
        if sampler.top_p < 1:
            weights *= in_top_p(scores, weights, sampler.top_p, 0.0)[0]
        totals = weights.cumsum(axis=0)
        places = (totals > totals[-1] * np.asarray(uniforms)).argmax(axis=0)
    chosen: Indices = np.broadcast_to(tokens, scores.shape)[places, np.arange(len(places))]
    return chosen


def _scores(decoder: Decoder, settings: dict[str, Value], sources: list[Dense]) -> tuple[Indices, Floats]:
    """Some tokens in the order of their ids, no other of which can be chosen, and their scores."""
    beta, first = float(settings.pop("beta", 0)), sources[0]
    streams = np.arange(len(first.logits))

    def views(tokens: Indices) -> list[View]:
        return [View(source.find(streams, tokens), tokens, source, streams, first) for source in sources]

    likeliest = first.logits.argmax(axis=1)
    probe = call(decoder, settings, views(likeliest[None]))
    floor = first.logits[streams, likeliest] + log_beta(beta)
    if probe and probe.floor is not None:
        floor = np.maximum(floor, probe.floor + first.normaliser)
    constrained = np.isfinite(floor).all()
    if probe and constrained:
        tokens, kept = _true_tokens(first.logits >= floor[:, None], likeliest)
        if scored := call(decoder, settings, views(tokens)):
            return tokens, np.where(kept, scored.values, -np.inf)
    scores = call_on_all(decoder, settings, views(first.vocabulary.all))
    return first.vocabulary.all, np.where(floor <= first.logits.T, scores, -np.inf) if constrained else scores


def _true_tokens(mask: Mask, filler: Indices) -> tuple[Indices, Mask]:
    """The ids [place, stream] where a mask [stream, token] is true, then `filler`; and which are which."""
    stream, token = np.divmod(np.flatnonzero(mask), mask.shape[1])
    counts = np.bincount(stream, minlength=len(mask))
    real = np.arange(max(counts.max(), 1)) < counts[:, None]
    tokens = np.repeat(filler[:, None], real.shape[1], axis=1)
    tokens[real] = token
    return tokens.T, real.T
