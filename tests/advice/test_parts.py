"""Zones, and the algebra of the process."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from whatmatters.statistics.kriging import Process, gaussian, matern
from whatmatters.statistics.zones import find_zones

RNG = np.random.default_rng(0)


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
