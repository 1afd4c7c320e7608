"""One model's runs and audit, from which its tables and figures are made."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mirage_shared.arrays import Indices
from mirage_shared.errors import MirageError, log
from mirage_shared.naming import Entry, slug
from stage2_decode.auditing.cached import contests, decoded
from stage2_decode.auditing.evaluation import evaluate
from stage2_decode.auditing.results import Record
from stage2_decode.loading.rebuild import NeedsHiddenStates
from stage2_decode.plan.request import Request
from stage2_decode.plan.runs import Run
from stage2_decode.reporting.looks import Look, looks
from stage2_decode.scoring import metrics
from stage2_decode.scoring.benchmarks import benchmark
from stage2_decode.scoring.comparison import Comparison

Subset = int | None  # a data, or None for all of them pooled


@dataclass
class Study:
    request: Request
    comparison: Comparison
    taken: Counter[str]  # the report's file names so far
    looks: dict[str, Look] = field(default_factory=dict)
    audit: dict[tuple[Subset, Run], Record] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)  # what could not be computed, and why

    def file(self, *names: str) -> str:
        """A new file's name, without its ending. Names that differ never share one."""
        stem = base = "-".join(map(slug, (self.comparison.model, *names)))
        while stem in self.taken:
            self.taken[base] += 1
            stem = f"{base}-{self.taken[base]}"
        self.taken[stem] = 1
        return stem

    @cached_property
    def subsets(self) -> dict[Subset, Indices]:
        data, count = self.comparison.questions.data, len(self.comparison.questions.names)
        pooled = {None: np.arange(len(data))} if count > 1 else {}
        return {each: np.flatnonzero(data == each) for each in range(count)} | pooled

    @property
    def whole(self) -> Subset:
        """The subset that holds every row."""
        return list(self.subsets)[-1]

    def name(self, subset: Subset) -> str:
        return "pooled" if subset is None else self.comparison.questions.names[subset]

    @cached_property
    def sets(self) -> dict[str, list[Subset]]:
        """The data, with the splits of one set together, as in the paper's tables."""
        sets: dict[str, list[Subset]] = {}
        for data, name in enumerate(self.comparison.questions.names):
            sets.setdefault(re.sub(r"[-_](random|popular|adversarial)$", "", name), []).append(data)
        return sets

    def runs(self, strategy: str) -> list[Run]:
        return [run for run in self.comparison.runs if run.strategy == strategy]

    def plain(self, strategy: str) -> Run:
        return self.comparison.plain(self.runs(strategy)[0])

    def label(self, run: Run) -> str:
        """A decoder's name, with its condition unless that is the only one that it could mean."""
        rivals = {other.variants for other in self.comparison.runs if other.decoder is run.decoder}
        changed = any(variant.changed for variant in run.variants) and len(rivals) > 1
        alone = run.decoder.name == "plain" and run.condition != "clean"
        if not (changed or alone):
            return run.decoder.name
        own = run.condition.startswith(f"{run.decoder.name}:")
        return run.condition if own else f"{run.decoder.name} on {run.condition}"

    def look(self, run: Run) -> Look:
        return self.looks[self.label(run)]

    @cached_property
    def variants(self) -> list[Entry]:
        return list(dict.fromkeys(variant for run in self.comparison.runs for variant in run.variants))

    def scores(self, runs: Sequence[Run]) -> dict[Subset, list[Record]]:
        """The records that `decode` gives for each run, and pooled ones."""
        counts, found = self.comparison.counts(runs), {}
        for subset in self.subsets:
            if subset is None:
                rates = metrics.scores(counts.sum(axis=1))
            else:
                rates = benchmark(self.comparison.questions.sources[subset].categories).scores(
                    counts[:, subset]
                )
            found[subset] = [
                self.comparison.record(run, subset) | dict(zip(rates, row, strict=True))
                for run, row in zip(runs, np.transpose(list(rates.values())).tolist(), strict=True)
            ]
        return found


def studies(request: Request, comparisons: Iterable[Comparison]) -> list[Study]:
    """The verdicts are those of `decode audit`."""
    taken: Counter[str] = Counter()
    found = []
    for comparison in comparisons:
        found.append(study := Study(request, comparison, taken))
        comparison.runs = [run for run in comparison.runs if _can_run(study, run)]
        keys = [(subset, run) for subset in study.subsets for run in comparison.runs]
        study.audit = dict(zip(keys, (each.record() for each in evaluate(contests(comparison))), strict=True))
    shared = looks(study.label(run) for study in found for run in study.comparison.runs)
    for study in found:
        study.looks = shared
    return found


def _can_run(study: Study, run: Run) -> bool:
    comparison = study.comparison
    comparison.answers(comparison.plain(run))  # there is no report without this
    try:
        decoded(comparison, run)
        comparison.answers(comparison.apc(run) or run)
    except NeedsHiddenStates as error:
        refuse(study, f"{run.decoder.name}, {run.strategy}", error)
        return False
    return True


def refuse(study: Study, what: str, error: MirageError) -> None:
    study.refused.append(f"{what}: {error.message}")
    log.warning("Left out of the report: %s", study.refused[-1])
