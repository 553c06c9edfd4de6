"""The test behind the verdicts of `analyze`, against plain least squares."""

import numpy as np
import pytest
from scipy import stats

from whatmatters.statistics.noise import SharedNoise
from whatmatters.statistics.regression import Regression


def p_values(x, y, nominal=(), **options):
    regression = Regression(np.array(x, float), nominal, np.atleast_2d(y), **options)
    return np.array([regression.test([j]).p_value for j in range(len(x))])


def test_a_flags_test_is_the_robust_t_test():
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random((3, 200)) < 0.3)
    y = 0.6 * x[0] + x[1] + (1 + x[0]) * rng.normal(size=200)
    others = np.c_[np.ones(200), x[1:].T]

    def robust_t_test(n_clipped):
        z, e = (v - others @ np.linalg.lstsq(others, v)[0] for v in (x[0], y))
        e = e.clip(*np.sort(e)[[n_clipped, -1 - n_clipped]])
        z /= np.linalg.norm(z)
        variance = np.sum((z * (e - (z @ e) * z)) ** 2 / (1 - z**2)) * 200 / 196
        return 2 * stats.t.sf(abs(z @ e) / variance**0.5, 1 / np.sum(z**4) - 1)

    expected = 1 / (0.7 / robust_t_test(0) + 0.2 / robust_t_test(3))
    assert p_values(x, y)[0] == pytest.approx(expected)


NULLS = {
    "normal": lambda rng: (rng.normal(size=(4, 150)), rng.normal(size=150)),
    "skewed": lambda rng: (rng.lognormal(size=(4, 150)), rng.lognormal(size=150)),
    "rare": lambda rng: (rng.random((4, 300)) < 0.03, 1.0 * (rng.random(300) < 0.03)),
    "noisy flags": lambda rng: (
        x := rng.random((4, 150)) < 0.03,
        (1 + 3 * x.max(axis=0)) * rng.normal(size=150),
    ),
    "spread": lambda rng: (
        x := rng.normal(size=(4, 2000)),
        np.exp(x[0] / 2) * (rng.exponential(size=2000) - 1),
    ),
    "wide": lambda rng: (rng.normal(size=(70, 60)), rng.normal(size=60)),
}


@pytest.mark.parametrize("case", NULLS)
def test_noise_passes_no_more_often_than_the_level_allows(case):
    n_draws = 10 if case == "wide" else 150
    found = np.hstack([p_values(*NULLS[case](np.random.default_rng(k))) for k in range(n_draws)])
    assert np.mean(found < 0.05) < 0.07 and np.mean(found < 0.005) < 0.01


def test_a_proxy_of_a_bent_effect_adds_nothing_and_the_bend_shows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    found = p_values([x, x**2 + rng.normal(size=2000)], x**2 + 3 * rng.normal(size=2000))
    assert found[0] < 1e-6


def test_two_wild_targets_do_not_hide_an_effect():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 150))
    y = x[0] + rng.normal(size=150) + np.r_[60, 25, np.zeros(148)]
    assert p_values(x, y)[0] < 1e-4 < stats.linregress(x[0], y).pvalue


def test_one_column_in_two_spellings_is_tested_as_one():
    rng = np.random.default_rng(0)
    x, other = rng.lognormal(size=(2, 300))
    found = p_values([x, -np.log(x), other], np.log(x) + rng.normal(size=300))
    assert found[0] == found[1] < 1e-6


@pytest.mark.parametrize("values", [lambda u: u.round(), lambda u: -np.log(u)])
def test_of_a_total_and_its_parts_the_weakest_gives_way(values):
    found = []
    for rng in map(np.random.default_rng, range(100)):
        a, b = values(rng.random((2, 300)))
        found.append(p_values([a + b, a, b], 3 * a + b + rng.normal(size=300)) < 0.05)
    total, first, second = np.mean(found, axis=0)
    assert total == first == 1 and second <= 0.08


def test_a_trait_has_as_many_values_as_there_are_units():
    unit, found = np.arange(400) // 20, []
    for rng in map(np.random.default_rng, range(100)):
        x = [rng.normal(size=20)[unit], rng.normal(size=400)]
        y = rng.normal(size=20)[unit] + 0.4 * x[1] + rng.normal(size=400)
        found.append(p_values(x, y, whiten=SharedNoise(0.5).on(unit), cluster=unit, unit=unit))
    trait, varying = np.mean(np.array(found) < 0.05, axis=0)
    assert trait <= 0.07 and varying > 0.95


def test_a_models_effect_shows_a_pure_interaction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 300))
    effect = x[:1] * x[1]
    found = Regression(x, (), effect + rng.normal(size=300)).test([0], effect, 0 * effect)
    assert found.p_value < 1e-6 and found.p_additive > 0.01
    assert found.slope_error == pytest.approx(300**-0.5, rel=0.25)
