"""Layer read-outs, from `extract` through `decode`, against the stock model."""

import json
import shutil

import numpy as np
import pytest
import torch

from mirage_shared.decoders.registry import find_decoder
from mirage_shared.decoders.sampling import Sampler
from mirage_shared.decoders.step import next_tokens
from stage1_extract import extract
from stage1_extract.engine.plain import plain_pass
from stage1_extract.models.readouts import Layers
from stage2_decode import MirageError, audit, decode, decoder
from tests import slow_layers
from tests.slow_decoding import compare, constrained, slow_distribution, softmax
from tests.stage1_extract.scenes import make_jobs, write_scenes

SWEEPS = {
    "dola": {"first": "0,1", "norm": "on,off", "divergence": "js,reverse_js", "beta": "0.5,0.8"},
    "deco": {"first": "1,3", "norm": "on,off", "alpha": "0.6,3", "mass": "0.1,0.9", "candidates": "3,20"},
}


@pytest.fixture(scope="module", params=["smolvlm", "llava"])
def extracted(request, checkpoint, loaded, tmp_path_factory):
    """A cache, the model, and each row's job and stock logits."""
    folder = tmp_path_factory.mktemp("layers")
    scenes, options = write_scenes(folder), {"dtype": "float32", "device": "cpu", "cache": folder / "cache"}
    # Two parts, one of them added to clean rows that were there before.
    extract(checkpoint(request.param), scenes, condition="clean", limit_images=2, **options)
    extract(checkpoint(request.param), scenes, condition="layers", limit_images=1, **options)
    extract(checkpoint(request.param), scenes, condition="layers", **options)
    setup, model = loaded(request.param)
    rows = [json.loads(line) for line in scenes.read_text().splitlines()]
    jobs = [make_jobs(setup, model, folder / row["image"], [row["text"]], ["clean"])[0] for row in rows]
    return folder / "cache", model, jobs, [slow_layers.stock_logits(model, job) for job in jobs]


def slow(name, settings, z, early):
    """The distribution of the answer, and the scores with no constraint."""
    scores, kept = getattr(slow_layers, name)(z, early, **settings)
    left = constrained(np.where(kept, scores, -np.inf), z, settings.get("beta"))
    return slow_distribution(left, settings), scores


@pytest.mark.parametrize("name", SWEEPS)
def test_answers_and_margins_are_the_definitions(extracted, name):
    cache, _, _, stock = extracted
    comparison = compare(cache, name, strategy="greedy,sample", **SWEEPS[name])
    vocabulary = comparison.source.vocabulary
    yes, no = vocabulary.yes[:-1], vocabulary.no[:-1]
    for run, *found in zip(comparison.runs, *comparison.answers_of(comparison.runs), strict=True):
        p, scores = map(
            np.array, zip(*(slow(name, comparison.method(run).settings, *row) for row in stock), strict=True)
        )
        assert np.array(found) == pytest.approx(np.array([p[:, yes].sum(1), p[:, no].sum(1)]), abs=1e-4)
        margins = scores[:, yes].max(1) - scores[:, no].max(1)
        weight = 1 + run.settings.get("alpha", 0)  # of the logits, each of which is held to 1e-4
        assert comparison.margin(run) == pytest.approx(margins, abs=weight * 1e-4)


def test_every_stored_read_out_is_the_stock_models(extracted):
    cache, _, _, stock = extracted
    comparison = compare(cache, "deco")
    stored, questions = comparison._stored(comparison.runs[0].variants[1]), comparison._pair
    tokens, _ = stored.top(questions, 64)
    for norm, layer in np.ndindex(2, stored.layers):
        (found,) = stored.readouts([layer], bool(norm))
        expected = np.array([slow_layers.log_softmax(early[norm, layer]) for _, early in stock]).T
        assert found.find(questions, tokens) == pytest.approx(
            np.take_along_axis(expected, tokens, 0), abs=1e-4
        )


@pytest.mark.parametrize("name", SWEEPS)
def test_a_generated_token_is_the_definitions(extracted, name):
    cache, model, jobs, stock = extracted
    with torch.inference_mode():
        layers = Layers(model, torch.stack([plain_pass(model, job).layers for job in jobs]))
        logits, uniforms = np.float32([z for z, _ in stock]), np.linspace(0.05, 0.95, len(jobs))
        comparison = compare(cache, name, strategy="sample", **SWEEPS[name])
        for run in comparison.runs:
            settings = comparison.method(run).settings
            expected = [
                (slow(name, settings, *row)[0].cumsum() > u).argmax()
                for row, u in zip(stock, uniforms, strict=True)
            ]
            own = {key: value for key, value in run.settings.items() if key not in Sampler._fields}
            given = [logits, logits], comparison.source.vocabulary, 3, Sampler(), uniforms, [None, layers]
            assert list(next_tokens(find_decoder(name), own, *given)) == expected


@pytest.mark.parametrize("norm", [False, True])
def test_a_users_decoder_reads_each_layer(extracted, norm):
    cache, _, _, stock = extracted

    @decoder(contrast="layers", beta=0.5)
    def reader(clean, layers, layer: int = 0, statistic="entropy"):
        (early,) = layers.readouts([layer], norm=norm)
        return clean.yes * getattr(early, statistic) + 0 * clean

    comparison = compare(cache, reader, layer="0:3:1", statistic="entropy,js,reverse_js")
    for run in comparison.runs:
        expected = []
        for z, early in stock:
            p = softmax(own := early[int(norm), run.settings["layer"]])
            expected.append(
                (slow_layers.divergences(z, own) | {"entropy": -p @ np.log(p)})[run.settings["statistic"]]
            )
        assert comparison.margin(run) == pytest.approx(expected, abs=1e-4)


def test_a_record_says_which_layers_were_read_and_how(extracted):
    rows = audit("dola:beta=0.5,deco", cache=extracted[0])
    assert rows.select("decoder", "first", "last", "norm").rows() == [
        ("dola", 0, 3, False),
        ("deco", 3, 3, True),
    ]


def test_the_first_layer_is_swept_and_selected(extracted):
    options = {"cache": extracted[0], "first": "0:3:1", "beta": 0.5}
    assert audit("dola", **options)["first"].to_list() == [0, 1, 2, 3]
    assert audit("dola", select="accuracy", **options)["select"].to_list() == ["accuracy"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dola", {"beta": 0}, "kept only for each question's 64 likeliest tokens"),
        ("dola", {"last": 4}, "Give both from 0 to 3"),
        ("deco", {"first": 2, "last": 1}, "first no later than last"),
        ("deco", {"first": 1.5}, "must be a whole number"),
        ("deco", {"mass": 0}, "mass above 0"),
        ("dola", {"divergence": "kl"}, "Use one of: js, reverse_js"),
    ],
)
def test_what_cannot_be_served_is_one_message(extracted, name, options, message):
    with pytest.raises(MirageError, match=message):
        decode(name, cache=extracted[0], **options)


def test_read_outs_outlive_the_hidden_states_and_damage_is_named(extracted, tmp_path):
    cache = shutil.copytree(extracted[0], tmp_path / "cache", ignore=shutil.ignore_patterns("*.safetensors"))
    assert decode("deco", cache=cache).equals(decode("deco", cache=extracted[0]))
    first, second = cache.rglob("*.readouts")
    first.write_bytes(second.read_bytes())
    with pytest.raises(MirageError, match=f"{first.name} is damaged"):
        decode("deco", cache=cache)
    first.unlink()
    with pytest.raises(MirageError, match=f"{first.name} is not beside it"):
        decode("deco", cache=cache)


def test_the_final_entropy_is_cached_and_needs_no_hidden_states(extracted, tmp_path):
    cache, _, _, stock = extracted
    bare = shutil.copytree(cache, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    comparison = compare(bare, decoder(beta=0.5)(lambda clean: clean.yes * clean.entropy))
    expected = [-softmax(z) @ np.log(softmax(z)) for z, _ in stock]
    assert np.ptp(expected) > 1e-3
    assert comparison.margin(comparison.runs[0]) == pytest.approx(expected, abs=1e-5)
