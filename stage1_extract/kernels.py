"""The same arithmetic by faster routes, where torch's default route is slow: bfloat16 on a CPU without AMX.

There, torch's fused attention and its tanh GELU pass over the bfloat16 matrix instructions, and take as long
as all of a small vision tower's linear layers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_SCORES = 2**20  # at a time, so that they stay in the processor's cache


def prefers_plain_products(like: Tensor) -> bool:
    if not like.is_cpu or like.dtype != torch.bfloat16:
        return False
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attention on [head, token, size], with an additive [query, key] mask. Heads may share keys."""
    groups = len(query) // len(key)
    if not prefers_plain_products(query):
        return fused(query, key, value, scale, attn_mask=mask)
    return by_products(query.reshape(len(key), groups, *query.shape[1:]), key, value, mask, scale)


def fused(query: Tensor, key: Tensor, value: Tensor, scale: float, **masking: Any) -> Tensor:
    if not query.is_cpu and (groups := len(query) // len(key)) > 1:  # a GPU's masked kernel cannot share keys
        key, value = key.repeat_interleave(groups, 0), value.repeat_interleave(groups, 0)
    states = query[None], key[None], value[None]
    return scaled_dot_product_attention(*states, scale=scale, enable_gqa=query.is_cpu, **masking)[0]


def by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """As transformers' eager attention does it. `query` is [key head, group, token, size]."""
    heads, groups, length, _ = query.shape
    query, key, value = query.flatten(1, 2).contiguous() * scale, key.contiguous(), value.contiguous()
    step = max(1, _SCORES // (groups * length * key.shape[1]))
    outputs = []
    for start in range(0, heads, step):
        some = slice(start, start + step)
        scores = torch.matmul(query[some], key[some].mT)
        if mask is not None:
            scores.view(-1, *mask.shape).add_(mask)
        outputs.append(torch.matmul(scores.softmax(-1), value[some]))
    return torch.cat(outputs).view(heads * groups, length, -1)


def _unmasked_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    images = zip(query, key, value, strict=True)
    return torch.stack([attend(*states, None, scaling).transpose(0, 1) for states in images]), None


AttentionInterface.register("mirage_unmasked", _unmasked_attention)


@contextmanager
def attention_set_to(name: str, config: Any) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = before


class FusedMlp(nn.Module):
    """Linear, tanh GELU, linear, with the GELU done inside the first product."""

    def __init__(self, first: nn.Linear, second: nn.Linear) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, hidden: Tensor) -> Any:
        first = self.first
        return self.second(
            torch.ops.mkldnn._linear_pointwise(hidden, first.weight, first.bias, "gelu", [], "tanh")
        )
