"""An explanation is of the model as it was, wherever and whenever the work is done."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whatmatters as wm
from tests import zoo
from whatmatters.data.table import as_table
from whatmatters.engines import threads
from whatmatters.engines.base import TotalsRequest
from whatmatters.models.adapters.snapshot import ModelSnapshot

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (300, 3)), columns=["signal", "a", "b"])
Y, OTHER = 3 * X["signal"] + X["a"], 5 * X["b"]


class Own(RandomForestRegressor):
    pass


class OwnScaler(StandardScaler):
    pass


def forest(kind=RandomForestRegressor):
    return kind(5, max_depth=4, random_state=0)


def one_column():
    step = make_column_transformer((OwnScaler(), ["signal"]), remainder="passthrough")
    return make_pipeline(step, forest())


def refit(model):
    model.fit(X, OTHER)


def answers(ex):
    found = [ex.partial_dependence("a").to_frame()["effect"]]
    found.append(ex.permutation_importance().to_frame()["importance"])
    if ex.engine == "trees":
        found += [ex.impurity_importance().to_frame()["importance"], ex.shap().values.ravel()]
    return np.concatenate(found)


CHANGES = {
    "refit": (forest, refit),
    "warm start": (forest, lambda m: refit(m.set_params(warm_start=True, n_estimators=9))),
    "learning rate": (
        lambda: GradientBoostingRegressor(n_estimators=5),
        lambda m: m.set_params(learning_rate=1.0),
    ),
    "more rounds": (
        lambda: HistGradientBoostingRegressor(max_iter=3),
        lambda m: refit(m.set_params(warm_start=True, max_iter=6)),
    ),
    "partial fit": (SGDRegressor, lambda m: m.partial_fit(X, OTHER)),
    "step": (lambda: make_pipeline(StandardScaler(), forest()), lambda m: m[0].partial_fit(X * 9)),
    "xgboost": (lambda: zoo._need("xgboost").XGBRegressor(n_estimators=5), refit),
    "lightgbm": (lambda: zoo._need("lightgbm").LGBMRegressor(n_estimators=5, verbose=-1), refit),
}


def made(make):
    try:
        return make().fit(X, Y)
    except zoo.Unavailable as why:
        pytest.skip(str(why))


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("engine", ["auto", "predict"])
@pytest.mark.slow
def test_a_later_change_to_an_estimator_changes_no_answer(name, engine):
    make, change = CHANGES[name]
    model = made(make)
    expected = answers(wm.explain(model, X, Y, engine=engine))
    ex, before = wm.explain(model, X, Y, engine=engine), model.predict(X)
    change(model)
    assert not np.allclose(model.predict(X), before)
    np.testing.assert_array_equal(answers(ex), expected)


def shared(name):
    """A model that is not copied, and a way to change it."""
    if name == "booster":
        xgboost = pytest.importorskip("xgboost")
        booster = xgboost.train({}, xgboost.DMatrix(X, Y), 3)
        return booster, lambda: booster.update(xgboost.DMatrix(X, OTHER), 3)
    if name == "step":
        model = one_column().fit(X, Y)
        return model, lambda: model[0].transformers_[0][1].fit(X[["signal"]] * 9)
    make = {"subclass": lambda: forest(Own), "catboost": lambda: zoo._cr()()}.get(name, forest)
    model = made(make)
    given = {"function": lambda rows: model.predict(rows), "method": model.predict}.get(name, model)
    return given, lambda: refit(model)


@pytest.mark.parametrize("name", ["booster", "catboost", "step", "subclass", "function", "method"])
def test_a_change_to_what_cannot_be_copied_is_named(name):
    model, change = shared(name)
    expected = answers(wm.explain(model, X, Y))
    default, calling = (wm.explain(model, X, Y, engine=e) for e in ("auto", "predict"))
    change()
    with pytest.raises(RuntimeError, match="model has changed"):
        answers(calling)
    if name in ("booster", "catboost", "step"):  # whose trees are read already
        np.testing.assert_array_equal(answers(default), expected)


@pytest.mark.parametrize("kind", [RandomForestRegressor, Own])
def test_refits_use_the_settings_that_the_model_had(kind):
    model = forest(kind).fit(X, Y)
    first, second = (wm.explain(model, X, Y, train=(X, Y)) for _ in range(2))
    expected = first.drop_column_importance().to_frame()
    model.set_params(max_depth=1)
    pd.testing.assert_frame_equal(second.drop_column_importance().to_frame(), expected)


def test_a_noisy_function_is_not_taken_for_a_changed_one():
    rng = np.random.default_rng(0)
    ex = wm.explain(lambda rows: 3 * rows["signal"] + rng.normal(size=len(rows)), X, Y)
    assert ex.permutation_importance().to_frame()["feature"][0] == "signal"


def test_the_copy_of_a_forest_shares_its_trees():
    model = RandomForestRegressor(50).fit(X, Y)
    tracemalloc.start()
    copy = ModelSnapshot(model)
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < len(pickle.dumps(model)) / 50 and not copy.may_change


def test_a_step_that_works_in_place_leaves_the_rows_alone():
    rows = X.to_numpy().copy()
    model = make_pipeline(StandardScaler(copy=False), forest()).fit(rows.copy(), Y)
    assert wm.explain(model, rows, Y, engine="trees").fit.grade == "good"
    assert np.array_equal(rows, X) and model[0].copy is False


@pytest.mark.parametrize("make", [forest, one_column, SGDRegressor, lambda: forest(Own)])
def test_an_engine_pickles_after_use(make):
    engine, table = wm.explain(make().fit(X, Y), X)._source.engine, as_table(X)
    request = TotalsRequest(table, None, table, "response").of([[0], [2]])
    expected = engine.totals(request)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine)).totals(request), expected)


@pytest.mark.parametrize("engine", ["trees", "predict"])
def test_scikit_learns_settings_travel_with_the_engine(engine):
    with sklearn.config_context(transform_output="pandas"):
        pick = make_column_transformer(("passthrough", ["signal", "a"]))
        model = make_pipeline(StandardScaler(), pick, forest()).fit(X, Y)
        sent = pickle.dumps(wm.explain(model, X, engine=engine)._source.engine)
        expected = model.predict(X)
    np.testing.assert_allclose(pickle.loads(sent).predict(as_table(X), "response")[0], expected)


def test_scikit_learns_settings_reach_the_threads():
    def look(_):
        return threading.current_thread(), sklearn.get_config()["enable_metadata_routing"]

    with sklearn.config_context(enable_metadata_routing=True):
        for thread, routing in threads.run(look, range(4), 2, ""):
            assert routing and thread is not threading.current_thread()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("library", ["xgboost.dask.DaskXGB", "lightgbm.dask.DaskLGBM"])
def test_a_booster_trained_on_dask_is_explained_without_its_cluster(library):
    module, _, prefix = library.rpartition(".")
    distributed, frames = map(pytest.importorskip, ("distributed", "dask.dataframe"))
    module, fitted = pytest.importorskip(module), []
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.Client(n_workers=1, threads_per_worker=1, **local) as client:
        for task, y in ("Regressor", Y), ("Classifier", (Y > 20).astype(int)):
            model = getattr(module, prefix + task)(n_estimators=20)
            model.client = client
            rows, truth = (frames.from_pandas(each, npartitions=2) for each in (X, y))
            fitted.append((model, y, np.ravel(model.fit(rows, truth).predict(rows).compute())))
    for model, y, expected in fitted:
        ex = wm.explain(model, X, y, train=(X, y), engine="trees")
        engine = pickle.loads(pickle.dumps(ex._source.engine))
        scale = "label" if engine.predictor.is_classifier else "response"
        np.testing.assert_allclose(engine.predict(as_table(X), scale)[0], expected, rtol=1e-5)
        for result in ex.permutation_importance(), ex.drop_column_importance():
            assert result.to_frame()["feature"][0] == "signal"
