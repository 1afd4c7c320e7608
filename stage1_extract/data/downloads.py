"""Downloading POPE's and RePOPE's questions, and just the images that they ask about."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mirage_shared.errors import MirageError, log, unknown
from mirage_shared.questions.built_in import GROUPS, NAMES, downloads, locate
from mirage_shared.questions.sources import expand, is_file, load_data

_GITHUB = "https://raw.githubusercontent.com"
_POPE = f"{_GITHUB}/DAMO-NLP-SG/VCD/d6568ff81b8fd306a49e630df44f2db5c2300191/experiments/data/POPE"
_REPOPE = f"{_GITHUB}/YanNeu/RePOPE/127ad0fa5a2b46d32fc8718e7126727dcc61a117/annotations"
_IMAGE_HOMES = {
    "val2014": ["https://s3.amazonaws.com/images.cocodataset.org/val2014"],
    # GQA's images are Visual Genome's, which keeps each in one of two folders.
    "gqa": [f"https://cs.stanford.edu/people/rak248/{part}" for part in ("VG_100K", "VG_100K_2")],
}

SHA256 = {
    "coco-random": "ac25245170b975a5bdf9080b23fd431dfe6be458bc038259c1f4f09a6bef7994",
    "coco-popular": "fa3a986eb3d586ceb527371112ad7170f398835cbe0a3f08a7e888771dbd8bd6",
    "coco-adversarial": "185d7eb49958c882f15d46c51d5c0456fbd5efbf24c57ff8b7adc6648870c6ac",
    "aokvqa-random": "900c244605e8d43626b9579a110e3631e534cddc2aff27fe91e3f080e15d4446",
    "aokvqa-popular": "792d586a875c197362256b25e9252cc97df6fa1dca5aca72a53eba560414d6b7",
    "aokvqa-adversarial": "87f9acb460fcb690f9120c6d69eb05cfedadab5af5eb385b5201fd48bfc6670c",
    "gqa-random": "1c1117ce33df2eae0d7b04827896caff1f79dac7b99b9e1b0c87a415066cff98",
    "gqa-popular": "e48e138bd61dd3bc4ec35cc8d4357b4dbfc68f0e704283a92217325585a17653",
    "gqa-adversarial": "64a3bdeb8d24c02d175eafa5e1b24bc7fd611efa95bb87a031c880e548aef094",
    "repope-random": "f464fcaf60b24ce2f280cf33f122e000dbdd35c8e88f77c4141c9c2cba864611",
    "repope-popular": "57832b055bae5fd6176278a4f104c98ddd84811f7d26dfcb93d481f6c9da09a5",
    "repope-adversarial": "8c346dbb060bf422ff92e769fa68e5ab3e8a777cb28a26e973387441e05c9ccf",
}

WORKERS = 16
PAUSES = (1.0, 4.0, 10.0)  # seconds before each retry
_MOST_FAILURES = 16  # then the host is taken to be down, and the other files are not tried


@dataclass(frozen=True)
class _Download:
    path: Path
    urls: list[str]  # a later one is tried when an earlier one has no such file
    sha256: str | None = None  # None for an image: no checksums are published

    def is_done(self) -> bool:
        if not self.path.is_file():
            return False
        return self.sha256 is None or hashlib.sha256(self.path.read_bytes()).hexdigest() == self.sha256


def fetch(data: Sequence[str] = ("pope",), *, images: bool = True, mirror: str | None = None) -> Path:
    """Download whatever is missing of the built-in `data`, and return the folder that holds it.

    `sample` and question files need nothing, and are passed over. `mirror`, or else $MIRAGE_MIRROR, is the
    address of a copy of that folder, to use in place of the publishers'.
    """
    mirror = mirror or os.environ.get("MIRAGE_MIRROR")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise MirageError(
            f"The mirror {mirror} must start with http:// or https://. For a folder, set MIRAGE_DATA_DIR."
        )
    names = [name for spec in ([data] if isinstance(data, str) else data) for name in expand(spec)]
    for name in names:
        if name not in NAMES and not is_file(name):
            raise unknown("data", name, [*NAMES, *GROUPS])
    names = [name for name in SHA256 if name in names]

    def download(path: Path, homes: list[str], sha256: str | None = None) -> _Download:
        homes = [f"{mirror.rstrip('/')}/{path.parent.name}"] if mirror else homes
        return _Download(path, [f"{home}/{path.name}" for home in homes], sha256)

    def questions(name: str) -> _Download:
        home = _REPOPE if name in GROUPS["repope"] else f"{_POPE}/{name.split('-')[0]}"
        return download(locate(name)[0], [home], SHA256[name])

    _download_all("questions", [questions(name) for name in names])
    relabelled = [name.replace("coco", "repope") for name in names if name in GROUPS["coco"]]
    try:
        _download_all("RePOPE", [questions(name) for name in relabelled])
    except MirageError as error:  # an extra: it must not hold up an extraction
        log.warning(f"Going on without RePOPE. {error.message}")
    if images:
        paths = {one.folder / question.image for one in load_data(names) for question in one.questions}
        _download_all("images", [download(path, _IMAGE_HOMES[path.parent.name]) for path in sorted(paths)])
    return downloads()


def _download_all(what: str, wanted: list[_Download]) -> None:
    missing = [download for download in wanted if not download.is_done()]
    if not missing:
        return
    failures, stop = [], threading.Event()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress, ThreadPoolExecutor(WORKERS) as pool:
        task = progress.add_task(f"Fetching {what}", total=len(wanted), completed=len(wanted) - len(missing))
        try:
            for done in as_completed([pool.submit(_download, download, stop) for download in missing]):
                if failure := done.result():
                    failures.append(failure)
                else:
                    progress.advance(task)
                if len(failures) >= _MOST_FAILURES:
                    break
        finally:
            stop.set()  # also on Ctrl-C, which would otherwise wait for the whole queue
    if failures:
        left = sum(not download.is_done() for download in missing)
        raise MirageError(
            f"Could not fetch {left:,} of {len(wanted):,} files ({what}), such as {min(failures)}. "
            "The others are kept: run `extract fetch` again to resume, or set MIRAGE_MIRROR."
        )


def _download(download: _Download, stop: threading.Event) -> str | None:
    """Fetch one file, with retries. Returns what went wrong, if it still did."""
    urls, pauses = list(download.urls), list(PAUSES)
    while not stop.is_set():
        try:
            _retrieve(urls[0], download)
            return None
        except (OSError, ValueError, SyntaxError) as error:  # requests' errors are OSErrors
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (403, 404, 410) and len(urls) > 1:
                del urls[0]
            elif status in (403, 404, 410) or not pauses:
                cause = f"HTTP {status}" if status else f"{type(error).__name__}: {error}"
                return f"{urls[0]} ({cause.split('. ')[0][:200]})"
            else:
                stop.wait(pauses.pop(0))
    return None


def _retrieve(url: str, download: _Download) -> None:
    """The file gets its name only once it is known to be whole."""
    import pooch
    from PIL import Image

    folder = download.path.parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        unchecked = Path(scratch) / download.path.name
        pooch.HTTPDownloader(timeout=30, chunk_size=2**16)(url, unchecked, None)
        if download.sha256 is None:
            with Image.open(unchecked) as image:
                image.load()  # an error page, or a file cut off, does not decode
        elif pooch.file_hash(str(unchecked)) != download.sha256:
            raise ValueError("its checksum is wrong")
        unchecked.replace(download.path)
