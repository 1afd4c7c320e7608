"""Stage 2's speed at POPE's size and at ten times that: `python -m benchmarks.decode_speed`."""

import tempfile
from contextlib import chdir
from pathlib import Path

import click

from benchmarks.processes import Cost, measure, prepare_apart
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

# Sweeps of 28 settings that need the whole vocabulary.
PLUGIN = ["--plugin", str(Path(__file__).with_name("whole_vocabulary.py").resolve())]
ALPHAS = ["--alpha", "0.1:2.8:0.1"]
WHOLE = {
    "beta 0, greedy": ["--decoder", "vcd", "--beta", "0", *ALPHAS],
    "beta 0, sampled": ["--decoder", "vcd", "--beta", "0", *ALPHAS, "--strategy", "sample"],
    "entropy": [*PLUGIN, "--decoder", "by_entropy", *ALPHAS],
}
WHOLE_ROWS, SPEED_UP, REPORT_SECONDS = 4_680, 5, 15


def measure_all(source: Path, rows: int, repeats: int, cpu: bool) -> dict[str, Cost]:
    """The fastest of `repeats` runs of each command, taken in turns."""
    with tempfile.TemporaryDirectory() as cache:
        prepare_apart(tile, source, Path(cache), rows, False)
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


def whole_vocabulary(source: Path, released: Path | None, rows: int, cpu: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prepare_apart(tile, source, cache := Path(folder, "cache"), rows)
        print(f"{rows:,} rows, with the whole vocabulary")
        for name, options in WHOLE.items():
            command = ["-m", "stage2_decode", *options, "--cache", str(cache)]
            cost, against = measure(command, cpu), ""
            if released:
                with chdir(released):  # `python -m` looks there first
                    ratio = measure(command, cpu).seconds / cost.seconds
                verdict = "met" if ratio >= SPEED_UP else "MISSED"
                against = f" {ratio:6.1f} x as fast as released (at least {SPEED_UP} x: {verdict})"
            print(f"  {name:26}{cost.seconds:6.2f} s {cost.gigabytes:5.2f} GB{against}", flush=True)
        report = [
            "-m",
            "stage2_decode",
            "report",
            *PLUGIN,
            "--cache",
            str(cache),
            "--out",
            f"{folder}/report",
        ]
        cost = measure(report, cpu)
    verdict = "met" if cost.seconds < REPORT_SECONDS else "MISSED"
    print(
        f"  {'report with two plug-ins':26}{cost.seconds:6.2f} s {cost.gigabytes:5.2f} GB "
        f"(under {REPORT_SECONDS} s: {verdict})"
    )


@click.command()
@click.option("--cache", type=click.Path(path_type=Path), default="cache", help="A real cache to tile.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--cpu", is_flag=True, help="Measure processor time, for a machine that is busy.")
@click.option("--whole", is_flag=True, help="Measure the decoders that need the whole vocabulary instead.")
@click.option("--rows", type=click.IntRange(9), default=WHOLE_ROWS, show_default=True, help="With --whole.")
@click.option(
    "--released",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="With --whole: a checkout of release 0.1.0 to compare with.",
)
def main(cache: Path, repeats: int, cpu: bool, whole: bool, rows: int, released: Path | None) -> None:
    read_setups(cache)  # says what to run if it is empty
    if whole:
        whole_vocabulary(cache, released, rows, cpu)
        return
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
