"""What a modeller does with a ranking."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import whatmatters as wm


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 20))).add_prefix("x")
    X["twin"] = X["x0"] + 0.02 * rng.normal(size=2000)
    return X, 2 * X["x0"] + 1.5 * X["x1"] * X["x2"] + 0.4 * X["x3"] + rng.normal(size=2000)


def test_selection_keeps_what_is_needed(rows):
    selection = wm.cross_explain(lightgbm.LGBMRegressor(verbose=-1), *rows).select()
    assert set(selection.kept) - {"x0", "twin"} == {"x1", "x2", "x3"}
    assert len({"x0", "twin"} & set(selection.kept)) == 1
    assert list(selection.path.columns[:4]) == ["n_features", "loss", "low", "high"]


def test_the_selector_is_a_scikit_learn_step(rows):
    check_estimator(wm.sklearn.FeatureSelector(Ridge()))
    pipeline = make_pipeline(wm.sklearn.FeatureSelector(Ridge()), Ridge()).fit(*rows)
    assert "x3" in pipeline[0].get_feature_names_out() and pipeline[0].get_support().sum() <= 4


def test_a_forest_on_its_own_rows_is_judged_out_of_bag(data):
    titanic, rng = pd.read_csv(data / "titanic.csv"), np.random.default_rng(0)
    X = titanic[["Pclass", "SibSp"]].assign(
        male=titanic["Sex"] == "male", random_num=rng.normal(size=891)
    )
    y = titanic["Survived"]
    forest = RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    ex = wm.explain(forest, X, y, loss="brier")
    assert ex.fit.score == pytest.approx(
        1 - np.mean((y - forest.oob_decision_function_[:, 1]) ** 2) / y.var(ddof=0)
    )
    table = ex.permutation_importance().to_frame().set_index("feature")
    assert abs(table.loc["random_num", "importance"]) < 0.15 * table.loc["male", "importance"]


def test_the_fit_has_an_interval_and_two_fits_a_difference(rows):
    X, y = rows
    models = {"line": Ridge(), "trees": lightgbm.LGBMRegressor(verbose=-1)}
    explained = {
        name: wm.explain(m.fit(X[:1000], y[:1000]), X[1000:], y[1000:])
        for name, m in models.items()
    }
    assert explained["line"].fit.low < explained["line"].fit.score < explained["line"].fit.high
    assert wm.compare_models(explained).fit_differences["differs"].all()


def test_where_the_model_fails(rows):
    X, y = rows
    ex = wm.explain(Ridge().fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    table = (
        ex.performance(by=np.where(X["x1"][1000:].abs() > 1, "far", "near"))
        .to_frame()
        .set_index("by")
    )
    assert table.loc["far", "low"] > table.loc["near", "high"]  # in the loss


def test_a_forecast_that_loses_to_the_last_value_is_not_good():
    level = pd.Series(np.random.default_rng(0).normal(1, 1, 500).cumsum())
    X = pd.DataFrame({f"lag{k}": level.shift(k) for k in (1, 2, 12)})[12:]
    forest, line = (
        wm.cross_explain(m, X, level[12:], cv=TimeSeriesSplit(5))
        for m in (RandomForestRegressor(30), Ridge())
    )
    assert forest.fit.grade == "low"
    assert "leak" not in set(line.findings().to_frame()["kind"])
    assert (
        line.permutation_importance().to_frame().set_index("feature").loc["lag1", "verdict"]
        == "matters"
    )


def test_one_rows_reasons_and_what_if(rows):
    X, y = rows
    ex = wm.explain(lightgbm.LGBMRegressor(verbose=-1).fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    assert (ex.shap(X[:5]).reasons(4, direction="up")["contribution"] > 0).all()
    curve = ex.ice("x3", rows=X[:1]).to_frame()
    assert curve["row"].nunique() == 1 and curve["value"].nunique() > 20
