"""What is no evidence: a range never split, a refit's luck, a row against itself."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from xgboost import XGBRegressor

import whatmatters as wm
from tests.terms.common import LGBM, TEST, TRAIN, XGB, X, ranking

rng = np.random.default_rng(5)
y = X["a"] + rng.normal(size=len(X))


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
