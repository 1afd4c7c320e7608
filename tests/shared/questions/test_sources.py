import csv
from collections import Counter, defaultdict

import pytest

from mirage_shared.errors import MirageError
from mirage_shared.questions.built_in import GROUPS, locate, paper_split
from mirage_shared.questions.sources import expand, is_file, load_data

CONTENT = "image,question,label\na.jpg,Is there a dog?,yes\n"


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRAGE_DATA_DIR", str(tmp_path / "downloads"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "downloads"


def test_groups():
    assert expand("gqa") == ["gqa-random", "gqa-popular", "gqa-adversarial"]
    assert len(expand("pope")) == 9
    assert expand("mine.json") == ["mine.json"]


def test_built_in_data_is_read_from_the_downloads(downloads):
    with pytest.raises(MirageError, match="Run `extract fetch`"):
        load_data(["repope"])
    (downloads / "questions").mkdir(parents=True)
    (downloads / "questions" / "gqa_pope_random.json").write_text(CONTENT)
    [data] = load_data(["gqa-random", "gqa-random"])
    assert (data.name, data.folder) == ("gqa-random", downloads / "gqa")


def test_a_file_is_named_by_its_stem_unless_given_a_name(tmp_path):
    for name in ("a.csv", "a.tsv", "alpha=1+2.csv"):
        (tmp_path / name).write_text(CONTENT.replace("dog", name))
    assert [data.name for data in load_data(["a.csv", "b=a.tsv", "alpha=1+2.csv"])] == ["a", "b", "alpha=1+2"]
    with pytest.raises(MirageError, match="Two different data are named a"):
        load_data(["a.csv", "a.tsv"])


def test_a_built_in_name_wins_over_a_folder(tmp_path):
    (tmp_path / "coco").mkdir()
    assert [is_file(spec) for spec in ("coco", "./coco", "gone.json", "mine")] == [False, True, True, False]


@pytest.mark.parametrize(
    ("spec", "message"),
    [("coco-randm", "Did you mean coco-random"), ("gone.json", "no question file gone"), ("./", "a folder")],
)
def test_unknown_data(spec, message):
    with pytest.raises(MirageError, match=message):
        load_data([spec])


def test_the_sample_is_balanced_credited_and_small():
    [sample] = load_data(["sample"])
    counts = Counter((question.image, question.label) for question in sample.questions)
    credits = csv.DictReader((sample.folder / "credits.csv").read_text().splitlines())
    photos = {path.name for path in sample.folder.glob("*.jpg")}
    assert {image for image, _ in counts} == photos == {row["file"] for row in credits}
    assert all(counts[photo, "yes"] == counts[photo, "no"] for photo in photos)
    assert sum(path.stat().st_size for path in sample.folder.iterdir()) < 1_500_000
    labels = defaultdict(set)
    for question in sample.questions:
        labels[question.text].add(question.label)
    assert sum(len(both) == 2 for both in labels.values()) >= 20  # the within-question AUROC needs these


def test_only_the_papers_whole_splits_are_recognised(reference):
    def columns(file):
        [data] = load_data([str(reference / "pope" / file)])
        return [[getattr(row, name) for row in data.questions] for name in ("image", "text", "label")]

    for name in GROUPS["pope"]:
        assert paper_split(*columns(f"questions/{locate(name)[0].name}")) == name
    whole = columns("other-copies/array/coco_pope_random.json")
    assert paper_split(*(column[::-1] for column in whole)) == "coco-random"
    assert paper_split(*(column[1:] for column in whole)) is None
    assert paper_split(*columns("other-copies/2910-rows/coco_pope_random.json")) is None
