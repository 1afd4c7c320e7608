import pytest
import torch

from mirage_shared.errors import MirageError
from stage1_extract.conditions.registry import parse_variant
from stage1_extract.engine.editing import raise_faults
from stage1_extract.engine.packed import packed_pass
from stage1_extract.engine.plain import plain_pass
from tests.stage1_extract import slow_edits as slow
from tests.stage1_extract.scenes import THINGS, ask, make_jobs

METHODS = [
    ("vaf", {"first": 1, "last": 2}),
    ("vaf", {"first": 0, "last": 3, "gain": 2.0, "damp": 0.5}),
    ("pai", {}),
    ("pai", {"alpha": 1.5, "first": 3, "last": 3}),
    ("memvr", {"first": 0, "last": 2, "ratio": 0.31}),
    ("memvr", {"first": 0, "last": 2, "threshold": 0.95}),
    ("memvr", {"first": 2, "last": 2, "threshold": 0.0}),
    ("vista", {"strength": 0.17}),
    ("avisc", {}),
    ("avisc", {"share": 0.9, "deviations": 0.0}),
]
TYPED = [name + "".join(f":{key}={value}" for key, value in settings.items()) for name, settings in METHODS]
CONDITIONS = ["clean", "text-only", "sid", *TYPED]


@pytest.mark.parametrize("family", ["smolvlm", "smolvlm:splitting=on", "llava", "qwen2_5_vl"])
@torch.inference_mode()
def test_each_method_equals_its_slow_definition(family, loaded, scenes):
    setup, model = loaded(family)
    jobs = [
        *make_jobs(setup, model, scenes.with_name("0.png"), [ask("cat"), ask("dining table")], CONDITIONS),
        *make_jobs(setup, model, scenes.with_name("1.png"), [ask("cat")], CONDITIONS),
    ]
    packed = packed_pass(model, jobs)
    raise_faults(packed.editors.values())
    logits, moved = model.head(packed.hidden), torch.zeros(len(METHODS))
    for start in range(0, len(jobs), len(CONDITIONS)):
        clean, blind = jobs[start : start + 2]
        torch.testing.assert_close(logits[start], slow.forward(model, clean), atol=1e-4, rtol=0)
        for at, (name, settings) in enumerate(METHODS):
            expected = getattr(slow, name)(model, clean, *[blind] * (name == "vista"), **settings)
            torch.testing.assert_close(logits[start + 3 + at], expected, atol=1e-4, rtol=0, msg=TYPED[at])
            moved[at] += (expected - logits[start]).abs().max()
            if not start:
                torch.testing.assert_close(
                    plain_pass(model, jobs[3 + at]).logits, expected, atol=1e-4, rtol=0
                )
    assert moved.min() > 0.01, "an edit that changes nothing proves nothing"


@torch.inference_mode()
def test_memvr_picks_its_layer_for_each_question(loaded, scenes):
    setup, model = loaded("smolvlm")
    typed, layers = "memvr:first=0:last=2:threshold=0.9", set()
    jobs = [
        job
        for image in ("0.png", "1.png", "2.png")
        for job in make_jobs(setup, model, scenes.with_name(image), map(ask, THINGS), [typed])
    ]
    for job, found in zip(jobs, model.head(packed_pass(model, jobs).hidden), strict=True):
        expected = slow.memvr(model, job, 0, 2, threshold=0.9, fired=(fired := []))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        layers.add(tuple(fired))
    assert len(layers) > 1


@pytest.mark.parametrize(
    "typed",
    [
        *("vaf:first=15", "vaf:first=-1", "pai:first=3:last=2", "memvr:first=x", "memvr:first=5:last=4"),
        *("memvr:ratio=2", "memvr:threshold=-1", "avisc:share=0"),
    ],
)
def test_settings_out_of_range_are_refused(typed):
    with pytest.raises(MirageError, match=r"first and last|from 0 to 1|at most 1"):
        parse_variant(typed)


@pytest.mark.parametrize("typed", ["vaf", "pai:first=4", "memvr:first=3:last=9"])
def test_layers_that_the_model_lacks_are_refused(typed, run, tmp_path):
    with pytest.raises(MirageError, match="it has layers 0 to 3"):
        run(condition=typed)
    assert not list(tmp_path.glob("cache/**/*.parquet"))
