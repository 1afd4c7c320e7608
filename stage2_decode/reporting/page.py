"""The report's files: the page, and the tables and figures beside it."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stage2_decode.auditing import cells
from stage2_decode.display.records import render
from stage2_decode.display.scores import settings_text
from stage2_decode.reporting import changes, figures, grids, tables
from stage2_decode.reporting.figures import Figure
from stage2_decode.reporting.gaps import gaps
from stage2_decode.reporting.published import CITATION
from stage2_decode.reporting.study import Study, Subset
from stage2_decode.reporting.table import Table, describe


@dataclass
class Contents:
    """All that goes into a report. The figures are yet to be drawn."""

    models: list[dict[str, Any]] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)

    def add(self, study: Study, studies: Sequence[Study]) -> None:
        found, changed = grids.grids(study), changes.changes(study)
        by_set = [tables.audit_tables(study, members, name) for name, members in study.sets.items()]
        whole = by_set.pop() if study.whole is not None else tables.audit_tables(study, [None], "pooled")
        paper, examples = tables.paper_tables(study), changes.examples(study, changed)
        for of_kind in (whole, *by_set, *paper.values(), [examples] if examples else []):
            for table in of_kind:
                self._table(table)
        kinds = [figures.flips, figures.constraint, figures.threshold, figures.terms, figures.roc]
        self.models.append(
            {
                "name": study.comparison.model,
                "anchor": study.file(),
                "extent": describe(study.audit[study.whole, study.plain("greedy")]),
                "data": study.comparison.questions.names,
                "plain": {
                    s: study.audit[study.whole, study.plain(s)]["accuracy"] for s in ("greedy", "sample")
                },
                "verdicts": list(_verdicts(study)),
                "paper": paper,
                "audit": (whole, [table for of_set in by_set for table in of_set]),
                **{kind.__name__: self._by_subset(study, kind) for kind in kinds},
                "skew": self._drawn([figures.skew(study)]),
                "heat_maps": self._drawn(list(grids.heat_maps(study, found))),
                "sliders": grids.sliders(study, found),
                "grid_file": self._csv(
                    study.file("grids"), [r for g in found for of in g.records.values() for r in of]
                ),
                "changes": changes.browser(changed),
                "changes_file": self._csv(study.file("changed"), changed),
                "examples": examples,
                "gaps": list(gaps(study, studies)),
            }
        )

    def _table(self, table: Table) -> None:
        self.files[f"tables/{table.stem}.csv"] = table.csv().encode()
        self.files[f"tables/{table.stem}.tex"] = table.latex().encode()

    def _csv(self, stem: str, records: Sequence[cells.Record]) -> str | None:
        if not records:
            return None
        self.files[f"tables/{stem}.csv"] = f"{render(records, 'csv')}\n".encode()
        return f"tables/{stem}.csv"

    def _drawn(self, made: list[Figure]) -> list[Figure]:
        self.figures += made
        return made

    def _by_subset(
        self, study: Study, kind: Callable[[Study, Subset], Iterator[Figure]]
    ) -> tuple[list[Figure], list[Figure]]:
        """The figures of all the rows, and those of each data where there are several."""
        each = [figure for subset in study.subsets if subset != study.whole for figure in kind(study, subset)]
        return self._drawn(list(kind(study, study.whole))), self._drawn(each)

    def page(self, drawings: Mapping[str, bytes], provenance: Mapping[str, Any]) -> bytes:
        """`drawings` has each figure's SVG, by its stem."""
        environment = Environment(
            loader=PackageLoader("stage2_decode.reporting"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        environment.filters["minus"] = lambda text: text.replace("-", "\N{MINUS SIGN}")
        images = {stem: base64.b64encode(svg).decode() for stem, svg in drawings.items()}
        text = environment.get_template("page.html").render(
            models=self.models,
            images=images,
            provenance=provenance,
            cells=cells,
            citation=CITATION,
            on_the_page=changes.ON_THE_PAGE,
        )
        return text.encode()


def _verdicts(study: Study) -> Iterator[dict[str, Any]]:
    sampled = {study.label(run): study.audit[study.whole, run] for run in study.runs("sample")}
    for run in study.runs("greedy"):
        if run != study.plain("greedy"):
            each = Counter(
                study.audit[subset, run]["verdict"] for subset in study.subsets if subset != study.whole
            )
            yield {
                "look": study.look(run),
                "settings": settings_text(study.comparison.method(run)),
                "greedy": study.audit[study.whole, run],
                "sample": sampled.get(study.label(run)),
                "by_data": ", ".join(f"{count} {verdict}" for verdict, count in each.most_common()),
            }
