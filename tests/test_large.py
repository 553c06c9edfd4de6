"""Shapes at the edge of what users bring, against the predict engine."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm

QUIET = {"n_estimators": 3, "n_jobs": 1, "verbose": -1}


def wide(rng):
    X = rng.normal(size=(300, 5000))
    y = X[:, 0] + X[:, 4999]
    return RandomForestRegressor(10, max_features=50, random_state=0).fit(X, y), X, y


def classes(make):
    def build(rng):
        X = rng.normal(size=(2000, 3))
        y = X[:, 0].argsort().argsort() // 20
        return make().fit(X, y), X[:300], y[:300]

    return build


def levels(make):
    def build(rng):
        code = np.arange(20_000) % 10_000
        X = pd.DataFrame({"shop": pd.Categorical(code.astype(str)), "size": rng.random(20_000)})
        y = X["size"] + (code % 7 == 0)
        return make().fit(X, y), X[:10_000], y[:10_000]

    return build


def one_hot():
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    return make_pipeline(encode, RandomForestRegressor(2, max_depth=20, random_state=0))


def deep(rng):
    X = np.vstack([np.eye(200), np.zeros((400, 200))])
    y = X @ (1 + rng.random(200))
    model = DecisionTreeRegressor(random_state=0).fit(X, y)
    assert model.get_depth() == 200
    return model, X, y


CASES = {
    "5,000 features": wide,
    "100 classes, forest": classes(lambda: RandomForestClassifier(3, random_state=0)),
    "100 classes, boosted": classes(lambda: LGBMClassifier(**QUIET)),
    "10,000 levels, native": levels(
        lambda: LGBMRegressor(cat_smooth=1, min_data_per_group=2, min_data_in_bin=1, **QUIET)
    ),
    "10,000 levels, one-hot": levels(one_hot),
    "200 deep": deep,
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_every_main_method_works(case):
    model, X, y = CASES[case](np.random.default_rng(0))
    ex, oracle = (wm.explain(model, X, y, engine=engine) for engine in ("trees", "predict"))
    importance = ex.permutation_importance(n_repeats=2).to_frame()
    top = list(importance["feature"][:2])
    expected = oracle.permutation_importance(n_repeats=2, features=top).to_frame()
    np.testing.assert_allclose(importance["importance"][:2], expected["importance"], atol=1e-9)

    for method in "partial_dependence", "accumulated_local_effects":
        assert getattr(ex, method)().to_frame()["feature"].nunique() == X.shape[1]
        ours, theirs = (getattr(e, method)(top, grid=3).to_frame()["effect"] for e in (ex, oracle))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)

    values, engine = ex.shap(), oracle._source.engine
    raw = engine.predict(oracle._source.data.table, "raw").T
    np.testing.assert_allclose(values.values.sum(axis=1) + values.base_values, raw, atol=1e-8)
