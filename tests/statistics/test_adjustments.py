"""Each of these fails without the adjustment that it names."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import whatmatters as wm
from benchmarks import real_rows, surrogate
from whatmatters.statistics.intervals import Estimate
from whatmatters.statistics.moments import of_means
from whatmatters.statistics.regression import Regression


def test_more_skew_than_the_sample_shows_covers_a_long_tail():
    rises, truth = np.random.default_rng(0).lognormal(0, 1.5, (20_000, 30)), np.exp(1.5**2 / 2)
    moments = of_means(rises.T, np.ones(30), np.arange(30))
    low, high = Estimate.of(moments).interval()
    assert np.mean((low <= truth) & (truth <= high)) > 0.95


@pytest.mark.slow
def test_folds_that_train_each_other_double_the_variance_of_noise():
    groups, found = {f"g{k}": [f"x{j}" for j in range(k, 80, 4)] for k in range(4)}, []
    for rng in map(np.random.default_rng, range(100)):
        ex = wm.cross_explain(
            Ridge(1e4), rng.normal(size=(300, 80)), rng.normal(size=300), cluster=False
        )
        found += [*ex.permutation_importance(groups=groups).table["p_value"]]
    assert np.mean(np.array(found) < 0.05) < 0.07


def test_they_do_so_in_the_regression_too():
    fold, own = np.arange(200) % 5, []
    for rng in map(np.random.default_rng, range(600)):
        shapes, y = rng.normal(size=(30, 200)), rng.normal(size=(1, 200))
        effect = y @ (shapes.T @ shapes * (fold[:, None] != fold))
        found = Regression(rng.normal(size=(1, 200)), (), y).test([0], effect)
        if found.p_additive < 1:
            own.append(0.1 / (1 / found.p_value - 1 / found.p_additive))  # it has a weight of 0.1
    assert np.mean(np.array(own) < 0.01) <= 0.01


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
