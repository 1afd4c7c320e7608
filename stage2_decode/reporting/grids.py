"""Scores over grids of alpha, beta and tau, for the sliders and the heat maps."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from mirage_shared.errors import MirageError
from mirage_shared.naming import Spec
from stage2_decode.auditing.cells import percent, signed
from stage2_decode.auditing.results import Record
from stage2_decode.plan.runs import Run
from stage2_decode.reporting import plots
from stage2_decode.reporting.figures import Figure
from stage2_decode.reporting.provenance import flags
from stage2_decode.reporting.study import Study, Subset, refuse

AXES = {
    "alpha": [step / 4 for step in range(13)],
    "beta": [0.01, 0.02, 0.05, *(step / 10 for step in range(1, 11))],
    "tau": [step / 20 for step in range(21)],
}


@dataclass(frozen=True)
class Grid:
    run: Run
    axes: dict[str, list[float]]  # the run's own values are among them
    records: dict[Subset, list[Record]]  # over the product of the axes, each with its `gain`


def grids(study: Study) -> list[Grid]:
    found = []
    for run in study.comparison.runs:
        own = {name: float(run.settings[name]) for name in AXES if _slides(run, name)}
        if not own:
            continue
        axes = {name: sorted({*AXES[name], value}) for name, value in own.items()}
        runs = [
            run.with_settings(**dict(zip(axes, values, strict=True))) for values in product(*axes.values())
        ]
        try:
            scores = study.scores(runs)
        except MirageError as error:  # a user's decoder may not take every value
            refuse(study, f"the sliders of {study.label(run)}, {run.strategy}", error)
            continue
        for subset, records in scores.items():
            plain = study.audit[subset, study.plain(run.strategy)]["accuracy"]
            for record in records:
                record["gain"] = record["accuracy"] - plain
        found.append(Grid(run, axes, scores))
    return found


def _slides(run: Run, name: str) -> bool:
    return name in run.settings and (name == "beta" or run.decoder.kind(name) is float)


def heat_maps(study: Study, found: Sequence[Grid]) -> Iterator[Figure]:
    """On all the rows. One colour scale serves them all."""
    planes = [grid for grid in found if list(grid.axes) == ["alpha", "beta"]]
    planes.sort(key=lambda grid: grid.run.strategy)
    gains = [100 * np.array([record["gain"] for record in grid.records[study.whole]]) for grid in planes]
    for grid, gain in zip(planes, gains, strict=True):
        alphas, betas = grid.axes.values()
        label, strategy, name = study.label(grid.run), grid.run.strategy, study.name(study.whole)
        yield Figure(
            study.file("heat-map", label, strategy),
            f"{study.comparison.model}, {name}: {label} under {'sampling' if grid.run.sampler else 'greedy'}",
            partial(
                plots.heat_map,
                alphas=alphas,
                betas=betas,
                gains=gain.reshape(len(alphas), len(betas)),
                limit=max(0.5, np.abs(np.concatenate(gains)).max()),
                chosen=(float(grid.run.settings["alpha"]), grid.run.beta or 0.0),
            ),
        )


def sliders(study: Study, found: Sequence[Grid]) -> dict[str, Any]:
    """What the page's script reads. The numbers are rounded here, as `decode` rounds them."""
    return {
        "data": [study.name(subset) for subset in study.subsets],
        "grids": [
            {
                "decoder": study.label(grid.run),
                "strategy": grid.run.strategy,
                "axes": [
                    {"name": name, "values": values, "start": values.index(float(grid.run.settings[name]))}
                    for name, values in grid.axes.items()
                ],
                "command": _command(study, grid.run),
                "cells": [list(map(_cells, records)) for records in grid.records.values()],
            }
            for grid in found
        ],
    }


def _cells(record: Record) -> str:
    rates = [percent(record[name]) for name in ("f1", "yes_rate", "other_rate")]
    return " ".join([percent(record["accuracy"]), signed(record["gain"]), *rates])


def _command(study: Study, run: Run) -> str:
    read = [text for text in study.request.conditions if Spec.parse(text).name in run.decoder.conditions]
    words = flags(study.request, models=[study.comparison.model], conditions=read)
    return shlex.join(["decode", *words, "--decoder", run.decoder.name, "--strategy", run.strategy])
