"""The whole vocabulary's log-probabilities, from the hidden states and the output head."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_shared.arrays import Floats, Indices
from mirage_shared.cache.files import damaged, open_tensors, widen
from stage2_decode.loading.stored import Stored

_HEAD_NUMBERS = 2**24  # how much of the head is widened to float32 at a time
_AGREEMENT = 0.05  # far above float32's rounding, far below the difference that a wrong head makes


class Head:
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_tensors(path) as file:
            self._tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    def logits(self, hidden: NDArray[Any], vocabulary: int) -> NDArray[np.float32]:
        """[question, token], as SetupStore.head_path defines them."""
        weight = self._tensors.get("weight", np.empty(0))
        if weight.shape != (vocabulary, hidden.shape[1]):
            raise damaged(self.path, "its shape does not fit the hidden states and the tokens")
        step = max(1, _HEAD_NUMBERS // hidden.shape[1])
        logits = np.empty((len(hidden), vocabulary), np.float32)
        for start in range(0, vocabulary, step):
            logits[:, start : start + step] = hidden @ widen(weight[start : start + step]).T
        if "bias" in self._tensors:
            logits += widen(self._tensors["bias"])
        if "scale" in self._tensors:
            logits *= widen(self._tensors["scale"])
        if "softcap" in self._tensors:
            softcap = widen(self._tensors["softcap"])
            logits = softcap * np.tanh(logits / softcap)
        return logits


def missing_files(head: Path, stored: Stored, questions: Indices) -> list[Path]:
    """The files that rebuilding these questions needs, and the cache lacks."""
    needed = [stored.paths[part].with_suffix(".safetensors") for part in np.unique(stored.part[questions])]
    return [path for path in (head, *needed) if not path.exists()]


def rebuild(head: Head, stored: Stored, questions: Indices, at_once: int) -> Iterator[Floats]:
    """The log-probabilities [token] of each question in turn, computed `at_once` at a time."""
    for start in range(0, len(questions), at_once):
        chunk = questions[start : start + at_once]
        logits = head.logits(_hidden(stored, chunk), stored.vocabulary.size)
        for question, row in zip(chunk, logits, strict=True):
            log_p = row.astype(np.float64) - stored.normaliser[question]
            tokens, known = stored.all_of(question)
            if not np.allclose(log_p[tokens], known, rtol=0, atol=_AGREEMENT):
                raise damaged(head.path, "it does not give the cached logits")
            log_p[tokens] = known  # so that no answer depends on which route computed it
            yield log_p


def _hidden(stored: Stored, questions: Indices) -> NDArray[np.float32]:
    states: dict[int, NDArray[Any]] = {}
    for part in np.unique(stored.part[questions]):
        of_part = stored.variant.hidden(stored.paths[part])
        assert of_part is not None  # missing_files was asked first
        mine = questions[stored.part[questions] == part]
        states.update(zip(mine, widen(of_part[stored.row[mine]]), strict=True))
    return np.stack([states[question] for question in questions])
