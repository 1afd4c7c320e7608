"""`extract`, as Python calls it."""

from collections.abc import Sequence
from pathlib import Path

from mirage_shared.questions.columns import Named
from stage1_extract.request import Paths, Request
from stage1_extract.store.run import Extraction


def extract(
    model: str | Path,
    data: Paths,
    *,
    images: Paths = (),
    cache: str | Path = "cache",
    condition: str | Sequence[str] = (),
    preset: str | None = None,
    instruction: str | None = None,
    system: str | None = None,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
    limit_images: int | None = None,
    skip_missing: bool = False,
    shard: str | None = None,
    plugin: Paths = (),
    columns: Named = None,
) -> Extraction:
    """Run `model` on `data` under each condition, and cache the logits. Takes `extract`'s options."""
    request = Request.among(locals())
    from stage1_extract.computing import compute  # torch takes seconds to load: a bad file is refused first

    return compute(request, shard)
