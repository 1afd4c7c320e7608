"""A comparison's scores, as flat records."""

from typing import Any

import numpy as np

from mirage_shared.arrays import Floats
from mirage_shared.errors import MirageError
from mirage_shared.questions.benchmarks import benchmark_of
from stage2_decode.loading.questions import Questions
from stage2_decode.scoring import metrics
from stage2_decode.scoring.comparison import Answers, Comparison
from stage2_decode.scoring.draws import draw, uniforms

MAX_DRAWS = 100_000  # settings times seeds
_CELLS = 2**22  # answers held at a time
_SPREAD = ("accuracy", "f1", "yes_rate", "mme_score")

Record = dict[str, Any]
Scores = dict[tuple[int, str | None], dict[str, Floats]]  # by data and category, then metric: [run]


def records(comparison: Comparison, seeds: int | None) -> list[Record]:
    """A record for each data and run. MME and AMBER have one for each category too."""
    questions, runs = comparison.questions, comparison.runs
    if seeds and seeds * (sampled := sum(run.sampler is not None for run in runs)) > MAX_DRAWS:
        raise MirageError(
            f"{seeds:,} seeds for each of {sampled:,} settings pass the limit of {MAX_DRAWS:,} draws. "
            "Leave out --seeds: the expectation is exact without them."
        )
    by_row = seeds or any(benchmark_of(source.categories) for source in questions.sources)
    step = max(1, _CELLS // len(questions)) if by_row else len(runs)
    by_data: list[list[Record]] = [[] for _ in questions.sources]
    for start in range(0, len(runs), step):
        batch = runs[start : start + step]
        if by_row:
            answers = comparison.answers_of(batch)
            scores = _of_answers(questions, answers)
        else:
            counts = comparison.counts(batch)
            scores = {(data, None): metrics.scores(counts[:, data]) for data in range(len(by_data))}
        spread = _spread(questions, answers, seeds) if seeds else {}
        columns = {key: _by_run(of_key) for key, of_key in scores.items()}
        spreads = {key: _by_run(of_key) for key, of_key in spread.items()}
        of_keys = {
            (data, category): questions.fields(data) | ({"category": category} if category else {})
            for data, category in scores
        }
        for index, run in enumerate(batch):
            of_run = comparison.record(run, 0)
            for key, values in columns.items():
                record = {**of_run, **of_keys[key], **values[index]}
                if seeds and run.sampler:
                    record.update(seeds=seeds, **spreads[key][index])
                by_data[key[0]].append(record)
    return [record for of_data in by_data for record in of_data]


def _by_run(scores: dict[str, Floats]) -> list[Record]:
    return [
        dict(zip(scores, row, strict=True))
        for row in zip(*(x.tolist() for x in scores.values()), strict=True)
    ]


def _of_answers(questions: Questions, answers: Answers) -> Scores:
    from stage2_decode.scoring.benchmarks import official_scores, rates

    scores: Scores = {}
    for data, source in enumerate(questions.sources):
        mine = questions.data == data
        given = questions.label[mine], answers.p_yes[:, mine], answers.p_no[:, mine]
        if benchmark_of(source.categories):
            rows = [source.rows[position] for position in questions.position[mine]]
            official = official_scores([row.category for row in rows], [row.image for row in rows], *given)
            scores |= {(data, category): of_category for category, of_category in official.items()}
        else:
            scores[data, None] = rates(*given)
    return scores


def _spread(questions: Questions, answers: Answers, seeds: int) -> Scores:
    """The mean and the standard deviation of some scores over real draws."""
    drawn = []
    for seed in range(seeds):
        said = draw(*answers, uniforms(questions, seed))
        drawn.append(_of_answers(questions, Answers(1.0 * (said == metrics.YES), 1.0 * (said == metrics.NO))))
    spread: Scores = {key: {} for key in drawn[0]}
    for key, summary in spread.items():
        for name in (name for name in _SPREAD if name in drawn[0][key]):
            values = np.array([scores[key][name] for scores in drawn])
            summary[f"{name}_mean"] = values.mean(axis=0)
            if seeds > 1:
                summary[f"{name}_sd"] = values.std(axis=0, ddof=1)
    return spread
