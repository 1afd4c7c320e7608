"""The `decoder` decorator, and the decoders that it has registered."""

import importlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from mirage_shared.errors import MirageError, log, unknown
from mirage_shared.naming import Value

ENTRY_POINTS = "mirage_audit.decoders"
_BUILT_IN = "mirage_shared.decoders.builtin"

# A setting shares a result's record, and the options of `decode`, with these.
_TAKEN = """
    model data decoder condition strategy n coverage category cache preset plugin select seeds answers
    allow_partial beta temperature top_k top_p accuracy precision recall f1 yes_rate other_rate mme_score
    gain sampling format shift residual no_to_yes yes_to_no fixed broken p_value verdict sentence
    auroc auroc_change within_auroc within_change apc_gain one_token draw_sd noise_seeds noise_sd
    gain_low gain_high sampling_low sampling_high format_low format_high shift_low shift_high
    residual_low residual_high within_change_low within_change_high within_p_value settings
    accuracy_mean accuracy_sd f1_mean f1_sd yes_rate_mean yes_rate_sd mme_score_mean mme_score_sd
"""

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Decoder:
    name: str
    function: Callable[..., Any]
    conditions: tuple[str, ...]  # one for each positional argument
    parameters: Mapping[str, inspect.Parameter]  # by setting: `lambda_` is the setting `lambda`
    beta: float | None  # None where the constraint does not apply

    @property
    def defaults(self) -> dict[str, Value | None]:
        """Its settings. One whose default is None is in force only when it is given."""
        own = {name: parameter.default for name, parameter in self.parameters.items()}
        return own if self.beta is None else own | {"beta": self.beta}

    def kind(self, setting: str) -> type:
        """A setting's type. `alpha=1` still takes 0.5: only an annotation makes it a whole number."""
        parameter = self.parameters[setting]
        if isinstance(parameter.default, bool | str):
            return type(parameter.default)
        return int if parameter.annotation in (int, "int") else float


_REGISTERED: dict[str, Decoder] = {}


def decoder(
    *misplaced: object, contrast: str | Sequence[str] = (), beta: float | None = 0.0, base: str = "clean"
) -> Callable[[Function], Function]:
    """Register a function from `Logits` to scores as a decoder, under the function's name.

    It takes the logits of `base`, then those of each `contrast` condition, then its settings, which have
    defaults. `beta` is the constraint's default: 0 keeps every token, and None means that it takes no beta.
    """
    if misplaced:
        raise MirageError('Write @decoder() with its brackets, or as in @decoder(contrast="noised").')
    typed = (base, contrast) if isinstance(contrast, str) else (base, *contrast)
    conditions = tuple(map(_condition_name, typed))

    def register(function: Function) -> Function:
        name = function.__name__
        if beta is not None and not (isinstance(beta, int | float) and 0 <= beta <= 1):
            raise MirageError(f"The beta of the decoder {name} must be from 0 to 1, or None, not {beta!r}.")
        if base != "clean" and beta:
            raise MirageError(
                f"The constraint is judged on the clean logits. Give {name} no beta or no base."
            )
        if function.__module__ != _BUILT_IN and name in vars(importlib.import_module(_BUILT_IN))["__all__"]:
            raise MirageError(f"{name} is a built-in decoder. Give yours another name.")
        constraint = None if beta is None or base != "clean" else float(beta)
        _REGISTERED[name] = Decoder(name, function, conditions, _settings(function, conditions), constraint)
        return function

    return register


def _condition_name(text: str) -> str:
    """A condition is named after its function, with - for _."""
    name, colon, settings = text.partition(":")
    return name.replace("_", "-") + colon + settings


def _settings(function: Callable[..., Any], conditions: Sequence[str]) -> dict[str, inspect.Parameter]:
    name, parameters = function.__name__, list(inspect.signature(function).parameters.values())
    logits, settings = parameters[: len(conditions)], parameters[len(conditions) :]
    if len(logits) < len(conditions) or any(p.default is not p.empty for p in logits):
        raise MirageError(f"The decoder {name} must first take the logits of: {', '.join(conditions)}.")
    for parameter in settings:
        if not isinstance(parameter.default, Value | None):
            raise MirageError(
                f"Give {parameter.name} in the decoder {name} a number or a text as its default. "
                "If it is a condition's logits, name that condition in @decoder(contrast=...)."
            )
        if isinstance(parameter.default, float) and not math.isfinite(parameter.default):
            raise MirageError(f"Give {parameter.name} in the decoder {name} a finite default, or None.")
        if parameter.name.rstrip("_") in _TAKEN.split():
            hint = " The constraint is applied for you: write @decoder(beta=...)." * (
                parameter.name == "beta"
            )
            raise MirageError(f"The name {parameter.name} is taken. Rename it in the decoder {name}.{hint}")
    return {parameter.name.rstrip("_"): parameter for parameter in settings}


def all_decoders() -> list[Decoder]:
    """The built-in decoders, then the user's, those of installed packages included."""
    from importlib.metadata import entry_points  # slow, and a named built-in does not need it

    importlib.import_module(_BUILT_IN)
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            log.warning("The installed decoder %s failed to load (%s): %s", entry.name, entry.value, error)
    return list(_REGISTERED.values())


def find_decoder(wanted: str | Callable[..., Any]) -> Decoder:
    importlib.import_module(_BUILT_IN)
    name = wanted if isinstance(wanted, str) else getattr(wanted, "__name__", repr(wanted))
    if name not in _REGISTERED:
        all_decoders()
    found = _REGISTERED.get(name)
    if not isinstance(wanted, str) and (found is None or found.function is not wanted):
        raise MirageError(
            f"That {name} is not a registered decoder. Put @decoder() above it, and run it again."
        )
    if found is None:
        raise MirageError(
            f"{unknown('decoder', name, _REGISTERED).message} Load your own with --plugin FILE."
        )
    return found
