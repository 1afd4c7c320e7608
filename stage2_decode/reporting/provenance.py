"""Where every number in a report comes from."""

import hashlib
import inspect
import json
import platform
import shlex
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mirage_shared.cache.files import note
from mirage_shared.decoders.registry import Decoder
from mirage_shared.naming import Entry
from mirage_shared.presets import PRESETS
from stage2_decode.auditing.bootstrap import RESAMPLES
from stage2_decode.plan.request import Request
from stage2_decode.reporting.study import Study


def flags(
    request: Request, models: Sequence[str] | None = None, conditions: Sequence[str] | None = None
) -> list[str]:
    """The options that make this request, or the same one for other models or conditions."""
    options: dict[str, Sequence[object]] = {
        "--cache": [request.cache] * (request.cache != Path("cache")),
        "--model": request.models if models is None else models,
        "--data": request.data,
        "--condition": request.conditions if conditions is None else conditions,
        "--preset": [name for name, preset in PRESETS.items() if preset == request.preset],
        "--plugin": request.plugins,
    }
    words = [word for flag, values in options.items() for value in values for word in (flag, str(value))]
    return words + ["--allow-partial"] * request.allow_partial


def provenance(request: Request, out: Path, studies: Sequence[Study]) -> dict[str, Any]:
    packages = ("mirage-audit", "numpy", "pyarrow", "matplotlib")
    return {
        "command": shlex.join(["decode", "report", "--out", str(out), *flags(request)]),
        "versions": {name: version(name) for name in packages} | {"python": platform.python_version()},
        "resamples": RESAMPLES,
        "models": list(map(_model, studies)),
    }


def _model(study: Study) -> dict[str, Any]:
    comparison, questions = study.comparison, study.comparison.questions
    return {
        "model": comparison.model,
        "setup": _entry(comparison.setup.entry) | {"facts": comparison.setup.facts()},
        "variants": [_variant(study, variant) for variant in study.variants],
        "data": [
            {"name": source.label, "tables": tables, "rows": size, "n": n, "sha256": _rows_hash(study, data)}
            for data, (source, tables, size, n) in enumerate(
                zip(questions.sources, questions.tables, questions.sizes, questions.counts, strict=True)
            )
        ],
        "decoders": [
            {
                "label": study.label(run),
                "decoder": run.decoder.name,
                "strategy": run.strategy,
                "variants": [variant.id for variant in run.variants],
                "settings": run.settings,
                "source": _source(run.decoder),
            }
            for run in comparison.runs
        ],
    }


def _entry(entry: Entry) -> dict[str, Any]:
    return {"name": entry.name, "id": entry.id, "recipe": entry.recipe, "settings": dict(entry.settings)}


def _variant(study: Study, entry: Entry) -> dict[str, Any]:
    parts = {
        path.name: note(table, "made_with") for path, table in study.comparison.setup.variant(entry).parts([])
    }
    made_with = [json.loads(text) for text in sorted(set(parts.values())) if text]
    return _entry(entry) | {"parts": list(parts), "made_with": made_with}


def _rows_hash(study: Study, data: int) -> str:
    """Of the image hashes, texts and labels that were scored, which a file of new labels changes too."""
    questions = study.comparison.questions
    source, places = questions.sources[data], questions.position[study.subsets[data]].tolist()
    rows = [(source.hashes[place], source.questions[place], bool(source.truth[place])) for place in places]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def _source(decoder: Decoder) -> str | None:
    try:
        return inspect.getsource(decoder.function)
    except (OSError, TypeError):  # typed at a prompt
        return None
