"""What a cache already holds for a run's variants."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from mirage_shared.cache.files import open_tensors, widen
from mirage_shared.cache.readouts import has_readouts
from mirage_shared.cache.schema import TOP
from mirage_shared.cache.store import SetupStore
from stage1_extract.conditions.registry import Variant
from stage1_extract.data.subjects import Subject
from stage1_extract.engine.jobs import Wanted

Key = tuple[str, str]  # an image's hash and a question


class Inventory:
    def __init__(self, store: SetupStore, variants: Sequence[Variant]) -> None:
        self.store = store
        self.done: dict[Key, set[Variant]] = {}
        for variant in variants:
            # Whole, so that damage anywhere in a file is named now and not when it is decoded.
            for path, part in store.variant(variant.entry).parts():
                store.variant(variant.entry).hidden(path)
                has_readouts(path)
                for key in zip(part["image_hash"].to_pylist(), part["question"].to_pylist(), strict=True):
                    self.done.setdefault(key, set()).add(variant)
        if store.head_path.exists():
            with open_tensors(store.head_path) as file:
                file.get_slice("weight")
        if store.is_whole():
            store.tokens()
            store.facts()
        store.variants()

    def images(self) -> frozenset[str]:
        return frozenset(image_hash for image_hash, _ in self.done)

    def missing(
        self, subjects: Sequence[Subject], variants: Sequence[Variant]
    ) -> Iterator[tuple[Subject, Wanted]]:
        for subject in subjects:
            wanted = [
                (question, lacking)
                for question in subject.questions
                if (
                    lacking := [
                        v for v in variants if v not in self.done.get((subject.picture.hash, question), ())
                    ]
                )
            ]
            if wanted:
                yield subject, wanted

    def clean_tops(self, variants: Sequence[Variant]) -> dict[Key, NDArray[np.int32]]:
        """The top tokens of each cached clean row that still lacks another variant."""
        tops: dict[Key, NDArray[np.int32]] = {}
        for _, part in self.store.variant(variants[0].entry).parts(["image_hash", "question", "token_ids"]):
            keys = zip(part["image_hash"].to_pylist(), part["question"].to_pylist(), strict=True)
            for key, ids in zip(keys, part["token_ids"], strict=True):
                if len(self.done.get(key, ())) < len(variants):
                    tops.setdefault(key, ids.values.to_numpy()[:TOP].copy())
        return tops

    def blind_states(self, variants: Sequence[Variant]) -> dict[str, torch.Tensor]:
        """The hidden state of each prompt that is cached under text-only."""
        states: dict[str, torch.Tensor] = {}
        for store in [self.store.variant(v.entry) for v in variants if v.entry.name == "text-only"]:
            for path, part in store.parts(["prompt"]):
                if (hidden := store.hidden(path)) is not None:
                    for prompt, state in zip(part["prompt"].to_pylist(), widen(hidden), strict=True):
                        states.setdefault(prompt, torch.tensor(state))
        return states
