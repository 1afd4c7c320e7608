"""What `--data` means: a built-in name, a group, FILE or NAME=FILE."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mirage_shared.errors import MirageError, unknown
from mirage_shared.questions.built_in import GROUPS, NAMES, expand, locate
from mirage_shared.questions.columns import Columns
from mirage_shared.questions.formats import ENDINGS
from mirage_shared.questions.reading import read_data
from mirage_shared.questions.rows import Data

__all__ = ["expand", "is_file", "load_data", "name_of"]


def load_data(specs: Sequence[str], columns: Columns | None = None) -> list[Data]:
    """The data that `specs` name, in order, each once."""
    loaded: dict[str, Data] = {}
    for spec in dict.fromkeys(member for given in specs for member in expand(given)):
        for data in _built_in(spec) if spec in NAMES else _from_file(spec, columns):
            if loaded.setdefault(data.name, data) != data:
                raise MirageError(f"Two different data are named {data.name}. Rename one with NAME=FILE.")
    return list(loaded.values())


def is_file(spec: str) -> bool:
    """Whether `spec` is meant as a file, even a missing one. A built-in name is not: write ./coco."""
    if spec in NAMES or spec in GROUPS:
        return False
    return "=" in spec or "/" in spec or spec.lower().endswith(ENDINGS) or _exists(spec)


def _exists(file: str) -> bool:
    return os.path.exists(os.path.expanduser(file))  # noqa: PTH110, PTH111 (these never raise)


def _built_in(name: str) -> list[Data]:
    file, images = locate(name)
    if not file.is_file():
        raise MirageError(f"{name} is not in {file.parent} yet. Run `extract fetch`, then try again.")
    return [replace(data, folder=images) for data in read_data(name, file)]


def _from_file(spec: str, columns: Columns | None) -> list[Data]:
    if not is_file(spec):
        error = unknown("data", spec, [*NAMES, *GROUPS])
        raise MirageError(f"{error.message} Or give the path of a question file.")
    name, files = spec.split("=", 1) if "=" in spec and not _exists(spec) else ("", spec)
    paths = []
    for file in files.split("+", 1) if not _exists(files) else [files]:
        if not _exists(file):
            raise MirageError(f"There is no question file {file}. Check the path in {spec}.")
        paths.append(Path(file).expanduser())
    return read_data(name or name_of(paths[0]), *paths, columns=columns)


def name_of(path: Path) -> str:
    """What results call a file or a folder."""
    return path.resolve().name if path.is_dir() else path.stem
