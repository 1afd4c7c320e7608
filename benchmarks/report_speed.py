"""A report's time and size on a cache of POPE's size: `python -m benchmarks.report_speed`."""

import tempfile
from pathlib import Path

import click

from benchmarks.processes import measure, prepare_apart
from benchmarks.tiling import POPE_ROWS, tile
from stage2_decode.loading.setups import read_setups

SECONDS, MEGABYTES = 15, 10
FEWER_ROWS = 4_680

TOKEN_BY_TOKEN = """
@decoder(contrast="noised", beta=0.1)
def first(clean, noised, alpha=1.0):
    return clean + alpha * np.tanh(clean - noised)

@decoder(contrast="noised", beta=0.1)
def second(clean, noised, alpha=1.0):
    return clean + alpha * np.maximum(clean - noised, 0)
"""
# Each of these has to rebuild the whole vocabulary once.
ACROSS_TOKENS = """
@decoder(contrast="noised", beta=0.1)
def first(clean, noised, alpha=1.0):
    return clean + alpha * clean.entropy * (clean - noised)

@decoder(contrast="noised", beta=0.1)
def second(clean, noised, alpha=1.0):
    return clean + alpha * np.exp(noised).max(axis=1, keepdims=True) * (clean - noised)
"""


@click.command()
@click.option("--cache", type=click.Path(path_type=Path), default="cache", help="A real cache to tile.")
@click.option("--cpu", is_flag=True, help="Measure processor time, for a machine that is busy.")
def main(cache: Path, cpu: bool) -> None:
    read_setups(cache)  # says what to run if it is empty
    cases = [
        (POPE_ROWS, "act token by token", TOKEN_BY_TOKEN),
        (FEWER_ROWS, "read all tokens", ACROSS_TOKENS),
    ]
    for rows, kind, source in cases:
        with tempfile.TemporaryDirectory() as folder:
            tiled, out, plugin = (Path(folder, name) for name in ("cache", "report", "mine.py"))
            prepare_apart(tile, cache, tiled, rows)
            plugin.write_text(f"import numpy as np\nfrom stage2_decode import decoder\n{source}")
            command = ["-m", "stage2_decode", "report", "--cache", str(tiled), "--out", str(out)]
            cost = measure(command, cpu)
            megabytes, figures = (out / "index.html").stat().st_size / 1e6, len(list(out.glob("figures/*")))
            added = measure([*command, "--plugin", str(plugin)], cpu).seconds - cost.seconds
        verdict = "met" if max(cost.seconds, added) < SECONDS and megabytes < MEGABYTES else "MISSED"
        print(
            f"A report on {rows:,} rows, with {figures} figures: {cost.seconds:.1f} s, "
            f"{cost.gigabytes:.2f} GB, a page of {megabytes:.1f} MB. Two plug-ins that {kind} add "
            f"{added:.1f} s, or {added / cost.seconds:.2f} times as much "
            f"(each under {SECONDS} s, and {MEGABYTES} MB: {verdict})"
        )


if __name__ == "__main__":
    main()
