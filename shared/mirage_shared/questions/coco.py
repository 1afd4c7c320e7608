"""COCO's annotation files."""

import json
import re
from pathlib import Path
from typing import Any

from mirage_shared.errors import MirageError
from mirage_shared.questions.built_in import downloads

MAX_BYTES = 2**30  # COCO's largest is 450 MB

# Nine tenths of an instances file, and nearly all the time and memory of parsing it.
_OUTLINES = re.compile(r'"(?:segmentation|counts|bbox)":\s*\[[^"{}]*\]')


def chair_folder() -> Path:
    """Where `extract fetch --data chair` leaves val2014's classes and reference captions."""
    return downloads() / "chair"


def parse_annotations(content: bytes) -> Any:
    """A JSON file, less any outlines of objects."""
    return json.loads(_OUTLINES.sub('"outline":0', content.decode("utf-8-sig")))


def read_annotations(path: Path) -> Any:
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise MirageError(f"{path} is {size >> 20:,} MiB, over the limit of {MAX_BYTES >> 20:,} MiB.")
        return parse_annotations(path.read_bytes())
    except OSError as error:
        raise MirageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise MirageError(f"{path} is not one whole JSON value in UTF-8 ({error}). Mend it.") from None
