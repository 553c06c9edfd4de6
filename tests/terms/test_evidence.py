"""What is no evidence: training rows, a range never split, a refit's luck, a row against itself."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from xgboost import XGBClassifier, XGBRegressor

import whatmatters as wm
from tests.terms.common import LGBM, TEST, TRAIN, XGB, X, kinds, ranking
from whatmatters.sources.fitted_on import was_fitted_on
from whatmatters.statistics.association import tells_of

rng = np.random.default_rng(5)
y = X["a"] + rng.normal(size=len(X))


@pytest.mark.parametrize("rows", [slice(400), slice(399, 100, -1), slice(200, 600)])
def test_training_rows_are_noticed(rows):
    model = RandomForestRegressor(10, random_state=0).fit(X[:400], y[:400])
    ex = wm.explain(model, X[rows].astype("f4"), y[rows], train=(X[:400], y[:400]))
    assert "training_rows" in kinds(ex) and "matters" not in set(ranking(ex)["verdict"])


FITTED = [
    (RandomForestRegressor(10, random_state=0), y),
    (RandomForestClassifier(10, random_state=0), y > 0),
    (make_pipeline(StandardScaler(), XGBRegressor(n_estimators=30, n_jobs=1)), 1e3 + y),
    (XGBClassifier(n_estimators=30, n_jobs=1), np.digitize(y, [-1, 1])),
    (LGBMClassifier(verbose=-1, n_jobs=1), np.where(y > 0, "yes", "no")),
    (HistGradientBoostingRegressor(loss="poisson"), np.exp(y / 3).round()),
]


@pytest.mark.parametrize("engine", ["auto", "predict"])
@pytest.mark.parametrize(("model", "truth"), FITTED)
def test_trees_give_their_training_rows_away(model, truth, engine):
    model = clone(model).fit(X[600:1200], truth[600:1200])
    ex = wm.explain(model, X[1199:599:-1], truth[1199:599:-1], engine=engine)
    found = ranking(ex)
    assert "training_rows" in kinds(ex) and "already seen" in ex.report()._repr_html_()
    assert (found["low"] > 0).all() and found.index[found["verdict"] == "matters"].tolist() == ["a"]


@pytest.mark.parametrize(("model", "truth"), FITTED)
def test_new_rows_are_never_taken_for_training_rows(model, truth):
    for n_trained in 60, 600:
        fitted = clone(model).fit(X[:n_trained], truth[:n_trained])
        for seed, size in enumerate([12, 20, 30, 45, 60, 100, 600] * 3):
            rows = 600 + np.random.default_rng(seed).permutation(len(X) - 600)[:size]
            source = wm.explain(fitted, X.iloc[rows], np.asarray(truth)[rows])._source
            assert not was_fitted_on(source.scored[0], 0)


@pytest.mark.parametrize("model", [RandomForestRegressor(5, random_state=0), XGBRegressor(**XGB)])
def test_another_run_of_the_same_grid_is_new(model):
    grid = pd.DataFrame(product(range(24), range(7), range(3)), columns=["hour", "day", "shop"])
    clean = 10 * np.sin(grid["hour"] / 4) + grid["day"] * grid["shop"]
    first, second = (clean + 0.05 * rng.normal(size=len(grid)) for _ in range(2))
    assert "training_rows" not in kinds(wm.explain(model.fit(grid, first), grid, second))


@pytest.mark.parametrize(
    ("column", "effect"),
    [
        (X["b"], X["b"] ** 2),
        (X["b"].mask(X["c"] > 0), X["c"] > 0),
        ((X["b"] > 0).astype(str), X["b"] > 0),
    ],
)
def test_a_bend_a_missing_value_and_a_level_each_tell_of_the_target(column, effect):
    assert tells_of(column, y + effect, 10) and not tells_of(column, y, 10)


@pytest.mark.parametrize("levels", [1, 3, 10])
def test_rows_that_repeat_by_chance_are_not_training_rows(levels):
    rows, classes = (X * levels / 2).round(), y > 0
    model = LogisticRegression().fit(rows[TRAIN], classes[TRAIN])
    for judged, seen in (TEST, False), (TRAIN, True):
        ex = wm.explain(model, rows[judged], classes[judged], train=(rows[TRAIN], classes[TRAIN]))
        assert ("training_rows" in kinds(ex)) == seen


@pytest.mark.parametrize("knows_train", [True, False])
@pytest.mark.parametrize(
    "model", [LGBMRegressor(**LGBM), XGBRegressor(**XGB), HistGradientBoostingRegressor(max_iter=9)]
)
def test_a_trend_beyond_the_splits_is_not_unused(model, knows_train):
    rows = X.assign(day=np.arange(len(X)), same=1.0)
    trend = X["a"] + rows["day"] / 500
    train = rows[TRAIN], trend[TRAIN]
    ex = wm.explain(
        model.fit(*train), rows[TEST], trend[TEST], train=train if knows_train else None
    )
    assert ranking(ex)["verdict"][["day", "same"]].tolist() == ["unclear", "unused"]
    assert [f.features for f in ex.findings() if f.kind == "extrapolation"] == [["day"]]


def test_a_feature_that_is_constant_only_here_is_not_unused():
    train = X[TRAIN], y[TRAIN]
    ex = wm.explain(LinearRegression().fit(*train), X[TEST].assign(a=1.0), y[TEST], train=train)
    assert ranking(ex)["verdict"]["a"] == "unclear"


def test_the_background_is_the_training_rows_and_never_the_row_alone():
    model = LogisticRegression().fit(X, X["a"] > 1)
    one = X.nlargest(1, "a")
    values = wm.explain(model, one, train=(X, X["a"] > 1)).shap().values[0, :, 0]
    assert values[0] == pytest.approx(model.coef_[0, 0] * X["a"].max(), rel=0.1)
    with pytest.raises(ValueError, match="background="):
        wm.explain(model, one).shap()


@pytest.mark.slow
def test_a_constant_column_scores_0_in_an_unseeded_refit():
    rows = X.assign(shop=rng.integers(400, size=len(X)).astype(str), same=1.0)
    encode = make_column_transformer((TargetEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encode, LGBMRegressor(**LGBM)).fit(rows[TRAIN], y[TRAIN])
    ex = wm.explain(model, rows[TEST], y[TEST], train=(rows[TRAIN], y[TRAIN]))
    found = ex.drop_column_importance(features=["a", "same"]).to_frame()
    assert found["verdict"].tolist() == ["matters", "unused"] and found["importance"][1] == 0


class Lucky(LinearRegression):
    """Each fit is off by a draw that no setting can seed."""

    draws = np.random.default_rng(0)

    def fit(self, X, y):
        return super().fit(X, y + self.draws.normal(0, 0.4))


def test_the_luck_of_a_refit_is_in_the_interval():
    train, verdicts = (X[TRAIN], y[TRAIN]), []
    for _ in range(12):
        ex = wm.explain(Lucky().fit(*train), X[TEST], y[TEST], train=train, n_jobs=1)
        verdicts += list(ex.drop_column_importance(features=["b", "c"]).to_frame()["verdict"])
    assert verdicts.count("matters") + verdicts.count("harmful") <= 2
