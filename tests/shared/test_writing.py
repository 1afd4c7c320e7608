import os
from unittest.mock import Mock

import pytest

from mirage_shared.errors import MirageError
from mirage_shared.writing import write_files
from stage2_decode import decode
from tests.caches import logits_for, questions_for, write_cache


def test_a_full_disk_leaves_the_earlier_answers(tmp_path, monkeypatch):
    cache = write_cache(tmp_path / "cache", questions_for([1, 0]), {"clean": logits_for([1, -1])})
    answers = tmp_path / "out" / "answers.jsonl"
    decode("plain", cache=cache, answers=answers)
    before = answers.read_bytes()
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(28, "No space left")))
    with pytest.raises(MirageError, match=r"answers\.jsonl: No space left"):
        decode("bias", bias=5, cache=cache, answers=answers)
    assert [path.read_bytes() for path in answers.parent.iterdir()] == [before]


def test_a_link_and_a_files_permissions_are_kept(tmp_path):
    (file := tmp_path / "file").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(file)
    write_files({link: b"new"}, "")
    assert link.is_symlink()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_files({pipe: b"new"}, "")
        assert reader.read() == b"new"
