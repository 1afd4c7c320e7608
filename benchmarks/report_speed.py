"""A report's time and size on a cache of POPE's size: `python -m benchmarks.report_speed`."""

import tempfile
from pathlib import Path

import click

from benchmarks.processes import measure, prepare_apart
from benchmarks.tiling import POPE_ROWS, tile
from stage2_decode.loading.setups import read_setups

SECONDS, MEGABYTES = 60, 10


@click.command()
@click.option("--cache", type=click.Path(path_type=Path), default="cache", help="A real cache to tile.")
@click.option("--cpu", is_flag=True, help="Measure processor time, for a machine that is busy.")
def main(cache: Path, cpu: bool) -> None:
    read_setups(cache)  # says what to run if it is empty
    with tempfile.TemporaryDirectory() as folder:
        tiled, out = Path(folder, "cache"), Path(folder, "report")
        prepare_apart(tile, cache, tiled)
        cost = measure(["-m", "stage2_decode", "report", "--cache", str(tiled), "--out", str(out)], cpu)
        megabytes, figures = (out / "index.html").stat().st_size / 1e6, len(list(out.glob("figures/*")))
    verdict = "met" if cost.seconds < SECONDS and megabytes < MEGABYTES else "MISSED"
    print(
        f"A report on {POPE_ROWS:,} rows, with {figures} figures: {cost.seconds:.1f} s, "
        f"{cost.gigabytes:.2f} GB, a page of {megabytes:.1f} MB "
        f"(under {SECONDS} s and {MEGABYTES} MB: {verdict})"
    )


if __name__ == "__main__":
    main()
