import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whatmatters as wm
from whatmatters.refits import refit_all

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 3)), columns=["a", "b", "inert"])
y = 2 * X["a"].to_numpy() + X["b"].to_numpy() + 0.3 * rng.normal(size=400)
COLOUR = rng.choice(["red", "green", "blue"], 400)


def explain(model, X, y, **options):
    train = X[:200], y[:200]
    return wm.explain(clone(model).fit(*train), X[200:], y[200:], train=train, n_jobs=1, **options)


def column(result, name="importance"):
    return result.to_frame().set_index("feature")[name].sort_index()


def error(model, X, y, weight=None):
    residual = clone(model).fit(X[:200], y[:200]).predict(X[200:]) - y[200:]
    return np.average(residual**2, weights=weight)


def pipeline(numbers):
    steps = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(), ["colour"]))
    return make_pipeline(steps, LinearRegression())


@pytest.mark.parametrize("kind", [pd.DataFrame.copy, np.array, pl.from_pandas, sparse.csr_matrix])
def test_drop_column_is_its_definition(kind):
    model, weight = RandomForestRegressor(5, random_state=0), np.arange(200.0)
    ours = explain(model, kind(X), y, sample_weight=weight).drop_column_importance()
    full = error(model, kind(X), y, weight)
    expected = [error(model, kind(X.drop(columns=name)), y, weight) - full for name in X]
    np.testing.assert_allclose(column(ours), expected, atol=1e-9)
    assert "std" not in ours.to_frame()


def test_a_pipeline_that_names_its_columns_loses_them_too():
    frame, truth = X.assign(colour=COLOUR), y + 2 * (COLOUR == "red")
    ex = explain(pipeline(list(X)), frame, truth)
    before = joblib.hash(ex._source.engine.predictor.model)
    result, full = ex.drop_column_importance(), error(pipeline(list(X)), frame, truth)
    assert column(result)["a"] == pytest.approx(
        error(pipeline(["b", "inert"]), frame, truth) - full
    )
    assert column(result)["colour"] == pytest.approx(error(LinearRegression(), X, truth) - full)
    assert column(result, "verdict").eq("matters").tolist() == [True, True, True, False]
    assert joblib.hash(ex._source.engine.predictor.model) == before


def test_a_scorer_of_ranks_and_labels_as_text():
    labels, model = np.where(y > 0, "up", "down"), RandomForestClassifier(5, random_state=0)

    def auc(X):
        return roc_auc_score(
            labels[200:], clone(model).fit(X[:200], labels[:200]).predict_proba(X[200:])[:, 1]
        )

    result = explain(model, X, labels).drop_column_importance(loss="roc_auc", features="a")
    assert column(result).to_dict() == {"a": pytest.approx(auc(X) - auc(X[["b", "inert"]]))}


def test_copies_are_needed_only_as_a_group():
    ex = wm.analyze(X.assign(copy=X["a"], y=y).head(150), "y")
    single = column(ex.drop_column_importance(), "verdict")
    assert single.index[single == "matters"].tolist() == ["b"]
    grouped = ex.drop_column_importance(groups={"both": ["a", "copy"]}, features="both")
    assert column(grouped)["both"] == pytest.approx(4 * X["a"].head(150).var(), rel=0.2)


def test_dropping_every_column_leaves_the_mean():
    result = explain(LinearRegression(), X[["a"]], y).drop_column_importance()
    constant = np.mean((y[200:] - y[:200].mean()) ** 2)
    assert column(result)["a"] == pytest.approx(constant - error(LinearRegression(), X[["a"]], y))


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.slow
def test_the_backend_changes_nothing_even_for_an_unseeded_model(backend):
    for ex in explain(RandomForestRegressor(3), X, y), wm.analyze(X.assign(y=y > 0), "y", n_jobs=1):
        expected = column(ex.drop_column_importance())
        with joblib.parallel_config(backend, n_jobs=2):
            assert column(ex.drop_column_importance()).equals(expected)


def test_a_frozen_model_is_really_refitted():
    frozen = FrozenEstimator(LinearRegression().fit(X[:200], y[:200]))
    results = (
        explain(model, X, y).drop_column_importance() for model in (frozen, LinearRegression())
    )
    np.testing.assert_allclose(*map(column, results))


@pytest.mark.parametrize("method", ["drop_column_importance", "noise_probe"])
def test_what_cannot_be_refitted_is_refused(method):
    with pytest.raises(ValueError, match="Pass train="):
        getattr(wm.explain(LinearRegression().fit(X, y), X, y), method)()
    with pytest.raises(TypeError, match="scikit-learn's interface"):
        getattr(wm.explain(lambda X: X["a"], X, y, train=(X, y)), method)()


@pytest.mark.parametrize("kind", [pd.DataFrame.copy, np.array, pl.from_pandas, sparse.csr_matrix])
def test_real_features_beat_the_probes(kind):
    ex = explain(RandomForestRegressor(20, random_state=0), kind(X), y)
    table = ex.noise_probe(n_probes=20).to_frame()
    assert table["feature"][table["beats_noise"]].tolist() == list(ex.features[:2])
    assert table["probe"].sum() == 20 and len(table) == 23


def test_probes_reach_the_last_step_of_a_pipeline():
    table = explain(pipeline(list(X)), X.assign(colour=COLOUR), y).noise_probe().to_frame()
    assert (table["importance"][table["probe"]] != 0).all()
    assert table["feature"][:2].tolist() == ["a", "b"]


def test_probes_work_on_a_surrogate_and_take_no_features_name():
    ex = wm.analyze(X.rename(columns={"a": "noise probe 1"}).assign(y=y > 0), "y")
    best = ex.noise_probe().to_frame().iloc[0]
    assert (best["feature"], best["probe"], best["beats_noise"]) == ("noise probe 1", False, True)
    with pytest.raises(ValueError, match="n_probes must be"):
        ex.noise_probe(n_probes=1)


def test_refits_use_as_many_threads_as_were_asked_for():
    together = threading.Barrier(2, timeout=20)
    assert sorted(refit_all(together.wait, [(), ()], 2)) == [0, 1]


def test_refits_keep_scikit_learns_configuration():
    with sklearn.config_context(transform_output="pandas"):
        seen = list(refit_all(sklearn.get_config, [(), (), ()], 2))
    assert {config["transform_output"] for config in seen} == {"pandas"}


def test_the_noise_probe_goes_through_a_resampler():
    pytest.importorskip("imblearn")
    from imblearn.pipeline import make_pipeline
    from imblearn.under_sampling import RandomUnderSampler
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    X = np.random.default_rng(0).normal(size=(600, 2))
    y = X[:, 1] > 1
    for steps in [StandardScaler(), RandomUnderSampler()], [RandomUnderSampler(), StandardScaler()]:
        model = make_pipeline(*steps, LogisticRegression()).fit(X[:300], y[:300])
        ex = wm.explain(model, X[300:], y[300:], train=(X[:300], y[:300]))
        assert ex.noise_probe().to_frame()["feature"][0] == "x1"


def test_a_refit_gets_the_models_own_labels_where_classes_renames_them():
    from xgboost import XGBClassifier

    X = np.random.default_rng(0).normal(size=(400, 2))
    y = (X[:, 1] > 0) * 1
    model, words = XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y), np.array(["stays", "leaves"])
    plain = wm.explain(model, X, y, train=(X, y))
    named = wm.explain(model, X, words[y], train=(X, words[y]), classes=words)
    pd.testing.assert_frame_equal(*(ex.drop_column_importance().table for ex in (named, plain)))
