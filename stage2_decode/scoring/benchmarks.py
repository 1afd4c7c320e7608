"""MME's and AMBER's own scores, by category."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_shared.arrays import Floats
from mirage_shared.questions.benchmarks import MME_COGNITION, MME_PERCEPTION, benchmark_of
from stage2_decode.scoring import metrics

Scores = dict[str, NDArray[Any]]


def rates(truth: NDArray[np.bool_], p_yes: Floats, p_no: Floats, *, positive: str = "yes") -> Scores:
    """The usual scores of expected counts. `truth` is [row]; the chances of yes and no are [..., row]."""
    if positive == "no":
        return rates(~truth, p_no, p_yes) | {"yes_rate": p_yes.mean(-1)}
    labels = np.stack([~truth, truth], axis=-1).astype(float)
    counts = np.stack([p @ labels for p in (p_no, p_yes, np.maximum(1 - p_yes - p_no, 0))], axis=-1)
    return {"n": np.full(p_yes.shape[:-1], len(truth)), **metrics.scores(counts)}


def _mme_score(images: Sequence[str], p_right: Floats) -> Floats:
    """One subtask's accuracy plus its share of images with both questions right, out of 200."""
    waiting: dict[str, int] = {}
    first, second = [], []
    for row, image in enumerate(images):
        if image in waiting:
            first.append(waiting.pop(image))
            second.append(row)
        else:
            waiting[image] = row
    # An image with one question answered counts as not both right. Sampled answers are independent.
    both = (p_right[..., first] * p_right[..., second]).sum(-1)
    return np.asarray(100 * p_right.sum(-1) / len(images) + 100 * both / (len(first) + len(waiting)))


def _groups(benchmark: str, names: list[str]) -> dict[str, list[str]]:
    """The whole, then the benchmark's subtotals, then each category. Nothing is listed twice."""
    if benchmark == "mme":
        subtotals = {
            "perception": [name for name in names if name in MME_PERCEPTION],
            "cognition": [name for name in names if name in MME_COGNITION],
        }
    else:
        subtotals = {"attribute": [name for name in names if name.startswith("attribute-")]}
    groups = {"all": names} if len(names) > 1 else {}
    groups |= {group: members for group, members in subtotals.items() if 1 < len(members) < len(names)}
    return groups | {name: [name] for name in names}


def official_scores(
    categories: Sequence[str | None],
    images: Sequence[str],
    truth: NDArray[np.bool_],
    p_yes: Floats,
    p_no: Floats,
) -> dict[str, Scores]:
    """`rates` for each category and group, the whole first; nothing for other data than MME and AMBER.

    MME adds `mme_score`, summed over a group's subtasks. AMBER takes no as the positive class.
    """
    benchmark = benchmark_of(categories)
    if benchmark is None:
        return {}
    p_yes, p_no = np.asarray(p_yes, float), np.asarray(p_no, float)
    rows_of: dict[str, list[int]] = {}
    for row, category in enumerate(categories):
        rows_of.setdefault(str(category).removeprefix(f"{benchmark}/"), []).append(row)
    p_right = np.where(truth, p_yes, p_no)
    scores = {}
    for group, members in _groups(benchmark, sorted(rows_of)).items():
        rows = [row for member in members for row in rows_of[member]]
        positive = "no" if benchmark == "amber" else "yes"
        scores[group] = rates(truth[rows], p_yes[..., rows], p_no[..., rows], positive=positive)
        if benchmark == "mme":
            parts = [rows_of[member] for member in members]
            subtasks = [_mme_score([images[row] for row in part], p_right[..., part]) for part in parts]
            scores[group]["mme_score"] = np.sum(subtasks, axis=0)
    return scores
