import pytest
import torch
import transformers
from accelerate import infer_auto_device_map

from mirage_shared.errors import MirageError
from stage1_extract.models.devices import choose_device, choose_dtype, choose_shard, placement

CUDA = torch.device("cuda")


@pytest.fixture
def gpus(monkeypatch):
    def pretend(*free_gigabytes, capability=(9, 0)):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free_gigabytes))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (free_gigabytes[index] * 10**9, 0))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    return pretend


@pytest.fixture
def unseen_gpu(monkeypatch, tmp_path):
    """torch for CUDA 13 finds no device, and the driver's tool says this."""

    def pretend(said, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{said}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return pretend


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_an_old_driver_stops_the_run_unless_the_cpu_is_asked_for(device, unseen_gpu):
    unseen_gpu("NVIDIA A100, 535.104.05")
    with pytest.raises(
        MirageError, match=r"A100.*needs driver 580.*535\.104.*TORCH_INDEX=.*cu126.*--device cpu"
    ):
        choose_device(device)
    assert choose_device("cpu").type == "cpu"


def test_other_causes_of_an_unseen_gpu_are_named(unseen_gpu, monkeypatch):
    unseen_gpu("Failed to initialize NVML: Driver/library version mismatch", 18)
    with pytest.raises(MirageError, match=r"version mismatch.*does not start"):
        choose_device("auto")
    unseen_gpu("NVIDIA H100, 590.48")
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(MirageError, match=r"a build without CUDA.*cu130"):
        choose_device("auto")


def test_a_job_that_was_given_no_gpu_runs_on_the_cpu(unseen_gpu, monkeypatch):
    unseen_gpu("No devices were found", 6)
    assert choose_device("auto").type == "cpu"
    unseen_gpu("NVIDIA A100, 535.104.05")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"


def test_a_gpu_that_torch_has_no_kernels_for_stops_the_run(gpus, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "V100")
    for capability in ((8, 9), (9, 0), (13, 0)):
        gpus(24, capability=capability)
        assert choose_device("auto") == CUDA
    gpus(24, capability=(7, 0))
    with pytest.raises(MirageError, match=r"V100.*no kernels for compute capability 7\.0.*cu126"):
        choose_device("auto")


def test_a_model_spreads_only_if_no_gpu_holds_it(gpus):
    gpus(5, 24)
    assert placement(CUDA, 14 * 10**9) == {"device_map": {"": torch.device("cuda:1")}}
    gpus(24, 24)
    assert placement(CUDA, 27 * 10**9)["device_map"] == "sequential"
    with pytest.raises(MirageError, match=r"take 50\.0 GB"):
        placement(CUDA, 50 * 10**9)


@pytest.mark.parametrize(
    ("capability", "native", "chosen"),
    [((9, 0), "float16", "float16"), ((9, 0), "bfloat16", "bfloat16"), ((7, 0), "bfloat16", "float16")],
)
def test_a_gpu_uses_the_checkpoints_half_precision_if_it_can(capability, native, chosen, gpus):
    gpus(24, capability=capability)
    assert choose_dtype("auto", CUDA, native) == chosen


def test_torchrun_processes_take_a_gpu_each_and_divide_a_shard(gpus, monkeypatch):
    gpus(24, 24)
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    images, shares = list(range(20)), []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("LOCAL_RANK", rank)
        assert choose_device("auto") == torch.device(f"cuda:{rank}")
        shares += images[choose_shard("1/3")]
    assert sorted(shares) == images[1::3]


@pytest.mark.parametrize("free", [(15.6, 15.6), (11.3, 11.3, 11.3), (24.7, 10.7), (24, 24)])
def test_llava_13b_is_spread_with_nothing_on_the_disk(free, gpus):
    text = {
        "hidden_size": 5120,
        "intermediate_size": 13824,
        "num_hidden_layers": 40,
        "num_attention_heads": 40,
    }
    with torch.device("meta"):
        network = transformers.LlavaForConditionalGeneration(
            transformers.LlavaConfig(text_config=text)
        ).half()
    gpus(*free)
    room = placement(CUDA, 2 * network.num_parameters())["max_memory"]
    places = infer_auto_device_map(
        network, room, no_split_module_classes=["LlamaDecoderLayer", "CLIPEncoderLayer"]
    )
    assert set(places.values()) == set(range(len(free)))
