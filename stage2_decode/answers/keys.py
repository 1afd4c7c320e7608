"""What an answer and a question are compared by."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from mirage_shared.questions.rows import Question
from stage2_decode.answers.reading import Answer

Words = tuple[str, ...]


class Key(NamedTuple):
    """A part that the answer file does not give is empty, for the questions too."""

    id: str
    text: str
    image: str


def _words(text: str) -> Words:
    text = unicodedata.normalize("NFKC", text).casefold()
    return tuple(re.findall(r"\w+|\S", text.replace(" imange?", " image?")))  # as some copies of POPE have it


def _question_words(text: str) -> Words:
    """Up to the last question mark: what follows is an instruction, and each code adds its own."""
    return _words(text[: text.rfind("?") + 1] or text)


def _stem(image: str) -> str:
    return re.sub(r"\.[a-zA-Z]\w{1,3}$", "", re.split(r"[/\\]", image)[-1])


class _Wordings:
    """Finds a data's question in a prompt, which may wrap it in a system text and a chat template."""

    def __init__(self, questions: Iterable[Words]) -> None:
        self._known = set(questions)
        self._openings = {words[0] for words in self._known}
        self._lengths = sorted({len(words) for words in self._known}, reverse=True)

    def within(self, prompt: str) -> Words:
        if (plain := _question_words(prompt)) in self._known:
            return plain
        words = _words(prompt)
        starts = [start for start, word in enumerate(words) if word in self._openings]
        spans = (words[start : start + length] for length in self._lengths for start in starts)
        return next((span for span in spans if span in self._known), plain)


def keys(questions: list[Question], answers: list[Answer]) -> tuple[list[Key], list[Key]]:
    """The questions' keys and the answers'."""
    has_id, has_text = any(answer.id for answer in answers), any(answer.prompt for answer in answers)
    has_image = any(answer.image for answer in answers) and not all(
        question.image.startswith("embedded-") for question in questions
    )
    words, stem = cache(_question_words), cache(lambda image: _stem(image) if has_image else "")
    wordings = _Wordings(words(question.text) for question in questions)
    own = cache(lambda text: " ".join(words(text)) if has_text else "")
    quoted = cache(lambda prompt: " ".join(wordings.within(prompt)))
    return (
        [Key(row.id if has_id else "", own(row.text), stem(row.image)) for row in questions],
        [Key(row.id, quoted(row.prompt), stem(row.image)) for row in answers],
    )
