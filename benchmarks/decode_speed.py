"""Stage 2's speed at POPE's size and at ten times that: `python -m benchmarks.decode_speed`."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.tiling import POPE_ROWS, tile
from stage2_decode.loading.setups import read_setups

START = ["-c", "import numpy, polars, pyarrow, click"]
SWEEP = ["--decoder", "vcd", "--alpha", "0.02:2:0.02", "--beta", "0.01:1:0.01"]

# Each command, what it is measured against, and how many times as long as that it may take.
COMMANDS = {
    "decode": (["--decoder", "vcd"], "start", 2),
    "10,000 settings, greedy": (SWEEP, "decode", 5),
    "10,000 settings, sampled": ([*SWEEP, "--strategy", "sample"], "decode", 5),
    "audit of six decoders": (["audit", "--decoder", "vcd,icd,sid,pba,olm,bias"], "decode", 10),
}
GROWTH, GIGABYTES = 12, 2


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def measure(arguments: list[str], cpu: bool) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - start
    if status:
        raise click.ClickException(f"This failed: python {' '.join(arguments)}")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def measure_all(source: Path, rows: int, repeats: int, cpu: bool) -> dict[str, Cost]:
    """The fastest of `repeats` runs of each command, taken in turns."""
    with tempfile.TemporaryDirectory() as cache:
        # In another process: a child's peak memory counts that of its parent.
        with multiprocessing.Pool(1) as pool:
            pool.apply(tile, (source, Path(cache), rows, False))
        commands = {"start": START}
        commands |= {name: ["-m", "stage2_decode", *c[0], "--cache", cache] for name, c in COMMANDS.items()}
        rounds = [{name: measure(c, cpu) for name, c in commands.items()} for _ in range(repeats)]
    return {name: min(costs[name] for costs in rounds) for name in commands}


def line(name: str, cost: Cost, ratio: float, against: str, target: float) -> str:
    verdict = "met" if ratio <= target and cost.gigabytes < GIGABYTES else "MISSED"
    return (
        f"  {name:26}{cost.seconds:6.2f} s {cost.gigabytes:5.2f} GB {ratio:6.2f} x {against:12}"
        f"(at most {target} x and {GIGABYTES} GB: {verdict})"
    )


@click.command()
@click.option("--cache", type=click.Path(path_type=Path), default="cache", help="A real cache to tile.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--cpu", is_flag=True, help="Measure processor time, for a machine that is busy.")
def main(cache: Path, repeats: int, cpu: bool) -> None:
    read_setups(cache)  # says what to run if it is empty
    pope = measure_all(cache, POPE_ROWS, repeats, cpu)
    print(f"{POPE_ROWS:,} rows. Starting Python with {START[1]!r} takes {pope['start'].seconds:.2f} s.")
    for name, (_, against, target) in COMMANDS.items():
        print(line(name, pope[name], pope[name].seconds / pope[against].seconds, against, target), flush=True)
    larger = measure_all(cache, 10 * POPE_ROWS, 1, cpu)
    print(f"{10 * POPE_ROWS:,} rows")
    for name in COMMANDS:
        print(
            line(name, larger[name], larger[name].seconds / pope[name].seconds, f"{POPE_ROWS:,} rows", GROWTH)
        )


if __name__ == "__main__":
    main()
