"""What every run that writes to the cache checks first, notes in its files, and reports."""

import os
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from mirage_shared.errors import MirageError


@dataclass(frozen=True)
class Extraction:
    """What a run did. It counts captions, or rows: distinct images and questions under each variant."""

    model: str  # the setup, as `decode --model` takes it
    computed: int
    reused: int


def require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise MirageError(f"Cannot write a cache under {nearest}. Choose another --cache.")


def made_with(device: str) -> dict[str, str]:
    found = {"device": device}
    for package in ("mirage-audit", "torch", "transformers", "pillow"):
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "not installed"  # run from a checkout
    return found
