"""An NVIDIA GPU that this torch cannot use. Left unsaid, a large model would run on the CPU for days."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import torch

from mirage_shared.errors import MirageError

_DEVICE_FILE = Path("/dev/nvidia0")
_FIRST_DRIVER = {12: 525, 13: 580}  # that runs each major version of CUDA


def refuse_unseen_gpu() -> None:
    """Call it where torch finds no CUDA device."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "all") in ("", "-1", "NoDevFiles") or not (found := _gpu()):
        return
    name, _, driver = found.rpartition(", ")
    major = int(driver.partition(".")[0]) if driver.partition(".")[0].isdigit() else None
    build = "cu126" if major is None or major < _FIRST_DRIVER[13] else "cu130"
    if not torch.version.cuda:
        cause = "it is a build without CUDA"
    elif major and major < (needed := _FIRST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)):
        cause = f"its CUDA {torch.version.cuda} needs driver {needed} or newer, and the driver is {driver}"
    else:
        cause = f"its CUDA {torch.version.cuda} does not start (see nvidia-smi and CUDA_VISIBLE_DEVICES)"
    raise _unusable(name or found, cause, build)


def refuse_unbuilt_gpu(device: torch.device) -> None:
    """torch finds a GPU that it has no kernels for, such as a V100 under CUDA 13, and fails only later."""
    built = (
        [arch.rstrip("af").split("_") for arch in torch.cuda.get_arch_list()] if torch.version.cuda else []
    )
    major, minor = torch.cuda.get_device_capability(device)
    usable = (
        int(level) <= 10 * major + minor and (kind == "compute" or int(level) // 10 == major)
        for kind, level in built
    )
    if built and not any(usable):
        cause = f"it has no kernels for compute capability {major}.{minor}"
        raise _unusable(torch.cuda.get_device_name(device), cause, "cu126" if major < 10 else "cu130")


def _gpu() -> str:
    """The first GPU's name and driver, or what the driver's tool says is wrong. Empty if there is no GPU."""
    if shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.TimeoutExpired):
            query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
            done = subprocess.run(query, capture_output=True, text=True, timeout=20)
            said = done.stdout.strip().partition("\n")[0]
            return said if done.returncode == 0 or "mismatch" in said else ""
    return _DEVICE_FILE.name if _DEVICE_FILE.exists() else ""


def _unusable(gpu: str, cause: str, build: str) -> MirageError:
    index = f"https://download.pytorch.org/whl/{build}"
    return MirageError(
        f"This machine has an NVIDIA GPU ({gpu}) that torch {torch.__version__} cannot use: {cause}. "
        f"Update the driver, or choose another build of torch with `make extract TORCH_INDEX={index}` "
        "(add TORCH=torch==2.11.0 for another version; without make, give pip that --index-url). "
        "To run on the CPU, which can take days for a 7B model, use --device cpu."
    )
