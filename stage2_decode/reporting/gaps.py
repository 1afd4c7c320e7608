"""What a report lacks, and the commands that would fill it."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mirage_shared import recipes
from mirage_shared.decoders.choice import wishes
from mirage_shared.decoders.registry import all_decoders
from mirage_shared.naming import Entry
from mirage_shared.presets import PRESETS
from mirage_shared.questions.built_in import GROUPS, NAMES, POPE_SETS
from stage2_decode.loading.setups import cache_option
from stage2_decode.reporting.provenance import flags
from stage2_decode.reporting.published import paper_model, paper_splits
from stage2_decode.reporting.study import Study


class Gap(NamedTuple):
    text: str
    command: str = ""


def gaps(study: Study, studies: Sequence[Study]) -> Iterator[Gap]:
    yield from _decoders(study)
    yield from _variants(study)
    names = {
        name
        for s in studies
        if s.comparison.model == study.comparison.model
        for name in s.comparison.questions.names
    }
    absent = [name for source in POPE_SETS for name in GROUPS[source] if name not in names]
    if absent and not study.request.data:
        data = _data_flags(absent)
        fetch = shlex.join(["extract", "fetch", *data])
        preset = [
            word for name in PRESETS if PRESETS[name] == study.request.preset for word in ("--preset", name)
        ]
        extract = _extract(study, [*data, *preset])
        yield Gap(f"The paper also uses {', '.join(data[1::2])}.", f"{fetch} && {extract}")
    if paper_model(study) and not paper_splits(study):
        text = "The published figures are shown only for whole splits of the paper's POPE, under its preset."
        if study.request.preset == PRESETS["mirage"]:
            yield Gap(text)
        else:
            extract = _extract(study, ["--data", "pope", "--preset", "mirage"])
            yield Gap(
                text,
                f"{extract} && decode report --out DIR --preset mirage{cache_option(study.request.cache)}",
            )
    yield from map(Gap, study.refused)


def _decoders(study: Study) -> Iterator[Gap]:
    served = {run.decoder for run in study.comparison.runs}
    cached = {variant.name for variant in study.variants}
    lacking = [
        decoder for decoder in all_decoders() if decoder not in served and {*decoder.conditions} - cached
    ]
    wished = [wish for wish in wishes(study.request, all_decoders()) if wish.decoder in lacking]
    conditions = dict.fromkeys(text for wish in wished for text in wish.conditions if text not in cached)
    if conditions:
        words = _data_flags(study.comparison.questions.names)
        words += [word for text in conditions for word in ("--condition", text)]
        if any(name in recipes.USERS for decoder in lacking for name in decoder.conditions):
            words += [word for plugin in study.request.plugins for word in ("--plugin", plugin)]
        yield Gap(
            f"The conditions of {', '.join(decoder.name for decoder in lacking)} are not cached for these "
            "questions. Keep any --images, --skip-missing or --limit-images of the first extraction.",
            _extract(study, words),
        )


def _variants(study: Study) -> Iterator[Gap]:
    """Other seeds are not listed: the audit's tables give their spread."""

    def unseeded(variant: Entry) -> object:
        return variant.name, {**variant.settings, "seed": 0}

    source, used = study.comparison.source, list(map(unseeded, study.variants))
    cached = dict.fromkeys(
        v for data in study.comparison.questions.sources for v in source.variants_for(data)
    )
    if spare := [variant for variant in cached if unseeded(variant) not in used]:
        both = [variant for variant in study.variants if any(variant.name == other.name for other in spare)]
        named = [f"{v.name}@{v.id}" if study.request.preset else source.labels[v] for v in (*both, *spare)]
        words = flags(study.request, models=[study.comparison.model], conditions=named)
        text = f"These variants are cached too: {', '.join(source.labels[variant] for variant in spare)}."
        yield Gap(text, shlex.join(["decode", "report", "--out", "DIR", *words]))


def _data_flags(names: Sequence[str]) -> list[str]:
    """Whole groups by their names. The cache does not know where a user's question file is."""
    left = [name.replace("repope", "coco") if name in NAMES else name for name in names]
    named: list[str] = []
    for group in ("pope", *POPE_SETS):
        if {*GROUPS[group]} <= {*left}:
            left, named = [name for name in left if name not in GROUPS[group]], [*named, group]
    named += [
        name if name in NAMES else f"{name.partition('@')[0]}=QUESTION_FILE" for name in dict.fromkeys(left)
    ]
    return [word for name in named for word in ("--data", name)]


def _extract(study: Study, words: Sequence[str]) -> str:
    return shlex.join(["extract", "--model", study.comparison.model, *words]) + cache_option(
        study.request.cache
    )
