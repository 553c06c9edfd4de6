import numpy as np
import pandas as pd
import pytest
from scipy import stats

import whatmatters as wm
from whatmatters.data.curves import Curve
from whatmatters.effects.contrasts import contrast
from whatmatters.effects.grids import automatic
from whatmatters.statistics.replicates import Replicates, jackknife_factor

SMOOTH = automatic("x", pd.Series(np.linspace(0, 1, 3000)), 30)
HOURS = automatic("x", pd.Series(np.arange(24).repeat(50)), 30)
LEVELS = automatic("x", pd.Series(list("abcdefghijkl") * 50), 30)


def given(axis, effect):
    return contrast(Curve(axis, np.asarray(effect, float)[None, None], axis.n_rows[None]), 0)


@pytest.mark.parametrize("axis", [SMOOTH, HOURS, LEVELS])
@pytest.mark.parametrize("height", [0, 4])
def test_the_range_of_the_chosen_contrast_seldom_misses_the_truth(axis, height):
    rng, truth, missed, said = np.random.default_rng(0), np.sin(np.linspace(0, 5, len(axis))), 0, 0
    for _ in range(400):
        parts = height * truth + rng.normal(0, 5**0.5, (5, len(axis)))
        effect = parts.mean(axis=0)
        moves = (effect - parts) / 4 * jackknife_factor(5) / 5**0.5
        curve = Curve(axis, effect[None, None], axis.n_rows[None], moves=moves[:, None, None])
        if found := contrast(curve, 0):
            said += 1
            missed += (
                abs(found.change - height * (truth[found.to] - truth[found.start])) > found.margin
            )
    assert missed < 40 and said >= 200 * bool(height)


def test_a_difference_that_all_the_folds_share_is_not_magnified():
    """The folds' slopes are 6 or so, and the whole model's is 7."""
    slopes, keys = np.array([5.9, 6, 6.1, 5.8, 6.2]), np.array([0.0, 1])
    moves, offset = Replicates.jackknife([None] * 5).moves(np.outer(slopes, keys), 7 * keys)
    axis = automatic("x", pd.Series(keys.repeat(50)), 30)
    doubts = {"moves": moves[:, None, None], "offset": offset[None, None]}
    found = contrast(Curve(axis, 7 * keys[None, None], axis.n_rows[None], **doubts), 0)
    assert found.margin == pytest.approx(stats.t.ppf(0.975, 4) * 2 * slopes.std() + 2 * (7 - 6))


@pytest.mark.parametrize(("chance", "margin"), [(1.0, 1 + 0.25 * 8), (0.0, 0)])
def test_made_up_rows_add_their_share_of_the_change_unless_the_model_is_given(chance, margin):
    axis = automatic("x", pd.Series([0.0, 1] * 50), 30)
    moves = np.array([[[[0, chance]]]]) if chance else None
    curve = Curve(axis, np.array([[[8.0, 0]]]), axis.n_rows[None], moves=moves)
    assert contrast(curve, 0, made_up=np.array([0.25, 0.1])).margin == margin
    assert contrast(curve, 0, made_up=np.zeros(2)).margin == chance


def test_a_spike_is_passed_over_for_the_trend():
    found = given(SMOOTH, SMOOTH.keys + 1.2 * (np.arange(30) == 20) - 1.2 * (np.arange(30) == 12))
    assert found.to > 26 and found.start < 3 and found.margin == 0


def test_wiggles_alone_give_no_contrast():
    rng = np.random.default_rng(0)
    assert sum(given(SMOOTH, rng.normal(size=30)) is not None for _ in range(100)) < 10


def test_a_broad_peak_is_told():
    found = given(SMOOTH, -((SMOOTH.keys - 0.4) ** 2))
    assert SMOOTH.keys[found.start] == pytest.approx(0.4, abs=0.05) and found.change < -0.25


def test_a_value_that_hardly_any_row_holds_is_passed_over():
    axis = automatic("x", pd.Series(["a"] * 50 + ["b"] * 40 + ["c"] * 2), 30)
    found = given(axis, [1, 2, 100])
    assert (found.to, found.start) == (1, 0)


def test_a_contrast_of_least_squares_has_its_exact_interval():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"x": [0.0, 1.0] * 10})
    runs["y"] = 3 * runs["x"] + rng.normal(size=20)
    found = contrast(wm.analyze(runs, "y").partial_dependence().curves["x"], 0)
    interval = stats.ttest_ind(runs["y"][1::2], runs["y"][::2]).confidence_interval()
    assert found.change + np.array([-1, 1]) * found.margin == pytest.approx(interval)
