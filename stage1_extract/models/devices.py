"""Where a model runs, in what precision, and which share of the images is this process's."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mirage_shared.errors import MirageError, log, unknown
from stage1_extract.models.nvidia import refuse_unbuilt_gpu, refuse_unseen_gpu

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

_GIB = 2**30


def choose_device(name: str) -> torch.device:
    """`cuda` with no index may spread over all GPUs. Under torchrun each process takes one."""
    if name.startswith(("auto", "cuda")) and not torch.cuda.is_available():
        refuse_unseen_gpu()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    gpus = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    present = ["cpu", *gpus * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]
    if name not in present:
        raise MirageError(f"This machine has no device {name!r}. Use --device auto, {', '.join(present)}.")
    if name in gpus:
        refuse_unbuilt_gpu(torch.device(name))
    return torch.device(name)


def choose_dtype(name: str, device: torch.device, native: str) -> str:
    """`auto` is the checkpoint's `native` half precision where the device runs it fast."""
    if name != "auto":
        if name not in DTYPES:
            raise unknown("dtype", name, ["auto", *DTYPES])
        return name
    if device.type == "cpu":
        fast = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bfloat16" if fast else "float32"
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
    return "bfloat16" if has_bfloat16 and native != "float16" else "float16"


def placement(device: torch.device, weight_bytes: int) -> dict[str, Any]:
    """Arguments for `from_pretrained`: one device if the weights fit on it, else accelerate's device map."""
    if device.type != "cuda" or device.index is not None:
        return {"device_map": {"": device}}
    free = {}
    for index in range(torch.cuda.device_count()):
        free[index] = torch.cuda.mem_get_info(index)[0]
        if free[index] >= weight_bytes + 2 * _GIB or torch.cuda.device_count() == 1:
            return {"device_map": {"": torch.device("cuda", index)}}
    if sum(free.values()) < weight_bytes:
        raise no_room(weight_bytes)
    log.warning("The model does not fit on one GPU, so it is spread over %d.", len(free))
    # Each takes a like share, with slack for layers that do not divide, and keeps the rest for activations.
    share = (weight_bytes + len(free) * 1.5 * _GIB) / sum(free.values())
    room = {index: max(int(min(share * size, size - 0.75 * _GIB)), 0) for index, size in free.items()}
    return {"device_map": "sequential", "max_memory": room}


def no_room(weight_bytes: int) -> MirageError:
    return MirageError(
        f"The weights take {weight_bytes / 1e9:.1f} GB, and the GPUs lack the room. "
        "Free some memory, add a GPU, or use --device cpu."
    )


@contextmanager
def exact_inference() -> Iterator[None]:
    """cuDNN would otherwise run a float32 convolution in TF32, with ten bits of precision."""
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to `device` without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)  # MPS has no class


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_shard(text: str | None) -> slice:
    """This process's share of the sorted images: shard I of N, divided again among torchrun's processes."""
    found = re.fullmatch(r"(\d+)/(\d+)", text or "0/1")
    if not found or int(found[1]) >= int(found[2]):
        raise MirageError(f"--shard is I/N with I from 0 to N-1, such as 0/4, not {text!r}.")
    index, count = int(found[1]), int(found[2])
    # RANK alone is not enough: job schedulers set it too, for jobs that each mean to do everything.
    launched = "TORCHELASTIC_RUN_ID" in os.environ
    rank, world = (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if launched else (0, 1)
    return slice(index + count * rank, None, count * world)
