"""A decoder as the field runs it: a logits processor in the model's own `generate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor

from mirage_shared.decoders.registry import Decoder
from mirage_shared.decoders.sources import Vocabulary
from mirage_shared.decoders.step import next_tokens
from stage1_extract.engine.jobs import Job
from stage1_extract.engine.plain import plain_pass
from stage1_extract.models.base import Model

_NEW_TOKENS = 6


def generate(
    model: Model, decoder: Decoder, jobs: Sequence[Job], vocabulary: Vocabulary
) -> tuple[list[int], list[NDArray[Any]]]:
    """The greedy answer's tokens, and the first one's logits under each of the decoder's conditions."""
    inputs = model.inputs(jobs[0].tokens, jobs[0].view)
    start = inputs["input_ids"].shape[1] if "input_ids" in inputs else 0
    states: list[Tensor] = []
    steps: list[list[NDArray[Any]]] = []

    def process(ids: Tensor, scores: Tensor) -> Tensor:
        hidden = [states[-1]]  # it gives `scores`, before they were rounded to half precision
        for job in jobs[1:]:
            longer = replace(job, tokens=job.tokens.extended(ids[0, start:].tolist()))
            with _own_positions(model):
                hidden.append(plain_pass(model, longer).hidden)
        steps.append([model.head(state[None]).cpu().numpy() for state in hidden])
        result = torch.full_like(scores, -torch.inf)
        result[0, next_tokens(decoder, {}, steps[-1], vocabulary, len(steps) - 1)[0]] = 0
        return result

    settings: Any = transformers.GenerationConfig
    greedy = settings(do_sample=False, num_beams=1, repetition_penalty=1.0, max_new_tokens=_NEW_TOKENS)
    head = model.network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda module, args: states.append(args[0][0, -1].clone())):
        output = model.network.generate(**inputs, generation_config=greedy, logits_processor=[process])
    return output[0, start:].tolist(), steps[0]


@contextmanager
def _own_positions(model: Model) -> Iterator[None]:
    """Qwen2.5-VL keeps an answer's position offset on the model, where another pass would reset it."""
    inner = model.network.base_model
    offset = getattr(inner, "rope_deltas", None)
    yield
    inner.rope_deltas = offset
