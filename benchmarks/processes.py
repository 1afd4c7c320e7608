"""The time and peak memory of a command, in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import IO, NamedTuple

import click


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measure(arguments: list[str], cpu: bool, stdout: IO[bytes] | int = subprocess.DEVNULL) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=stdout) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start
    if status:
        raise click.ClickException(f"This failed: python {' '.join(arguments)}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def prepare_apart(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` in another process: a measured child's peak memory counts that of its parent."""
    with multiprocessing.Pool(1) as pool:
        pool.apply(function, arguments)
