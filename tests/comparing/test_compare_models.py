"""Models side by side, against plain computations."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor, Ridge
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from whatmatters.statistics.intervals import Estimate
from whatmatters.statistics.moments import of_means


def rows(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    return X, 2 * X["a"] + X["b"] + rng.normal(size=n_rows)


X, y = rows(0)


def line(*slopes):
    return lambda frame: frame.to_numpy() @ slopes


def compared(first=(2, 1, 0), second=(1.9, 1, 0), **options):
    one, two = wm.explain(line(*first), X, y), wm.explain(line(*second), X, y, **options)
    return wm.compare_models({"one": one, "two": two})


def difference(result, feature="a"):
    return result.differences.set_index("feature").loc[feature]


@pytest.mark.slow
def test_the_table_holds_each_models_own_importances():
    models = {
        "fitted": wm.explain(Ridge().fit(*rows(1)), X, y),
        "folds": wm.cross_explain(Ridge(), X, y),
        "table": wm.analyze(X.assign(y=y), "y"),
    }
    result, columns = wm.compare_models(models), ["importance", "low", "high"]
    table = result.to_frame().set_index(["model", "feature"])
    assert list(result.to_frame())[:5] == ["feature", "model", *columns]
    for name, ex in models.items():
        own = ex.permutation_importance().to_frame().set_index("feature")
        np.testing.assert_allclose(table.loc[name].loc[own.index, columns], own[columns])
    assert len(result.differences) == 9 and result.differences["paired"].all()
    for row in result.differences.itertuples():
        one, other = (table["importance"][name, row.feature] for name in (row.model, row.other))
        assert row.difference == pytest.approx(one - other) and row.low < row.difference < row.high
    assert list(result.top(1)) == ["a"] and set(result.top(1).differences["feature"]) == {"a"}


def test_a_paired_interval_is_that_of_the_rows_own_differences():
    few, truth = rows(2, 11)  # so that ten donors are all the other rows
    a, rest, rises = few["a"].to_numpy(), (truth - few["b"]).to_numpy(), []
    for slope in 2, 1.5:
        rises.append(np.subtract.outer(rest, slope * a) ** 2 - (rest - slope * a)[:, None] ** 2)
    each = rises[0] - rises[1]  # by recipient and donor
    mean = each.sum() / 110
    in_both_roles = (each.sum(axis=0) + each.sum(axis=1)) / 10 - mean
    plain = of_means(in_both_roles[:, None], np.ones(11), np.arange(11))
    models = {slope: wm.explain(line(slope, 1, 0), few, truth) for slope in (2, 1.5)}
    found = difference(wm.compare_models(models))[["difference", "low", "high"]]
    assert found.tolist() == pytest.approx([mean, *np.ravel(Estimate.of(plain).interval())])


def test_pairing_shows_a_difference_that_the_own_intervals_hide():
    result = compared()
    own = result["a"].to_frame()
    assert own["low"].max() < own["high"].min()
    assert difference(result)["differs"] and difference(result)["low"] > 0
    assert "'one' leans on a more than 'two'" in repr(result)
    assert "'two' leans on a more than 'one'" in repr(compared((1.9, 1, 0), (2, 1, 0)))


@pytest.mark.parametrize("loss", [None, "r2", "neg_median_absolute_error"])
def test_a_model_does_not_differ_from_itself_whatever_the_seed(loss):
    models = {seed: wm.explain(line(2, 1, 0), X, y, random_state=seed) for seed in (0, 1)}
    found = wm.compare_models(models, loss=loss).differences
    assert not found[["difference", "low", "high", "differs"]].to_numpy().any()


@pytest.mark.parametrize("cv", [5, ms.ShuffleSplit(3, random_state=0), ms.LeaveOneOut()], ids=str)
def test_an_estimator_does_not_differ_from_itself_over_the_same_splits(cv):
    models = {name: wm.cross_explain(Ridge(), X[:40], y[:40], cv=cv) for name in "pq"}
    assert not wm.compare_models(models).differences[["low", "high"]].to_numpy().any()


def test_other_rows_are_unpaired():
    models = {"old": wm.explain(line(2, 1, 0), X, y), "new": wm.explain(line(2, 1, 0), *rows(5))}
    result = wm.compare_models(models)
    old, new = (row for _, row in result["a"].to_frame().iterrows())
    found = difference(result)
    margin = np.hypot(old["high"] - old["importance"], new["importance"] - new["low"])
    assert not found["paired"] and found["high"] - found["difference"] == pytest.approx(margin)


def test_copies_of_rows_in_clusters_do_not_narrow_a_difference():
    index = np.tile(np.arange(len(X)), 4)
    copies = X.iloc[index].reset_index(drop=True), y.to_numpy()[index]
    models = {s: wm.explain(line(s, 1, 0), *copies, cluster=index) for s in (2, 1.9)}
    once, often = difference(compared()), difference(wm.compare_models(models))
    assert often["high"] - often["low"] == pytest.approx(once["high"] - once["low"], rel=0.2)


def test_features_may_differ_and_curves_share_a_grid():
    kinds = X.assign(kind=np.where(X["c"] > 0, "p", "q"))
    later = rows(3)[0].assign(kind="q").astype({"kind": "category"})[["kind", "a"]]
    models = {
        "wide": wm.explain(lambda f: 2 * f["a"] + (f["kind"] == "p"), kinds, y),
        "narrow": wm.explain(lambda f: f["a"], later, rows(3)[1]),
    }
    result = wm.compare_models(models)
    assert set(result.differences["feature"]) == {"a", "kind"}
    assert result["b"].to_frame()["model"].tolist() == ["wide"]
    curves = result.partial_dependence().to_frame().set_index(["feature", "model"]).sort_index()
    wide, narrow = curves.loc["a", "wide"], curves.loc["a", "narrow"]
    np.testing.assert_allclose(narrow["effect"], wide["value"].astype(float))
    np.testing.assert_allclose(
        wide["effect"], models["wide"].partial_dependence("a").table["effect"]
    )
    assert curves.loc[[("kind", "narrow")], "value"].tolist() == ["q"]


def test_models_with_losses_of_their_own_are_judged_by_one():
    counts = np.random.default_rng(0).poisson(np.exp(X["a"] / 2))
    models = {
        type(m).__name__: wm.cross_explain(m, X, counts)
        for m in (PoissonRegressor(alpha=0), Ridge())
    }
    result = wm.compare_models(models)
    own = models["PoissonRegressor"].permutation_importance(loss="squared_error").table
    assert result.loss == "squared_error" and "losses differ" in result.notes[0]
    assert result.table["importance"][0] == pytest.approx(own["importance"][0])
    assert models["PoissonRegressor"].permutation_importance().loss == "poisson_deviance"
    labels = {
        i: wm.cross_explain(m, X, y > 0) for i, m in enumerate([LogisticRegression(), LinearSVC()])
    }
    assert wm.compare_models(labels).loss == "error_rate"
    with pytest.raises(ValueError, match="does not suit '1'"):
        wm.compare_models(labels, loss="log_loss")


def test_what_cannot_be_compared_is_refused():
    ex, classes = wm.explain(line(2, 1, 0), X, y), wm.cross_explain(LogisticRegression(), X, y > 0)
    quantiles = {q: wm.explain(QuantileRegressor(quantile=q).fit(X, y), X, y) for q in (0.1, 0.9)}
    for models, options, message in [
        ([ex, ex], {}, "takes {name: explanation}"),
        ({"a": ex}, {}, "from 2 to 30"),
        ({"a": ex, "b": wm.explain(line(2, 1, 0), X)}, {}, "Pass y for 'b'"),
        ({"a": ex, "b": classes}, {}, "predicts a number, but 'b' predicts the classes"),
        (quantiles, {"loss": "pinball"}, "different quantiles"),
    ]:
        with pytest.raises((TypeError, ValueError), match=re.escape(message)):
            wm.compare_models(models, **options)


@pytest.mark.slow
def test_the_charts_and_the_page_speak_of_models(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    tree, name = DecisionTreeRegressor(max_depth=3), "<i>$tree$"
    models = {
        "line": wm.explain(line(2, 1, 0), X, y),
        name: wm.cross_explain(tree, X[["a", "c"]], y),
    }
    result = pickle.loads(
        pickle.dumps(wm.compare_models({name: models[name], "again": models[name]}))
    )
    assert list(result) == ["a", "c"]
    result = wm.compare_models(models)
    for axes in result.plot(), result.partial_dependence("a").plot():
        assert axes.get_legend().get_texts()[0].get_text().strip() == "line"
    page = wm.report(result, tmp_path / "page.html").read_text()
    assert page == result.report().html
    words = re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", page)
    assert "models" in words and "target" not in words and "surrogate" not in words
    assert name not in page and "not among its features" in words
