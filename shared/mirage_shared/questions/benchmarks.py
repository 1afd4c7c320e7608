"""MME and AMBER, which are known by their rows' categories: `mme/count`, `amber/attribute-state`."""

from collections.abc import Iterable

MME_PERCEPTION = (
    *("existence", "count", "position", "color", "posters"),
    *("celebrity", "scene", "landmark", "artwork", "ocr"),
)
MME_COGNITION = ("commonsense_reasoning", "numerical_calculation", "text_translation", "code_reasoning")
MME_SUBTASKS = MME_PERCEPTION + MME_COGNITION

# AMBER's annotation types, grouped as its own scorer groups them.
AMBER_TYPES = {
    "discriminative-hallucination": "amber/existence",
    "discriminative-attribute-state": "amber/attribute-state",
    "discriminative-attribute-number": "amber/attribute-number",
    "discriminative-attribute-action": "amber/attribute-action",
    "discriminative-relation": "amber/relation",
    "relation": "amber/relation",
}


def benchmark_of(categories: Iterable[str | None]) -> str | None:
    """Either "mme" or "amber", if every row belongs to it."""
    distinct = set(categories)
    for benchmark in ("mme", "amber"):
        if distinct and all((category or "").startswith(f"{benchmark}/") for category in distinct):
            return benchmark
    return None
