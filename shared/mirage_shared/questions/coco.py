"""COCO's image ids and annotation files."""

import json
import re
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError
from mirage_shared.questions.built_in import downloads

MAX_BYTES = 2**30  # COCO's largest is 450 MB
MAX_VALUES = 20_000_000  # besides outlines. COCO's largest has under half as many.

# Nine tenths of an instances file, and nearly all the time and memory of parsing it.
_OUTLINES = re.compile(r'"(?:segmentation|counts|bbox)":\s*\[[^"{}]*\]')
_COCO_ID = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*([0-9]+?)(?:\.0+)?", re.IGNORECASE)


def image_key(spelling: str) -> str:
    """The COCO id in 42, "000042" or "val2014/COCO_val2014_000000000042.jpg". Otherwise the file's stem."""
    stem = re.sub(r"\.[a-zA-Z]\w{1,3}$", "", re.split(r"[/\\]", spelling.strip())[-1])
    found = _COCO_ID.fullmatch(stem)
    return str(found[1].lstrip("0") or 0) if found else stem


def chair_files() -> list[Path]:
    """Where `extract fetch --data chair` leaves val2014's classes and reference captions."""
    return [downloads() / "chair" / f"{kind}_val2014.json" for kind in ("instances", "captions")]


def parse_annotations(content: bytes) -> Any:
    """A JSON file, less any outlines of objects."""
    text = _OUTLINES.sub('"outline":0', content.decode("utf-8-sig"))
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values, the limit")
    return json.loads(text)


def read_annotations(path: Path) -> Any:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise MirageError(f"{path} is {size >> 20:,} MiB, over the limit of {MAX_BYTES >> 20:,} MiB.")
        return parse_annotations(path.read_bytes())
    except OSError as error:
        raise MirageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise MirageError(f"{path} cannot be read as JSON in UTF-8: {error}. Mend it.") from None
