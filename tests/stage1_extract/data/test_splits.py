import json
import random

import pytest

from mirage_shared.errors import MirageError
from mirage_shared.questions.sources import load_data
from stage1_extract.data.splits import build_questions


def write_coco(path, scenes):
    kinds = [*sorted({thing for scene in scenes for thing in scene}), "never annotated"]
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(len(scenes))],
        "categories": [{"id": n, "name": kind} for n, kind in enumerate(kinds)],
        "annotations": [
            {"image_id": n, "category_id": kinds.index(thing), "segmentation": [[1.0, 2.0]]}
            for n, scene in enumerate(scenes)
            for thing in scene
        ],
    }
    path.write_text(json.dumps(coco))
    return path


def probes(file):
    [data] = load_data([str(file)])
    return [(int(q.image[:-4]), " ".join(q.text.split()[3:-3]), q.label) for q in data.questions]


def test_popular_asks_for_the_commonest_and_adversarial_for_the_companion(tmp_path):
    scenes = [["fork"], ["fork", "apple"], ["person"], ["person"], ["person", "car"]]
    files = build_questions(write_coco(tmp_path / "own.json", scenes), tmp_path / "out", per_image=1)
    assert [file.name for file in files] == ["own-random.jsonl", "own-popular.jsonl", "own-adversarial.jsonl"]
    assert (0, "person", "no") in probes(files[1])
    assert (0, "apple", "no") in probes(files[2])
    assert "Is there an apple in the image?" in files[2].read_text()


@pytest.fixture
def scenes():
    draw = random.Random(0)
    return [draw.choices("bcdfghjklm", k=draw.randrange(14)) for _ in range(80)]


def test_labels_are_true_balanced_and_never_repeated(tmp_path, scenes):
    splits = [
        probes(f) for f in build_questions(write_coco(tmp_path / "a.json", scenes), tmp_path, limit_images=30)
    ]
    for rows in splits:
        assert [label for _, _, label in rows] == ["yes", "no"] * 90
        assert len(set(rows)) == 180
        assert all((thing in scenes[image]) == (label == "yes") for image, thing, label in rows)
        assert rows[::2] == splits[0][::2]
        assert "never annotated" not in {thing for _, thing, _ in rows}


def test_the_seed_decides_and_other_questions_are_never_overwritten(tmp_path, scenes):
    def build(folder, seed):
        files = build_questions(
            write_coco(tmp_path / "a.json", scenes), tmp_path / folder, limit_images=9, seed=seed
        )
        return [file.read_text() for file in files]

    assert build("one", 0) == build("one", 0) == build("two", 0) != build("three", 1)
    with pytest.raises(MirageError, match="holds other questions"):
        build("one", 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("", "", "No image .* shows 3"),
        ('"categories"', '"licenses"', "lacks the field 'categories'"),
        ("]}", "", "cannot be read as JSON"),
        ('"image_id": 1', '"image_id": 7', "annotation 2: image_id 7"),
        ('"id": 1, "file', '"id": 0, "file', "one id to two"),
    ],
)
def test_unusable_annotations(tmp_path, old, new, message):
    file = write_coco(tmp_path / "a.json", [["cat"], ["dog"]])
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(MirageError, match=message):
        build_questions(file, tmp_path)


def test_annotations_with_too_many_values_are_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr("mirage_shared.questions.coco.MAX_VALUES", 10)
    (tmp_path / "a.json").write_text('{"images": [' + "{}," * 6)
    with pytest.raises(MirageError, match="more than 10 values"):
        build_questions(tmp_path / "a.json", tmp_path)
