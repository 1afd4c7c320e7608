"""One new token of every stream, through the library's own layers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from stage1_extract.captioning.cohort import Cohort
from stage1_extract.captioning.products import Products
from stage1_extract.conditions.inside import pai, vaf
from stage1_extract.engine.editing import attention_scores, early_logits, raise_faults
from stage1_extract.engine.flow import beside
from stage1_extract.engine.packed import packing
from stage1_extract.models.base import Model
from stage1_extract.models.kernels import attention_set_to, rerouted

# These keep nothing between calls and treat every row alike, so many streams can be the rows of one call.
_JOINT = (pai, vaf)


@contextmanager
def stepping(model: Model, products: Products) -> Iterator[None]:
    with rerouted(products.routes), packing(model), attention_set_to("mirage_step", model.decoder.config):
        yield


class Step:
    """It is handed to the layers in place of a mask. The streams lie side by side, as if one sequence."""

    def __init__(self, model: Model, cohorts: Sequence[Cohort]) -> None:
        self.model, self.depth = model, 0
        self.streams = [stream for cohort in cohorts for stream in cohort.streams]
        ends = pairwise(accumulate((len(cohort.streams) for cohort in cohorts), initial=0))
        self.cohorts = {cohort: slice(*rows) for cohort, rows in zip(cohorts, ends, strict=True)}
        self.edited: dict[str, list[int]] = {}
        for row, stream in enumerate(self.streams):
            if stream.editor:
                self.edited.setdefault(stream.editor.changes, []).append(row)
        self._early: dict[str, Tensor] = {}
        self._calls: dict[tuple[Cohort, torch.device], list[tuple[int, slice | Tensor]]] = {}

    def run(self) -> Tensor:
        """The states [stream, width] that the output head takes. Call it inside `stepping`."""
        model, streams, decoder = self.model, self.streams, self.model.decoder
        tokens = model.load(torch.tensor([stream.tokens[-1] for stream in streams]))
        self.hidden: Tensor = model.network.get_input_embeddings()(tokens)
        positions = np.stack([stream.position + len(stream.tokens) - 1 for stream in streams], axis=-1)
        rotary = decoder.rotary_emb(self.hidden[None], beside(positions, self.hidden).unsqueeze(-2))
        reading, entering = [row for row, stream in enumerate(streams) if stream.keeps_layers], []
        with ExitStack() as hooks:
            for layer in decoder.layers if "mlp" in self.edited else ():
                hooks.enter_context(layer.mlp.register_forward_hook(self._leave_mlp))
            for depth, layer in enumerate(decoder.layers):
                self.depth, self._early = depth, {}
                if "hidden" in self.edited:
                    self.hidden, self._early = self._edit_rows("hidden", self.hidden.clone()), {}
                if reading:
                    entering.append(self.hidden.to(model.head.weight.device))
                self.hidden = layer(self.hidden[None], attention_mask=self, position_embeddings=rotary)[0]
        if reading:
            states = torch.stack(entering, dim=1)
            for row in reading:
                streams[row].layers = states[row]
        raise_faults(stream.editor for stream in streams if stream.editor)
        normed: Tensor = decoder.norm(self.hidden)
        return normed

    def _edit(self, row: int, subject: Tensor, **more: Any) -> None:
        stream = self.streams[row]
        assert stream.editor
        logits = partial(self._early_logits, stream.editor.changes, row)
        result = stream.editor(subject, self.depth, step=len(stream.tokens), logits=logits, **more)
        if result is not None:
            subject.copy_(result)

    def _edit_rows(self, changes: str, states: Tensor, input: Tensor | None = None) -> Tensor:
        for row in self.edited[changes]:
            self._edit(row, states[row : row + 1], input=None if input is None else input[row : row + 1])
        return states

    def _leave_mlp(self, mlp: Any, args: tuple[Tensor, ...], output: Tensor) -> None:
        self._edit_rows("mlp", output[0], args[0][0])

    def _early_logits(self, changes: str, row: int) -> Tensor:
        """Worked out for all such edits at once: reading the head is most of the cost."""
        rows = self.edited[changes]
        if changes not in self._early:
            self._early[changes] = early_logits(self.model, self.hidden[beside(np.array(rows), self.hidden)])
        return self._early[changes][rows.index(row)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Each is [stream, head, size]."""
        results = []
        for cohort, rows in self.cohorts.items():
            keys, values = cohort.remember(self.depth, key[rows], value[rows])
            if (editor := cohort.streams[0].editor) and editor.changes == "scores":  # then all of them do
                results.append(self._attend_edited(cohort, query[rows], keys, values, scaling))
            else:
                results.append(cohort.attend(query[rows], keys, values, scaling))
        return torch.cat(results) if len(results) > 1 else results[0]

    def _attend_edited(
        self, cohort: Cohort, query: Tensor, keys: Tensor, values: Tensor, scaling: float
    ) -> Tensor:
        scores = attention_scores(query[:, :, None], keys, scaling)  # [row, head, 1, token]
        if (place := (cohort, scores.device)) not in self._calls:
            self._calls[place] = list(_calls(cohort, scores))
        for first, rows in self._calls[place]:
            some = rows, slice(None), 0, slice(cohort.padding(first), None)
            self._edit(self.cohorts[cohort].start + first, (edited := scores[some]).transpose(0, 1))
            if isinstance(rows, Tensor):  # then it is a copy
                scores[some] = edited
        if (mask := cohort.mask(query)) is not None:
            scores += mask
        weights = scores.softmax(-1).to(values.dtype)
        return (weights.view(*values.shape[:2], -1, cohort.length) @ values).flatten(1, 2)


def _calls(cohort: Cohort, like: Tensor) -> Iterator[tuple[int, slice | Tensor]]:
    """For each call of an edit of scores: the row whose editor makes it, and all the rows that it edits."""
    alike = defaultdict(list)
    for row, job in enumerate(stream.job for stream in cohort.streams):
        layout = job.variant, len(job.tokens.ids), job.tokens.image.tobytes()
        alike[layout if job.variant.condition.function in _JOINT else row].append(row)
    for rows in alike.values():
        adjacent = rows[-1] - rows[0] < len(rows)
        yield rows[0], slice(rows[0], rows[-1] + 1) if adjacent else beside(np.array(rows), like)


def _step_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Step,
    scaling: float,
    **options: Any,
) -> tuple[Tensor, None]:
    """Takes [1, head, stream, size] and gives [1, stream, head, size], as the interface asks."""
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return attention_mask.attend(query, key, value, scaling)[None], None


AttentionInterface.register("mirage_step", _step_attention)
