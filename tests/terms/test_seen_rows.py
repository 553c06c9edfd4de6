"""Rows that the model was fitted on are noticed, and its memory of them is no evidence."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import qmc
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier, XGBRegressor

import whatmatters as wm
from tests.terms.common import CAT, TEST, TRAIN, XGB, X, kinds, ranking
from whatmatters.screening.seen import was_fitted_on
from whatmatters.statistics.association import related

y = X["a"] + np.random.default_rng(5).normal(size=len(X))


@pytest.mark.parametrize("rows", [slice(400), slice(399, 100, -1), slice(200, 600)])
def test_training_rows_are_noticed(rows):
    model = RandomForestRegressor(10, random_state=0).fit(X[:400], y[:400])
    ex = wm.explain(
        model, X[rows].astype("f4"), y[rows], train=(X[:400], y[:400]), out_of_bag=False
    )
    assert "training_rows" in kinds(ex) and "matters" not in set(ranking(ex)["verdict"])


FITTED = [
    (RandomForestRegressor(10, random_state=0), y),
    (RandomForestClassifier(10, random_state=0), y > 0),
    (make_pipeline(StandardScaler(), XGBRegressor(n_estimators=30, n_jobs=1)), 1e3 + y),
    (XGBClassifier(n_estimators=30, n_jobs=1), np.digitize(y, [-1, 1])),
    (LGBMClassifier(verbose=-1, n_jobs=1), np.where(y > 0, "yes", "no")),
    (HistGradientBoostingRegressor(loss="poisson"), np.exp(y / 3).round()),
]

RESAMPLED = [
    (RandomForestClassifier(30, min_samples_leaf=5, class_weight="balanced"), y > 0),
    (GradientBoostingRegressor(subsample=0.8, loss="absolute_error"), y),
    (LGBMRegressor(subsample=0.8, subsample_freq=1, verbose=-1, n_jobs=1), y),
    (XGBClassifier(subsample=0.8, scale_pos_weight=2, n_jobs=1), y > 0),
    (CatBoostRegressor(60, verbose=0, allow_writing_files=False, thread_count=1), y),
]
POINTS = [
    (KNeighborsRegressor(), y),
    (make_pipeline(StandardScaler(), SVC()), y > 0),
    (KernelRidge(kernel="rbf"), y),
    (GaussianProcessRegressor(alpha=0.1, optimizer=None), y),
]


def is_noticed(model, rows, truth):
    return was_fitted_on(
        wm.explain(model, rows, truth, out_of_bag=False)._source.models.scored[0], 0
    )


@pytest.mark.parametrize("engine", ["auto", "predict"])
@pytest.mark.parametrize(("model", "truth"), FITTED)
def test_trees_give_their_training_rows_away(model, truth, engine):
    model = clone(model).fit(X[600:1200], truth[600:1200])
    ex = wm.explain(model, X[1199:599:-1], truth[1199:599:-1], engine=engine, out_of_bag=False)
    found = ranking(ex)
    assert "training_rows" in kinds(ex) and "already seen" in ex.report()._repr_html_()
    assert (found["low"] > 0).all() and found.index[found["verdict"] == "matters"].tolist() == ["a"]


@pytest.mark.parametrize(("model", "truth"), FITTED + RESAMPLED + POINTS)
def test_new_rows_are_never_taken_for_training_rows(model, truth):
    for n_trained in 60, 600:
        fitted = clone(model).fit(X[:n_trained], truth[:n_trained])
        for seed, size in enumerate([12, 20, 30, 45, 60, 100, 600] * 3):
            rows = 600 + np.random.default_rng(seed).permutation(len(X) - 600)[:size]
            assert not is_noticed(fitted, X.iloc[rows], np.asarray(truth)[rows])


@pytest.mark.parametrize("model", [RandomForestRegressor(5, random_state=0), XGBRegressor(**XGB)])
def test_another_run_of_the_same_grid_is_new(model):
    rng = np.random.default_rng(0)
    grid = pd.DataFrame(product(range(24), range(7), range(3)), columns=["hour", "day", "shop"])
    clean = 10 * np.sin(grid["hour"] / 4) + grid["day"] * grid["shop"]
    first, second = (clean + 0.05 * rng.normal(size=len(grid)) for _ in range(2))
    assert "training_rows" not in kinds(wm.explain(model.fit(grid, first), grid, second))


@pytest.mark.parametrize("levels", [1, 3, 10])
def test_rows_that_repeat_by_chance_are_not_training_rows(levels):
    rows, classes = (X * levels / 2).round(), y > 0
    model = LogisticRegression().fit(rows[TRAIN], classes[TRAIN])
    for judged, seen in (TEST, False), (TRAIN, True):
        ex = wm.explain(model, rows[judged], classes[judged], train=(rows[TRAIN], classes[TRAIN]))
        assert ("training_rows" in kinds(ex)) == seen


@pytest.mark.parametrize("given", [slice(600), slice(800), slice(300)])
@pytest.mark.parametrize(("model", "truth"), RESAMPLED + POINTS)
def test_noise_does_not_matter_on_all_or_some_of_the_training_rows(model, truth, given):
    model = clone(model).fit(X[:600], truth[:600])
    ex = wm.explain(model, X[given], truth[given], out_of_bag=False)
    found = ranking(ex)
    assert "training_rows" in kinds(ex)
    assert found.index[found["verdict"] == "matters"].tolist() == ["a"]


@pytest.mark.parametrize("step", [0.1, 0.5])
@pytest.mark.parametrize(("model", "truth"), [RESAMPLED[0], FITTED[4], RESAMPLED[4]])
def test_rounded_rows_are_known_by_the_leaves_counts(model, truth, step):
    rows = (X / step).round() * step
    model = clone(model).fit(rows[:600], truth[:600])
    assert is_noticed(model, rows[:700], truth[:700])
    assert not any(is_noticed(model, rows[600:end], truth[600:end]) for end in (1200, 1500, None))


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_networks_scaler_knows_its_rows():
    model = make_pipeline(StandardScaler(), MLPRegressor(max_iter=5)).fit(X[:600], y[:600])
    assert is_noticed(model, X[:600].iloc[:, ::-1], y[:600])
    assert not is_noticed(model, X[600:1200], y[600:1200])


def sobol(seed):
    return pd.DataFrame(qmc.Sobol(3, seed=seed).random(512), columns=["a", "b", "c"])


def every_other(seed):
    return pd.DataFrame({"a": np.arange(seed, 1200, 2) / 7, "b": np.arange(600) % 24.0})


def same_shops(seed):
    return X[["a"]][:500].assign(b=X["b"].to_numpy()[500 * seed :][:500])


@pytest.mark.parametrize("design", [sobol, every_other, same_shops])
@pytest.mark.parametrize("model", [model for model, truth in RESAMPLED + POINTS if truth is y])
def test_new_rows_that_resemble_the_old_are_new(model, design):
    old, new = design(0), design(1)
    first, second = (np.sin(3 * rows["a"]) + rows["b"] for rows in (old, new))
    assert not is_noticed(clone(model).fit(old, first), new, second)


def test_on_training_rows_a_weak_feature_and_a_pure_interaction_still_matter():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(800, 7)), columns=[*"abcdefg"])
    truth = 6 * rows["a"] + 0.4 * rows["b"] + 1.5 * rows["c"] * rows["d"] + rng.normal(size=800)
    found = ranking(wm.explain(LGBMRegressor(verbose=-1, n_jobs=1).fit(rows, truth), rows, truth))
    assert (found["low"] > 0).all()
    assert set(found.index[found["verdict"] == "matters"]) == {*"abcd"}


@pytest.mark.parametrize(
    ("column", "effect"),
    [
        (X["b"], X["b"] ** 2),
        (X["b"].mask(X["c"] > 0), X["c"] > 0),
        ((X["b"] > 0).astype(str), X["b"] > 0),
        ((X["b"] > 0).astype(str), np.sign(X["b"]) * X["a"]),
    ],
)
def test_a_bend_a_missing_value_a_level_and_a_pair_each_tell_of_the_target(column, effect):
    columns = {0: X["a"], 1: column}
    assert 1 in related(columns, [y + effect], 10) and related(columns, [y], 10) == {0}


def test_idle_columns_are_seldom_related_even_where_the_noise_varies():
    draws, n_false = np.random.default_rng(0), 0
    for _ in range(60):
        rows = pd.DataFrame(draws.normal(size=(300, 8)))
        rows[7] = pd.Categorical(draws.zipf(2, 300))
        truth = rows[0] + rows[0] * rows[1] + np.exp(rows[0]) * draws.normal(size=300)
        n_false += len(related(dict(rows.items()), [truth], 8) - {0, 1})
    assert n_false <= 0.02 * 60 * 6


def test_rows_are_noticed_beside_categories_and_dummies():
    rows = X[:1200].assign(shop=np.random.default_rng(0).choice([*"pqrs"], 1200))
    for model, given in [
        (CatBoostRegressor(cat_features=["shop"], **CAT | {"depth": 6}), rows),
        (KNeighborsRegressor(), pd.get_dummies(rows)),
    ]:
        model.fit(given[:600], y[:600])
        assert is_noticed(model, given[:800], y[:800])
        assert not is_noticed(model, given[600:], y[600:1200])
