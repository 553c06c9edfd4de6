"""A bagged ensemble on its training rows is judged by the members that did not see each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble as en
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whatmatters as wm

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 4)), columns=["a", "b", "c", "noise"])
y = 2 * X["a"] + X["b"] + rng.normal(size=300)
LABELS = np.array(["p", "q", "r"])[np.digitize(y, [-1, 1])]
SOME = {"n_estimators": 40, "oob_score": True, "random_state": 0}
MODELS = [
    (en.RandomForestRegressor(**SOME), y),
    (en.RandomForestRegressor(**SOME, max_samples=0.4, max_depth=1), y),
    (en.RandomForestRegressor(**SOME), 1e9 + y),
    (en.RandomForestRegressor(**SOME), np.c_[y, X["c"]]),
    (en.RandomForestClassifier(**SOME, class_weight="balanced"), y > 1),
    (en.RandomForestClassifier(**SOME, min_samples_leaf=5), LABELS),
    (en.ExtraTreesRegressor(**SOME, bootstrap=True), y),
    (en.BaggingRegressor(**SOME, max_features=3, bootstrap_features=True), y),
    (en.BaggingClassifier(**SOME, max_samples=100, max_features=0.5), LABELS),
    (en.BaggingRegressor(KNeighborsRegressor(3), **SOME, max_features=3), y),
    (en.BaggingClassifier(LogisticRegression(), **SOME), y > 0),
]
FOREST = clone(MODELS[0][0]).fit(X, y)


def table(ex, **options):
    return ex.permutation_importance(**options).to_frame().set_index("feature").sort_index()


def is_out_of_bag(ex):
    return any(note.startswith("Out of bag") for note in ex.notes)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("model", "truth"), MODELS)
def test_the_fit_is_the_models_own_out_of_bag_score(model, truth, is_weighted):
    weight = np.random.default_rng(1).uniform(0.5, 1.5, len(X))
    is_weighted &= not isinstance(model.estimator, KNeighborsRegressor)
    model = clone(model).fit(X, truth, sample_weight=weight if is_weighted else None)
    ex = wm.explain(model, X, truth, loss="accuracy" if is_classifier(model) else "r2")
    assert 1 - ex.performance().to_frame()["loss"][0] == pytest.approx(model.oob_score_, abs=1e-6)
    assert ex.fit.n_rows == len(X)


def test_importance_is_that_of_each_rows_own_trees_by_brute_force():
    rows, truth = X[:40].to_numpy(), y[:40].to_numpy()
    model = en.RandomForestRegressor(25, random_state=0).fit(rows, truth)
    unseen = np.array([~np.isin(range(40), bag) for bag in model.estimators_samples_])
    taker, donor = np.nonzero(~np.eye(40, dtype=bool))

    def loss(j):
        swapped = rows[taker]
        swapped[:, j] = rows[donor][:, j]
        each = np.array([tree.predict(swapped) for tree in model.estimators_])
        return np.mean((np.average(each, 0, unseen[:, taker]) - truth[taker]) ** 2)

    found = table(wm.explain(model, rows, truth), n_repeats="all")["importance"]
    assert_allclose(found, [loss([j]) - loss([]) for j in range(4)], atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"by": "c"}, {"conditional": True}, {"loss": "f1_macro"}])
def test_the_trees_and_the_members_own_predictions_agree(options):
    model = clone(MODELS[5][0]).fit(X, LABELS)
    both = [wm.explain(model, X, LABELS, engine=engine) for engine in ("trees", "predict")]
    pd.testing.assert_frame_equal(*(table(ex, n_repeats=2, **options) for ex in both))


def test_noise_that_was_memorised_scores_nothing():
    ex, seen = (wm.explain(FOREST, X, y, out_of_bag=way) for way in ("auto", False))
    assert table(ex)["verdict"].eq("matters").tolist() == [True, True, False, False]
    assert table(ex)["low"]["noise"] <= 0 < table(seen)["low"]["noise"]
    assert "training_rows" not in ex.findings() and "training_rows" in seen.findings()
    assert "cross_explain" in seen.permutation_importance().notes[0]
    assert table(seen)["p_value"].isna().all() and table(ex)["p_value"].notna().all()
    for measure in ex.drop_column_importance(), ex.impurity_importance(debiased=True):
        sizes = measure.to_frame().set_index("feature")["importance"]
        assert abs(sizes["noise"]) < 0.03 * sizes["a"]
    assert list(ex.noise_probe(n_probes=2).top(2)) == ["a", "b"]
    pd.testing.assert_frame_equal(*(e.partial_dependence().to_frame() for e in (ex, seen)))
    assert "Out of bag" in ex.report().html


def test_intervals_hold_the_importance_on_new_rows_and_noise_does_not_matter():
    def draw(n):
        rows = draws.normal(size=(n, 5))
        return rows, 2 * rows[:, 0] + rows[:, 1] + draws.normal(size=n)

    draws, held, called = np.random.default_rng(0), [], []
    for seed in range(25):
        model = en.RandomForestRegressor(50, random_state=seed).fit(*(given := draw(150)))
        found = table(wm.explain(model, *given))
        truth = table(wm.explain(model, *draw(4000)), n_repeats=2)["importance"]
        held.append(truth.between(found["low"], found["high"]))
        called.append(found["verdict"] == "matters")
    assert np.mean(held) > 0.9 and np.sum(called, 0)[2:].sum() <= 1 and np.all(called, 0)[0]


def test_behind_a_pipeline_and_with_dummies_or_the_other_class():
    rows = X.assign(kind=np.where(X["b"] > 0, "p", np.where(X["c"] > 0, "q", "r")))
    coder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    forest, truth = en.RandomForestClassifier(**SOME), y > 0
    for model, given in (make_pipeline(coder, forest), rows), (forest, pd.get_dummies(rows)):
        ex = wm.explain(model.fit(given, truth), given, truth, loss="brier", positive=False)
        brier = np.mean((truth - forest.oob_decision_function_[:, 1]) ** 2)
        assert ex.fit.score == pytest.approx(1 - brier / truth.var(ddof=0))
        assert "kind" in table(ex).index and table(ex)["verdict"]["noise"] != "matters"


def test_shuffled_or_partial_rows_are_matched_by_index_or_train_and_never_guessed():
    order = np.random.default_rng(0).permutation(len(X))
    for rows in order, order[:200]:
        given = X.iloc[rows].reset_index(drop=True), y.to_numpy()[rows]
        lost = wm.explain(FOREST, *given)
        assert not is_out_of_bag(lost) and "training_rows" in lost.findings()
        expected = np.mean((y - FOREST.oob_prediction_)[rows] ** 2)
        for ex in (
            wm.explain(FOREST, *given, train=(X, y)),
            wm.explain(FOREST, X.loc[rows], y[rows]),
        ):
            assert ex.performance().to_frame()["loss"][0] == pytest.approx(expected)


def test_new_rows_among_the_training_rows_get_every_member():
    model = clone(FOREST).fit(X[:200], y[:200])
    predicted = np.r_[model.oob_prediction_, model.predict(X[200:])]
    for train in None, (X[:200], y[:200]):
        score = wm.explain(model, X, y, train=train).fit.score
        assert score == pytest.approx(1 - np.mean((y - predicted) ** 2) / y.var(ddof=0))


@pytest.mark.parametrize("model", [FOREST, MODELS[1][0], MODELS[9][0]])
def test_as_many_new_rows_are_new(model):
    assert not is_out_of_bag(wm.explain(clone(model).fit(X[:150], y[:150]), X[150:], y[150:]))


@pytest.mark.parametrize("depth", [1, 3, None])
def test_new_rows_are_new_even_where_every_tree_is_right_about_them(depth):
    model = en.RandomForestClassifier(30, max_depth=depth, random_state=0)
    model.fit(X[:150].to_numpy(), X["a"][:150] > 0)
    for size in 2, 5, 20, 60, 149, 150:
        rows = X[150:][:size]
        assert not is_out_of_bag(wm.explain(model, rows.to_numpy(), rows["a"].to_numpy() > 0))


def test_new_outcomes_of_the_same_rows_are_new():
    assert not is_out_of_bag(wm.explain(FOREST, X, y + 0.1 * X["noise"]))


def test_rows_of_no_weight_and_rows_in_every_bag_are_left_out():
    weight = 1.0 * (np.arange(len(X)) % 10 > 0)
    model = en.RandomForestRegressor(4, random_state=0).fit(X, y, weight)
    always = np.all([np.isin(range(len(X)), bag) for bag in model.estimators_samples_], axis=0)
    fit = wm.explain(model, X, y, sample_weight=weight).fit
    assert fit.dropped == {"weight 0": 30, "in every bag": weight @ always}
    assert fit.n_rows == weight @ ~always


def test_a_trait_that_only_names_a_unit_does_not_matter():
    draws, unit = np.random.default_rng(0), np.arange(600) // 10
    rows = pd.DataFrame({"dose": draws.normal(size=600), "trait": draws.normal(size=60)[unit]})
    truth = rows["dose"] + draws.normal(size=60)[unit] + 0.3 * draws.normal(size=600)
    ex = wm.explain(clone(FOREST).fit(rows, truth), rows, truth, cluster=unit)
    assert table(ex)["verdict"].tolist() == ["matters", "unclear"]
    assert "cross_explain" in ex.findings().to_frame()["advice"][0]


def test_threads_and_a_pickle_change_nothing():
    ex = wm.explain(FOREST, X, y, n_jobs=1)
    for other in wm.explain(FOREST, X, y, n_jobs=3), pickle.loads(pickle.dumps(ex)):
        pd.testing.assert_frame_equal(table(other), table(ex), check_exact=True)


@pytest.mark.parametrize(
    ("model", "rows", "why"),
    [
        (Ridge(), slice(None), "not one of scikit-learn's forests"),
        (en.ExtraTreesRegressor(5), slice(None), "bootstrap=True"),
        (FOREST, slice(100, None), "does not show that these are among its 300 training rows"),
        (FOREST, slice(None, None, -1), "Pass those in their order"),
    ],
)
def test_insisting_says_why_it_cannot_be_done(model, rows, why):
    given = clone(model).fit(X.to_numpy(), y), X.to_numpy()[rows], y.to_numpy()[rows]
    assert not is_out_of_bag(wm.explain(*given))
    with pytest.raises(ValueError, match=why):
        wm.explain(*given, out_of_bag=True)
