"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_SECONDS = 30


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    started = logged = time.monotonic()
    done = 0
    with Progress(
        BarColumn(), TextColumn("{task.description}"), console=console, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(f"0/{total:,} {unit}", total=total)

        def advance(count: int) -> None:
            nonlocal done, logged
            done, now = done + count, time.monotonic()
            rate = done / max(now - started, 1e-9)
            left = timedelta(seconds=round((total - done) / rate))
            status = f"{done:,}/{total:,} {unit}, {rate:,.1f} a second, {left} left"
            bar.update(task, completed=done, description=status)
            if not console.is_terminal and (now - logged > _LOG_SECONDS or done == total):
                console.print(status, highlight=False)
                logged = now

        yield advance
