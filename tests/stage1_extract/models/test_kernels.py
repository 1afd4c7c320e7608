import pytest
import torch
from torch import nn

from stage1_extract.engine.packed import packed_pass
from stage1_extract.engine.plain import plain_pass
from stage1_extract.models import base, kernels
from stage1_extract.models.setups import resolve_setup
from tests.stage1_extract.scenes import THINGS, ask, make_jobs

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.mark.parametrize("at_a_time", [1, 2**20])
def test_attention_by_products_equals_torchs(at_a_time, monkeypatch):
    monkeypatch.setattr(kernels, "_SCORES", at_a_time)
    torch.manual_seed(0)
    query, key, value, mask = (
        torch.randn(6, 5, 8),
        torch.randn(3, 7, 8),
        torch.randn(3, 7, 8),
        torch.randn(5, 7),
    )
    found = kernels.by_products(query.view(3, 2, 5, 8), key, value, mask, 0.3)
    torch.testing.assert_close(found, kernels.fused(query, key, value, 0.3, attn_mask=mask))


def test_the_faster_routes_equal_a_plain_pass_in_float32(checkpoint, scenes, monkeypatch):
    for module in (kernels, base):
        monkeypatch.setattr(module, "prefers_plain_products", lambda like: True)
    setup = resolve_setup(f"{checkpoint('smolvlm')}:splitting=on", dtype="float32", device="cpu")
    model = setup.load()
    jobs = make_jobs(setup, model, scenes.with_name("0.png"), map(ask, THINGS), ["clean", "noised", "sid"])
    with monkeypatch.context() as patch:
        patch.delattr(nn.functional, "linear")  # so no layer takes its usual route
        logits = model.head(packed_pass(model, jobs).hidden)
    assert not any("forward" in vars(module) for module in model.network.modules())
    for job, found in zip(jobs, logits, strict=True):
        torch.testing.assert_close(found, plain_pass(model, job).logits, atol=1e-4, rtol=0)


def test_the_gelu_in_place_equals_torchs():
    states = torch.cat([torch.linspace(-30, 30, 3996), torch.tensor([-1e30, -1e4, 1e4, 1e30])]).view(
        2, 20, 100
    )
    expected = torch.nn.functional.gelu(states, approximate="tanh")
    torch.testing.assert_close(kernels.gelu_in_place(states), expected, atol=1e-6, rtol=1e-6)
