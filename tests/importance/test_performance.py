"""How good a model is: the fit's interval, its segments, and its difference from another's."""

import pickle

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_score
from sklearn.svm import LinearSVC

import whatmatters as wm
from whatmatters.statistics import held_out


def rows(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X["far"] = rng.random(n) < 0.3
    return X, X["a"] + (1 + X["far"]) * rng.normal(size=n)


def line(X):
    return X["a"]


@pytest.mark.parametrize(
    "loss", [None, "absolute_error", "r2", metrics.make_scorer(metrics.explained_variance_score)]
)
def test_the_fits_interval_holds_the_score_on_endless_rows(loss):
    truth = wm.explain(line, *rows(200_000), loss=loss).fit.score
    fits = [wm.explain(line, *rows(200, k), loss=loss, cluster=False).fit for k in range(1, 151)]
    assert 0.9 <= np.mean([fit.low < truth < fit.high for fit in fits]) < 1


@pytest.mark.parametrize("loss", ["brier", "log_loss", "roc_auc", "accuracy", "f1"])
def test_the_interval_of_a_classifiers_fit_holds_too(loss):
    def fit(n, seed):
        rng = np.random.default_rng(seed)
        y = rng.random(n) < expit(2 * (x := rng.normal(size=n)) - 1)
        options = {"loss": loss, "task": "classification", "cluster": False}
        return wm.explain(lambda X: expit(2 * X[:, 0] - 1), x[:, None], y, **options).fit

    truth = fit(100_000, 0).score
    assert np.mean([one.low < truth < one.high for one in map(fit, [300] * 150, range(150))]) >= 0.9


def test_copies_of_a_row_count_once_and_a_draw_of_the_rows_gives_the_same_width(monkeypatch):
    def width(*given, **options):
        fit = wm.explain(line, *given, **options).fit
        return fit.high - fit.low

    X, y = rows(1500)
    copies = X.loc[X.index.repeat(4)], y.loc[y.index.repeat(4)]
    options = [{"cluster": False}, {"cluster": copies[1].index}]
    whole = [width(*copies, **one) for one in options]
    assert_allclose(whole, [width(X, y) / 2, width(X, y)], rtol=0.05)
    assert width(*copies) == pytest.approx(whole[1], rel=0.05)
    monkeypatch.setattr(held_out, "_KEPT_CELLS", 20_000)
    assert_allclose([width(*copies, **one) for one in options], whole, rtol=0.15)


def test_the_interval_outlasts_a_change_to_the_model_and_a_pickle():
    (X, y), slope = rows(), [1.0]
    result = wm.explain(lambda X: slope[0] * X["a"], X, y).partial_dependence("a")
    slope[0], known = 5.0, wm.explain(line, X, y).fit
    fit = pickle.loads(pickle.dumps(result)).fit
    assert (fit.low, fit.high) == (known.low, known.high)


@pytest.mark.parametrize("n", [20, 300])
def test_a_tables_fit_has_an_interval_and_its_segments_a_loss(n):
    X, y = rows(n)
    ex = wm.analyze(X.assign(y=y + 2 * X["a"]), "y")
    assert ex.fit.low < ex.fit.score < ex.fit.high <= 1
    whole = ex.performance().to_frame()
    parts = ex.performance(by="far").to_frame()
    assert parts["n_rows"].tolist() == X["far"].value_counts().sort_index().tolist()
    assert np.average(parts["loss"], weights=parts["n_rows"]) == pytest.approx(whole["loss"][0])
    assert ex.performance(by="fold").to_frame()["n_rows"].sum() == n


def test_each_segment_has_scikit_learns_loss_and_score():
    X, y = rows()
    weight = np.random.default_rng(1).integers(3, size=len(X))
    result = wm.explain(line, X, y, sample_weight=weight).performance(by=X["far"].map(str))
    table = result.to_frame()
    assert list(table) == ["by", "n_rows", "loss", "low", "high", "score"]
    for row in table.itertuples():
        own = X["far"].map(str) == row.by
        given, options = (y[own], X["a"][own]), {"sample_weight": weight[own]}
        assert row.loss == pytest.approx(metrics.mean_squared_error(*given, **options))
        assert row.score == pytest.approx(metrics.r2_score(*given, **options))
        assert row.n_rows == np.count_nonzero(weight[own]) and row.low < row.loss < row.high
    assert table["high"][0] < table["low"][1] and result.plot().has_data()
    plt.close("all")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).to_frame(), table)


@pytest.mark.parametrize("n_parts", [1, 3])
def test_a_dask_frame_gives_the_same_segments(n_parts):
    X, y = rows()
    lazy = wm.explain(line, *(dd.from_pandas(part, n_parts) for part in (X, y)))
    tables = [ex.performance(by="far").to_frame() for ex in (lazy, wm.explain(line, X, y))]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("cv", [KFold(4), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)])
def test_folds_have_the_scores_of_cross_validation(cv):
    X, y = rows()
    ex = wm.cross_explain(Ridge(), X, y, cv=cv)
    scores = ex.performance(by="fold").to_frame()["score"]
    assert_allclose(scores, cross_val_score(Ridge(), X, y, cv=cv))
    assert ex.performance().to_frame()["n_rows"].tolist() == [len(X)]


def test_a_segment_without_a_value_of_the_metric_is_left_empty():
    X, y = rows()
    ex = wm.cross_explain(LogisticRegression(), X, y > 0, loss="roc_auc")
    result = ex.performance(by=np.where(y > 2, "sure", "mixed"))
    assert result.to_frame()["loss"].isna().tolist() == [False, True]
    assert "Not measured for 'sure'" in result.notes[0]


def test_a_model_of_labels_has_its_error_rate_and_no_mistake_is_no_certainty():
    X, y = rows()
    model = LinearSVC().fit(X, y > 0)
    ex = wm.explain(model, X, y > 0)
    assert ex.performance().to_frame()["loss"][0] == pytest.approx(1 - model.score(X, y > 0))
    perfect = wm.explain(model, X, model.predict(X))
    assert perfect.fit.low < perfect.fit.score == 1
    assert perfect.performance().to_frame()["high"][0] == pytest.approx(3 / len(X))


def test_without_the_truth_there_is_no_performance():
    with pytest.raises(wm.Unavailable, match="needs the true values"):
        wm.explain(line, rows()[0]).performance()


def difference(one, other):
    return wm.compare_models({"one": one, "other": other}).fit_differences.iloc[0]


def test_the_same_rows_show_a_difference_that_other_rows_cannot():
    def worse(X):
        return X["a"] + 0.25 * X["b"]

    one, other = (wm.explain(model, *rows(3000)) for model in (line, worse))
    paired = difference(one, other)
    assert list(paired.index) == ["model", "other", "difference", "low", "high", "differs"]
    assert paired["difference"] == pytest.approx(one.fit.score - other.fit.score)
    assert paired["differs"] and paired["low"] > 0 and one.fit.low < other.fit.high
    apart = difference(one, wm.explain(worse, *rows(3000, 1)))
    assert apart["high"] - apart["low"] > 3 * (paired["high"] - paired["low"])
    assert not difference(one, one)["differs"]


def test_equally_good_models_seldom_differ():
    models = [lambda X: X["a"] + 0.5 * X["b"], lambda X: X["a"] - 0.5 * X["b"]]
    found = [difference(*(wm.explain(f, *rows(150, k)) for f in models)) for k in range(80)]
    assert np.mean([one["differs"] for one in found]) <= 0.1
