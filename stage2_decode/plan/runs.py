"""One way of decoding, with every setting filled in."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mirage_shared.arrays import Floats, Indices
from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.sampling import Sampler
from mirage_shared.naming import Entry, Value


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


class Grid(NamedTuple):
    """Runs of one decoder on the same variants: every job under every beta."""

    jobs: list[Job]
    betas: Floats  # falling
    places: Indices  # [job, beta], in the list of runs


def grids(runs: Sequence[Run], most: int) -> tuple[list[Grid], list[int]]:
    """Grids of about `most` runs or fewer; and for each run, the place of the first that is the same."""
    by_beta: dict[tuple[object, ...], dict[float, int]] = defaultdict(dict)
    first = [
        by_beta[run.decoder, run.variants, run.own, run.sampler].setdefault(run.beta or 0.0, place)
        for place, run in enumerate(runs)
    ]
    alike: dict[object, list[dict[float, int]]] = defaultdict(list)
    for key, places in by_beta.items():
        alike[key[:2], frozenset(places)].append(places)
    found = []
    for members in alike.values():
        betas = sorted(members[0], reverse=True)
        table = np.array([[places[beta] for beta in betas] for places in members])
        for part in np.array_split(table, min(len(table), -(-table.size // max(most, 1)))):
            jobs = [Job(dict(runs[place].own), runs[place].sampler) for place in part[:, 0]]
            found.append(Grid(jobs, np.array(betas), part))
    return found, first
