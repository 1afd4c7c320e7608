"""What the user asked for, from the command line or from Python, before any cache is opened."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError, unknown
from mirage_shared.naming import Spec, swept
from mirage_shared.presets import Preset, find_preset

STRATEGIES = ("greedy", "sample")
SELECTABLE = ("accuracy", "precision", "recall", "f1")
MAX_SEEDS = 10_000

Names = str | Path | Iterable[str | Path] | None
Decoders = str | Callable[..., Any] | Iterable[str | Callable[..., Any]] | None


@dataclass(frozen=True)
class Request:
    """An empty tuple of decoders, models or data means all that the cache has."""

    decoders: tuple[str | Callable[..., Any], ...]
    cache: Path
    models: tuple[str, ...]
    data: tuple[str, ...]
    conditions: tuple[str, ...]
    tuned: frozenset[tuple[str, str]]  # each condition and setting that was given a list or a range
    preset: Preset | None
    strategies: tuple[str, ...]
    seeds: int | None
    select: str | None
    allow_partial: bool
    plugins: tuple[str, ...]
    settings: Mapping[str, Any]  # as given: each decoder reads them in its own types

    @classmethod
    def of(
        cls,
        decoder: Decoders = None,
        *,
        cache: str | Path = "cache",
        model: Names = None,
        data: Names = None,
        condition: Names = None,
        preset: str | None = None,
        strategy: Names = None,
        seeds: int | None = None,
        select: str | None = None,
        allow_partial: bool = False,
        plugin: Names = None,
        **settings: Any,
    ) -> "Request":
        strategies = _split(_texts(strategy)) or ("greedy",)
        for name in strategies:
            if name not in STRATEGIES:
                raise unknown("strategy", name, STRATEGIES)
        if select is not None and select not in SELECTABLE:
            raise unknown("metric to --select by", select, SELECTABLE)
        if seeds is not None and seeds not in range(1, MAX_SEEDS + 1):
            raise MirageError(f"--seeds is a number of draws, from 1 to {MAX_SEEDS:,}, not {seeds}.")
        if seeds and "sample" not in strategies:
            raise MirageError("--seeds applies only to sampling. Add --strategy sample, or leave it out.")
        return cls(
            decoders=_split(_several(decoder)),
            cache=user_path(cache),
            models=_texts(model),
            data=_texts(data),
            conditions=_texts([variant for text in _texts(condition) for variant in swept(text)]),
            tuned=frozenset(
                (spec.name, key) for spec in map(Spec.parse, _texts(condition)) for key in spec.swept
            ),
            preset=None if preset is None else find_preset(preset),
            strategies=strategies,
            seeds=None if seeds is None else int(seeds),
            select=select,
            allow_partial=allow_partial,
            plugins=_texts(plugin),
            settings={name.rstrip("_"): value for name, value in settings.items() if value is not None},
        )


def user_path(given: str | Path) -> Path:
    """With ~ expanded. Path.expanduser would raise on a slip such as ~cache."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


def _several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _texts(given: Names) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, _several(given))))


def _split(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lists such as "vcd, sid" taken apart, with no repeats. In "vcd:alpha=1,2" the list is alpha's."""
    comma = re.compile(r",(?!\s*[-+.\d])")
    parts = ([p.strip() for p in comma.split(item)] if isinstance(item, str) else [item] for item in items)
    return tuple(dict.fromkeys(part for of_item in parts for part in of_item))
