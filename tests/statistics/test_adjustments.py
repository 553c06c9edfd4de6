"""Each of these fails without the adjustment that it names."""

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from benchmarks import real_rows, surrogate
from whatmatters.statistics.moments import of_rises
from whatmatters.statistics.verdicts import Estimate


def test_more_skew_and_fewer_degrees_of_freedom_cover_a_long_tail():
    rises = np.random.default_rng(0).normal(size=(20_000, 100)) ** 4
    moments = of_rises(rises, np.arange(100), 0, 1, np.ones(len(rises), bool))
    low, high = Estimate.of(moments).interval()
    assert np.mean((low <= 3) & (high >= 3)) > 0.94


@pytest.mark.slow
def test_the_upper_end_allows_for_what_the_surrogate_missed():
    problem = "Steps and a ripple"
    truth = surrogate.true_importance(*surrogate.PROBLEMS[problem][:2])
    assert np.mean([surrogate.held(problem, truth, 1100, seed)[0] for seed in range(20)]) > 0.88


@pytest.mark.slow
def test_the_bands_of_a_series_allow_for_neighbouring_blocks():
    held = []
    for seed in range(40):
        draw = real_rows.series(np.random.default_rng(seed), 600, 0.9)
        held.append(real_rows.coverage(*real_rows.verdicts(draw, True), draw.frame)[1])
    assert np.mean(held) > 0.9


@pytest.mark.parametrize("classes", [False, True])
def test_a_verdict_and_its_interval_agree(classes):
    for rng in map(np.random.default_rng, range(5)):
        rows = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x")
        y = rows @ 0.6 ** np.arange(8) + rng.normal(size=200)
        found = (
            wm.analyze(rows.assign(y=y > 0 if classes else y), "y").permutation_importance().table
        )
        assert found["low"].gt(0).equals(found["verdict"] == "matters")
        assert found["importance"].between(found["low"], found["high"]).all()
