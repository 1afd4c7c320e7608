import pytest

from mirage_shared.errors import MirageError
from mirage_shared.naming import Entry, Spec, labels, pick, slug

DEFAULTS = {"step": 900, "seed": 0}


def noised(recipe="1", **settings):
    return Entry("noised", DEFAULTS | settings, DEFAULTS, recipe)


def test_a_bare_name_means_the_default_or_else_the_only_one():
    assert pick("noised", [noised(step=500), noised()]) == noised()
    assert pick("noised", [noised(step=500)]) == noised(step=500)
    assert pick("noised:step=900", [noised(step=500)]) is None
    with pytest.raises(MirageError, match="noised:step=500, noised:seed=1"):
        pick("noised", [noised(step=500), noised(seed=1)])


def test_every_label_picks_its_entry():
    models = [Entry("m", {"dtype": dtype}, {}, "1") for dtype in ("float16", "float32")]
    entries = [noised(), noised("2"), noised(seed=1), noised(seed=1, step=5), *models]
    named = labels(entries)
    assert named[models[0]] == "m:dtype=float16"
    assert [pick(named[entry], entries) for entry in entries] == entries


def test_values_may_be_fractions_or_hold_colons():
    assert Spec.parse("x:keep=72/576:hint=Note: say yes").fill({"keep": 0.5, "hint": ""}) == {
        "keep": 0.125,
        "hint": "Note: say yes",
    }


@pytest.mark.parametrize("text", ["x:keep=nan", "x:keep=inf", "x:keep=1/0", "x:keep=1:keep=2"])
def test_a_meaningless_number_is_refused(text):
    with pytest.raises(MirageError):
        Spec.parse(text).fill({"keep": 0.5})


def test_a_name_cannot_leave_its_folder():
    assert slug("../../Etc/<passwd>") == "etc-passwd"
