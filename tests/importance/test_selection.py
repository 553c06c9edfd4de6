"""The smallest set of features that predicts as well."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import whatmatters as wm
from whatmatters import progress
from whatmatters.sklearn import FeatureSelector

BOOSTER = LGBMRegressor(n_estimators=60, num_leaves=15, verbose=-1, n_jobs=1)


def table(n=600, p=10, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    return X, 2 * X["x0"] + X["x1"] + rng.normal(size=n)


@pytest.mark.parametrize("seed", range(4))
def test_one_of_three_copies_and_both_halves_of_an_interaction_stay(seed):
    X, y = table(2000, 12, seed)
    X["twin"], X["cube"] = X["x0"] + 0.02 * X.pop("x11"), X["x0"] ** 3
    kept = set(wm.cross_explain(BOOSTER, X, y + 1.5 * X["x2"] * X["x3"]).select().kept)
    assert kept - {"x0", "twin", "cube"} == {"x1", "x2", "x3"} and len(kept) == 4


def test_a_total_or_one_of_its_parts_goes_but_close_columns_stay_if_their_gap_counts():
    X, y = table()
    X["total"], X["near"] = X["x0"] + X["x1"], X["x2"] + 0.1 * X.pop("x3")
    kept = set(wm.cross_explain(Ridge(1e-3), X, y + 10 * (X["near"] - X["x2"])).select().kept)
    assert kept - {"x0", "x1", "total"} == {"x2", "near"} and len(kept) == 4


def test_copies_that_share_the_credit_do_not_all_go():
    X, y = table(300, 22)
    X.iloc[:, 2:] = X[["x1"]].to_numpy() + 0.01 * X.iloc[:, 2:]
    kept = wm.cross_explain(RandomForestRegressor(20, max_features=0.3), X, y).select().kept
    assert kept[0] == "x0" and len(kept) == 2


def test_many_weak_features_stay_if_together_they_count():
    X, noise = table(1000, 40)[0], np.random.default_rng(1).normal(size=1000)
    assert len(wm.cross_explain(Ridge(), X, 0.12 * X.sum(axis=1) + noise).select().kept) >= 30


def test_luck_in_the_choice_does_not_show_in_the_path():
    losses, counts = [], []
    for seed in range(10):
        X, y = table(250, 150, seed)[0], np.random.default_rng(99 + seed).normal(size=250)
        selection = wm.cross_explain(Ridge(30), X, y).select()
        losses.append(selection.path.set_index("n_features")["loss"][len(selection.kept)] / y.var())
        counts.append(len(selection.kept))
    assert np.mean(losses) > 0.95 and np.mean(counts) < 0.03 * 150


def test_the_path_is_the_loss_of_refits_on_rows_that_had_no_say():
    X, y = table()
    train = X[:400], y[:400]
    selection = wm.explain(Ridge().fit(*train), X[400:], y[400:], train=train).select()
    assert selection.kept == ["x0", "x1"] and selection.to_frame()["kept"].sum() == 2
    for step in selection.path.itertuples():
        names = list(selection)[: step.n_features]
        predicted = Ridge().fit(X[:400][names], y[:400]).predict(X[400:][names])
        assert step.low < step.loss == pytest.approx(np.mean((y[400:] - predicted) ** 2))
    other = wm.explain(Ridge().fit(*train), X[400:], X["x5"][400:], train=train).select()
    pd.testing.assert_frame_equal(other.to_frame(), selection.to_frame())


def test_under_folds_the_path_is_that_of_the_last_one():
    X, y = table()
    selection = wm.cross_explain(Ridge(), X, y, cv=KFold()).select()
    for step in selection.path.itertuples():
        own = X[list(selection)[: step.n_features]]
        predicted = Ridge().fit(own[:480], y[:480]).predict(own[480:])
        assert step.loss == pytest.approx(np.mean((y[480:] - predicted) ** 2))


def places_in(y):
    """Without an Index, which threads cannot safely be the first to search."""
    known = {value: i for i, value in enumerate(y)}
    return lambda some: np.array([known[value] for value in some])


@pytest.mark.parametrize("how", ["groups", "cluster", "pairs", "forecast", "time"])
def test_units_stay_whole_and_a_series_is_predicted_forwards(how, monkeypatch):
    (X, y), unit = table(400, 4), np.arange(400) % 20
    options = {
        "groups": {"cv": GroupKFold(3), "groups": unit},
        "cluster": {"cluster": unit},
        "pairs": {"cv": list(GroupKFold(5).split(X, groups=unit))},
        "forecast": {"cv": TimeSeriesSplit(3)},
        "time": {"time": "rows"},
    }
    ex, trains = wm.cross_explain(Ridge(), X, y, **options[how]), []
    fit, place = Ridge.fit, places_in(y)
    monkeypatch.setattr(Ridge, "fit", lambda m, X, y: trains.append(place(y)) or fit(m, X, y))
    assert ex.select().kept == ["x0", "x1"]
    assert len(np.unique(np.concatenate(trains))) <= 0.85 * len(X)
    for rows in trains:
        is_start = rows.max() == len(rows) - 1
        assert is_start if how in ("forecast", "time") else set(np.bincount(unit[rows])) <= {0, 20}


@pytest.mark.parametrize("how", ["cluster", "time"])
def test_a_column_that_ties_the_rows_ties_the_training_rows_too(how, monkeypatch):
    (X, y), label = table(400, 4), np.random.default_rng(0).permutation(400)
    label = label // 10 if how == "cluster" else label
    line, trains = Ridge().fit(X[:300], y[:300]), []
    X["label"], fit, place = label, Ridge.fit, places_in(y)
    ex = wm.explain(line, X[300:], y[300:], train=(X[:300], y[:300]), **{how: "label"})
    monkeypatch.setattr(Ridge, "fit", lambda m, X, y: trains.append(place(y)) or fit(m, X, y))
    assert ex.select().kept == ["x0", "x1"]
    for rows in trains:
        own, rest = label[rows], np.delete(label[:300], rows)
        assert own.max() < rest.min(initial=400) if how == "time" else not np.isin(own, rest).any()


def test_a_trait_that_only_names_a_unit_goes():
    rng, unit = np.random.default_rng(0), np.arange(1500) // 15
    X = pd.DataFrame({"dose": rng.normal(size=1500), "trait": rng.normal(size=100)[unit]})
    y = X["dose"] + rng.normal(size=100)[unit] + 0.3 * rng.normal(size=1500)
    assert wm.cross_explain(BOOSTER, X, y, cluster=unit).select().kept == ["dose"]
    train = X[:1200], y[:1200]
    ex = wm.explain(clone(BOOSTER).fit(*train), X[1200:], y[1200:], train=train)
    assert ex.select().kept == ["dose"]


@pytest.mark.parametrize(
    "cv", [2, 10, LeaveOneOut(), RepeatedKFold(n_repeats=2), ShuffleSplit(1), KFold(4)], ids=str
)
def test_any_splitter_serves(cv):
    assert wm.cross_explain(Ridge(), *table(120, 4), cv=cv).select().kept == ["x0", "x1"]


@pytest.mark.parametrize("loss", [None, "log_loss", "roc_auc", "accuracy"])
def test_classes_and_their_losses(loss):
    X, y = table(1000)
    ex = wm.cross_explain(LogisticRegression(), X, np.where(y > 0, "yes", "no"), loss=loss)
    assert ex.select().kept == ["x0", "x1"]


def test_a_table_and_a_forest_on_its_own_rows_are_refitted_too():
    X, y = table(300, 5)
    forest = RandomForestRegressor(20, random_state=0).fit(X, y)
    for ex in wm.analyze(X.assign(y=y), "y"), wm.analyze(X.assign(y=y)[:80], "y"):
        assert ex.select().kept == ["x0", "x1"]
    assert wm.explain(forest, X, y).select().kept == ["x0", "x1"]


def test_without_rows_to_refit_on_or_to_judge_by_it_says_so():
    X, y = table(100)
    line = Ridge().fit(X, y)
    for ex in wm.explain(line, X, y), wm.explain(line, X, y, train=(X, y)):
        with pytest.raises(wm.Unavailable, match=r"train=.*cross_explain"):
            ex.select()
    with pytest.raises(wm.TooFewRows, match="more rows or clusters"):
        wm.cross_explain(line, X, y, cv=2, cluster=np.arange(100) % 2).select()


def test_the_result_draws_pickles_shows_progress_and_ignores_threads(monkeypatch):
    labels, track = [], progress.track
    monkeypatch.setattr(progress, "track", lambda *given: labels.append(given[2]) or track(*given))
    one, two = (wm.cross_explain(BOOSTER, *table(), n_jobs=n).select() for n in (1, 2))
    two = pickle.loads(pickle.dumps(two))
    pd.testing.assert_frame_equal(one.path, two.path, check_exact=True)
    assert repr(one) == repr(two) and "Choosing features" in labels and two.plot().has_data()
    plt.close("all")


@parametrize_with_checks([FeatureSelector(Ridge()), FeatureSelector(LogisticRegression())])
def test_the_selector_is_an_estimator(estimator, check):
    check(estimator)


def with_kinds():
    (X, y), rng = table(800, 4), np.random.default_rng(1)
    X["kind"], X["idle"] = (pd.Categorical(rng.choice([*"pqr"], 800)) for _ in range(2))
    return X, y + 2 * (X["kind"] == "q")


def test_in_a_pipeline_a_frame_keeps_its_categories():
    (X, y), model = with_kinds(), LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1)
    before = X.copy()
    pipeline = make_pipeline(FeatureSelector(model, random_state=0), model).fit(X, y > 1)
    pd.testing.assert_frame_equal(pipeline[0].transform(X), before[["x0", "x1", "kind"]])
    pd.testing.assert_frame_equal(X, before)
    assert pipeline.score(X, y > 1) > 0.8


def test_a_pipeline_that_names_its_columns_and_a_level_of_one_row():
    X, y = with_kinds()
    X["idle"] = X["idle"].astype(object).mask(X.index == 5, "rare")
    parts = (OneHotEncoder(), ["kind", "idle"]), (StandardScaler(), ["x0", "x1", "x2", "x3"])
    selector = FeatureSelector(
        make_pipeline(make_column_transformer(*parts), Ridge()), random_state=0
    )
    assert selector.fit(X, y).get_feature_names_out().tolist() == ["x0", "x1", "kind"]


def test_dummies_stay_or_go_together():
    X, y = with_kinds()
    selector = FeatureSelector(Ridge(), random_state=0).fit(pd.get_dummies(X), y)
    assert sorted(selector.selection_.kept) == ["kind", "x0", "x1"]
    assert selector.get_feature_names_out().tolist() == ["x0", "x1", "kind_p", "kind_q", "kind_r"]
