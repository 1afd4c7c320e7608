"""The same arithmetic by faster routes, where torch's default route is slow.

In bfloat16 on a CPU without AMX, torch's fused attention and its tanh GELU pass over the bfloat16 matrix
instructions, and take as long as all of a small vision tower's linear layers. In float32, that GELU still
takes a third as long as the product before it, and on AVX2 oneDNN's takes twice that.
"""

import math
from collections.abc import Callable, Iterator, Mapping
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
    heads, groups, length, size = query.shape
    query = torch.mul(query, scale, out=query.new_empty(query.shape)).flatten(1, 2)
    output = query.new_empty(length, heads, groups, size)  # laid out as the next linear layer wants it
    step = max(1, _SCORES // (groups * length * key.shape[1]))
    for start in range(0, heads, step):
        some = slice(start, start + step)
        scores = torch.matmul(query[some], key[some].contiguous().mT)
        if mask is not None:
            scores.view(-1, *mask.shape).add_(mask)
        weights = scores.to_mkldnn().softmax(-1).to_dense()  # faster than torch's own, even with the copies
        attended = torch.matmul(weights, value[some].contiguous())
        output[:, some] = attended.view(-1, groups, length, size).permute(2, 0, 1, 3)
    return output.flatten(1, 2).transpose(0, 1)


def _unmasked_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    """A batch of images is so many more heads."""
    attended = attend(query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), None, scaling)
    return attended.view(query.shape).transpose(1, 2), None


AttentionInterface.register("mirage_unmasked", _unmasked_attention)


@contextmanager
def attention_set_to(name: str, config: Any) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = before


def prepared_linear(linear: nn.Linear, gelu: bool = False) -> Callable[[Tensor], Any]:
    """A linear layer whose weight is laid out for oneDNN once, perhaps with the tanh GELU that follows it."""
    weight, after = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 1024), "gelu" if gelu else "none"
    return lambda hidden: torch.ops.mkldnn._linear_pointwise(
        hidden, weight, linear.bias, after, [], "tanh" * gelu
    )


def gelu_in_place(states: Tensor) -> Tensor:
    """The tanh GELU as x sigmoid(2u), a few rows at a time so that they stay in the processor's cache."""
    scale = math.sqrt(8 / math.pi)
    constant = states.new_tensor(scale)
    for rows in torch.split(states.view(-1, states.shape[-1]), 16):
        rows.mul_(constant.addcmul(rows, rows, value=0.044715 * scale).mul_(rows).sigmoid_())
    return states


@contextmanager
def rerouted(routes: Mapping[nn.Module, Callable[[Tensor], Any]]) -> Iterator[None]:
    """Let each module's work take its route, for a while: the start-up check needs the library's own."""
    new = [module for module in routes if "forward" not in vars(module)]
    for module in new:
        vars(module)["forward"] = routes[module]
    try:
        yield
    finally:
        for module in new:
            del vars(module)["forward"]
