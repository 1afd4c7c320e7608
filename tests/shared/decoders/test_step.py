"""One step of generation, against each decoder's slow definition."""

import numpy as np
import pytest

from mirage_shared.decoders.registry import find_decoder
from mirage_shared.decoders.sampling import Sampler
from mirage_shared.decoders.sources import Vocabulary
from mirage_shared.decoders.step import next_tokens
from stage2_decode import MirageError, decoder
from tests.caches import NO, YES
from tests.slow_decoding import (
    CONTRASTS,
    NOES,
    YESES,
    constrained,
    random_logits,
    slow_distribution,
    slow_scores,
    softmax,
)

VOCABULARY = Vocabulary(*(np.isin(np.arange(201), tokens) for tokens in (YESES, NOES, [YES, NO])))
SAMPLERS = [None, Sampler(), Sampler(0.7, 5, 1.0), Sampler(1.5, 0, 0.8), Sampler(2.0, 30, 0.9)]
UNIFORMS = np.random.default_rng(0).random(12)


def slow_tokens(name, logits, settings, sampler, scoring=slow_scores):
    for stream, uniform in enumerate(UNIFORMS):
        z = {condition: values[stream].astype(np.float64) for condition, values in logits.items()}
        scores = constrained(scoring(name, z, settings), z["clean"], settings.get("beta"))
        p = slow_distribution(scores, sampler._asdict() if sampler else {})
        yield (p.cumsum() > uniform).argmax()


def quick_tokens(found, logits, settings, sampler=None, step=0):
    given = [logits[condition] for condition in found.conditions]
    return list(next_tokens(found, settings, given, VOCABULARY, step, sampler, UNIFORMS))


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    "name", ["plain", "apc", *CONTRASTS, "pba", "olm", "bias", "debias", "m3id", "ritual"]
)
def test_the_chosen_token_is_the_slow_definitions(name, sampler):
    found, logits = find_decoder(name), random_logits(1, 12, lead=3)
    for given in [{}] if found.beta is None else [{}, {"beta": 0}, {"beta": 1e-4}, {"beta": 1}]:
        expected = list(slow_tokens(name, logits, found.at_step(given, 0), sampler))
        assert quick_tokens(found, logits, given, sampler) == expected


def test_the_lower_id_wins_a_tie():
    logits = random_logits(2, 12, spread=0.6, lead=0, ties=True)
    assert quick_tokens(find_decoder("apc"), logits, {}) == list(logits["clean"].argmax(axis=1))


@pytest.mark.parametrize("beta", [0, 0.01])
def test_a_decoder_may_read_across_tokens(beta):
    @decoder(contrast="noised")
    def spread(clean, noised):
        return clean - noised * noised.std(axis=1, keepdims=True) / clean.entropy

    def scoring(name, z, settings):
        p = softmax(z["clean"])
        return z["clean"] + z["noised"] * z["noised"].std() / (p @ np.log(p))

    logits = random_logits(3, 12)
    expected = list(slow_tokens("", logits, {"beta": beta}, Sampler(), scoring))
    assert quick_tokens(find_decoder(spread), logits, {"beta": beta}, Sampler()) == expected


def test_m3ids_t_follows_the_step():
    m3id, logits = find_decoder("m3id"), random_logits(4, 12, lead=0)
    late = quick_tokens(m3id, logits, {}, step=99)
    assert late == list(slow_tokens("m3id", logits, {"t": 100, "beta": 0.1}, None))
    assert late != quick_tokens(m3id, logits, {})


def test_past_the_first_token_a_yes_or_no_decoder_leaves_the_model_alone():
    logits = random_logits(5, 12, lead=0)
    assert quick_tokens(find_decoder("debias"), logits, {}, step=1) == list(logits["clean"].argmax(axis=1))


def test_scores_that_are_not_numbers_are_refused():
    broken = find_decoder(decoder(beta=0.1)(lambda clean: np.log(clean)))
    with pytest.raises(MirageError, match="no usable scores for token 3"):
        quick_tokens(broken, random_logits(6, 12), {}, step=2)


def test_a_step_must_name_a_setting():
    with pytest.raises(MirageError, match="must name a setting"):
        decoder(step="t")(lambda clean: clean)
