"""Whatever befalls a run, a rerun ends with the rows of one whole run."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mirage_shared.errors import MirageError
from stage1_extract.engine import runner
from stage1_extract.store import writer
from tests.stage1_extract.scenes import assert_same_rows, cached_rows, write_scenes

# The command, with small passes and a commit after each.
EAGER = """
from stage1_extract import cli
from stage1_extract.engine import runner
from stage1_extract.store import writer
runner.MAX_JOBS, writer.COMMIT_SECONDS = 15, 0
cli.main()
"""


@pytest.fixture
def whole(run, tmp_path):
    run(cache="whole")
    return cached_rows(tmp_path / "whole")


@pytest.fixture
def command(checkpoint, tmp_path):
    def start(data, launcher=()):
        options = ["--model", checkpoint("smolvlm"), "--data", data, "--cache", tmp_path / "cache"]
        line = [*launcher, sys.executable, "-c", EAGER, *options, "--dtype", "float32", "--device", "cpu"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(line, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes)

    return start


def test_a_stop_before_any_file_lands_is_survived(run, whole, tmp_path, monkeypatch):
    """Files land by renaming, so the states between renames are all that a kill can leave."""
    monkeypatch.setattr(runner, "MAX_JOBS", 30)
    monkeypatch.setattr(writer, "COMMIT_SECONDS", 0)
    rename, states = Path.replace, []

    def snapshot_then_rename(path, target):
        states.append(shutil.copytree(tmp_path / "cache", tmp_path / f"state{len(states)}"))
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", snapshot_then_rename)
        run()
    assert len(states) > 30
    for state in states:
        run(cache=state)
        assert_same_rows(cached_rows(state), whole)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_loses_only_the_last_rows(stop, run, command, tmp_path):
    data = write_scenes(tmp_path / "many", images=30)
    process = command(data)
    while len(list((tmp_path / "cache").glob("v1/*/*/*.parquet"))) < 6 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    resumed = run(data=data)
    assert resumed.reused > 0
    assert resumed.computed > 0
    run(data=data, cache="whole")
    assert_same_rows(cached_rows(tmp_path / "cache"), cached_rows(tmp_path / "whole"))


def test_sigterm_commits_the_finished_rows_even_if_it_comes_twice(run, whole, tmp_path, monkeypatch):
    def after_sigterm(method):
        def wrapped(self, *arguments):
            if self.pending:  # some rows are finished
                assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
                signal.raise_signal(signal.SIGTERM)
            method(self, *arguments)

        return wrapped

    with monkeypatch.context() as patch:
        patch.setattr(runner, "MAX_JOBS", 15)
        for name in ("add", "close"):
            patch.setattr(writer.Writer, name, after_sigterm(getattr(writer.Writer, name)))
        with pytest.raises(KeyboardInterrupt):
            run()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert run().reused == 15
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)


def test_a_full_disk_is_named_and_survived(run, whole, tmp_path, monkeypatch):
    room = iter(range(19))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(MirageError, match="No space left on device"):
            run()
    assert not list((tmp_path / "cache").rglob("*.tmp"))
    assert run().reused == 18
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)


def test_two_runs_may_write_at_once(command, scenes, whole, tmp_path):
    for process in [command(scenes), command(scenes)]:
        assert "computed" in process.communicate()[0]
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)


def test_torchrun_splits_by_image(command, scenes, whole, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    output, _ = command(
        scenes, [*torchrun, "--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    ).communicate()
    assert "computed 30 rows" in output
    assert "computed 15 rows" in output
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)


def test_shards_merge_by_copying(run, whole, tmp_path):
    for index in range(3):
        assert run(cache=f"shard{index}", shard=f"{index}/3").computed == 15
        shutil.copytree(tmp_path / f"shard{index}", tmp_path / "cache", dirs_exist_ok=True)
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)
    assert run().computed == 0


@pytest.mark.parametrize(
    "pattern",
    ["*/noised*/*.parquet", "*/clean*/*.parquet", "*/sid*/*.safetensors", "*/head.*", "*/tokens.*",
     "*/setup.json", "*/icd*/variant.json", "data/*"],
)  # fmt: skip
def test_a_truncated_file_is_named_and_the_mend_works(pattern, run, whole, tmp_path):
    run()
    path = next((tmp_path / "cache/v1").glob(pattern))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(MirageError, match=f"{path.name} is damaged.*Delete {path.stem}"):
        run()
    for named in path.parent.glob(f"{path.stem}.*"):
        named.unlink()
    run()
    assert_same_rows(cached_rows(tmp_path / "cache"), whole)


def test_a_part_of_another_variant_is_named(run, tmp_path):
    run()
    (setup,) = (tmp_path / "cache/v1").glob("smolvlm*")
    shutil.copy(next(setup.glob("icd*/*.parquet")), next(setup.glob("noised*")))
    with pytest.raises(MirageError, match="another setup or variant"):
        run()


def test_a_newer_format_is_refused(run, tmp_path):
    (tmp_path / "cache/v2").mkdir(parents=True)
    with pytest.raises(MirageError, match=r"format 2.*Upgrade"):
        run()
