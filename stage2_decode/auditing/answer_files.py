"""What two answer files can show. They hold no margins, so their gain cannot be split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from mirage_shared.errors import MirageError
from mirage_shared.questions.benchmarks import benchmark_of
from mirage_shared.questions.sources import load_data
from stage2_decode.answers.joining import join_answers
from stage2_decode.auditing.bootstrap import LEVEL, Array, Estimate, Resamples, holm
from stage2_decode.auditing.split import TERMS, flips
from stage2_decode.auditing.verdict import scores


def answer_records(
    baseline: str | Path, candidate: str | Path, data: Sequence[str], rule: str
) -> list[dict[str, Any]]:
    """A record for each data, and a pooled one for several, on the questions that both files answer."""
    if not data:
        raise MirageError("Name the questions that both files answer, with --data FILE.")
    loaded = load_data(data)
    before, after = (join_answers(file, loaded, rule) for file in (baseline, candidate))
    rows = []
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        questions = old.data.questions
        # MME's subtasks give one name to different images.
        mme = benchmark_of(question.category for question in questions) == "mme"
        rows += [
            (index, f"{question.category}/{question.image}" if mme else question.image, question.label, *said)
            for question, *said in zip(questions, old.answers, new.answers, strict=True)
            if None not in said
        ]
    if not rows:
        raise MirageError(
            f"{baseline} and {candidate} answer no question in common. Give two runs on one data."
        )
    which, *columns = (np.array(column) for column in zip(*rows, strict=True))
    scopes = [(loaded[i].name, which == i, len(loaded[i].questions)) for i in np.unique(which)]
    if len(scopes) > 1:
        scopes.append(("pooled", which >= 0, sum(size for _, _, size in scopes)))
    compared = [_compare(*(column[kept] for column in columns)) for _, kept, _ in scopes]
    adjusted = holm([gain.p for gain, _ in compared])
    return [
        {
            "model": after[0].model or Path(candidate).stem,
            "data": name,
            **dict.fromkeys(("decoder", "condition", "strategy")),  # an answer file does not say
            "baseline": str(baseline),
            "candidate": str(candidate),
            "rule": rule,
            "n": int(kept.sum()),
            "coverage": float(kept.sum() / size),
            **fields,
            "p_value": p,
            "verdict": "unproven",
            "sentence": _sentence(replace(gain, p=p)),
        }
        for (name, kept, size), (gain, fields), p in zip(scopes, compared, adjusted, strict=True)
    ]


def _compare(image_name: Array, label: Array, before: Array, after: Array) -> tuple[Estimate, dict[str, Any]]:
    names, image = np.unique(image_name, return_inverse=True)
    gained = (after == label) * 1.0 - (before == label)
    n, total = Resamples.draw(len(names)).totals(image, np.ones(len(label)), gained)
    gain = Estimate.of(total / n, len(np.unique(image[gained != 0])))
    return gain, {
        **{f"baseline_{name}": value for name, value in detection(before, label).items()},
        **detection(after, label),
        **gain.fields("gain"),
        **{term + end: None for term in TERMS for end in ("", "_low", "_high")},
        **flips(before == "yes", before == "no", after == "yes", after == "no", label == "yes"),
    }


def detection(said: Array, label: Array) -> dict[str, float | None]:
    """The answers as a detector of presence. An other answer is not a yes."""
    hit, alarm = (said[label == truth] == "yes" for truth in ("yes", "no"))
    both = len(hit) > 0 and len(alarm) > 0
    return {
        "accuracy": float(np.mean(said == label)),
        "yes_rate": float(np.mean(said == "yes")),
        "other_rate": float(np.mean(said == "other")),
        "hit_rate": float(hit.mean()) if len(hit) else None,
        "false_alarm_rate": float(alarm.mean()) if len(alarm) else None,
        "d_prime": _z(hit) - _z(alarm) if both else None,
        "criterion": -(_z(hit) + _z(alarm)) / 2 if both else None,
    }


def _z(yes: Array) -> float:
    """A rate of 0 or 1 has no finite z, so it is moved by half an answer."""
    return NormalDist().inv_cdf(float(np.clip(yes.sum(), 0.5, len(yes) - 0.5) / len(yes)))


def _sentence(gain: Estimate) -> str:
    chance = "which is significant" if gain.p < LEVEL else "which chance could explain"
    score = scores(gain.value) + (f", {chance}" if gain.value else "")
    return (
        f"It {score}; the split into sampling, format, shift and residual needs logits, which answers lack."
    )
