"""A checkpoint's files, on the hub or in a folder. Nothing in them is ever run."""

import hashlib
import json
import pickle
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import load_file

from mirage_shared.cache.files import listing, write_whole
from mirage_shared.errors import MirageError, log
from mirage_shared.naming import digest
from mirage_shared.questions.built_in import downloads

_ENDINGS = (".safetensors", ".bin", ".json", ".model", ".tiktoken", ".jinja", ".txt")


@dataclass(frozen=True)
class Checkpoint:
    source: str  # a hub id or a folder
    commit: str | None  # None for a folder

    @classmethod
    def find(cls, source: str, revision: str | None = None) -> "Checkpoint":
        folder = Path(source).expanduser()
        if folder.is_dir():
            if revision:
                raise MirageError(f"--revision is for hub models, and {source} is a folder. Leave it out.")
            return cls(str(folder), None)
        try:
            config = huggingface_hub.hf_hub_download(source, "config.json", revision=revision)
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            cause = str(error).strip().partition("\n")[0]
            raise MirageError(
                f"{source} is not a folder, and the hub did not give its config.json ({cause}). "
                "Check the name and the connection, or give --model a folder."
            ) from None
        return cls(source, Path(config).parent.name)

    @property
    def pretrained(self) -> dict[str, Any]:
        """Arguments for any `from_pretrained`."""
        pinned = {"revision": self.commit} if self.commit else {}
        return {"pretrained_model_name_or_path": self.source, "trust_remote_code": False, **pinned}

    def optional(self, name: str) -> Path | None:
        if self.commit is None:
            return path if (path := Path(self.source) / name).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.source, name, revision=self.commit))
        except (
            LocalEntryNotFoundError
        ):  # offline, and so unknown: the weights that are here may be the others
            log.warning("The hub cannot be reached, and %s of %s is not on this machine.", name, self.source)
            return None
        except EntryNotFoundError:
            return None

    def file(self, name: str) -> Path:
        if path := self.optional(name):
            return path
        raise MirageError(f"{self.source} has no {name}. Give --model a whole checkpoint.")

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.file("config.json").read_bytes()))
        except (ValueError, TypeError) as error:
            raise MirageError(f"The config.json of {self.source} is damaged: {error}") from None

    def revision(self) -> str:
        """The hub's commit, or a hash of every byte that a folder's model could depend on."""
        if self.commit:
            return self.commit
        files = [path for path in listing(Path(self.source), "*") if path.suffix in _ENDINGS]
        return digest({path.name: _file_hash(path) for path in files if path.is_file()})

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every tensor, mapped from its file and not yet read."""
        for single in ("model.safetensors", "pytorch_model.bin"):
            if index := self.optional(f"{single}.index.json"):
                shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                return {key: tensor for shard in shards for key, tensor in _mapped(self.file(shard)).items()}
            if path := self.optional(single):
                return _mapped(path)
        raise MirageError(f"{self.source} has no weights. Give --model a whole checkpoint.")


def _mapped(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except (pickle.UnpicklingError, RuntimeError, OSError):
        raise MirageError(f"{path} is cut short, or holds more than tensors. Download it again.") from None


def _file_hash(path: Path) -> str:
    """Hashing 14 GB takes a while, so a large file's hash is remembered until the file is touched."""
    status = path.stat()
    if status.st_size < 2**26:
        return _sha256(path)
    stamp = digest([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    memo = downloads() / "checkpoint-hashes" / stamp
    if memo.is_file():
        return memo.read_text()
    found = _sha256(path)
    with suppress(MirageError):  # a read-only home only costs time
        write_whole(memo, found.encode())
    return found


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
