"""Runs: a decoder, the variants that it reads, and every setting filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.sampling import Sampler
from mirage_shared.errors import MirageError
from mirage_shared.naming import Entry, Spec, Value
from stage2_decode.plan.request import Request


@dataclass(frozen=True, slots=True)
class Run:
    decoder: Decoder
    variants: tuple[Entry, ...]  # one for each of the decoder's conditions
    condition: str  # how they are printed
    own: tuple[tuple[str, Value], ...]  # the function's settings
    beta: float | None
    sampler: Sampler | None  # None is greedy

    @property
    def strategy(self) -> str:
        return "sample" if self.sampler else "greedy"

    @property
    def settings(self) -> dict[str, Value]:
        """Every setting in force."""
        settings = dict(self.own)
        if self.beta is not None:
            settings["beta"] = self.beta
        if self.sampler:
            settings.update(zip(Sampler._fields, self.sampler, strict=True))
        return settings

    def greedy(self) -> "Run":
        return replace(self, sampler=None)

    def with_settings(self, **settings: Value) -> "Run":
        """The same run with another beta, or other values of the function's own settings."""
        beta = float(settings.pop("beta")) if "beta" in settings else self.beta
        return replace(self, own=tuple((dict(self.own) | settings).items()), beta=beta)


def condition_label(variants: Sequence[Entry], labels: Mapping[Entry, str]) -> str:
    """The variants that a run reads besides the clean one."""
    return " + ".join(labels[variant] for variant in variants if variant.name != "clean") or "clean"


class Job(NamedTuple):
    settings: Mapping[str, Value]  # the function's own
    sampler: Sampler | None


class Wish(NamedTuple):
    decoder: Decoder
    conditions: tuple[str, ...]  # variants, as typed
    needed: bool  # false where it is only part of "all that the cache can serve"


def wishes(request: Request, decoders: Sequence[Decoder]) -> list[Wish]:
    """A --condition goes to the decoders that read a condition of its name. If none does, to `plain`."""
    typed = {text: Spec.parse(text).name for text in request.conditions}
    read = {name for decoder in decoders for name in decoder.conditions} - {"clean"}
    alone = [text for text, name in typed.items() if name not in read]
    if (spare := [t for t in alone if typed[t] != "clean"]) and all(d.name != "plain" for d in decoders):
        reads = "; ".join(f"{d.name} reads {' and '.join(d.conditions)}" for d in decoders)
        raise MirageError(
            f"--condition {spare[0]} applies to none of the chosen decoders ({reads}). "
            "Leave it out, or decode it alone with --decoder plain."
        )
    found = []
    for decoder in decoders:
        options = [[text for text in typed if typed[text] == name] or [name] for name in decoder.conditions]
        if decoder.name == "plain" and alone:
            options = [alone if request.decoders else ["clean", *alone]]
        for texts in product(*options):
            needed = bool(request.decoders) or any(typed.get(text, "clean") != "clean" for text in texts)
            found.append(Wish(decoder, tuple(_with_preset(request, text) for text in texts), needed))
    return found


def _with_preset(request: Request, text: str) -> str:
    spec = Spec.parse(text)
    if request.preset is None or spec.id or spec.name not in request.preset.conditions:
        return text
    given = {**Spec.parse(request.preset.conditions[spec.name]).given, **spec.given}
    return spec.name + "".join(f":{key}={value}" for key, value in given.items())
