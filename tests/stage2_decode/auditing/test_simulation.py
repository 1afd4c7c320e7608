"""A short run of benchmarks/audit_simulation.py. The bounds allow for the chance error of 60 runs."""

import numpy as np

from benchmarks.audit_simulation import BETTER, World, true_residual
from stage2_decode.auditing.split import Scope
from stage2_decode.auditing.verdict import judge


def test_error_rates_on_pooled_splits():
    truth = true_residual(BETTER, worlds=2)
    assert 0.018 < truth < 0.022
    covered, names = [], []
    for seed in range(60):
        world = World.draw(seed)
        plain = world.plain()
        scope = Scope(world.questions, np.arange(9000), plain.margin, 150)
        better, priors, null = (
            scope.split(plain, decoder) for decoder in (world.rival(BETTER), world.priors(), world.rival())
        )
        for split, true in [(better, truth), (null, 0)]:
            covered.append(split.terms["residual"].low <= true <= split.terms["residual"].high)
        names.append([judge([split])[0].name for split in (better, priors, null)])
    better, priors, null = np.transpose(names)
    assert 0.9 <= np.mean(covered) < 1
    assert np.mean(better == "real") >= 0.9
    assert np.mean(priors == "priors") >= 0.8
    assert "real" not in priors
    assert np.isin(null, ["real", "priors"]).sum() <= 4
