"""The user's own estimator over folds, against plain computations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, get_config
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.ensemble import RandomForestRegressor as Forest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import pairwise_distances, r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVR, LinearSVC
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from whatmatters.statistics.replicates import Replicates, jackknife_factor

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
y = 2 * X["a"] + X["b"] + rng.normal(size=200)
GROUPS = np.arange(200) % 40
SPLITTERS = {
    "shuffled": ms.KFold(4, shuffle=True, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "drawn": ms.ShuffleSplit(4, test_size=0.3, random_state=0),
    "lone": ms.ShuffleSplit(1, test_size=0.4, random_state=0),
    "forward": ms.TimeSeriesSplit(4),
    "grouped": ms.GroupKFold(4),
}
METHODS = [
    *("permutation_importance", "drop_column_importance", "noise_probe", "variance_importance"),
    *("cross_checks", "shap", "feature_groups", "compare", "partial_dependence", "ice"),
    *("accumulated_local_effects", "conditional_expectation", "interactions", "joint_dependence"),
    "findings",
]


def table(ex, **options):
    return ex.permutation_importance(**options).to_frame().set_index("feature").sort_index()


def by_hand(estimator, name):
    groups = GROUPS if name == "grouped" else None
    splits = list(SPLITTERS[name].split(X, y, groups))
    models = [clone(estimator).fit(X.iloc[train], y.iloc[train]) for train, _ in splits]
    ex = wm.cross_explain(estimator, X, y, cv=SPLITTERS[name], groups=groups)
    return ex, models, [test for _, test in splits]


def rises(model, rows, truth, name):
    """Each row's mean rise in squared error, with every other row as its donor."""
    taker, giver = np.nonzero(~np.eye(len(rows), dtype=bool))
    altered = rows.iloc[taker].assign(**{name: rows[name].to_numpy()[giver]})
    after = (truth.to_numpy()[taker] - model.predict(altered)) ** 2
    return after.reshape(len(rows), -1).mean(axis=1) - (truth - model.predict(rows)) ** 2


@pytest.mark.parametrize("name", SPLITTERS)
def test_losses_are_those_of_the_model_that_has_not_seen_the_row(name):
    ex, models, tests = by_hand(DecisionTreeRegressor(max_depth=4, random_state=0), name)
    pairs, rows = list(zip(models, tests, strict=True)), np.concatenate(tests)
    predicted = np.concatenate([model.predict(X.iloc[test]) for model, test in pairs])
    assert ex.fit.score == pytest.approx(r2_score(y.iloc[rows], predicted))
    assert ex.fit.n_rows == len(set(rows))
    if name != "repeated":  # whose folds differ in size by one, so that a donor comes twice
        plain = [np.hstack([rises(m, X.iloc[t], y.iloc[t], f) for m, t in pairs]).mean() for f in X]
        np.testing.assert_allclose(table(ex, n_repeats="all")["importance"], plain, atol=1e-9)


@pytest.mark.parametrize("name", SPLITTERS)
def test_a_curve_is_the_mean_of_the_models_within_a_band(name):
    ex, models, _ = by_hand(Forest(3, max_depth=4, random_state=0), name)
    curve = ex.partial_dependence("a", grid={"a": [-1.0, 1.0]}).to_frame()
    plain = [np.mean([m.predict(X.assign(a=value)) for m in models]) for value in (-1.0, 1.0)]
    np.testing.assert_allclose(curve["effect"], plain)
    assert (curve["low"] < curve["effect"]).all() and (curve["effect"] < curve["high"]).all()
    lines = ex.ice("a", grid={"a": [1.0]}).to_frame()["effect"]
    np.testing.assert_allclose(lines, np.mean([m.predict(X.assign(a=1.0)) for m in models], 0))


def test_the_spread_of_plain_folds_is_the_jackknife():
    trains = [train for train, _ in ms.KFold(5).split(X)]
    assert Replicates.of_splits([], trains).factor == pytest.approx(jackknife_factor(5))


def test_impurity_is_the_mean_over_the_models():
    ex, models, _ = by_hand(DecisionTreeRegressor(max_depth=4, random_state=0), "shuffled")
    plain = np.mean([m.tree_.compute_feature_importances(normalize=False) for m in models], 0)
    found = ex.impurity_importance().to_frame().set_index("feature").sort_index()
    np.testing.assert_allclose(found["importance"], plain)
    np.testing.assert_allclose(found["share"], plain / plain.sum())
    assert found["relative"].max() == 100


def test_drop_column_refits_each_fold():
    def error(columns):
        return np.mean((y - ms.cross_val_predict(Ridge(), X[columns], y, cv=5)) ** 2)

    found = wm.cross_explain(Ridge(), X, y).drop_column_importance(features="a").to_frame()
    assert found["importance"][0] == pytest.approx(error(["b", "c"]) - error(list(X)))


def test_the_result_of_cross_validate_gives_the_same_and_nothing_is_changed():
    estimator = Forest(3, random_state=1)
    done = ms.cross_validate(estimator, X, y, return_estimator=True, return_indices=True)
    before = pickle.dumps((estimator, done["estimator"]))
    pd.testing.assert_frame_equal(
        table(wm.cross_explain(done, X, y)), table(wm.cross_explain(estimator, X, y))
    )
    assert pickle.dumps((estimator, done["estimator"])) == before


def test_an_unseeded_estimator_gives_the_same_each_time():
    first, second = (wm.cross_explain(Forest(2), X, y).fit.score for _ in range(2))
    assert first == second


@pytest.mark.parametrize("loss", ["squared_error", "neg_root_mean_squared_error"])
def test_repeating_the_splits_does_not_narrow_an_interval(loss):
    splits = list(ms.KFold(5).split(X))
    once, often = (table(wm.cross_explain(Ridge(), X, y, cv=splits * n), loss=loss) for n in (1, 6))
    np.testing.assert_allclose(often["importance"], once["importance"])
    np.testing.assert_allclose(often["high"] - often["low"], once["high"] - once["low"], rtol=0.15)


@pytest.mark.parametrize("key", ["a", "y"])
def test_sorted_rows_give_the_answer_of_unsorted_ones(key):
    order = np.argsort(X.assign(y=y)[key].to_numpy())
    forest = Forest(10, min_samples_leaf=3, random_state=0)
    usual, ex = (wm.cross_explain(forest, X.iloc[o], y.iloc[o]) for o in (slice(None), order))
    assert ex.fit.score == pytest.approx(usual.fit.score, abs=0.05)
    assert table(ex)["importance"]["a"] == pytest.approx(table(usual)["importance"]["a"], rel=0.15)


@pytest.mark.parametrize("cv", [ms.LeaveOneOut(), ms.LeaveOneGroupOut(), ms.KFold(5)])
def test_a_feature_that_hardly_varies_within_a_fold_is_still_measured(cv):
    site = np.repeat(np.arange(10), 8)
    rows = X[:80].assign(a=site / 3)
    truth = 2 * rows["a"] + y[:80] - 2 * X["a"][:80]
    groups = site if isinstance(cv, ms.LeaveOneGroupOut) else None
    found = table(wm.cross_explain(Ridge(), rows, truth, cv=cv, groups=groups, cluster=False))
    assert found["importance"]["a"] == pytest.approx(8 * rows["a"].var(), rel=0.25)


def units(seed=0):
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(40), 8)
    rows = pd.DataFrame({"trait": rng.normal(size=40)[unit], "height": rng.normal(size=40)[unit]})
    rows["dose"] = rng.normal(size=len(unit))
    truth = 2 * rows["dose"] + 1.5 * rng.normal(size=40)[unit] + rng.normal(0, 0.3, len(unit))
    order = rng.permutation(len(unit))
    return rows.iloc[order], truth.iloc[order], unit[order]


def test_by_default_a_forest_cannot_score_by_recognising_units():
    rows, truth, _ = units()
    forest = Forest(20, min_samples_leaf=2, random_state=0)
    ex = wm.cross_explain(forest, rows, truth)
    assert table(ex).query("verdict == 'matters'").index.tolist() == ["dose"]
    parted = wm.cross_explain(forest, rows, truth, cv=ms.KFold(5))
    assert parted.fit.score > ex.fit.score + 0.1
    assert parted.findings().to_frame().iloc[0][["kind", "severity"]].tolist() == [
        "dependent_rows",
        "high",
    ]


def test_groups_and_cluster_stand_in_for_each_other():
    rows, truth, unit = units()
    named = rows.assign(unit=unit)
    ways = [(rows, {"groups": unit}), (rows, {"cluster": unit})]
    ways += [(named, {"groups": "unit"}), (named, {"cluster": "unit"})]
    ways += [(named, {"groups": "unit", "cluster": unit})]
    first, *others = (
        table(wm.cross_explain(Ridge(), given, truth, cv=ms.GroupKFold(4), **how))
        for given, how in ways
    )
    for other in others:
        pd.testing.assert_frame_equal(other, first)
    few = named.assign(unit=unit % 8)
    fitted = wm.explain(Ridge().fit(rows, truth), few, truth, cluster="unit")
    for ex in fitted, wm.cross_explain(Ridge(), few, truth, groups="unit"):
        assert len(ex.permutation_importance(by="unit", features="dose").to_frame()) == 8
    loose = wm.cross_explain(Ridge(), rows, truth, cv=ms.GroupKFold(4), groups=unit, cluster=False)
    assert table(loose)["high"]["trait"] < first["high"]["trait"]


def test_weights_count_in_fitting_and_in_judging():
    weight = np.random.default_rng(1).integers(1, 9, len(y)).astype(float)
    model = make_pipeline(StandardScaler(), Ridge(50))
    plain = ms.cross_val_predict(model, X, y, params={"ridge__sample_weight": weight})
    ex = wm.cross_explain(model, X, y, sample_weight=weight)
    assert ex.fit.score == pytest.approx(r2_score(y, plain, sample_weight=weight))
    assert ex.drop_column_importance().to_frame()["feature"][0] == "a"
    by_name = wm.cross_explain(model, X, y, params={"ridge__sample_weight": weight})
    assert by_name.fit.score == pytest.approx(r2_score(y, plain))


def test_positive_names_the_class_of_the_curves():
    labels = np.where(y > 0, "up", "down")
    up, down = (
        wm.cross_explain(LogisticRegression(), X.to_numpy(), labels, **how).partial_dependence("a")
        for how in ({"feature_names": list(X)}, {"feature_names": list(X), "positive": "down"})
    )
    np.testing.assert_allclose(up.to_frame()["low"], 1 - down.to_frame()["high"])


def test_the_log_odds_of_logistic_models_are_a_line():
    ex = wm.cross_explain(LogisticRegression(), X, y > 0)
    curve = ex.partial_dependence("a", grid={"a": [-30.0, 0.0, 30.0]}, scale="logit").to_frame()
    assert np.diff(curve["effect"], 2) == pytest.approx(0, abs=1e-9)


def test_an_offset_goes_to_the_fit_and_stays_with_its_row():
    lightgbm = pytest.importorskip("lightgbm")
    shift = np.random.default_rng(1).normal(size=len(y))
    counts = np.random.default_rng(2).poisson(np.exp(shift + X["a"] / 2))
    model = lightgbm.LGBMRegressor(objective="poisson", n_estimators=10, verbose=-1)
    plain = np.empty(len(y))
    for train, test in ms.KFold(5).split(X):
        own = clone(model).fit(X.iloc[train], counts[train], init_score=shift[train])
        plain[test] = np.exp(own.predict(X.iloc[test], raw_score=True) + shift[test])
    ex = wm.cross_explain(model, X.assign(log=shift), counts, offset="log", loss="squared_error")
    assert ex.features == tuple(X) and ex.fit.score == pytest.approx(r2_score(counts, plain))


def booster(library, task):
    module = pytest.importorskip(library)
    if library == "catboost":
        options = {"iterations": 8, "depth": 3, "verbose": 0, "allow_writing_files": False}
        return getattr(module, f"CatBoost{task}")(**options, learning_rate=0.3)
    name, quiet = ("XGB", {}) if library == "xgboost" else ("LGBM", {"verbose": -1})
    return getattr(module, name + task)(n_estimators=8, max_depth=3, **quiet)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])
def test_each_library_is_read_as_trees_and_its_ranker_gets_the_queries(library):
    model = booster(library, "Regressor")
    ex = wm.cross_explain(model, X, y)
    plain = np.hstack(
        [clone(model).fit(X.iloc[a], y[a]).predict(X.iloc[b]) for a, b in ms.KFold().split(X)]
    )
    assert ex.engine == "trees" and ex.fit.score == pytest.approx(r2_score(y, plain), abs=1e-5)
    grades = pd.qcut(y, 4, labels=False)
    ranked = wm.cross_explain(booster(library, "Ranker"), X, grades, cluster=GROUPS % 20)
    for result in ranked.permutation_importance(), ranked.drop_column_importance():
        assert result.loss == "ndcg" and next(iter(result)) == "a"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
@pytest.mark.parametrize("n_common", [2, 3])
@pytest.mark.parametrize("kind", ["forest", "logistic", "histogram", "xgboost", "svm"])
def test_a_model_that_has_not_met_a_class_gives_it_no_chance(kind, n_common):
    labels = np.array(list("acd"))[pd.qcut(y, n_common, labels=False)]
    labels[7] = "b"
    model = {
        "forest": RandomForestClassifier(5, max_depth=3, random_state=0),
        "logistic": LogisticRegression(),
        "histogram": HistGradientBoostingClassifier(max_iter=5),
        "svm": LinearSVC(),
    }.get(kind)
    cv = ms.KFold(3)
    ex = wm.cross_explain(
        booster(kind, "Classifier") if model is None else model, X, labels, cv=cv, loss="accuracy"
    )
    assert next(iter(ex.permutation_importance())) == "a" == next(iter(ex.shap()))
    assert next(iter(ex.drop_column_importance())) == "a" and "a" in ex.noise_probe(n_probes=2)
    curve = ex.partial_dependence("a", grid={"a": [0.5]}).to_frame()
    assert curve["output"].tolist() == sorted(set(labels))
    assert curve["effect"].sum() == pytest.approx(1, abs=1e-6)
    if kind in ("forest", "logistic", "histogram"):
        chance = ms.cross_val_predict(model, X, labels, cv=cv, method="predict_proba")
        truth = pd.get_dummies(labels).to_numpy(float)
        skill = 1 - np.square(truth - chance).sum() / np.square(truth - truth.mean(0)).sum()
        found = wm.cross_explain(model, X, labels, cv=cv, loss="brier").fit.score
        assert found == pytest.approx(skill)


def test_a_level_that_some_training_rows_lack_does_not_stop_a_pipeline():
    rows = X.assign(kind=np.where(X["b"] > 0, "p", "q"))
    rows.loc[3, "kind"] = "rare"

    def model(**options):
        coder = make_column_transformer(
            (OneHotEncoder(**options), ["kind"]), remainder="passthrough"
        )
        return make_pipeline(coder, Ridge())

    strict = model()
    ex = wm.cross_explain(strict, rows, y)
    plain = ms.cross_val_predict(model(handle_unknown="ignore"), rows, y)
    assert ex.fit.score == pytest.approx(r2_score(y, plain))
    assert len(ex.partial_dependence("kind").to_frame()) == 3
    assert "lack a level" in ex.notes[-1]
    assert strict.get_params()["columntransformer__onehotencoder__handle_unknown"] == "error"


def test_dummy_columns_are_one_feature():
    rows = pd.get_dummies(X.assign(kind=np.array(list("pqr"))[GROUPS * 7 % 3]))
    assert wm.cross_explain(Ridge(), rows, y).features == ("a", "b", "c", "kind")
    assert len(wm.cross_explain(Ridge(), rows, y, dummies=False).features) == 6


@pytest.mark.parametrize("kind", ["array", "sparse", "polars"])
def test_any_kind_of_table_gives_the_same(kind):
    rows, truth = X.to_numpy(), y.tolist()
    if kind == "polars":
        polars = pytest.importorskip("polars")
        rows, truth = polars.from_pandas(X), polars.Series("y", truth)
    rows = sparse.csr_matrix(rows) if kind == "sparse" else rows
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    ex, usual = wm.cross_explain(tree, rows, truth), wm.cross_explain(tree, X, y)
    np.testing.assert_allclose(table(ex)["high"], table(usual)["high"])
    np.testing.assert_allclose(*(one.ice().to_frame()["effect"] for one in (ex, usual)))


@pytest.mark.slow
@pytest.mark.parametrize("cv", [5, *list(SPLITTERS.values())[1:5], ms.LeaveOneOut()], ids=str)
def test_every_method_works_and_none_speaks_of_a_surrogate(cv, tmp_path):
    rows, truth = X[:80], y[:80] if cv == 5 else rng.permutation(y[:80])
    ex = wm.cross_explain(DecisionTreeRegressor(max_depth=3), rows, truth, cv=cv)
    ex = pickle.loads(pickle.dumps(ex))
    words = [repr(ex), *ex.notes, ex.engine_reason, ex.report(tmp_path / "page.html").read_text()]
    words += [repr(getattr(ex, name)()) for name in (*METHODS, "impurity_importance")]
    words += [repr(ex.impurity_importance(debiased=True, per_class=True))]
    words += [repr(ex.permutation_importance(conditional=True))]
    assert "surrogate" not in " ".join(words).lower()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be a whole number"),
        ({"cv": 201}, "201 folds of 200 rows"),
        ({"cv": "five"}, "cv must be a number of folds"),
        ({"cv": 0.2}, "cv must be a number of folds"),
        ({"cv": ms.KFold}, r"the class KFold. .* KFold\(\)"),
        ({"offset": X["c"]}, "^Ridge cannot be fitted with an offset"),
        ({"estimator": SVR(kernel="precomputed")}, "a column for each of its 200 rows"),
        ({"cv": iter(())}, "no splits"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both trained and tested"),
        ({"cv": [([0, 1], [200])]}, "among X's 200"),
        ({"cv": ms.LeavePOut(5)}, "over 2,000 splits"),
        ({"cv": ms.GroupKFold()}, "groups"),
        ({"y": None}, "needs y"),
        ({"y": y[:50]}, "y has 50"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"loss": "ndcg"}, "cluster"),
        ({"estimator": LinearRegression}, "got the class"),
        ({"estimator": len}, "goes to explain"),
        ({"estimator": {"test_score": []}}, "return_indices=True"),
        ({"estimator": LogisticRegression(), "y": y.index < 40, "cv": ms.KFold()}, "all of the"),
        ({"X": X.assign(a="text")}, "could not be fitted .* split 1"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wm.cross_explain(**{"estimator": Ridge(), "X": X, "y": y} | options)


@pytest.mark.parametrize("name", ["shuffled", "repeated", "forward"])
def test_shap_explains_a_row_by_the_models_that_have_not_seen_it(name):
    ex, models, tests = by_hand(Forest(3, max_depth=4, random_state=0), name)
    values, predicted, times = np.zeros(X.shape), np.zeros(len(X)), np.zeros(len(X))
    for model, test in zip(models, tests, strict=True):
        values[test] += wm.explain(model, X.iloc[test]).shap().values[..., 0]
        predicted[test] += model.predict(X.iloc[test])
        times[test] += 1
    found, held = ex.shap(), times > 0
    np.testing.assert_allclose(found.values[..., 0], values[held] / times[held, None], atol=1e-9)
    sums = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(sums[:, 0], predicted[held] / times[held])
    new = ex.shap(X[:3] + 0.1)
    plain = np.mean([wm.explain(model, X[:3] + 0.1).shap().values for model in models], axis=0)
    np.testing.assert_allclose(new.values, plain, atol=1e-9)


@pytest.mark.parametrize("cv", [5, SPLITTERS["repeated"], ms.LeaveOneOut()], ids=str)
def test_segments_count_each_row_once(cv):
    rows = X[:60].assign(side=np.arange(60) % 2)
    ex = wm.cross_explain(Ridge(), rows, y[:60], cv=cv, cluster=False)
    found = ex.permutation_importance(by="side", features="a").to_frame()
    assert found["n_rows"].tolist() == [30, 30] and found["importance"].between(3, 14).all()


def series(seed, n_rows=400):
    rng = np.random.default_rng(seed)
    *walks, noise = rng.normal(size=(5, n_rows)).cumsum(axis=1)
    rows = pd.DataFrame(dict(zip(["driver", "p", "q", "r"], walks, strict=True)))
    return rows, 3 * rows["driver"] + noise


@pytest.mark.parametrize("loss", [None, "absolute_error"])
@pytest.mark.parametrize("seed", range(3))
def test_by_default_unrelated_random_walks_do_not_matter(seed, loss):
    found = table(wm.cross_explain(Ridge(), *series(seed), loss=loss))
    assert found.query("verdict == 'matters'").index.tolist() == ["driver"]
    found = table(wm.cross_explain(Ridge(), *series(seed), loss=loss, time="rows"))
    assert found.query("verdict == 'matters' or low > 0").index.tolist() == ["driver"]


def test_a_date_that_forecasting_trees_use_is_not_called_unused():
    rows = X.assign(day=np.arange(200.0))
    ex = wm.cross_explain(
        Forest(3, random_state=0), rows, y + rows["day"] / 20, cv=SPLITTERS["forward"]
    )
    assert table(ex)["verdict"]["day"] == "unclear"


def test_models_whose_effects_cancel_do_not_blow_up_an_interval():
    fold, noise = np.arange(200) // 40, np.random.default_rng(3).normal(size=200)
    centred = X["c"] - X["c"].groupby(fold).transform("mean")
    truth = np.array([1, -1, 1, -1, 0])[fold] * centred / 3 + noise
    truth -= X["c"] * np.polyfit(X["c"], truth, 1)[0]
    assert table(wm.cross_explain(Ridge(), X[["c"]], truth, cv=ms.KFold()))["high"]["c"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("in_fit", [False, True])
def test_catboost_keeps_its_categories_in_every_refit(in_fit):
    model, told = booster("catboost", "Classifier"), {"cat_features": ["kind"]}
    rows = X.assign(kind=np.where(X["b"] > 0, "p", "q")).drop(columns="b")
    options = {"params": told} if in_fit else {}
    ex = wm.cross_explain(model.set_params(**{} if in_fit else told), rows, y > 0, cv=2, **options)
    assert list(ex.drop_column_importance())[:2] == ["a", "kind"] and not model.is_fitted()


def test_the_column_of_groups_stays_a_feature_if_a_pipeline_names_it():
    model = make_pipeline(make_column_transformer(("passthrough", ["a", "shop"])), Ridge())
    assert "shop" in wm.cross_explain(model, X.assign(shop=GROUPS), y, groups="shop").features


@pytest.mark.parametrize("scale", ["response", "logit"])
def test_stratified_folds_do_not_hide_the_doubt_about_a_class_rate(scale):
    ex = wm.cross_explain(LogisticRegression(C=1e-6), X, np.arange(200) % 4 == 0, cluster=False)
    point = ex.partial_dependence("a", grid={"a": [0.0]}, scale=scale).to_frame().iloc[0]
    margin = 1.96 * (0.25 * 0.75 / 200) ** 0.5 / (1 if scale == "response" else 0.25 * 0.75)
    assert point["high"] - point["effect"] == pytest.approx(margin, rel=0.02)
    change = ex.accumulated_local_effects("a", scale=scale).to_frame()
    assert (change["high"] - change["effect"]).max() < margin / 100


def test_no_cv_is_five_folds():
    assert wm.cross_explain(Ridge(), X, y, cv=None).fit == wm.cross_explain(Ridge(), X, y).fit


def in_a_closure(callback):
    def call(state):
        callback(state)

    return call


@pytest.mark.parametrize(
    "wrap", [lambda callback: callback, in_a_closure], ids=["object", "closure"]
)
@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
def test_folds_do_not_share_a_callback(wrap):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(n_estimators=200, min_child_samples=3, verbose=-1, n_jobs=1)

    def params():
        stop = wrap(lightgbm.early_stopping(3, verbose=False))
        return {"eval_set": (X[150:], y[150:]), "callbacks": [stop]}

    plain = ms.cross_val_predict(model, X[:150], y[:150], cv=ms.KFold(), params=params())
    ex = wm.cross_explain(model, X[:150], y[:150], cv=ms.KFold(), params=params(), n_jobs=5)
    assert ex.fit.score == pytest.approx(r2_score(y[:150], plain))


@pytest.mark.parametrize("way", ["asked", "alias", "params", "unasked"])
def test_metadata_is_routed_even_in_later_refits(way):
    weight, cv = np.random.default_rng(1).integers(1, 9, len(y)).astype(float), ms.GroupKFold(4)
    # From scikit-learn 1.10, every step asks for the weights unless that is turned off.
    explicit = dict.fromkeys({"enable_metadata_auto_requests"} & set(get_config()), False)
    with config_context(enable_metadata_routing=True, **explicit):
        name = "w" if way == "alias" else "sample_weight"
        model = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=way != "unasked" and name),
            Ridge(50).set_fit_request(sample_weight=name),
        )
        params = {name: weight, "groups": GROUPS}
        plain = ms.cross_val_predict(model, X, y, cv=cv, params=params)
        model = make_pipeline(StandardScaler(), Ridge(50)) if way == "unasked" else model
        given = {"params": params} if way in ("alias", "params") else {"groups": GROUPS}
        ex = wm.cross_explain(model, X, y, cv=cv, sample_weight=weight, **given)
    assert ex.fit.score == pytest.approx(r2_score(y, plain, sample_weight=weight))
    assert next(iter(ex.drop_column_importance())) == "a"


def test_weights_that_only_scoring_asks_for_stay_out_of_the_fit():
    weight, plain = 1.0 + GROUPS, ms.cross_val_predict(Ridge(50), X, y)
    with config_context(enable_metadata_routing=True):
        model = Ridge(50).set_fit_request(sample_weight=False).set_score_request(sample_weight=True)
        for params in {"sample_weight": weight}, None:
            ex = wm.cross_explain(model, X, y, params=params, sample_weight=weight)
            assert ex.fit.score == pytest.approx(r2_score(y, plain, sample_weight=weight))


def test_a_classifier_that_declines_the_weights_is_fitted_without_them():
    high, weight, cv = y > y.median(), 1.0 + GROUPS, ms.KFold(4)
    plain = ms.cross_val_predict(LogisticRegression(), X, high, cv=cv, method="predict_proba")
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        ex = wm.cross_explain(model, X, high, cv=cv, sample_weight=weight)
    assert ex.fit.score == pytest.approx(r2_score(high, plain[:, 1], sample_weight=weight))


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("kind", ["kernel", "distances"])
def test_a_precomputed_matrix_is_cut_both_ways(kind, is_fitted):
    model, square = SVR(kernel="precomputed"), (X @ X.T).to_numpy()[:60, :60]
    if kind == "distances":
        model, square = KNeighborsRegressor(metric="precomputed"), pairwise_distances(X[:60])
    plain = ms.cross_val_predict(model, square, y[:60], cv=ms.KFold())
    done = ms.cross_validate(model, square, y[:60], return_estimator=True, return_indices=True)
    options = {} if is_fitted else {"cv": ms.KFold()}
    ex = wm.cross_explain(done if is_fitted else model, square, y[:60], **options)
    assert ex.fit.score == pytest.approx(r2_score(y[:60], plain))
    assert len(list(ex.permutation_importance())) == 60
    assert list(ex.drop_column_importance(features="x0")) == ["x0"]


@pytest.mark.parametrize("name", ["own", "shuffled", "grouped"])
def test_rows_of_weight_0_are_in_no_fold(name):
    kept, model = np.arange(200) % 7 > 0, make_pipeline(StandardScaler(), Ridge(50))
    rows, groups = X.assign(b=X["b"].where(kept, -999)), GROUPS if name == "grouped" else None
    cv = own = SPLITTERS.get(name, 5)
    if name != "own":
        own = [[np.isin(range(200), part)[kept] for part in s] for s in cv.split(X, y, groups)]
    weighted = wm.cross_explain(model, rows, y, cv=cv, groups=groups, sample_weight=kept)
    groups = None if groups is None else groups[kept]
    removed = wm.cross_explain(model, rows[kept], y[kept], cv=own, groups=groups)
    for method in "permutation_importance", "drop_column_importance", "partial_dependence", "shap":
        one, other = (getattr(ex, method)().to_frame() for ex in (weighted, removed))
        pd.testing.assert_frame_equal(one, other)
    assert len(weighted.shap().values) == 200
