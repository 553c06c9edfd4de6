"""Penalties, cliffs and the best rows."""

import sys

import numpy as np
import pandas as pd
import pytest

from whatmatters.data.objectives import best_rows, cliff, penalties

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


def test_a_cliff_needs_enough_scores_below_it():
    scores = np.append(np.linspace(0, 1, 20), np.linspace(3.1, 4, 80))
    assert cliff(scores) == cliff(scores[::-1], 0.2) == 1
    assert cliff(scores, 0.21) == cliff(scores[11:]) == cliff(scores[:0]) == np.inf
    assert cliff(np.minimum(scores, 2.9)) == np.inf


@pytest.mark.parametrize(("size", "count"), [(4, 4), (60, 10), (300, 30)])
def test_the_best_rows_are_a_tenth_or_ten(size, count):
    score = pd.Series([np.nan, *range(size)])
    assert list(best_rows(score)) == list(range(1, count + 1))
