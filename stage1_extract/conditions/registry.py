"""What a condition is, and how one becomes a variant."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mirage_shared import recipes
from mirage_shared.errors import MirageError, unknown
from mirage_shared.naming import Entry, Spec, Value
from mirage_shared.plugins import failure
from mirage_shared.presets import Preset
from stage1_extract.conditions.fingerprint import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])
Settings = Mapping[str, Any]

DEFAULT_CONDITIONS = ("noised", "icd", "sid", "pba")
_DRAW: dict[str, Value] = {"seed": 0, "scope": "image"}


@dataclass(frozen=True)
class Prompt:
    """The parts of a prompt, before a model's format joins them. Change one with `dataclasses.replace`."""

    system: str
    question: str
    instruction: str
    image: bool = True

    def __post_init__(self) -> None:
        if not all(isinstance(text, str) for text in (self.system, self.question, self.instruction)):
            raise TypeError('a Prompt\'s system, question and instruction must be texts; use "" for none')


@dataclass(frozen=True)
class Condition:
    function: Callable[..., Any]
    changes: str  # the name of the function's first parameter
    defaults: Mapping[str, Value]
    draws: bool
    check: Callable[[Settings], None] | None

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]


CONDITIONS: dict[str, Condition] = {}


def _name(function: Callable[..., Any]) -> str:
    return function.__name__.replace("_", "-")


def built_in(check: Callable[[Settings], None] | None = None) -> Callable[[Function], Function]:
    """Register a condition. `check` refuses settings that are out of range."""

    def register(function: Function) -> Function:
        first, *rest = inspect.signature(function).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in rest if parameter.name != "rng"}
        for key, default in defaults.items():
            if not isinstance(default, Value) or key in _DRAW:
                raise MirageError(
                    f"The setting {key} of the condition {_name(function)} needs a number, a text or a bool "
                    "as its default, and a name other than seed or scope (take `rng` to get those)."
                )
        draws = len(defaults) < len(rest)
        CONDITIONS[_name(function)] = Condition(
            function, first.name, defaults | _DRAW if draws else defaults, draws, check
        )
        return function

    return register


def condition(function: Function) -> Function:
    """Register a condition under the function's name, with `-` for `_`.

    The first parameter's name says what the function takes and returns: `image` (a Pillow RGB image),
    `pixels` (the model's normalised float32 array) or `prompt` (a `Prompt`). A parameter `rng` gets a seeded
    `numpy.random.RandomState`, and gives the condition the settings `seed` and `scope`. Every other
    parameter is a setting, and needs a default.
    """
    name = _name(function)
    if name in recipes.BUILT_IN or not function.__name__.isidentifier():
        raise MirageError(f"A condition cannot be named {name}. Give the function another name.")
    if next(iter(inspect.signature(function).parameters), "") not in ("image", "pixels", "prompt"):
        raise MirageError(f"The first parameter of the condition {name} must be image, pixels or prompt.")
    built_in()(function)
    recipes.USERS[name] = partial(fingerprint, function)  # later, when the helpers below it exist
    return function


@dataclass(frozen=True, eq=False)
class Variant:
    entry: Entry
    condition: Condition

    @property
    def per_question(self) -> bool:
        return self.entry.settings.get("scope") == "question"

    def stream(self, image_hash: str, question: str) -> np.random.RandomState:
        """numpy has frozen RandomState's streams, so no version, order or device changes a draw."""
        key = f"{self.entry.id}\n{image_hash}\n{question if self.per_question else ''}"
        return np.random.RandomState(np.frombuffer(hashlib.sha256(key.encode()).digest(), "<u4"))

    def apply(self, subject: Any, image_hash: str, question: str) -> Any:
        function = self.condition.function
        arguments: dict[str, Any] = {k: v for k, v in self.entry.settings.items() if k not in _DRAW}
        if self.condition.draws:
            arguments["rng"] = self.stream(image_hash, question)
        try:
            return function(subject, **arguments)
        except MirageError:
            raise
        except Exception as error:
            file = inspect.unwrap(function).__code__.co_filename
            raise failure(f"The condition {self.entry.label}", file, error) from error


def parse_variant(text: str, preset: Preset | None = None) -> Variant:
    spec = Spec.parse(text)
    if spec.name not in CONDITIONS:
        raise MirageError(
            f"Unknown condition {spec.name!r}. Use one of: {', '.join(CONDITIONS)} (the decoder vcd reads "
            "noised). Repeat --condition for several, and load your own with --plugin FILE."
        )
    if spec.id:
        raise MirageError(f"Give {spec.name} its settings here, not an id: `extract list` shows them.")
    if preset and spec.name in preset.conditions:
        spec = Spec(spec.name, {**Spec.parse(preset.conditions[spec.name]).given, **spec.given})
    found = CONDITIONS[spec.name]
    settings = spec.fill(found.defaults)
    if settings.get("scope", "image") not in ("image", "question"):
        raise unknown("scope", str(settings["scope"]), ("image", "question"))
    if found.check:
        found.check(settings)
    return Variant(Entry(spec.name, settings, found.defaults, recipes.recipe(spec.name) or ""), found)


def parse_variants(texts: Sequence[str], preset: Preset | None = None) -> list[Variant]:
    """Each variant once, `clean` first. No texts means the paper's conditions."""
    variants = [parse_variant(text, preset) for text in ("clean", *(texts or DEFAULT_CONDITIONS))]
    return list({variant.entry: variant for variant in variants}.values())


def refuse_idle_draw(settings: Settings, needs: str) -> None:
    if any(settings[key] != default for key, default in _DRAW.items()):
        raise MirageError(f"seed and scope change nothing here. Leave them out, or add {needs}.")
