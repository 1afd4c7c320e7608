"""Calling a decoder's function, and refusing what cannot be scores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mirage_shared.arrays import Floats
from mirage_shared.decoders.logits import Logits, ReadsAcrossTokens, WholeLogits
from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.view import View
from mirage_shared.errors import MirageError
from mirage_shared.naming import Value
from mirage_shared.plugins import failure


def call(
    decoder: Decoder, settings: Mapping[str, Value], views: Sequence[View]
) -> tuple[Floats, float] | None:
    """The scores [token, question] and their slope (see Logits); None if it needs the whole vocabulary."""
    logits = [Logits(view.log_p, math.nan if i else 1, view) for i, view in enumerate(views)]
    try:
        scores = _run(decoder, settings, logits)
    except ReadsAcrossTokens:
        return None
    if not isinstance(scores, Logits) or np.ndim(scores._values) != 2:
        if isinstance(scores, Logits | np.ndarray):
            return None  # perhaps by token id: call_whole judges it
        raise _not_scores(decoder, type(scores).__name__)
    values, shape = np.asarray(scores._values, np.float64), views[0].log_p.shape
    # Scores made from `yes` and `no` alone may be one column for all the questions.
    return values if values.shape == shape else np.broadcast_to(values, shape), scores._slope


def call_whole(decoder: Decoder, settings: Mapping[str, Value], views: Sequence[View]) -> Floats:
    """The scores [token, question] of a decoder that reads across tokens, from views of all of them."""
    logits = [WholeLogits.of(view) for view in views]
    scores = _run(decoder, settings, logits)
    if np.shape(scores) != logits[0].shape:
        raise _not_scores(decoder, f"the shape {np.shape(scores)} for logits of the shape {logits[0].shape}")
    if isinstance(scores, np.ma.MaskedArray):  # a masked array would otherwise give the values under its mask
        scores = np.where(scores.mask, -np.inf, scores.data)
    return np.asarray(scores, np.float64).T


def _run(decoder: Decoder, settings: Mapping[str, Value], logits: Sequence[Any]) -> Any:
    keywords = {decoder.parameters[name].name: value for name, value in settings.items()}
    try:
        with np.errstate(all="ignore"):
            return decoder.function(*logits, **keywords)
    except Exception as error:
        raise failure(f"The decoder {decoder.name}", decoder.function.__code__.co_filename, error) from error


def _not_scores(decoder: Decoder, returned: str) -> MirageError:
    return MirageError(
        f"The decoder {decoder.name} returned {returned}. It must return a score for each question and token."
    )
