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
# The first module's names are reserved. A user's decoder takes the place of any other built-in one.
_MODULES = tuple(f"mirage_shared.decoders.{name}" for name in ("builtin", "layers", "inside"))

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
    first_token_only: bool = False
    step: str | None = None  # the setting that rises by one with each generated token

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__ in _MODULES

    def at_step(self, settings: Mapping[str, Value], step: int) -> dict[str, Value]:
        """The settings in force after `step` generated tokens, with the defaults of those left out."""
        found: dict[str, Any] = self.defaults | dict(settings)
        if self.step:
            found[self.step] += step
        return {name: value for name, value in found.items() if value is not None}

    @property
    def scales(self) -> Mapping[str, int]:
        return _SCALED.get(self.function, {})

    def at_depth(self, settings: Mapping[str, Value], depth: int) -> dict[str, Value]:
        """The settings, with the `scaled` defaults for a model of so many layers."""
        found = {name: min((k * depth + 16) // 32, depth - 1) for name, k in self.scales.items()} | {
            **settings
        }
        return {name: found[name] for name in (*self.parameters, *found) if name in found}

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
        whole = parameter.annotation in (int, "int") or setting in self.scales
        return int if whole else float


_REGISTERED: dict[str, Decoder] = {}
_SCALED: dict[Callable[..., Any], Mapping[str, int]] = {}


def scaled(**of_32: int) -> Callable[[Function], Function]:
    """Give settings that are layers their defaults: these for 32 layers, and in proportion otherwise."""

    def note(function: Function) -> Function:
        _SCALED[function] = of_32
        return function

    return note


def decoder(
    *misplaced: object,
    contrast: str | Sequence[str] = (),
    beta: float | None = 0.0,
    base: str = "clean",
    first_token_only: bool = False,
    step: str | None = None,
) -> Callable[[Function], Function]:
    """Register a function from `Logits` to scores as a decoder, under the function's name.

    It takes the logits of `base`, then those of each `contrast` condition, then its settings, which have
    defaults. `beta` is the constraint's default: 0 keeps every token, and None means that it takes no beta.
    For captions, `first_token_only` says that it has no meaning past a text's first token, and `step` names
    a setting that rises by one with each token.
    """
    if misplaced:
        raise MirageError('Write @decoder() with its brackets, or as in @decoder(contrast="noised").')
    typed = (base, contrast) if isinstance(contrast, str) else (base, *contrast)
    conditions = tuple(map(_condition_name, typed))

    def register(function: Function) -> Function:
        name = function.__name__
        if beta is not None and not (isinstance(beta, int | float) and 0 <= beta <= 1):
            raise MirageError(f"The beta of the decoder {name} must be from 0 to 1, or None, not {beta!r}.")
        if function.__module__ not in _MODULES and name in _load_built_in():
            raise MirageError(f"{name} is a built-in decoder. Give yours another name.")
        settings = _settings(function, conditions)
        if step and (step not in settings or not isinstance(settings[step].default, int | float)):
            raise MirageError(f"The step of the decoder {name} must name a setting that is a number.")
        constraint = None if beta is None or (base != "clean" and not beta) else float(beta)
        made = Decoder(name, function, conditions, settings, constraint, first_token_only, step)
        if name in _REGISTERED and _REGISTERED[name].is_built_in:
            del _REGISTERED[name]  # a user's come last, in the order of their file
        _REGISTERED[name] = vars(function)["_decoder"] = made  # its file may be run again, as a plug-in
        return function

    return register


def _load_built_in() -> list[str]:
    """Register the built-in decoders, and return the names that are reserved."""
    first, *_ = map(importlib.import_module, _MODULES)
    return list(first.__all__)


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

    _load_built_in()
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            log.warning("The installed decoder %s failed to load (%s): %s", entry.name, entry.value, error)
    return list(_REGISTERED.values())


def find_decoder(wanted: str | Callable[..., Any]) -> Decoder:
    if not isinstance(wanted, str):
        found: Decoder | None = getattr(wanted, "_decoder", None)
        if found is None or found.function is not wanted:
            name = getattr(wanted, "__name__", repr(wanted))
            raise MirageError(
                f"That {name} is not a registered decoder. Put @decoder() above it, and run it again."
            )
        return found
    if wanted not in _load_built_in() and (wanted not in _REGISTERED or _REGISTERED[wanted].is_built_in):
        all_decoders()
    if wanted not in _REGISTERED:
        raise MirageError(
            f"{unknown('decoder', wanted, _REGISTERED).message} Load your own with --plugin FILE."
        )
    return _REGISTERED[wanted]
