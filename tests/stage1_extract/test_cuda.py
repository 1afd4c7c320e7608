"""Random weights, no network and no polars: `benchmarks/gpu` runs these."""

import pytest
import torch

from stage1_extract.engine import runner
from stage1_extract.engine.packed import packed_pass
from tests.stage1_extract.scenes import EVERY_CONDITION, THINGS, ask, assert_same_rows, cached_rows, make_jobs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

FAMILIES = ["smolvlm", "llava", "llava_original", "qwenvl", "instructblip"]
FAMILIES += ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "internvl"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_condition_equals_the_cpu_in_float32(family, run, tmp_path):
    for device in ("cpu", "cuda"):
        run(family, cache=device, device=device, condition=EVERY_CONDITION)
    assert_same_rows(cached_rows(tmp_path / "cuda"), cached_rows(tmp_path / "cpu"))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_start_up_check_passes_in_half_precision(family, dtype, run):
    assert run(family, device="cuda", dtype=dtype, condition=EVERY_CONDITION).computed == 9 * 13


def test_a_pass_never_waits_for_the_device(loaded, scenes):
    setup, model = loaded("llava", "float16", "cuda")
    jobs = make_jobs(setup, model, scenes.with_name("0.png"), map(ask, THINGS), ["clean", "noised", "sid"])
    torch.cuda.set_sync_debug_mode("error")
    try:
        logits = model.head(packed_pass(model, jobs).hidden)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isfinite().all()


def test_a_real_out_of_memory_error_shrinks_the_pass(run, monkeypatch):
    def greedy(model, jobs, together):
        torch.empty(2**45 if len(jobs) > 10 else 1, device="cuda")
        return packed_pass(model, jobs)

    monkeypatch.setattr(runner, "packed_pass", greedy)
    assert run(device="cuda").computed == 45
