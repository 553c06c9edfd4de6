"""A forecast is judged fold by fold, and against repeating the last value."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

import whatmatters as wm

CV = TimeSeriesSplit(5)


def lagged(values, lags=(1, 2, 12)):
    y = pd.Series(values)
    return pd.DataFrame({f"lag{k}": y.shift(k) for k in lags})[max(lags) :], y[max(lags) :]


def walk(seed, drift=1.0, n=500):
    return np.random.default_rng(seed).normal(drift, 1, n).cumsum()


def errors(model, X, y, cv=CV):
    """Each fold's held-out rows, and the model's errors in them."""
    for train, test in cv.split(X):
        yield test, y.iloc[test] - model.fit(X.iloc[train], y.iloc[train]).predict(X.iloc[test])


@pytest.mark.parametrize(("loss", "size"), [(None, np.square), ("absolute_error", np.abs)])
def test_the_score_is_the_share_saved_of_the_last_values_loss(loss, size):
    X, y = lagged(walk(0))
    ex = wm.cross_explain(Ridge(), X, y, cv=CV, loss=loss)
    pairs = [(size(own), size((y - X["lag1"]).iloc[t])) for t, own in errors(Ridge(), X, y)]
    assert ex.fit.score == pytest.approx(1 - np.divide(*np.sum(pairs, axis=(0, 2))))
    assert ex.fit.low < ex.fit.score < ex.fit.high and "last value" in str(ex.fit)
    by_fold = ex.performance(by="fold").to_frame()["score"]
    np.testing.assert_allclose(by_fold, [1 - own.sum() / last.sum() for own, last in pairs])


def test_a_drift_between_the_folds_is_not_counted_as_explained():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"t": np.arange(600.0), "x": rng.normal(size=600)})
    y = X["t"] / 100 + rng.normal(size=600)
    fit = wm.cross_explain(Ridge(), X, y, cv=CV).fit
    sums = [(np.sum(e**2), y.iloc[t].var(ddof=0) * len(t)) for t, e in errors(Ridge(), X, y)]
    assert fit.score == pytest.approx(1 - np.divide(*np.sum(sums, axis=0))) and fit.grade == "low"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("drift", [0, 1])
def test_the_first_lag_matters_and_is_no_leak(seed, drift):
    ex = wm.cross_explain(Ridge(), *lagged(walk(seed, drift)), cv=CV)
    first = ex.permutation_importance().to_frame().iloc[0]
    assert (first["feature"], first["verdict"]) == ("lag1", "matters")
    assert "leak" not in ex.findings() and (ex.fit.grade == "low") == (drift == 0)


def test_in_a_growing_series_the_first_lag_matters_and_another_drift_does_not():
    called = []
    for seed in range(15):
        X, y = lagged(np.exp(walk(seed, 0.3) / 40))
        X["drift"] = walk(100 + seed, 0, len(X))
        table = wm.cross_explain(Ridge(1e-6), X, y, cv=CV).permutation_importance().to_frame()
        called.append(table.set_index("feature")["verdict"][["lag1", "drift"]] == "matters")
    assert np.all(called, 0)[0] and np.sum(called, 0)[1] <= 1


def test_without_lags_the_rows_order_gives_the_last_value():
    y = walk(0)
    X = pd.DataFrame({"trend": np.arange(500) + np.random.default_rng(1).normal(size=500)})
    for model in RandomForestRegressor(5), Ridge():
        ex = wm.cross_explain(model, X, y, cv=CV)
        assert ex.fit.grade == "low" and "leak" not in ex.findings()
        assert "does not beat repeating the last value" in ex.findings().to_frame()["message"].sum()


def test_a_forecast_that_is_good_stays_good():
    noise = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=600))
    X, y = lagged(20 * np.sin(np.arange(600) * np.pi / 6) + noise)
    ex = wm.cross_explain(Ridge(), X, y, cv=CV)
    assert ex.fit.grade == "good" and "leak" not in ex.findings()


def test_lags_show_a_forecast_without_any_splitter():
    X, y = lagged(walk(0, 0.1, 3000))
    X["mean"] = y.shift().rolling(3, 1).mean().bfill()
    ex = wm.explain(Ridge().fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    assert ex.fit.grade == "low" and "last value" in ex.fit.measure
    for one in ex, wm.cross_explain(Ridge(), X, y), wm.analyze(X.assign(y=y)[:400], "y"):
        assert "leak" not in one.findings()


@pytest.mark.parametrize("leak", [lambda y: 2 * y + 0.1 * np.sin(y), np.sqrt, pd.Series.diff])
def test_a_true_leak_in_a_series_is_still_found(leak):
    level = pd.Series(walk(0) + 10)
    X, y = lagged(level)
    found = wm.cross_explain(Ridge(), X.assign(leak=leak(level)), y, cv=CV).findings().to_frame()
    assert "leak" in found.query("kind == 'leak'")["features"].iloc[0]


def test_a_table_sorted_by_its_target_is_no_forecast():
    rng = np.random.default_rng(0)
    y = np.sort(rng.poisson(30, 400)).astype(float)
    X = pd.DataFrame({"copy": y, "x": rng.normal(size=400)})
    ex = wm.cross_explain(Ridge(), X, y)
    assert ex.fit.measure == "R²" and "leak" in ex.findings()


def test_a_rare_flag_is_no_lag_of_sorted_classes():
    rng = np.random.default_rng(0)
    y = np.arange(3000) >= 2850
    X = pd.DataFrame({"flag": rng.random(3000) < 0.002, "x": y + rng.normal(size=3000)})
    assert wm.cross_explain(LogisticRegression(), X, y).select().kept == ["x"]


@pytest.mark.parametrize("has_lag", [False, True])
def test_each_unit_of_a_panel_has_its_own_last_value(has_lag):
    levels = pd.DataFrame({k: walk(k, 0, 241) + 20 * k for k in range(5)})
    y, last = (pd.Series(part[1:].to_numpy().ravel()) for part in (levels, levels.shift()))
    X = pd.DataFrame(
        {"shop": y.index % 5, "day": y.index // 5} | ({"lag": last} if has_lag else {})
    )
    ex = wm.cross_explain(Ridge(), X, y, cv=CV, time=X["day"], cluster=X["shop"])
    own, naive = np.sum([(e**2, (y - last)[t] ** 2) for t, e in errors(Ridge(), X, y)], (0, 2))
    assert ex.fit.score == pytest.approx(1 - own / naive)


def test_a_lasting_class_is_set_against_its_last_state():
    state = np.cumsum(np.random.default_rng(0).random(3000) < 0.01) % 2
    ex = wm.cross_explain(LogisticRegression(), *lagged(state, (1, 2)), cv=CV)
    assert ex.fit.grade == "low" and "leak" not in ex.findings()


def test_models_are_compared_against_one_rival():
    X, y = lagged(walk(0))
    X["t"] = np.arange(len(X))
    models = {c: wm.explain(Ridge().fit(X[[c]], y), X[[c]], y) for c in ("lag1", "t")}
    assert models["t"].fit.score > models["lag1"].fit.score
    assert wm.compare_models(models).fit_differences["low"][0] > 0
