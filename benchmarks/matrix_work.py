"""The floor: the matrix operations that some code asks for, over the device's matrix rate."""

import statistics
import time
from collections import Counter

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class MatrixWork(TorchFunctionMode):
    """Counts floating-point operations by precision: two for each multiply and add."""

    def __init__(self):
        super().__init__()
        self.operations = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        products = functional.linear, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__
        if function in products or "_linear_pointwise" in str(function):
            self.operations[result.dtype] += 2 * result.numel() * args[0].shape[-1]
        elif function is functional.conv2d:
            self.operations[result.dtype] += 2 * result.numel() * args[1][0].numel()
        elif function is functional.scaled_dot_product_attention:
            share = 2 if kwargs.get("is_causal") else 4
            self.operations[result.dtype] += share * result.numel() * args[1].shape[-2]
        return result


def clock(device):
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def matrix_rates(dtype, device, seconds=3):
    """Operations a second in large products: sustained over some seconds, and in the fastest one."""
    side = 2048 if device.type == "cpu" else 8192
    left, right = torch.randn(2, side, side, dtype=dtype, device=device)
    functional.linear(left, right)
    times = []
    while sum(times) < seconds:
        start = clock(device)
        functional.linear(left, right)
        times.append(clock(device) - start)
    return 2 * side**3 / statistics.mean(times), 2 * side**3 / min(times)
