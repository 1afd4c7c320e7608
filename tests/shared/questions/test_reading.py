import base64
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mirage_shared.errors import MirageError
from mirage_shared.questions import limits
from mirage_shared.questions.image_files import locate
from mirage_shared.questions.rows import Question
from mirage_shared.questions.sources import load_data

EXPECTED = [
    Question("1", "a.jpg", "Is there a dog?", "yes"),
    Question("2", "b.jpg", "Is there a café, or a <image>?", "no"),
]
ROWS = [{"question_id": int(q.id), "image": q.image, "text": q.text, "label": q.label} for q in EXPECTED]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
HEADER = "question_id,image,text,label\n"
CSV = HEADER + '1,a.jpg,Is there a dog?,yes\n2,b.jpg,"Is there a café, or a <image>?",no\n'
TSV = (
    "ID\tImage\tQuestion\tAnswer\n1.0\ta.jpg\tIs there a dog?\tYes\n2\tb.jpg\t" + EXPECTED[1].text + "\tNO\n"
)


def load(tmp_path, content, name="mine.json"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_data([str(tmp_path / name)])


FORMS = {
    "json lines": LINES,
    "array": json.dumps(ROWS, indent=2),
    "indented objects": "\n\n".join(json.dumps(row, indent=2) for row in ROWS),
    "windows json": "\ufeff" + LINES.replace("\n", "\r\n"),
    "other names": LINES.replace('"text"', '"Question"').replace('"label"', '"ANSWER"'),
    "booleans": LINES.replace('"yes"', "true").replace('"no"', "false"),
    "label beside an answer": LINES.replace("}", ', "answer": "No"}'),
    "csv": CSV,
    "tsv": TSV,
    "semicolons": TSV.replace("\t", ";"),
    "windows csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title and empty rows": "My questions,,,\n\n" + CSV + ",,,\n\n",
    "header repeated": CSV.replace("\n2,", "\n" + HEADER + "2,"),
    "no ids": CSV.replace("question_id,", "").replace("\n1,", "\n").replace("\n2,", "\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions(tmp_path, form):
    [data] = load(tmp_path, FORMS[form])
    assert (data.name, data.questions, data.folder) == ("mine", EXPECTED, tmp_path)


def test_text_is_never_mended(tmp_path):
    text = " Is there a  dog in the imange?\n"
    [data] = load(tmp_path, json.dumps(ROWS[0] | {"text": text}))
    assert data.questions[0].text == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        ("hello\n", "no header"),
        (LINES[:-9], "line 2: the JSON .* cut off"),
        ("[" * 100_000, "line 1: the JSON"),
        ("[1]", "row 1: a row must be an object"),
        (LINES.replace('"no"', '"maybe"'), "line 2: its label is 'maybe'. Make it yes or no"),
        (LINES.replace('"label": "no"', '"answer": "no"'), "line 2: its label is ''"),
        (LINES.replace('"label"', '"x"'), "no label among the columns"),
        (LINES.replace('"b.jpg"', "null"), "line 2: the image is empty"),
        (LINES.replace('"question_id": 2, ', ""), "line 2: some rows have an id"),
        (LINES.replace("dog", "g" * 4000), "line 1: the question is over the limit of 4,000"),
        (LINES.replace("dog", "\\ud83d"), "line 1: it holds half of"),
        (LINES.replace('"Is there a dog?"', '["a"]'), "line 1: text must be a single text"),
        (CSV.replace('"', ""), "line 3: it has 5 cells and the header has 4"),
        (CSV.replace('?",', "?,"), "line 3: a quote"),
        ("image,text,label,Label\n", "two columns are named label"),
        (CSV.encode("utf-16"), "not UTF-8"),
        (CSV.encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04...", "workbook"),
        (b"PAR1...", "damaged Parquet"),
        ('{"image": "a.jpg", "prompt": "Is it?", "text": "Yes", "answer": "Yes"}', "a model's answer"),
        ("image,text,label,category\na,b,no,random\na,b,no,popular\na,b,no,randm\n", "'3' is in none"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_with_its_row_and_the_cause(tmp_path, content, message):
    with pytest.raises(MirageError, match=f"mine.json.*{message}"):
        load(tmp_path, content)


@pytest.mark.parametrize(
    ("limit", "value", "content"),
    [
        ("MAX_WHOLE_BYTES", 50, LINES),
        ("MAX_FILE_BYTES", 50, CSV),
        ("MAX_LINE", 32, CSV),
        ("MAX_ROWS", 1, CSV),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, value, content):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(MirageError, match="the limit"):
        load(tmp_path, content)


def write_lmms(path, images, splits):
    rows = [
        {
            "id": str(number),
            "question_id": "1",
            "question": f"Is there a {number}?",
            "answer": "yes",
            "image_source": f"COCO_{len(image)}",
            "image": {"bytes": image, "path": None},
            "category": split,
        }
        for number, (image, split) in enumerate(zip(images, splits, strict=True))
    ]
    pq.write_table(pa.Table.from_pylist(rows), path)


def test_lmms_parquet_gives_a_data_for_each_split(tmp_path):
    write_lmms(tmp_path / "test.parquet", [b"one", b"three"], ["popular", "random"])
    random, popular = load_data([f"lmms={tmp_path}/test.parquet"])
    assert (random.name, popular.name) == ("lmms-random", "lmms-popular")
    assert popular.questions == [Question("1", "COCO_3", "Is there a 0?", "yes", "popular", b"one")]


def test_a_folder_of_shards_is_one_file_and_a_name_never_means_two_images(tmp_path):
    write_lmms(tmp_path / "test-0.parquet", [b"one"], ["random"])
    write_lmms(tmp_path / "test-1.parquet", [b"two"], ["random"])
    [data] = load_data([str(tmp_path)])
    assert [question.image_bytes for question in data.questions] == [b"one", b"two"]
    assert len({question.image for question in data.questions}) == 2


def test_a_repeated_embedded_image_is_held_once(tmp_path):
    write_lmms(tmp_path / "test.parquet", [bytes(20_000)] * 1000, ["random"] * 1000)
    tracemalloc.start()
    [data] = load_data([str(tmp_path / "test.parquet")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len({id(question.image_bytes) for question in data.questions}) == 1
    assert peak < 20_000 * 1000 / 4


def test_vlmevalkit_rows_share_images_and_splits(tmp_path):
    image = bytes(range(200)) * 1000  # longer than the csv module's own limit on a cell
    content = (
        "index\timage\tquestion\tanswer\tcategory\n"
        "0\t1\tIs there a dog?\tYes\tadversarial,random\n"
        f"1\t{base64.b64encode(image).decode()}\tIs there a cat?\tNo\trandom\n"
    )
    random, adversarial = load(tmp_path, content, "POPE.tsv")
    assert (random.name, [row.id for row in random.questions]) == ("POPE-random", ["0", "1"])
    assert (adversarial.name, [row.id for row in adversarial.questions]) == ("POPE-adversarial", ["0"])
    assert {(row.image, row.image_bytes) for row in random.questions} == {(random.questions[1].image, image)}
    with pytest.raises(MirageError, match=r"line 3: .* whole base64"):
        load(tmp_path, content.replace("\tIs there a cat", "*\tIs there a cat"))


def test_repeated_ids_are_warned_of_within_a_split(tmp_path, caplog):
    load(tmp_path, "id,image,text,label,category\n1,a,b,no,random\n1,a,b,no,popular\n")
    assert not caplog.text
    assert len(load(tmp_path, LINES + LINES)[0].questions) == 4
    assert "the id '1' is repeated (2 in all)" in caplog.text


def test_lists_of_questions_and_labels_must_be_equally_long(tmp_path):
    with pytest.raises(MirageError, match="line 1: it has 2 questions and 1 labels"):
        load(tmp_path, json.dumps({"image": "a.jpg", "text": ["A?", "B?"], "label": ["yes"]}))


def test_a_coco_image_is_found_under_its_other_name(tmp_path):
    names = ["COCO_val2014_000000000042.jpg", "000000000042.jpg"]
    for asked, kept in (names, names[::-1]):
        (tmp_path / kept).touch()
        assert locate(Question("1", asked, "Is it?", "no"), [tmp_path]) == tmp_path / kept
        (tmp_path / kept).unlink()
