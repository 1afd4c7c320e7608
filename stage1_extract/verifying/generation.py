"""Each decoder as the field runs it: a logits processor in the model's own `generate`.

These definitions are kept apart from Stage 2's on purpose, as a second witness.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor

from stage1_extract.engine.jobs import Job
from stage1_extract.engine.plain import plain_pass
from stage1_extract.models.base import Model

_NEW_TOKENS = 6
BETA = 0.1
BIAS = 1.0


@dataclass(frozen=True)
class Step:
    """What a decoder sees for one generated token."""

    logits: Tensor
    contrast: Tensor
    index: int
    yes: Tensor  # the ids of every spelling
    no: Tensor

    def constrained(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(self.logits < self.logits.max() + math.log(BETA), -torch.inf)

    def contrasted(self, alpha: float) -> Tensor:
        return self.constrained((1 + alpha) * self.logits - alpha * self.contrast)

    def masses(self, logits: Tensor) -> Tensor:
        return torch.stack([logits.softmax(0)[ids].sum() for ids in (self.yes, self.no)])

    def forced(self, ids: Tensor) -> Tensor:
        return torch.full_like(self.logits, -torch.inf).index_copy(0, ids, self.logits[ids])


def _olm(step: Step) -> Tensor:
    yes, no = step.masses(step.logits)
    return step.forced(step.yes) if abs(yes - no) < 0.5 and yes + no > 0.2 else step.logits


def _bias(step: Step) -> Tensor:
    return step.logits.index_copy(0, step.yes, step.logits[step.yes] + BIAS)


def _debias(step: Step) -> Tensor:
    if step.index:
        return step.logits
    seen, prior = step.masses(step.logits), step.masses(step.contrast)
    yes, no = (seen / seen.sum()) / (prior / prior.sum() + 1e-4)
    return step.forced(step.yes if yes > no else step.no)


@dataclass(frozen=True)
class Rule:
    scores: Callable[[Step], Tensor]
    contrast: str | None = None
    base: str = "clean"
    options: tuple[str, ...] = ()  # what `decode` needs to mean the same


RULES = {
    "plain": Rule(lambda step: step.logits),
    "apc": Rule(lambda step: step.constrained(step.logits)),
    "vcd": Rule(lambda step: step.contrasted(1), "noised"),
    "icd": Rule(lambda step: step.contrasted(1), "icd"),
    "sid": Rule(lambda step: step.contrasted(1), "sid"),
    "pba": Rule(lambda step: step.logits, base="pba"),
    "olm": Rule(_olm),
    "bias": Rule(_bias, options=("--bias", str(BIAS))),
    "vdd": Rule(lambda step: step.contrasted(1), "text-only"),
    "debias": Rule(_debias, "text-only"),
    "m3id": Rule(lambda step: step.contrasted(math.exp(0.02 * (step.index + 1)) - 1), "text-only"),
    "ritual": Rule(lambda step: step.constrained(step.logits + 3 * step.contrast), "augmented"),
    "mismatch": Rule(lambda step: step.contrasted(1), "other-image"),
}


def generate(
    model: Model, rule: Rule, base: Job, contrast: Job | None, answers: Mapping[str, Tensor]
) -> tuple[list[int], Step]:
    """The greedy answer's tokens, and what the decoder saw for the first."""
    inputs = model.inputs(base.tokens, base.view)
    start = inputs["input_ids"].shape[1] if "input_ids" in inputs else 0
    states: list[Tensor] = []
    steps: list[Step] = []

    def process(ids: Tensor, scores: Tensor) -> Tensor:
        logits = other = model.head(states[-1]).cpu()  # `scores`, before they were rounded to half precision
        if contrast:
            longer = replace(contrast, tokens=contrast.tokens.extended(ids[0, start:].tolist()))
            with _own_positions(model):
                other = model.head(plain_pass(model, longer).hidden).cpu()
        steps.append(Step(logits, other, len(steps), answers["yes"], answers["no"]))
        result = torch.full_like(scores, -torch.inf)
        result[0, : len(logits)] = rule.scores(steps[-1])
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
