"""DoLa and DeCo by their definitions, on the hidden states that the stock model returns."""

import numpy as np
import torch

from tests.slow_decoding import softmax


def log_softmax(z):
    return z - np.logaddexp.reduce(z)


@torch.inference_mode()
def stock_logits(model, job):
    """The final logits [token], and each layer's [without or with the final norm, layer, token]."""
    output = model.network(**model.inputs(job.tokens, job.view), output_hidden_states=True)
    states = torch.stack([state[0, -1] for state in output.hidden_states[:-1]])
    early = model.network.get_output_embeddings()(torch.stack([states, model.decoder.norm(states)]))
    size = len(model.head)
    return output.logits[0, -1, :size].double().numpy(), early[..., :size].double().numpy()


def divergences(z, early):
    log_p, log_q = log_softmax(z), log_softmax(early)
    log_m = np.logaddexp(log_p, log_q) - np.log(2)

    def kl(a, b):
        return np.exp(a) @ (a - b)

    return {
        "js": (kl(log_p, log_m) + kl(log_q, log_m)) / 2,
        "reverse_js": (kl(log_m, log_p) + kl(log_m, log_q)) / 2,
    }


def dola(z, early, first, last, norm, divergence, **_):
    """The scores with no constraint, and the tokens that its own constraint keeps."""
    layers = early[int(norm), first : last + 1 : 2]
    premature = max(layers, key=lambda layer: divergences(z, layer)[divergence])
    return log_softmax(z) - log_softmax(premature), np.ones(len(z), bool)


def deco(z, early, alpha, first, last, norm, mass, candidates, **_):
    chosen = []
    for token in np.argsort(-z)[:candidates]:
        if softmax(z)[chosen].sum() < mass:
            chosen.append(token)
    anchor = max(early[int(norm), first : last + 1], key=lambda layer: softmax(layer)[chosen].max())
    return z + alpha * softmax(anchor)[chosen].max() * anchor, np.isin(np.arange(len(z)), chosen)
