"""Which data are pooled, and what each pool is called."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mirage_shared.questions.benchmarks import benchmark_of
from mirage_shared.questions.built_in import GROUPS


def pools(names: Sequence[str], categories: Iterable[Iterable[str | None]]) -> list[list[int]]:
    """The places of data that belong together. Two versions of one data share a name, and stand alone."""
    together: dict[object, list[int]] = defaultdict(list)
    versions = Counter(names)
    for place, (name, of_rows) in enumerate(zip(names, categories, strict=True)):
        alone = name == "sample" or versions[name] > 1
        kind = benchmark_of(of_rows), name in GROUPS["pope"], "repope" in name.lower()
        together[place if alone else kind].append(place)
    return list(together.values())


def members(names: Sequence[str]) -> list[str]:
    """The names, with a built-in group in the place of its splits."""
    for group, splits in sorted(GROUPS.items(), key=lambda item: -len(item[1])):
        if set(splits) <= set(names):
            names = list(dict.fromkeys(group if name in splits else name for name in names))
    return list(names)


def pool_name(names: Sequence[str], several: bool) -> str:
    return f"pooled {'+'.join(members(names))}" if several else "pooled"
