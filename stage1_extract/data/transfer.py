"""Downloading files in parallel, with retries. A host that is down holds up no other."""

import hashlib
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

WORKERS = 16  # for each host
PAUSES = (1.0, 4.0, 10.0)  # seconds before each retry
MOST_FAILURES = 16  # in a row. Then the host is taken to be down, and its other files are not tried.


@dataclass(frozen=True)
class Download:
    path: Path
    urls: tuple[str, ...]  # a later one is tried when an earlier one has no such file
    sha256: str | None = None
    # Gets the file before it has its name. It may rewrite it, and raises ValueError if it is not whole.
    finish: Callable[[Path], None] | None = None

    def is_done(self) -> bool:
        return self.path.is_file() and self.matches(self.path)

    def matches(self, file: Path) -> bool:
        return self.sha256 is None or hashlib.sha256(file.read_bytes()).hexdigest() == self.sha256


def download_all(what: str, wanted: Iterable[Download]) -> list[str]:
    """Fetch those that are missing. Returns a sentence for each host that failed."""
    hosts: dict[str, _Host] = defaultdict(_Host)
    for download in dict.fromkeys(wanted):
        # By folder, since on a mirror each publisher is one.
        hosts[download.urls[0].rpartition("/")[0]].wanted.append(download)
    missing = [(host, each) for host in hosts.values() for each in host.wanted if not each.is_done()]
    if not missing:
        return []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress, ExitStack() as pools:
        total = sum(len(host.wanted) for host in hosts.values())
        task = progress.add_task(f"Fetching {what}", total=total, completed=total - len(missing))
        for host in hosts.values():
            pools.enter_context(host.pool)
        try:
            futures: list[Future[bool]] = [host.pool.submit(host.fetch, each) for host, each in missing]
            for done in as_completed(futures):
                progress.advance(task, done.result())
        finally:
            for host in hosts.values():
                host.stop.set()  # Ctrl-C would otherwise wait for the whole queue
    return [
        f"Could not fetch {sum(not each.is_done() for each in host.wanted):,} of {len(host.wanted):,} files "
        f"({what}), such as {min(host.failures)}."
        for host in hosts.values()
        if host.failures
    ]


class _Host:
    def __init__(self) -> None:
        self.wanted: list[Download] = []
        self.failures: list[str] = []
        self.in_a_row = 0
        self.pool = ThreadPoolExecutor(WORKERS)
        self.stop = threading.Event()

    def fetch(self, download: Download) -> bool:
        urls, pauses = list(download.urls), list(PAUSES)
        while not self.stop.is_set():
            try:
                _retrieve(urls[0], download)
            except (OSError, ValueError, SyntaxError) as error:  # requests' errors are OSErrors
                status = getattr(getattr(error, "response", None), "status_code", None)
                absent = status in (403, 404, 410)  # an answer, so the host is up
                if absent and len(urls) > 1:
                    del urls[0]
                elif pauses and not absent:
                    self.stop.wait(pauses.pop(0))
                else:
                    cause = f"HTTP {status}" if status else f"{type(error).__name__}: {error}"
                    self.failures.append(f"{urls[0]} ({cause.split('. ')[0][:200]})")
                    self.in_a_row += not absent
                    if self.in_a_row >= MOST_FAILURES:
                        self.stop.set()
                    break
            else:
                self.in_a_row = 0
                return True
        return False


def _retrieve(url: str, download: Download) -> None:
    """The file gets its name only once it is known to be whole."""
    import pooch

    folder = download.path.parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        unchecked = Path(scratch) / download.path.name
        pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, unchecked, None)
        if download.finish:
            download.finish(unchecked)
        if not download.matches(unchecked):
            raise ValueError("its checksum is wrong")
        unchecked.replace(download.path)
