"""The present version of each condition's code. Rows made by another version are never served."""

import re
from collections.abc import Callable, Collection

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
    "layers": "1",
    "vaf": "1",
    "pai": "1",
    "memvr": "1",
    "vista": "1",
    "avisc": "1",
}

# A user's condition adds its own here when its file is loaded: a hash of its source, taken on demand.
USERS: dict[str, Callable[[], str]] = {}
# And the hashes that release 0.1.0 could have taken of the same source.
FORMER: dict[str, Callable[[], Collection[str]]] = {}


def recipe(condition: str) -> str | None:
    """None for a user's condition whose code is not loaded."""
    return USERS[condition]() if condition in USERS else BUILT_IN.get(condition)


def is_unchecked(variant: Entry) -> bool:
    """Whether a user's code made it and is not loaded. A later built-in may have taken its name."""
    is_hash = re.fullmatch(r"[0-9a-f]{12}", variant.recipe) is not None
    return variant.name not in USERS and (is_hash or variant.name not in BUILT_IN)


def is_current(variant: Entry) -> bool:
    return is_unchecked(variant) or recipe(variant.name) == variant.recipe
