"""Where the images that questions name are on this machine."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mirage_shared.errors import MirageError
from mirage_shared.questions.built_in import downloads
from mirage_shared.questions.rows import Question


def image_folders(given: Iterable[str | Path]) -> list[Path]:
    """What `--images` names."""
    folders = [Path(os.path.expanduser(folder)) for folder in given]  # noqa: PTH111 (this never raises)
    for folder in folders:
        if not folder.is_dir():
            raise MirageError(f"There is no folder {folder}. Give --images the folder that holds the images.")
    return folders


def search_path(home: Path, given: Sequence[Path]) -> list[Path]:
    """Where to look for images that belong in `home`. Downloads supply those that the given folders lack."""
    if home.parent == downloads() and home.name in ("val2014", "gqa"):
        return [*given, *(folder / home.name for folder in given if (folder / home.name).is_dir()), home]
    return list(given) or [home]


def locate(question: Question, folders: Sequence[Path]) -> Path | bytes | None:
    if question.image_bytes is not None:
        return question.image_bytes
    name = Path(question.image)
    # Some copies of MME name an image's question file in its place; some of POPE leave out the ending.
    endings = (".jpg", ".png", ".jpeg") if name.suffix.lower() in (".txt", "") else ()
    names = [*(name.with_suffix(ending) for ending in endings), name]
    subtask = re.split("[/:]", question.category or "")[-1]  # MME's subtasks reuse one another's file names
    inner = [Path(spelling, below) for spelling in (subtask, subtask.upper()) for below in ("", "images")]
    places = [folder / place for folder in folders for place in (*inner, Path())]
    try:
        return next((place / each for place in places for each in names if (place / each).is_file()), None)
    except OSError:  # a name that no file can have
        return None
