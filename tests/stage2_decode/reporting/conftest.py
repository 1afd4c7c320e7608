from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner

from mirage_shared.decoders import registry
from mirage_shared.questions.rows import Question
from stage2_decode.cli import main
from stage2_decode.reporting import plots
from tests.caches import logits_for, write_cache

MODEL, DATA = "<b>m&m_100%$x$", "=SUM(A1)#{\\input}"
QUESTION = "=1+1</script><img src=x onerror=alert(1)> 5% & a_b $^$"
CONDITIONS = ("noised", "icd", "sid", "pba", "text-only", "augmented", "other-image")

PLUGIN = """
from stage2_decode import decoder

@decoder(contrast="noised", beta=0.1)
def my_own(clean, noised, alpha: float = 0.7):
    return clean - alpha * noised
"""


def fill(root, questions=None, conditions=("noised",), **options):
    """Cache noisy margins that lean towards the labels."""
    random = np.random.default_rng(0)
    questions = questions or [
        Question(str(i), f"{i // 4}.jpg", f"{QUESTION} {i % 4}", random.choice(["yes", "no"]))
        for i in range(120)
    ]
    clean = (
        np.array([2.0 * (q.label == "yes") - 1.3 for q in questions])
        + random.normal(size=len(questions)) * 1.5
    )
    margins = {"clean": clean} | {
        name: clean / 2 + random.normal(-0.5, size=len(clean)) for name in conditions
    }
    return write_cache(root, questions, {name: logits_for(m, -4) for name, m in margins.items()}, **options)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes nearly all of a report's time."""
    monkeypatch.setattr(plots, "draw", lambda title, plot: (b"<svg/>", title.encode()))


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """A folder with a cache of every condition under awkward names, a plugin, and their drawn report."""
    root = tmp_path_factory.mktemp("whole")
    fill(root / "cache", conditions=CONDITIONS, model=MODEL, data=DATA)
    (root / "mine.py").write_text(PLUGIN)
    arguments = ["--cache", root / "cache", "--plugin", root / "mine.py", "--out", root / "out"]
    registry.all_decoders()
    with mock.patch.dict(registry._REGISTERED):
        result = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.stdout == f"{root / 'out/index.html'}\n"
    assert "Drawing figures" in result.stderr
    return root
