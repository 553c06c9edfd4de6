import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

import whatmatters as wm
from whatmatters.diagnostics.evidence import WEAK, pairs


def related_counts(n_rows=3000):
    rng = np.random.default_rng(0)
    busy = rng.normal(size=(n_rows, 1))
    return pd.DataFrame(np.exp(0.7 * busy + rng.normal(0, 0.3, (n_rows, 2))), columns=["a", "b"])


def test_a_sum_that_breaks_only_where_there_are_no_rows_is_no_interaction():
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, [10, 1], (500, 2)), columns=["a", "b"])
    X["b"] += X["a"]
    ex = wm.explain(lambda X: X["a"] + X["b"] + (X["b"] - X["a"]).abs().clip(1) ** 2, X)
    assert ex.interactions().table["h2"][0] > 0.1
    assert (pairs(ex._source)["share"] < 1e-3).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_sum_that_trees_have_learnt_is_no_interaction_whatever_their_link(loss):
    X = related_counts()
    y = X["a"] + X["b"]
    model = HistGradientBoostingRegressor(loss=loss).fit(X[500:], y[500:])
    ex = wm.explain(model, X[:500], y[:500])
    assert pairs(ex._source)["share"].item() < WEAK


def test_a_product_of_independent_features_keeps_its_share():
    X = pd.DataFrame([(a, b) for a in (-1, 1) for b in (-1, 1)] * 10, columns=["a", "b"])
    ex = wm.explain(lambda X: X["a"] + X["b"] + X["a"] * X["b"], X)
    assert pairs(ex._source)["share"].item() == pytest.approx(1 / 3)
