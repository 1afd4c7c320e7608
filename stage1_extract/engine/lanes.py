"""Two passes at once, each on half of the cores, wait for each other less than one pass's threads do."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import torch

from stage1_extract.engine.ahead import ahead
from stage1_extract.engine.packed import packing
from stage1_extract.models.base import Model

Result = TypeVar("Result")


def lanes_for(model: Model) -> int:
    return 2 if model.known_to_pack and model.is_small_on_cpu and torch.get_num_threads() % 2 == 0 else 1


def in_lanes(model: Model, lanes: int, passes: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Each one's result, in order."""
    if lanes <= 1:
        yield from (each() for each in passes)
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(threads // lanes)
    try:
        with packing(model):
            yield from ahead((torch.inference_mode()(each) for each in passes), lanes)
    finally:
        torch.set_num_threads(threads)
