"""Each method as its description reads, on the stock model with eager attention. It uses no engine."""

import math
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.nn import functional


@contextmanager
def eager(model):
    config = model.decoder.config
    usual, config._attn_implementation = config._attn_implementation, "eager"
    try:
        with ExitStack() as hooks:
            yield hooks
    finally:
        config._attn_implementation = usual


def forward(model, job):
    return model.network(**model.inputs(job.tokens, job.view), use_cache=False).logits[
        0, -1, : len(model.head)
    ]


def with_scores(model, job, change):
    """`change(layer, scores)` works in place on the masked scores as they enter the library's softmax."""
    softmax, running = functional.softmax, []

    def edited(scores, *args, **options):
        if running:
            change(running.pop(), scores[0])
        return softmax(scores, *args, **options)

    with eager(model) as hooks, patch.object(functional, "softmax", edited):
        for depth, layer in enumerate(model.decoder.layers):
            hooks.enter_context(
                layer.self_attn.register_forward_pre_hook(lambda *_, d=depth: running.append(d))
            )
        return forward(model, job)


def vaf(model, job, first=9, last=14, gain=1.15, damp=0.95):
    image = job.tokens.image

    def change(layer, scores):
        if first <= layer <= last:
            scores[:, image[-1] + 1 :, image] *= gain
            scores[:, image[-1] + 1 :, : image[0]] *= damp

    return with_scores(model, job, change)


def pai(model, job, alpha=0.5, first=2, last=31):
    def change(layer, scores):
        if first <= layer <= last:
            scores[:, -1, job.tokens.image] += alpha * scores[:, -1, job.tokens.image].abs()

    return with_scores(model, job, change)


def memvr(model, job, first, last, ratio=0.12, threshold=0.75, fired=None):
    fired, seen = [] if fired is None else fired, {}

    def after_layer(depth, output):
        top = model.network.lm_head(model.decoder.norm(output[0, -1]))[: len(model.head)].topk(10).values
        if not fired and torch.distributions.Categorical(logits=top).entropy() / math.log(10) > threshold:
            fired.append(depth)

    def after_mlp(depth, x, f):
        if fired == [depth - 1]:
            g = x @ seen["image"].T @ seen["image"]
            return (1 - ratio) * f + ratio * g * f.abs().mean() / g.abs().mean()

    layers = model.decoder.layers
    with eager(model) as hooks:
        hooks.enter_context(
            layers[0].register_forward_pre_hook(
                lambda _, args: seen.update(image=args[0][0, job.tokens.image])
            )
        )
        for depth, layer in enumerate(layers):
            if first <= depth <= last:
                hooks.enter_context(
                    layer.register_forward_hook(lambda _, a, out, d=depth: after_layer(d, out))
                )
            hooks.enter_context(
                layer.mlp.register_forward_hook(lambda _, a, f, d=depth: after_mlp(d, a[0], f))
            )
        return forward(model, job)


def _last_outputs(model, job):
    outputs = []
    with eager(model) as hooks:
        for layer in model.decoder.layers:
            hooks.enter_context(
                layer.register_forward_hook(lambda _, a, out: outputs.append(out[0, -1].clone()))
            )
        forward(model, job)
    return torch.stack(outputs)


def vista(model, job, blind, strength=0.01):
    steering = _last_outputs(model, job) - _last_outputs(model, blind)

    def turn(x, v):
        weight = strength * (1 + functional.relu(-functional.cosine_similarity(x, v, dim=-1)))
        direction = functional.normalize(x, dim=-1) + weight[..., None] * functional.normalize(v, dim=-1)
        return functional.normalize(direction, dim=-1) * x.norm(dim=-1, keepdim=True)

    with eager(model) as hooks:
        for layer, v in zip(model.decoder.layers, steering, strict=True):
            hooks.enter_context(layer.mlp.register_forward_hook(lambda _, a, x, v=v: turn(x, v)))
        return forward(model, job)


def avisc(model, job, share=0.5, deviations=1.0):
    image, rows = torch.from_numpy(job.tokens.image), []
    with eager(model) as hooks:
        for layer in model.decoder.layers:
            hooks.enter_context(
                layer.self_attn.register_forward_hook(
                    lambda _, a, out: rows.append(out[1][0, :, -1, image].mean(0))
                )
            )
        forward(model, job)
    chosen = []
    for row in sorted(rows, key=lambda row: -row.sum()):
        chosen.append(row)
        if sum(chosen).sum() >= share * sum(rows).sum():
            break
    drawn = torch.stack(chosen).mean(0)

    def zero(_, args):
        args[0][0, image[drawn < drawn.mean() + deviations * drawn.std()]] = 0

    with eager(model), model.decoder.layers[0].register_forward_pre_hook(zero):
        return forward(model, job)
