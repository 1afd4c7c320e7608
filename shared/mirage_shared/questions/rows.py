"""A question, and a named list of them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    image: str  # a file name, as the question file gives it
    text: str  # never mended
    label: str  # "yes" or "no"
    category: str | None = None
    image_bytes: bytes | None = None  # where the question file embeds its images


@dataclass(frozen=True)
class Data:
    name: str
    questions: list[Question]
    folder: Path  # where its images are, unless --images says otherwise
