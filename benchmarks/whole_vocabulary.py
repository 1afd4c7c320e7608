"""Sweeps that need the whole vocabulary, against the release before they were made quick.

git worktree add /tmp/released a98758b
python -m benchmarks.whole_vocabulary --cache DIR --released /tmp/released
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import click
import polars as pl

from benchmarks.processes import measure, prepare_apart
from benchmarks.tiling import tile
from stage2_decode.loading.setups import read_setups

PLUGIN = """
import numpy as np
from stage2_decode import decoder

@decoder(contrast="noised", beta=0.1)
def summed(clean, noised, alpha=1.0):
    return clean - alpha * (np.exp(clean) * clean).sum(axis=1, keepdims=True) * (clean - noised)

@decoder(contrast="noised", beta=0.1)
def unsure(clean, noised, alpha=1.0):
    return clean + alpha * clean.entropy * (clean - noised)
"""
CONTRAST = ["--decoder", "vcd", "--beta", "0"]
SUMMED = ["--decoder", "summed"]

# The options for the release, and for this code.
SWEEPS = {
    "beta 0, greedy": (CONTRAST, CONTRAST),
    "beta 0, sampled": 2 * ([*CONTRAST, "--strategy", "sample"],),
    "entropy, as a sum": (SUMMED, SUMMED),
    "entropy, as Logits.entropy": (SUMMED, ["--decoder", "unsure"]),
}
SPEED_UP = 5


@click.command(help=__doc__)
@click.option("--cache", type=click.Path(path_type=Path), default="cache", help="A real cache to tile.")
@click.option("--released", type=click.Path(exists=True, file_okay=False), required=True)
@click.option("--rows", type=click.IntRange(9), default=4_680, show_default=True)
@click.option("--cpu", is_flag=True, help="Measure processor time, for a machine that is busy.")
def main(cache: Path, released: str, rows: int, cpu: bool) -> None:
    read_setups(cache)  # says what to run if it is empty
    with tempfile.TemporaryDirectory() as folder:
        prepare_apart(tile, cache, tiled := Path(folder, "cache"), rows)
        (plugin := Path(folder, "entropy.py")).write_text(PLUGIN)
        common = ["--cache", str(tiled), "--plugin", str(plugin), "--alpha", "0.1:2.8:0.1", "--format", "csv"]

        def run(options: list[str]) -> tuple[float, pl.DataFrame]:
            with (scores := Path(folder, "scores.csv")).open("wb") as out:
                cost = measure(["-m", "stage2_decode", *options, *common], cpu, out)
            return cost.seconds, pl.read_csv(scores).select("accuracy", "yes_rate", "other_rate")

        print(f"{f'28 settings on {rows:,} rows':30}released       now  ratio  largest difference")
        before = {}
        for name, (old, new) in SWEEPS.items():
            if (key := tuple(old)) not in before:
                with chdir(released), mock.patch.dict(os.environ, PYTHONPATH="."):
                    before[key] = run(old)
            (then, expected), (now, found) = before[key], run(new)
            difference = abs(found.to_numpy() - expected.to_numpy()).max()
            verdict = f"at least {SPEED_UP} x: {'met' if then / now >= SPEED_UP else 'MISSED'}"
            print(f"  {name:28}{then:6.1f} s{now:8.1f} s{then / now:7.1f}{difference:9.0e}  ({verdict})")


if __name__ == "__main__":
    main()
