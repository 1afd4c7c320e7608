"""The cache's data tables, and question files that bring new labels for them."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mirage_shared.arrays import Mask
from mirage_shared.cache.schema import DATA
from mirage_shared.cache.store import Cache
from mirage_shared.errors import MirageError
from mirage_shared.questions.rows import Data


class Row(NamedTuple):
    id: str
    image: str
    question: str
    category: str | None


@dataclass(eq=False)
class CachedData:
    """One data. A trial on a few images and the full run are two tables of the same data."""

    name: str
    table: pa.Table  # its rows, without image_hash
    hashes: list[str | None]  # of each row's image, where any table has it
    covered: dict[str, Mask] = field(default_factory=dict)  # by table: the rows that it set out to compute
    label: str = ""  # NAME, or NAME@HASH where two data share a name
    from_file: bool = False

    @cached_property
    def questions(self) -> list[str]:
        return list(self.table["question"].to_pylist())

    @cached_property
    def truth(self) -> Mask:
        return np.array([label == "yes" for label in self.table["label"].to_pylist()], bool)

    @cached_property
    def categories(self) -> list[str | None]:
        return list(self.table["category"].to_pylist())

    @cached_property
    def rows(self) -> list[Row]:
        ids, images = (self.table[column].to_pylist() for column in ("question_id", "image"))
        return list(map(Row, ids, images, self.questions, self.categories))

    def asked(self, tables: Collection[str]) -> Mask:
        """The rows that any of these tables set out to compute."""
        rows = np.zeros(len(self.hashes), bool)
        for table in self.covered.keys() & tables:
            rows |= self.covered[table]
        return rows


def read_tables(cache: Cache, table_names: Iterable[str]) -> list[CachedData]:
    """The data that these tables hold, by name."""
    tables = [(*cache.read_data(table_name), table_name) for table_name in sorted(table_names)]
    found: list[CachedData] = []
    for name, table, table_name in sorted(tables, key=lambda t: (t[0], t[1]["image_hash"].null_count)):
        rows, hashes = table.drop_columns("image_hash"), table["image_hash"].to_pylist()
        data = next((d for d in found if d.name == name and _same(d, rows, hashes)), None)
        if data is None:
            found.append(data := CachedData(name, rows, hashes, label=f"{name}@{table_name[-12:]}"))
        else:
            data.hashes = [old or new for old, new in zip(data.hashes, hashes, strict=True)]
        data.covered[table_name] = np.array([digest is not None for digest in hashes], bool)
    names = [data.name for data in found]
    return [replace(data, label=data.name) if names.count(data.name) == 1 else data for data in found]


def _same(data: CachedData, rows: pa.Table, hashes: Sequence[str | None]) -> bool:
    return data.table.equals(rows) and not any(
        old and new and old != new for old, new in zip(data.hashes, hashes, strict=True)
    )


def _image_key(image: str, category: str | None) -> tuple[str, str]:
    """An image's name whatever its folder or ending. MME reuses names from one subtask to the next."""
    return category if category and category.startswith("mme/") else "", PurePosixPath(image).stem


def relabel(file: Data, cached: Sequence[CachedData]) -> CachedData:
    """A question file's rows, matched to cached questions by their text and their image."""
    known: dict[tuple[object, str], list[tuple[CachedData, str, str]]] = defaultdict(list)
    for data in cached:
        for row, digest in zip(data.rows, data.hashes, strict=True):
            if digest:
                known[_image_key(row.image, row.category), row.question].append((data, row.image, digest))
    embedded = {q.image_bytes for q in file.questions if q.image_bytes}
    digests = {content: hashlib.sha256(content).hexdigest() for content in embedded}
    hashes = [
        digests[q.image_bytes]
        if q.image_bytes
        else _one_image(file, q.image, known.get((_image_key(q.image, q.category), q.text), []))
        for q in file.questions
    ]
    columns = zip(*((q.id, q.image, q.text, q.label, q.category) for q in file.questions), strict=True)
    table = pa.table(list(map(list, columns)), schema=DATA.remove(DATA.get_field_index("image_hash")))
    relabelled = CachedData(file.name, table, hashes, label=file.name, from_file=True)
    for data in cached:
        for table_name, covered in data.covered.items():
            pairs = {(data.hashes[row], data.questions[row]) for row in np.flatnonzero(covered)}
            rows = np.array([pair in pairs for pair in zip(hashes, relabelled.questions, strict=True)], bool)
            if rows.any():
                relabelled.covered[table_name] = rows
    return relabelled


def _one_image(file: Data, image: str, candidates: list[tuple[CachedData, str, str]]) -> str | None:
    """The hash of the cached image that a file means by `image`."""
    path = PurePosixPath(image).parent.parts
    candidates = [c for c in candidates if _one_ends_the_other(path, PurePosixPath(c[1]).parent.parts)]
    candidates = [c for c in candidates if c[1] == image] or candidates
    candidates = [c for c in candidates if c[0].name == file.name] or candidates
    if len({digest for _, _, digest in candidates}) > 1:
        raise MirageError(
            f"{file.name} asks about {image}, and different images of that name are cached, in "
            f"{' and '.join(sorted({data.label for data, _, _ in candidates}))}. Give --data one of those, "
            "or extract this file into a --cache of its own."
        )
    return candidates[0][2] if candidates else None


def _one_ends_the_other(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """val2014/1.jpg may be 1.jpg, but is not train2014/1.jpg."""
    return all(a == b for a, b in zip(reversed(first), reversed(second), strict=False))
