import csv
import html
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from mirage_shared.questions.rows import Question
from stage2_decode import audit, decode, report
from stage2_decode.pipeline import resolve
from stage2_decode.plan.request import Request
from stage2_decode.reporting import figures
from stage2_decode.reporting.looks import looks
from stage2_decode.reporting.study import studies
from tests.caches import logits_for, questions_for, write_cache
from tests.stage2_decode.reporting.conftest import DATA, QUESTION, fill

pytestmark = pytest.mark.usefixtures("undrawn")


def study_of(cache):
    request = Request.of(cache=cache, strategy="greedy,sample")
    (study,) = studies(request, resolve(request))
    return study


def text_of(page):
    return html.unescape(page.read_text())


@pytest.fixture
def cache(tmp_path):
    """Two splits of one set, and one other data."""
    for data in ("coco-random", "coco-popular", "mine"):
        labels = np.random.default_rng(len(data)).random(40) < 0.5
        questions = [replace(q, text=f"{q.text} {data}") for q in questions_for(labels)]
        fill(tmp_path / "cache", questions, ("noised", "pba"), data=data)
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("greedy", {"decoder": "plain,vcd"}),
        ("conditions", {"decoder": "plain", "condition": ["clean", "noised"]}),
        ("strategies", {"decoder": "plain", "strategy": "greedy,sample"}),
        ("adjustments", {"decoder": "plain,vcd,pba,olm,bias"}),
        ("constraint", {"decoder": "plain,apc,vcd", "strategy": "sample"}),
    ],
)
def test_each_of_the_papers_tables_holds_what_decode_gives(cache, tmp_path, table, options):
    report(tmp_path / "out", cache=cache)
    written = pl.read_csv(tmp_path / f"out/tables/tiny-{table}-coco.csv")
    decoded = decode(cache=cache, data=["coco-random", "coco-popular"], **options)
    names, numbers = ["data", "decoder", "condition", "strategy", "n"], ["accuracy", "f1", "yes_rate"]
    assert written[names].rows() == decoded[names].rows()
    assert written[numbers].to_numpy() == pytest.approx(decoded[numbers].to_numpy(), abs=1e-6)
    assert written["accuracy_change"][1] == pytest.approx(decoded["accuracy"][1] - decoded["accuracy"][0])
    assert (
        f"{100 * decoded['accuracy'][1]:.1f}" in (tmp_path / f"out/tables/tiny-{table}-coco.tex").read_text()
    )


@pytest.mark.parametrize("strategy", ["greedy", "sample"])
def test_the_verdicts_are_those_of_decode_audit(cache, tmp_path, strategy):
    fill(cache, model="second", data="theirs")
    report(tmp_path / "out", cache=cache)
    written = pl.read_csv(tmp_path / f"out/tables/tiny-audit-{strategy}-pooled.csv")
    audited = audit(cache=cache, strategy=strategy).filter(data="pooled")
    fields = ["decoder", "gain", "residual_low", "p_value", "verdict", "sentence"]
    assert written[fields].rows() == audited[fields].rows()
    assert (tmp_path / "out/figures/second-roc-theirs.pdf").is_file()


def test_the_changed_questions_are_those_that_the_audit_counts(cache, tmp_path):
    report(tmp_path / "out", cache=cache)
    changed = pl.read_csv(tmp_path / "out/tables/tiny-changed.csv").filter(decoder="vcd", data="mine")
    fixed, broken = audit("vcd", cache=cache, data="mine").select("fixed", "broken").row(0)
    assert len(changed.filter(pl.col("answer") == pl.col("label"), change="fixed")) == fixed > 0
    assert len(changed.filter(pl.col("plain") == pl.col("label"), change="broken")) == broken > 0
    assert len(changed) == fixed + broken


def test_amber_takes_no_as_its_positive_class(tmp_path):
    questions = [replace(q, category="amber/existence") for q in questions_for([True, False, False] * 10)]
    report(tmp_path / "out", cache=fill(tmp_path, questions))
    written = pl.read_csv(tmp_path / "out/tables/tiny-adjustments-toy.csv")
    assert written["f1"][0] == pytest.approx(decode("plain", cache=tmp_path)["f1"][0])


def test_plain_and_bias_lie_on_the_threshold_curve(tmp_path):
    logits = logits_for([2, 2, -0.5, -0.7, -2, 1], other=[-9, -9, -9, -9, -9, 9])
    study = study_of(write_cache(tmp_path, questions_for([1, 0, 1, 1, 0, 1]), {"clean": logits}))
    rates, accuracies = figures.threshold_curve(study, 0)
    assert (6 * rates).tolist() == [0, 2, 3, 4, 5]
    assert (6 * accuracies).tolist() == [2, 2, 3, 4, 3]
    (figure,) = figures.threshold(study, 0)
    points = {look.label: point for look, point in figure.plot.keywords["points"].items()}
    assert (points["plain"], points["bias"]) == (
        pytest.approx((200 / 6, 200 / 6)),
        pytest.approx((400 / 6, 400 / 6)),
    )


def test_one_question_under_the_constraint_is_from_the_logits(tmp_path):
    # Figure 3 of the paper: 0.088 < 0.1 * 0.912
    questions = [Question("1", "a.jpg", "Is there a dog?", "no"), Question("2", "a.jpg", "A phone?", "no")]
    study = study_of(write_cache(tmp_path, questions, {"clean": logits_for([0.1, np.log(0.088 / 0.912)])}))
    (figure,) = figures.constraint(study, 0)
    drawn = figure.plot.keywords
    assert "A phone?" in figure.title
    assert (drawn["tokens"], drawn["cut"]) == (("No", "Yes"), pytest.approx(9.12))
    assert np.array(list(drawn["chances"].values())) == pytest.approx(np.array([[91.2, 8.8], [100, 0]]))


def test_the_area_under_each_drawn_roc_curve_is_the_audits_auroc(cache):
    (figure,) = figures.roc(study_of(cache), None)
    for alarms, hits, area in figure.plot.keywords["curves"].values():
        assert np.trapezoid(hits, alarms) / 100 == pytest.approx(area)


def test_no_two_decoders_look_alike_and_built_in_ones_never_change():
    names = ["plain", "vcd", "sid", "mismatch", "sid:select=random", "mine", "yours"]
    assert len({look.colour for look in looks(names).values()}) == len(names)
    assert looks(names)["vcd"] == looks(["vcd"])["vcd"]


def test_what_the_cache_cannot_serve_is_listed_with_its_command(tmp_path):
    cache = fill(tmp_path / "c", conditions=("noised", "noised:step=500", "noised:seed=1"), data="sample")
    text = text_of(report(tmp_path / "out", cache=cache))
    assert "extract --model tiny --data sample --condition icd --condition sid --condition pba" in text
    assert f"extract fetch --data pope && extract --model tiny --data pope --cache {cache}" in text
    assert "--condition noised --condition noised:step=500<" in text
    both = text_of(report(tmp_path / "out", cache=cache, condition=["noised", "noised:step=500"]))
    assert "<strong>vcd</strong>" in both
    assert "<strong>vcd on noised:step=500</strong>" in both


def test_a_decoder_that_needs_absent_hidden_states_is_listed_and_the_rest_reported(tmp_path):
    logits = np.random.default_rng(0).normal(size=(2, 12, 300)) * 0.1
    write_cache(tmp_path, questions_for([1, 0] * 6), {"clean": logits[0], "noised": logits[1]}, hidden=False)
    text = text_of(report(tmp_path / "out", cache=tmp_path))
    assert "vcd, greedy: vcd needs the whole vocabulary" in text
    assert "<strong>bias</strong>" in text


def test_formulas_stay_text_in_csv(whole):
    (path,) = whole.glob("out/tables/*-changed.csv")
    with path.open() as file:
        row = next(csv.DictReader(file))
    assert (row["data"], row["question"][:-2]) == (f"'{DATA}", f"'{QUESTION}")


def test_provenance_names_the_command_the_inputs_and_the_code(whole):
    sources = json.loads((whole / "out/provenance.json").read_text())
    (model,) = sources["models"]
    assert sources["command"].endswith(f"--cache {whole / 'cache'} --plugin {whole / 'mine.py'}")
    (setup,) = whole.glob(f"cache/v1/*-{model['setup']['id']}")
    for variant in model["variants"]:
        assert [path.name for path in setup.glob(f"*-{variant['id']}/*.parquet")] == variant["parts"]
    assert (whole / f"cache/v1/data/{model['data'][0]['tables'][0]}.parquet").is_file()
    mine = next(run for run in model["decoders"] if run["decoder"] == "my_own")
    assert mine["settings"] == {"alpha": 0.7, "beta": 0.1}
    assert "clean - alpha * noised" in mine["source"]
