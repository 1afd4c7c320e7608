"""What a decoder is handed.

A decoder usually sees a few tokens only. That is exact so long as a token's score does not depend on the
tokens out of view, so `Logits` allows what acts on each token alone, and nothing else. Anything else raises
`ReadsAcrossTokens`, and the decoder is called again on `WholeLogits`, which hold the whole vocabulary.
"""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mirage_shared.arrays import Floats
from mirage_shared.decoders.view import View


class ReadsAcrossTokens(BaseException):
    """Not an Exception, so that a decoder's own `except` does not swallow it."""


class Logits(NDArrayOperatorsMixin):
    """One condition's log-probabilities, [question, token], to be used as a numpy array.

    Arithmetic, comparisons, numpy's element-wise functions, `np.where` and `np.clip` are fast. Anything
    else (a sum, a softmax, an index) is exact too, but has the whole vocabulary rebuilt.
    """

    def __init__(self, values: Any, slope: float, view: View | None = None) -> None:
        self._values = values  # [token, question] or [question]
        # On tokens that are neither yes nor no, a value is `slope` times the first condition's
        # log-probability, plus a constant for each question. That bounds the tokens out of view.
        # The slope is nan where no such rule is known.
        self._slope = slope
        self._view = view

    @property
    def yes(self) -> "Logits":
        """True for every spelling of yes, [token]."""
        return Logits(_of_argument(self._view).yes, 0)

    @property
    def no(self) -> "Logits":
        """True for every spelling of no, [token]."""
        return Logits(_of_argument(self._view).no, 0)

    @property
    def p_yes(self) -> "Logits":
        """The probability of yes, summed over its spellings, [question, 1]."""
        return Logits(_of_argument(self._view).p_yes, 0)

    @property
    def p_no(self) -> "Logits":
        """The probability of no, summed over its spellings, [question, 1]."""
        return Logits(_of_argument(self._view).p_no, 0)

    @property
    def canonical(self) -> "Logits":
        """The same logits, with only the single tokens "Yes" and "No" counted as yes and no."""
        return Logits(self._values, self._slope, _of_argument(self._view).canonical)

    @property
    def entropy(self) -> "Logits":
        """Over the whole vocabulary, in nats, [question, 1]."""
        return Logits(_of_argument(self._view).statistic("entropy"), 0)

    @property
    def js(self) -> "Logits":
        """A read-out's Jensen-Shannon divergence from the final distribution, [question, 1]."""
        return Logits(_of_argument(self._view).statistic("js"), 0)

    @property
    def reverse_js(self) -> "Logits":
        """The same with each KL divergence the other way round, as DoLa's code has it, [question, 1]."""
        return Logits(_of_argument(self._view).statistic("reverse_js"), 0)

    @property
    def depth(self) -> int:
        """The number of layers that have read-outs."""
        return _of_argument(self._view).source.layers

    def readouts(self, layers: Iterable[int], norm: bool = False) -> "list[Logits]":
        """The output head's reading of the state that enters each layer, with or without the final norm."""
        views = _of_argument(self._view).readouts(list(layers), bool(norm))
        return [Logits(view.log_p, math.nan, view) for view in views]

    def top(self, count: int) -> Floats:
        """The log-probabilities here of the first argument's likeliest tokens: an array [question, rank]."""
        if np.isnan(log_p := _of_argument(self._view).top(count)).any():
            raise ReadsAcrossTokens
        return log_p

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "Logits":
        (out,) = options.pop("out", [None])
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or options:
            raise ReadsAcrossTokens
        operands = [_operand(value) for value in inputs]
        values, slope = ufunc(*(x._values for x in operands)), _ufunc_slope(ufunc, operands)
        if out is None:
            return Logits(values, slope)
        if not isinstance(out, Logits):
            raise ReadsAcrossTokens
        out._values, out._slope = values, slope  # the arrays themselves serve every setting of a sweep
        return out

    def __array_function__(
        self, function: Callable[..., Any], types: Any, inputs: Any, options: Any
    ) -> "Logits":
        if function not in (np.where, np.clip) or len(inputs) != 3 or options:
            raise ReadsAcrossTokens
        operands = [_operand(value) for value in inputs]
        slope = _where_slope(*operands) if function is np.where else _unknown_unless_flat(operands)
        return Logits(function(*(x._values for x in operands)), slope)

    def _read_across(self, *args: Any, **options: Any) -> NoReturn:
        raise ReadsAcrossTokens

    __array__ = __getitem__ = __setitem__ = __len__ = __bool__ = __float__ = _read_across

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"Logits have no attribute {name!r}")
        raise ReadsAcrossTokens

    if TYPE_CHECKING:

        def __add__(self, other: Any) -> "Logits": ...
        def __sub__(self, other: Any) -> "Logits": ...
        def __mul__(self, other: Any) -> "Logits": ...
        def __rmul__(self, other: Any) -> "Logits": ...


class WholeLogits(np.ndarray[Any, np.dtype[np.float64]]):
    """A real array of the whole vocabulary, with the attributes of `Logits`."""

    _view: View | None = None

    @classmethod
    def of(cls, view: View) -> "WholeLogits":
        logits = view.log_p.T.copy().view(cls)
        logits._view = view
        return logits

    yes = property(lambda self: _of_argument(self._view).yes[:, 0].copy())
    no = property(lambda self: _of_argument(self._view).no[:, 0].copy())
    p_yes = property(lambda self: _of_argument(self._view).p_yes[:, None].copy())
    p_no = property(lambda self: _of_argument(self._view).p_no[:, None].copy())
    entropy = property(lambda self: _of_argument(self._view).statistic("entropy")[:, None].copy())
    js = property(lambda self: _of_argument(self._view).statistic("js")[:, None].copy())
    reverse_js = property(lambda self: _of_argument(self._view).statistic("reverse_js")[:, None].copy())
    depth = property(lambda self: _of_argument(self._view).source.layers)

    def readouts(self, layers: Iterable[int], norm: bool = False) -> "list[WholeLogits]":
        return [self.of(view) for view in _of_argument(self._view).readouts(list(layers), bool(norm))]

    def top(self, count: int) -> Floats:
        return _of_argument(self._view).top(count)

    @property
    def canonical(self) -> "WholeLogits":
        logits = self.copy()
        logits._view = _of_argument(self._view).canonical
        return logits


class Shortlist(NamedTuple):
    """Scores with a constraint of their own, which a margin leaves out as it does beta's."""

    scores: Logits
    floor: Floats  # [question, 1]: tokens that the first condition puts below this are removed


def _of_argument(view: View | None) -> View:
    if view is None:
        raise TypeError("only a decoder's arguments have yes, no, p_yes, entropy and the like")
    return view


def _operand(value: Any) -> Logits:
    if isinstance(value, Logits):
        return value
    if type(value) is np.ndarray and value.shape[1:] == (1,):  # a number for each question
        return Logits(value[:, 0], 0)
    if np.ndim(value):  # the user's own array is laid out by token id
        raise ReadsAcrossTokens
    return Logits(value, 0)


def _is_number(operand: Logits) -> bool:
    return np.ndim(operand._values) == 0


def _unknown_unless_flat(operands: list[Logits]) -> float:
    return 0 if all(operand._slope == 0 for operand in operands) else math.nan


def _ufunc_slope(ufunc: np.ufunc, operands: list[Logits]) -> float:
    first, last = operands[0], operands[-1]
    if ufunc is np.add:
        return first._slope + last._slope
    if ufunc is np.subtract:
        return first._slope - last._slope
    if ufunc is np.multiply and (_is_number(first) or _is_number(last)):
        number, other = (first, last) if _is_number(first) else (last, first)
        return float(number._values) * other._slope if number._values else 0
    if ufunc is np.divide and _is_number(last) and last._values:
        return first._slope / float(last._values)
    return _unknown_unless_flat(operands)


def _where_slope(condition: Logits, then: Logits, otherwise: Logits) -> float:
    if condition._slope != 0:
        return math.nan
    on_others = np.atleast_2d(condition._values)[-1]  # where slopes are used, the last token is UNSEEN
    taken = [then] * bool(on_others.any()) + [otherwise] * (not on_others.all())
    # Minus infinity is the constant of a line of any slope.
    slopes = [x._slope for x in taken if not (_is_number(x) and x._values == -math.inf)] or [0]
    return slopes[0] if slopes[0] == slopes[-1] else math.nan
