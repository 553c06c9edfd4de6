import numpy as np
import pandas as pd
import pytest
from sklearn import inspection, metrics
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.inspection.tests import test_permutation_importance as their_tests
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import whatmatters as wm
from whatmatters.importance import shuffles
from whatmatters.sklearn import permutation_importance

# scikit-learn's own tests, collected here and pointed at the drop-in.
globals().update({name: test for name, test in vars(their_tests).items() if name[:5] == "test_"})


@pytest.fixture(autouse=True)
def _drop_in(monkeypatch):
    monkeypatch.setattr(their_tests, "permutation_importance", permutation_importance)


RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 4))
Z = X[:, 0] + X[:, 1] / 2 + RNG.normal(size=150)
NUMBERS, TWO, THREE = np.exp(Z / 3), (Z > 0.4) * 1, np.array([*"cab"])[np.digitize(Z, [-1, 0.5])]
WEIGHT = RNG.uniform(0, 2, 150)


def agree(model, y, fast, X=X, atol=1e-10, **options):
    options = {"n_repeats": 3, "random_state": 3, **options}
    theirs = inspection.permutation_importance(model, X, y, **options)
    passed_on, real = [], inspection.permutation_importance
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            inspection, real.__name__, lambda *a, **k: passed_on.append(1) or real(*a, **k)
        )
        ours = permutation_importance(model, X, y, **options)
    assert fast != bool(passed_on)
    assert type(ours) is type(theirs)
    assert list(ours) == list(theirs)
    pairs = zip(ours.values(), theirs.values(), strict=True)
    for mine, expected in pairs if type(ours) is dict else [(ours, theirs)]:
        for key in expected:
            np.testing.assert_allclose(mine[key], expected[key], rtol=0, atol=atol)


OPTIONS = [{}, {"sample_weight": WEIGHT, "max_samples": 0.7}]
FOR_CLASSES = ["accuracy", "neg_log_loss", "neg_brier_score", "f1_macro", "matthews_corrcoef"]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("model", "y", "scoring"),
    [
        (RandomForestRegressor(4), NUMBERS, None),
        (RandomForestRegressor(4), np.c_[NUMBERS, Z], None),
        (Ridge(), NUMBERS, ["r2", "neg_mean_absolute_error", "d2_absolute_error_score"]),
        (Ridge(), NUMBERS, ("explained_variance", "neg_median_absolute_error", "r2")),
        (RandomForestClassifier(4), TWO, None),
        (RandomForestClassifier(4), TWO, [*FOR_CLASSES, "roc_auc", "average_precision"]),
        (LogisticRegression(), TWO + 1, "average_precision"),
        (LogisticRegression(), TWO + 1, "recall"),
        (RandomForestClassifier(4), THREE, [*FOR_CLASSES, "roc_auc_ovr", "top_k_accuracy"]),
        (LogisticRegression(), TWO, {"a": metrics.make_scorer(metrics.fbeta_score, beta=2)}),
        (make_pipeline(StandardScaler(), LogisticRegression()), THREE, None),
        (FrozenEstimator(Ridge().fit(X, NUMBERS)), NUMBERS, None),
    ],
)
@pytest.mark.slow
def test_the_engines_give_scikit_learns_numbers(model, y, scoring, options):
    model.set_params(**{"random_state": 0} if hasattr(model, "n_estimators") else {})
    agree(model.fit(X, y), y, True, scoring=scoring, **options)


@pytest.mark.parametrize("library", ["xgboost.XGB", "lightgbm.LGBM", "catboost.CatBoost"])
@pytest.mark.slow
def test_boosters_give_scikit_learns_numbers(library):
    module, prefix = library.split(".")
    quiet = {"lightgbm": {"verbose": -1}, "catboost": {"verbose": 0, "allow_writing_files": False}}
    for kind, y in ("Regressor", NUMBERS), ("Classifier", TWO):
        learner = getattr(pytest.importorskip(module), prefix + kind)
        model = learner(n_estimators=10, **quiet.get(module, {})).fit(X, y)
        agree(model, y, True, atol=1e-5)
    agree(model, y, True, atol=1e-5, scoring=["neg_log_loss", "roc_auc"])


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_a_search_is_scored_by_its_own_scoring(scoring):
    agree(
        GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, scoring=scoring).fit(X, TWO), TWO, True
    )


def test_log_loss_is_clipped_at_the_models_own_precision():
    single = X.astype(np.float32)
    model = LogisticRegression().fit(single, TWO)
    model.coef_ = model.coef_ * 0 + np.float32([1e4, 0, 0, 0])
    agree(model, TWO, True, single, atol=1e-4, scoring="neg_log_loss")


def test_y_is_rounded_as_scikit_learn_rounds_it():
    single = X.astype(np.float32)
    agree(Ridge().fit(single, 1e6 + Z), 1e6 + Z, False, single)


def test_classes_out_of_order_get_scikit_learns_numbers_and_the_right_loss():
    catboost = pytest.importorskip("catboost")
    options = {"class_names": [*"cab"], "verbose": 0, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(5, **options).fit(X, THREE)
    agree(model, THREE, False, scoring="neg_log_loss")
    ex, scorer = wm.explain(model, X, THREE), metrics.get_scorer("neg_log_loss")
    ours, theirs = (ex.permutation_importance(loss=loss).table for loss in ("log_loss", scorer))
    np.testing.assert_allclose(ours["importance"], theirs["importance"])


def test_small_batches_change_nothing(monkeypatch):
    monkeypatch.setattr(shuffles, "BATCH_CELLS", 300)
    agree(LogisticRegression().fit(X, TWO), TWO, True, scoring="roc_auc")


def test_y_goes_by_position_whatever_its_index():
    frame = pd.DataFrame(X, columns=[*"abcd"])
    agree(Ridge().fit(frame, Z), pd.Series(Z, index=frame.index[::-1]), True, frame)


class OwnScore(Ridge):
    def score(self, X, y):
        return -np.abs(self.predict(X) - y).max()


@pytest.mark.parametrize(
    ("model", "y", "scoring"),
    [
        (OwnScore(), Z, None),
        (make_pipeline(StandardScaler(), OwnScore()), Z, None),
        (PoissonRegressor(), NUMBERS, None),
        (KMeans(2, random_state=0), None, None),
        (Ridge(), Z, lambda model, X, y: model.predict(X).std()),
        (Ridge(), np.ones(150), "r2"),
        (LogisticRegression(), TWO + 1, ["roc_auc", "average_precision"]),
        (DummyClassifier(strategy="stratified", random_state=0), TWO, "accuracy"),
        (make_pipeline(FunctionTransformer(lambda X: X - X.max(axis=0)), Ridge()), Z, "r2"),
    ],
)
def test_what_the_engines_cannot_reproduce_goes_to_scikit_learn(model, y, scoring):
    agree(model.fit(X, y), y, False, scoring=scoring)


@pytest.mark.parametrize("scoring", ["r2", lambda model, X, y: model.score(X, y)])
def test_a_random_state_is_drawn_from_once(scoring):
    model, streams = Ridge().fit(X, Z), [np.random.RandomState(0) for _ in range(2)]
    permutation_importance(model, X, Z, scoring=scoring, random_state=streams[0])
    inspection.permutation_importance(model, X, Z, scoring=scoring, random_state=streams[1])
    assert streams[0].rand() == streams[1].rand()


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "brier"},
        {"scoring": ["accuracy", "accuracy"]},
        {"scoring": []},
        {"scoring": "f1"},  # the labels are words, and none is 1
        {"n_repeats": 0},
        {"max_samples": 1.001},
        {"max_samples": "all"},
        {"random_state": "seed"},
    ],
)
def test_what_scikit_learn_refuses_is_refused(options):
    y = np.array(["no", "yes"])[TWO]
    with pytest.raises(ValueError, match=r"parameter|unique|pos_label|Empty"):
        permutation_importance(LogisticRegression().fit(X, y), X, y, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_forests_tied_votes_get_the_labels_that_its_rounding_gives(n_classes):
    from sklearn import ensemble, inspection

    import whatmatters.sklearn

    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(2400, 4)).astype(float), rng.integers(n_classes, size=2400)
    for seed in range(4):
        model = ensemble.RandomForestClassifier(6, random_state=seed).fit(X[:1200], y[:1200])
        ours, theirs = (
            module.permutation_importance(model, X[1200:], y[1200:], random_state=0).importances
            for module in (whatmatters.sklearn, inspection)
        )
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)
