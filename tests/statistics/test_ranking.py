"""The losses that come from a model's objective, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from whatmatters.kernels.ranking import rising_order
from whatmatters.models.predictor import (
    LIFETIME,
    RISK,
    Objective,
    of_power,
    of_quantiles,
    regressor,
)
from whatmatters.statistics.catalogue import as_loss


def loss_of(name, objective=None, n_targets=1):
    predictor = replace(regressor(None, None, [""] * n_targets), objective=objective or Objective())
    return as_loss(name, predictor, None)


def by_pairs(time, event, score, weight):
    outlives = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    pairs = np.outer(weight * event, weight) * outlives
    return (pairs * ((score[:, None] < score) + (score[:, None] == score) / 2)).sum() / pairs.sum()


@pytest.mark.parametrize("seed", range(5))
def test_concordance_counts_the_pairs_whose_order_is_known(seed):
    rng = np.random.default_rng(seed)
    time, event = rng.integers(12, size=60).astype(float), rng.random(60) < 0.7
    score, weight = rng.integers(3 + 40 * seed, size=60) + time, rng.random(60)
    y, wanted = np.where(event, time, -time)[None], by_pairs(time, event, score, weight)
    for objective, given in (LIFETIME, score), (RISK, -score):
        found = loss_of("concordance", objective).value(y, weight, given[None, None])
        assert 1 - found[0] == pytest.approx(wanted)
    plain = loss_of("concordance").value(time[None] - 5, weight, score[None, None])
    assert 1 - plain[0] == pytest.approx(by_pairs(time, np.ones(60, bool), score, weight))


def test_the_influences_of_concordance_are_the_jackknifes():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=(1, 80)) * rng.choice([1, 1, -1], 80)
    score, loss = (np.abs(y) + rng.normal(size=80))[None], loss_of("concordance", LIFETIME)
    without = np.array([loss.value(y, 1 - own, score)[0] for own in np.eye(80)])
    pseudo = loss.measure(y, score, np.ones(80), True)[0]
    np.testing.assert_allclose(pseudo - pseudo.mean(), 80 * (without.mean() - without), atol=1e-9)


def test_ndcg_is_scikit_learns_in_each_cluster():
    rng = np.random.default_rng(0)
    query = rng.permutation(np.repeat(np.arange(12), np.arange(12) + 8))
    y, score = rng.integers(4, size=len(query)) * 1.0, rng.integers(6, size=len(query)) * 1.0
    wanted = np.mean([metrics.ndcg_score([y[query == q]], [score[query == q]]) for q in range(12)])
    given = y[None], score[None, None], np.ones(len(y))
    for by_row in False, True:
        found = loss_of("ndcg").within(7 * query).measure(*given, by_row)
        assert 1 - found.mean() == pytest.approx(wanted)
    with pytest.raises(ValueError, match="cluster="):
        loss_of("ndcg").within(None)


@pytest.mark.parametrize("power", [1, 1.2, 1.9, 2, 3])
def test_tweedie_deviance_is_scikit_learns(power):
    y, guess, weight = np.random.default_rng(0).exponential(size=(3, 50))
    y[:10] *= power >= 2
    found = loss_of("tweedie_deviance", of_power(power)).value(y[None], weight, guess[None, None])
    wanted = metrics.mean_tweedie_deviance(y, guess, sample_weight=weight, power=power)
    assert found[0] == pytest.approx(wanted)


def test_each_quantile_has_its_own_pinball_loss_and_constant():
    y, *guess = np.random.default_rng(0).normal(size=(3, 101))
    loss, both = loss_of("pinball", of_quantiles(0.1, 0.8), 2), np.array([y, y])
    each = [
        metrics.mean_pinball_loss(y, g, alpha=a) for g, a in zip(guess, (0.1, 0.8), strict=True)
    ]
    assert loss.value(both, np.ones(101), np.array(guess)[:, None]) == pytest.approx(np.mean(each))
    np.testing.assert_allclose(loss.guess(both, np.ones(101)), np.quantile(y, [0.1, 0.8]))


@pytest.mark.parametrize("spread", [1.0, 1e-9, 1e-13, 0.0])
def test_the_quick_order_is_that_of_a_plain_sort(spread):
    """Close values share their leading bits, so that only the mending tells them apart."""
    rng = np.random.default_rng(0)
    values = rng.choice([-1.0, 0.0, -0.0, 1.0], (3, 5000)) * (1 + spread * rng.random((3, 5000)))
    values[:, :2] = np.inf, -np.inf
    order = rising_order(values)
    assert np.array_equal(np.sort(order), np.tile(np.arange(5000), (3, 1)))
    assert np.array_equal(np.take_along_axis(values, order, 1), np.sort(values))
