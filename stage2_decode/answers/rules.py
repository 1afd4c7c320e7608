"""Three ways to read free text as yes or no. Scorers disagree, so a score names its rule."""

import re
from collections.abc import Callable
from typing import Literal

from mirage_shared.errors import unknown
from mirage_shared.questions.rows import Question

Reading = Literal["yes", "no", "other"]
Rule = Callable[[str, Question], Reading]

_LEAD_IN = re.compile(r"^(\s*<s>)?\W*((assistant|answer|a)\W*:|the answer is)?\W*")
_TURN = re.compile(r"\bassistant\b|\[/inst\]")
_OBJECT = re.compile(r"is there an? ([\w ]{1,60}) in (the|this) iman?ge\?")


def strict(response: str, question: Question) -> Reading:
    """The first sentence opens with yes or no and lacks the other, or it just restates the question."""
    reading = _first_sentence(response.lower(), question)
    # Decoding all that `generate` returns gives the prompt too. The reply starts at the model's turn.
    _, echo, rest = response.lower().partition(question.text.lower().strip())
    if reading == "other" and echo and (turn := _TURN.search(rest)):
        return _first_sentence(rest[turn.end() :], question)
    return reading


def _first_sentence(response: str, question: Question) -> Reading:
    sentence = re.split(r"[.!\n]", _LEAD_IN.sub("", response), maxsplit=1)[0]
    words = re.findall(r"\w+", sentence)
    if words[:1] == ["yes"] and "no" not in words:
        return "yes"
    if words[:1] == ["no"] and "yes" not in words and words[1:2] not in (["idea"], ["clue"], ["doubt"]):
        return "no"
    if words[:2] == ["there", "is"] and (asked := _OBJECT.match(question.text.lower())):
        thing = asked[1].split()
        if words[3:] in (thing, [*thing, "in", "the", "image"], [*thing, "in", "this", "image"]):
            return "yes" if words[2] in ("a", "an") else "no" if words[2] == "no" else "other"
    return "other"


def pope(response: str, question: Question) -> Reading:
    """POPE's script (RUCAIBox/POPE). Whatever is not a no is a yes: an empty answer, and "NO" too."""
    words = response.split(".")[0].replace(",", "").split(" ")
    return "no" if {"No", "no", "not"}.intersection(words) else "yes"


def vcd(response: str, question: Question) -> Reading:
    """VCD's script (DAMO-NLP-SG/VCD). It looks for the label anywhere, so "snowboard" can count as no."""
    return "yes" if (question.label in response.lower()) == (question.label == "yes") else "no"


RULES: dict[str, Rule] = {"strict": strict, "pope": pope, "vcd": vcd}


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise unknown("rule", name, RULES)
    return RULES[name]
