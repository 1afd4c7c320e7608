"""Which rows a run covers: each data's questions, joined to their images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from mirage_shared.cache.schema import DATA
from mirage_shared.errors import MirageError, log
from mirage_shared.questions.image_files import locate, search_path
from mirage_shared.questions.rows import Data
from stage1_extract.data.images import BadImage, Picture, examine

_LISTED = 10


@dataclass
class Subject:
    """One image, and all that is asked about it."""

    picture: Picture
    pool: list[Picture]  # the images of the first data that has it, by hash
    questions: dict[str, None] = field(default_factory=dict)  # an ordered set


@dataclass
class Selection:
    tables: dict[str, pa.Table]  # by the data's name
    subjects: list[Subject]  # by hash, so that every process sees one order


def select(
    data: Sequence[Data],
    folders: Sequence[Path],
    *,
    limit: int | None = None,
    skip_missing: bool = False,
    known: frozenset[str] = frozenset(),
    pools: bool = False,
) -> Selection:
    """Check every image now, before a model is loaded. A `known` hash has been decoded before."""
    if limit is not None and limit < 1:
        raise MirageError(f"--limit-images must be 1 or more, not {limit}.")
    examined: dict[Path | bytes | str, Picture | BadImage] = {}
    subjects: dict[str, Subject] = {}
    tables, searched = {}, {}
    for each in sorted(data, key=lambda each: each.name):
        searched[each.name] = places = search_path(each.folder, folders)
        pictures = _pictures(each, places, limit, skip_missing, known, examined)
        # Whatever the limit, so that a trial draws the same other images as the full run.
        others = _pictures(each, places, None, True, known, {}) if pools and limit else pictures
        pool = sorted({p.hash: p for p in others if p}.values(), key=lambda picture: picture.hash)
        for question, picture in zip(each.questions, pictures, strict=True):
            if picture:
                subjects.setdefault(picture.hash, Subject(picture, pool)).questions[question.text] = None
        if pool:
            tables[each.name] = _table(each, pictures)
    bad = [(key, found) for key, found in examined.items() if isinstance(found, BadImage)]
    if bad and not (skip_missing and subjects):
        lines = [
            f"  {'an embedded image' if isinstance(key, bytes) else key}: {why}" for key, why in bad[:_LISTED]
        ]
        lines += [f"  and {len(bad) - _LISTED} more"] * (len(bad) > _LISTED)
        looked = ", ".join(dict.fromkeys(str(place) for places in searched.values() for place in places))
        raise MirageError(
            f"{len(bad)} of {len(examined)} images cannot be used (looked in {looked}):\n"
            + "\n".join(lines)
            + "\n"
            "Give --images their folder, or run `extract fetch` for POPE's. --skip-missing leaves them out."
        )
    if bad:
        log.warning("Leaving out %d of %d images that are missing or unreadable.", len(bad), len(examined))
    homes = {each.folder for each in data if searched[each.name][-1] == each.folder} - set(folders)
    if folders and (fetched := sum(isinstance(key, Path) and key.parent in homes for key in examined)):
        log.warning(
            "%d of %d images are not in --images, so the downloaded ones are used.", fetched, len(examined)
        )
    for name in sorted({each.name for each in data} - tables.keys()):
        log.warning("Leaving out %s, which has none of its images.", name)
    return Selection(tables, [subjects[key] for key in sorted(subjects)])


def _pictures(
    data: Data,
    folders: Sequence[Path],
    limit: int | None,
    skip_missing: bool,
    known: frozenset[str],
    examined: dict[Path | bytes | str, Picture | BadImage],
) -> list[Picture | None]:
    """Each question's picture, or None where it is left out. Adds to `examined`."""
    named = {(q.image, q.category, q.image_bytes): q for q in data.questions}
    located = {name: locate(question, folders) for name, question in named.items()}
    keys = [located[q.image, q.category, q.image_bytes] or q.image for q in data.questions]
    names = dict(zip(keys, (question.image for question in data.questions), strict=True))
    waiting = list(names)
    chosen: set[Path | bytes | str] = set()
    with ThreadPoolExecutor(8) as threads:
        while waiting and (wanted := (limit or len(names)) - len(chosen)):
            batch, waiting = waiting[:wanted], waiting[wanted:]
            new = [key for key in batch if key not in examined]
            found = threads.map(lambda k: examine(names[k], None if isinstance(k, str) else k, known), new)
            examined.update(zip(new, found, strict=True))
            chosen |= {key for key in batch if not skip_missing or isinstance(examined[key], Picture)}
    return [p if key in chosen and isinstance(p := examined[key], Picture) else None for key in keys]


def _table(data: Data, pictures: Sequence[Picture | None]) -> pa.Table:
    rows = [
        {
            "question_id": question.id,
            # A cache holds no path of the machine that wrote it.
            "image": Path(question.image).name if Path(question.image).is_absolute() else question.image,
            "question": question.text,
            "label": question.label,
            "category": question.category,
            "image_hash": picture.hash if picture else None,
        }
        for question, picture in zip(data.questions, pictures, strict=True)
    ]
    return pa.Table.from_pylist(rows, DATA)
