"""The present version of each condition's code. Rows made by another version are never served."""

from collections.abc import Callable

from mirage_shared.naming import Entry

# Raise a number when a correction changes that condition's logits.
BUILT_IN = {
    "clean": "1",
    "noised": "1",
    "icd": "1",
    "sid": "1",
    "pba": "1",
    "text-only": "1",
    "augmented": "1",
    "other-image": "1",
    "vaf": "1",
    "pai": "1",
    "memvr": "1",
    "vista": "1",
    "avisc": "1",
}

# A user's condition adds its own here when its file is loaded: a hash of its source, taken on demand.
USERS: dict[str, Callable[[], str]] = {}


def recipe(condition: str) -> str | None:
    """None for a user's condition whose code is not loaded."""
    return USERS[condition]() if condition in USERS else BUILT_IN.get(condition)


def is_current(variant: Entry) -> bool:
    return recipe(variant.name) in (None, variant.recipe)
