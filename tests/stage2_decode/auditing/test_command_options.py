from click.testing import CliRunner

from stage2_decode.cli import main


def test_a_second_candidate_does_not_replace_the_first():
    result = CliRunner().invoke(main, ["audit", "--baseline", "a", "--candidate", "b", "--candidate", "c"])
    assert "--candidate is given twice" in result.stderr
