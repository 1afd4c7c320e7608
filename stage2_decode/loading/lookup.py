"""Which cached setups and data a request names."""

import shlex
from collections.abc import Sequence

from mirage_shared import naming, recipes
from mirage_shared.errors import MirageError, log
from mirage_shared.naming import Spec
from mirage_shared.questions.built_in import GROUPS, NAMES, expand
from mirage_shared.questions.rows import Data
from stage2_decode.loading.data import CachedData
from stage2_decode.loading.setups import CachedSetup, cache_option
from stage2_decode.plan.request import Request, user_path


class NotCached(MirageError):
    """Something was asked for that `command` would add to the cache."""

    def __init__(
        self, lack: str, request: Request, model: str, data: str, conditions: Sequence[str] = ()
    ) -> None:
        data = data.replace("repope", "coco") if data in NAMES or data in GROUPS else "QUESTION_FILE"
        words = ["extract", "--model", model, "--data", data]
        words += [word for condition in conditions for word in ("--condition", condition)]
        if any(Spec.parse(condition).name in recipes.USERS for condition in conditions):
            words += [word for file in request.plugins for word in ("--plugin", file)]
        self.command = shlex.join(words) + cache_option(request.cache)
        super().__init__(f"{lack} Run: {self.command}")


def choose_setups(request: Request, setups: Sequence[CachedSetup]) -> list[CachedSetup]:
    by_entry = {setup.store.entry: setup for setup in setups}
    prompted = [entry for entry, setup in by_entry.items() if _has_presets_prompt(request, setup)]
    chosen = []
    if not request.models:  # of a model's setups, those with the preset's prompt, if it has any
        chosen = [e for e in by_entry if e in prompted or all(other.name != e.name for other in prompted)]
    for typed in request.models:
        name = Spec.parse(typed).name
        text = typed
        if all(entry.name != name for entry in by_entry) and user_path(name).is_dir():
            text = typed.replace(name, user_path(name).resolve().name, 1)
        entry = naming.pick(text, prompted) or naming.pick(text, list(by_entry))
        if entry is None:
            lack = f"{typed} is not in {request.cache}, which has: {', '.join(s.label for s in setups)}."
            raise NotCached(lack, request, typed, request.data[0] if request.data else "sample")
        chosen.append(entry)
    for entry in set(chosen) - set(prompted):
        log.warning(
            "%s was extracted with another answer instruction than the preset's.", by_entry[entry].label
        )
    return [by_entry[entry] for entry in dict.fromkeys(chosen)]


def _has_presets_prompt(request: Request, setup: CachedSetup) -> bool:
    if request.preset is None:
        return True
    own = setup.store.entry.settings.get("instruction")
    return request.preset.instructions.get(setup.store.facts().get("family", ""), own) == own


def choose_data(request: Request, cached: Sequence[CachedData], model: str) -> list[CachedData | Data]:
    """Cached data, and question files that are yet to be matched to each setup's questions."""
    if not request.data:
        return sorted(cached, key=lambda data: NAMES.index(data.name) if data.name in NAMES else len(NAMES))
    chosen: dict[str, CachedData | Data] = {}
    for typed in request.data:
        members = {member: _find(member, cached) for member in expand(typed)}
        absent = [member for member, found in members.items() if not found]
        if len(absent) == len(members):
            names = ", ".join(data.label for data in cached)
            raise NotCached(
                f"No data named {typed} is cached for {model}, only: {names}.", request, model, typed
            )
        if absent:
            log.warning("Of %s, these are not cached and are left out: %s.", typed, ", ".join(absent))
        for data in (data for found in members.values() for data in found):
            label = data.label if isinstance(data, CachedData) else data.name
            if chosen.setdefault(label, data) != data:
                raise MirageError(f"Two different data are named {label}. Rename one with NAME=FILE.")
    return list(chosen.values())


def _find(typed: str, cached: Sequence[CachedData]) -> Sequence[CachedData | Data]:
    name, _, digest = typed.rpartition("@")
    found = [data for data in cached if data.name == typed] or [
        data
        for data in cached
        if digest and data.name == name and any(table[-12:].startswith(digest) for table in data.covered)
    ]
    if len(found) > 1:
        raise MirageError(
            f"Several versions of {typed} are cached, with different rows or images. "
            f"Give --data one of: {', '.join(data.label for data in found)}."
        )
    if found:
        return found
    from mirage_shared.questions.sources import is_file, load_data  # the readers are slow to import

    return load_data([typed]) if is_file(typed) or typed in GROUPS["repope"] else []
