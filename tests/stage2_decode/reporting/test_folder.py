import json
from unittest.mock import Mock

import pytest

from stage2_decode import MirageError, report
from stage2_decode.reporting import folder, plots
from tests.stage2_decode.reporting.conftest import fill

FIRST = {"index.html": b"one", "tables/a.csv": b"a", "tables/b.csv": b"b"}


def contents(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_second_report_replaces_the_first_and_nothing_else(tmp_path):
    folder.write(tmp_path, FIRST | {"tables/edited.tex": b"old"}, {})
    mine = {"notes.txt": b"mine", "tables/mine.csv": b"mine", "tables/edited.tex": b"mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    folder.write(tmp_path, second := {"index.html": b"two", "tables/a.csv": b"new"}, {})
    found = contents(tmp_path)
    assert json.loads(found.pop("provenance.json"))["files"].keys() == second.keys()
    assert found == mine | second


@pytest.mark.parametrize("earlier_report", [False, True])
@pytest.mark.parametrize("name", ["index.html", "tables/a.csv", "provenance.json"])
def test_a_users_file_in_the_way_stops_everything(tmp_path, name, earlier_report):
    if earlier_report:
        folder.write(tmp_path, FIRST, {})
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    with pytest.raises(MirageError, match=f"{name} was not written by an earlier report"):
        folder.write(tmp_path, dict.fromkeys(FIRST, b"new"), {})
    assert contents(tmp_path) == before


@pytest.mark.parametrize("room", range(4))
def test_a_full_disk_leaves_the_earlier_report(tmp_path, room, monkeypatch):
    folder.write(tmp_path, FIRST, {})
    before = contents(tmp_path)
    monkeypatch.setattr("os.fsync", Mock(side_effect=[*[None] * room, OSError(28, "No space left")]))
    with pytest.raises(MirageError, match="No space left"):
        folder.write(tmp_path, dict.fromkeys(["index.html", "tables/a.csv", "tables/c.csv"], b"new"), {})
    assert contents(tmp_path) == before


def test_only_a_reports_own_kinds_of_file_are_ever_removed(tmp_path):
    folder.write(tmp_path, FIRST | {"notes.txt": b"listed by mistake"}, {})
    folder.write(tmp_path, FIRST, {})
    assert (tmp_path / "notes.txt").exists()


def test_a_bad_folder_is_refused_before_the_cache_is_read(tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(MirageError, match="Move it, or choose another --out"):
        report(tmp_path, cache=tmp_path / "absent")
    with pytest.raises(MirageError, match="is a file"):
        report(tmp_path / "index.html", cache=tmp_path / "absent")


def test_names_with_one_slug_keep_their_own_files(tmp_path, undrawn):
    for model in ("my model", "My/Model"):
        fill(tmp_path / "cache", model=model)
    report(tmp_path / "out", cache=tmp_path / "cache")
    assert len(list(tmp_path.glob("out/figures/my-model-skew*.pdf"))) == 2


def test_the_same_numbers_draw_the_same_bytes():
    first, second = (plots.draw("a\x00$^$", lambda axes: axes.bar([0], [1], hatch="/")) for _ in range(2))
    assert first == second
