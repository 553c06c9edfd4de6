"""Losses that need positive predictions, on a surrogate."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm


def amounts(n_rows, kind="counts"):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 3)), columns=["strong", "weak", "idle"])
    mean = np.exp(1.2 * rows.strong + 0.5 * rows.weak)
    return rows.assign(y=rng.poisson(mean) if kind == "counts" else rng.gamma(3, mean / 3))


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [80, 1500])
@pytest.mark.parametrize(
    ("loss", "kind"),
    [
        ("poisson_deviance", "counts"),
        ("tweedie_deviance", "counts"),
        ("gamma_deviance", "costs"),
        ("squared_log_error", "counts"),
        ("neg_root_mean_squared_log_error", "costs"),
    ],
)
def test_a_table_ranks_as_its_true_means_do(loss, kind, n_rows):
    rows = amounts(n_rows, kind)
    X, y = rows.drop(columns="y"), rows["y"]
    truth = wm.explain(lambda X: np.exp(1.2 * X.strong + 0.5 * X.weak), X, y, loss=loss)
    ex = wm.analyze(rows, "y", loss=loss)
    found, expected = (one.permutation_importance().table for one in (ex, truth))
    assert list(found["feature"]) == ["strong", "weak", "idle"]
    assert found["verdict"][0] == "matters" != found["verdict"][2]
    leeway = 0.1 if n_rows > 100 else 0.2
    assert found["share"][0] == pytest.approx(expected["share"][0], abs=leeway)
    assert ex.fit.score == pytest.approx(truth.fit.score, abs=leeway)


@pytest.mark.slow
def test_the_loss_may_be_named_in_the_call_and_the_counts_may_be_few():
    rows = amounts(600)
    found = wm.analyze(rows, "y", transform=None).permutation_importance(loss="poisson_deviance")
    assert list(found.top(2)) == ["strong", "weak"]
    few = wm.analyze(rows.assign(y=rows["y"].clip(upper=3)), "y", loss="poisson_deviance")
    assert list(few.drop_column_importance().top(2)) == ["strong", "weak"]


def test_eight_runs_of_counts_are_judged_by_their_own_least_squares():
    runs = pd.DataFrame(product([0, 1], repeat=3), columns=["a", "b", "c"])
    ex = wm.analyze(runs.assign(y=[0, 0, 3, 2, 19, 21, 25, 24]), "y", loss="poisson_deviance")
    assert list(ex.permutation_importance().top(2)) == ["a", "b"] and ex.fit.score > 0.8


def test_log_loss_is_finite_where_the_classes_part_cleanly():
    rows = amounts(200)
    ex = wm.analyze(rows.assign(y=rows["strong"] > 0), "y", loss="log_loss")
    assert np.isfinite(ex.permutation_importance().table["high"]).all() and ex.fit.score > 0.7


@pytest.mark.parametrize(
    ("loss", "shift", "message"),
    [("gamma_deviance", 0, "is 0 in .*tweedie"), ("poisson_deviance", -1, "below 0 .*absolute")],
)
def test_a_target_outside_the_loss_is_named(loss, shift, message):
    rows = amounts(200)
    with pytest.raises(ValueError, match=message):
        wm.analyze(rows.assign(y=rows["y"] + shift), "y", loss=loss)
