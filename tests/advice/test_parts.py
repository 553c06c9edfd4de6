"""Penalties, zones, and the algebra of the process."""

import sys

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from whatmatters.data.objectives import penalties
from whatmatters.statistics.kriging import Process, gaussian, matern
from whatmatters.statistics.zones import find_zones

RNG = np.random.default_rng(0)
MASSES = 100 + 70 * RNG.random(50)


@pytest.mark.parametrize(
    "bad",
    [
        [1e10] * 5,
        [1e10] * 500,
        [1e10],
        [999] * 2,
        [sys.float_info.max, np.inf, 1e6, 1e6, 1e12],
        [np.finfo("f4").max],
        [2**31 - 1] * 3,
        1e6 + MASSES[:9],
        1e10 * (1 + RNG.random(9)),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_penalties_are_found_on_the_bad_side(bad, sign):
    values, truth = np.append(MASSES, bad), [False] * len(MASSES) + [True] * len(bad)
    for direction in ("minimize" if sign > 0 else "maximize", None):
        assert penalties(sign * values, direction).tolist() == truth


@pytest.mark.parametrize(
    "values",
    [
        np.exp(20 * RNG.random(30)),
        10 ** RNG.uniform(-30, 3, 30),
        1e35 * MASSES,
        np.append(MASSES, [200] * 9),  # a cap
        np.append(MASSES / 1e4, [1] * 9),  # an error rate
        np.append(MASSES, 50 * MASSES),  # another material
        np.repeat([1.0, 10, 100, 1000, 10_000], 5),  # a grid
        np.repeat([0.0, 100], 20),
        np.append(MASSES, [-1e6] * 3),  # on the good side
        np.full(9, 1e10),
        np.zeros(0),
    ],
)
def test_results_are_not_penalties(values):
    assert not penalties(values, "minimize").any()


def test_zones_at_both_ends_and_among_choices():
    points = np.column_stack([RNG.random((300, 2)), RNG.integers(4, size=300)])
    bad = (points[:, 0] < 0.1) | (points[:, 0] > 0.8) | (points[:, 2] == 2)
    zones = find_zones(points, np.array([False, False, True]), bad)
    assert len(zones) == 3 and all(zone.is_certain for zone in zones)
    assert (np.any([zone.holds(points) for zone in zones], axis=0) == bad).mean() > 0.98


def test_chance_seldom_makes_a_zone():
    rng, is_choice = np.random.default_rng(1), np.array([False] * 4 + [True])
    draws = [(rng.random((60, 5)), rng.random(60) < rng.uniform(0.05, 0.9)) for _ in range(300)]
    for points, _ in draws:
        points[:, 4] = np.floor(5 * points[:, 4])
    assert np.mean([bool(find_zones(points, is_choice, bad)) for points, bad in draws]) <= 0.02


@pytest.mark.parametrize("shape", [matern, gaussian])
@pytest.mark.parametrize("own_mean", [False, True])
def test_the_likelihoods_gradient_is_its_slope(shape, own_mean):
    problem = RNG.random((25, 4)), np.array([0, 1, 1, 2]), 3 + RNG.normal(size=25)
    settings = np.array([-1, 0.3, 0, -2])

    def objective(settings):
        return Process(*problem, settings, shape, own_mean=own_mean).objective()

    slope = approx_fprime(settings, lambda x: objective(x)[0], 1e-6)
    np.testing.assert_allclose(objective(settings)[1], slope, atol=1e-3)
