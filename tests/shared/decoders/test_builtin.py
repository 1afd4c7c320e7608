"""Built-in decoders against numbers from outside: the paper, real LLaVA logits, the original code."""

import csv
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from stage2_decode import decode
from tests.caches import logits_for, questions_for, write_cache
from tests.slow_decoding import compare


def test_constraint_removes_an_unlikely_yes(tmp_path):
    # Figure 3 of the paper: 0.088 < 0.1 * 0.912
    write_cache(tmp_path, questions_for([0]), {"clean": logits_for([np.log(0.088 / 0.912)])})
    plain, apc = decode("plain,apc", cache=tmp_path, beta=0.1, strategy="sample")["yes_rate"]
    assert (plain, apc) == (pytest.approx(0.088), 0)


def test_olm_at_a_half_is_a_bias_of_ln_3(tmp_path):
    write_cache(tmp_path, questions_for([1, 1]), {"clean": logits_for([-1.09, -1.11])})
    comparison = compare(tmp_path, "olm,bias", bias=np.log(3))
    assert comparison.answers_of(comparison.runs).p_yes.tolist() == [[1, 0], [1, 0]]


def test_vcd_gives_the_recorded_answers_on_real_llava_logits(tmp_path, reference):
    with (reference / "answers" / "llava-7b-vcd-logits-excerpt.csv").open() as file:
        rows = list(csv.DictReader(file))
    logits = {
        name: logits_for([float(row[f"{kind}_logit_yes"]) - float(row[f"{kind}_logit_no"]) for row in rows])
        for name, kind in (("clean", "clean"), ("noised", "noisy"))
    }
    comparison = compare(write_cache(tmp_path, questions_for([row["label"] for row in rows]), logits), "vcd")
    (run,) = comparison.runs
    assert len(rows) == 96
    assert comparison.answers(run).p_yes.tolist() == [row["text"] == "Yes" for row in rows]
    assert comparison.tokens_left(run).tolist() == [int(row["n_keep"]) for row in rows]


@pytest.mark.parametrize(
    ("name", "decoder", "variant"),
    [
        ("sample", "plain", None),
        ("vcd", "vcd", "noised:step=900"),
        ("vcd_sample", "vcd", "noised:step=900"),
        ("icd", "icd", "icd:prefix=random"),
        ("sid", "sid", "sid:select=random:keep=72/576"),
    ],
)
def test_the_mirage_preset_equals_the_papers_generate(tmp_path, reference, name, decoder, variant):
    golden = reference / "golden" / "llava"
    (case,) = [
        case for case in json.loads((golden / "cases.json").read_text())["generate"] if case["name"] == name
    ]
    tensors = load_file(golden / "cases.safetensors")
    scores = tensors[f"generate.{name}.scores"].astype(float)
    expected = np.exp(scores - np.logaddexp.reduce(scores))
    # Only yes and no are reported, so each question moves another token into the place of Yes.
    tokens = np.argsort(-tensors[f"{case['clean']}.logits"])[:70]
    logits = {
        condition: np.stack([np.roll(tensors[f"{source}.logits"], 3 - token) for token in tokens])
        for condition, source in (("clean", case["clean"]), (variant, case["contrast"]))
        if condition
    }
    write_cache(tmp_path, questions_for([1] * 70), logits, spellings={3: "Yes", 2: "No"}, hidden=False)
    comparison = compare(tmp_path, decoder, preset="mirage", strategy="greedy,sample")
    greedy, sampled = comparison.answers_of(comparison.runs).p_yes
    assert np.count_nonzero(sampled) == case["finite"]
    assert sampled == pytest.approx(expected[tokens], rel=1e-4)
    assert tokens[greedy == 1].tolist() == [scores.argmax()]
