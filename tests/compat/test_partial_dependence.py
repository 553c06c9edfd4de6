import inspect
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, inspection
from sklearn.compose import make_column_transformer
from sklearn.inspection.tests import test_partial_dependence as their_tests
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, scale
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

from whatmatters.sklearn import partial_dependence

THEIRS = inspection.partial_dependence

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(60, 2)), RNG.integers(0, 3, 60), RNG.integers(0, 99, 60)])
Y = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 3] / 50
FRAME = pd.DataFrame(X, columns=list("abcd"))
THIRDS = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))
MODELS = {
    "forest": (ensemble.RandomForestRegressor(3, random_state=0), Y),
    "two targets": (LinearRegression(), np.column_stack([Y, -Y])),
    "binary": (ensemble.GradientBoostingClassifier(n_estimators=5), Y > 2),
    "three classes": (ensemble.GradientBoostingClassifier(n_estimators=3), THIRDS),
    "tree": (DecisionTreeRegressor(random_state=0), Y),
    "booster": (ensemble.GradientBoostingRegressor(n_estimators=5, subsample=0.7), Y),
    "own start": (ensemble.GradientBoostingRegressor(n_estimators=5, init="zero"), Y),
    "histograms": (ensemble.HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3), Y),
    "histogram classes": (ensemble.HistGradientBoostingClassifier(max_iter=3), THIRDS),
    "extra trees": (ensemble.ExtraTreesRegressor(3, random_state=0), Y),
    "voting forest": (ensemble.RandomForestClassifier(3, random_state=0), Y > 2),
    "logistic": (LogisticRegression(max_iter=999), THIRDS),
    "no probabilities": (LinearSVC(), Y > 2),
}


@pytest.mark.slow
class TestScikitLearnsOwn:
    """The installed scikit-learn's tests, pointed at the drop-in."""

    @pytest.fixture(autouse=True)
    def _drop_in(self, monkeypatch):
        monkeypatch.setattr(their_tests, "partial_dependence", partial_dependence)


for name, test in vars(their_tests).items():
    # The drop-in takes integer columns: see test_integer_columns_give_what_floats_give.
    if name.startswith("test_") and not name.endswith("with_integer_dtype"):
        setattr(TestScikitLearnsOwn, name, staticmethod(test))


@pytest.fixture
def unaided(monkeypatch):
    """Fail if the call is passed on to scikit-learn, which would be right but slow."""

    def only_grids(estimator, *arguments, **options):
        assert type(estimator).__module__.startswith("whatmatters")
        return THEIRS(estimator, *arguments, **options)

    monkeypatch.setattr(inspection, "partial_dependence", only_grids)


def assert_same(model, X, features, theirs=None, **options):
    options = {"grid_resolution": 4} | options
    ours = partial_dependence(model, X, features, **options)
    expected = THEIRS(model, X if theirs is None else theirs, features, **options)
    assert (type(ours), set(ours)) == (type(expected), set(expected))
    for mine, other in zip(ours.grid_values, expected.pop("grid_values"), strict=True):
        np.testing.assert_array_equal(mine, other)
    for key, values in expected.items():
        np.testing.assert_allclose(ours[key], values, atol=1e-9, strict=True)


def test_the_signature_is_scikit_learns():
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(f).parameters.values()]
        for f in (partial_dependence, inspection.partial_dependence)
    )
    assert ours == theirs


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("features", "kind"),
    [(0, "average"), ([2], "individual"), ([3, 0], "both"), ((0, 1, 2), "average")],
)
@pytest.mark.parametrize("method", ["auto", "brute"])
def test_the_engines_give_scikit_learns_numbers(name, features, kind, method, unaided):
    model, y = MODELS[name]
    assert_same(model.fit(X, y), X, features, kind=kind, method=method)


@pytest.mark.parametrize("features", [[0], [2, 1], [3, 0, 1]])
@pytest.mark.parametrize(
    "name", ["forest", "tree", "booster", "three classes", "histograms", "histogram classes"]
)
def test_recursion_asks_the_model_about_one_point_only(name, features, monkeypatch, unaided):
    model, y = MODELS[name]
    weight = None if "histogram" in name else 1 + np.arange(60) % 3
    model.fit(X, y, sample_weight=weight)
    own, asked = model._compute_partial_dependence_recursion, []

    def counted(_, points, columns):
        asked.append(len(points))
        return own(points, columns)

    monkeypatch.setattr(type(model), "_compute_partial_dependence_recursion", counted)
    assert_same(model, X[:20] + 0.5, features, method="recursion", grid_resolution=9)
    assert asked[:-1] == [1]  # the last is scikit-learn's own call


@pytest.mark.parametrize("method", ["auto", "brute"])
@pytest.mark.parametrize("name", ["forest", "histograms"])
@pytest.mark.parametrize("missing", [2, 20])
@pytest.mark.parametrize("feature", [0, 2])
def test_missing_values_change_the_grid_as_in_scikit_learn(name, method, missing, feature):
    holed = X.copy()
    holed[:missing, feature] = np.nan
    assert_same(MODELS[name][0].fit(holed, Y), holed, [feature], method=method, grid_resolution=5)


@pytest.mark.parametrize("method", ["auto", "brute"])
@pytest.mark.parametrize("features", [[0], [2], [0, 0], [True, False, True, False]])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ensemble.HistGradientBoostingRegressor(max_iter=5, loss="poisson"), np.exp(Y)),
        (ensemble.RandomForestRegressor(3), np.column_stack([Y, -Y])),
        (make_pipeline(FunctionTransformer(scale), LinearRegression()), Y),
        (SVC(decision_function_shape="ovo"), np.arange(60) % 4),
    ],
    ids=["link", "two targets", "rows depend on each other", "pairs of classes"],
)
def test_unusual_models_and_features_get_scikit_learns_numbers(model, y, features, method):
    assert_same(model.fit(X, y), X, features, method=method)


@pytest.mark.parametrize("name", ["forest", "logistic"])
def test_feature_names_name_only_the_categorical_features(name, unaided):
    model, y = MODELS[name]
    options = {"feature_names": list("cbad"), "categorical_features": ["a"], "grid_resolution": 2}
    assert_same(model.fit(FRAME, y), FRAME, ["a", "c"], **options)


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": np.arange(60) % 4, "kind": "both"},
        {"sample_weight": np.arange(60) % 4},
        {"response_method": "decision_function"},
        {"response_method": "predict_proba", "percentiles": (0.2, 1), "kind": "both"},
        {"categorical_features": ["c"], "grid_resolution": 2},
        {"categorical_features": [2], "grid_resolution": 2},
        {"categorical_features": [False, False, True, False], "grid_resolution": 2},
        {"custom_values": {"a": [3.0, -1.0, 3.0]}},
    ],
)
@pytest.mark.parametrize("name", ["binary", "three classes"])
@pytest.mark.parametrize("method", ["auto", "brute"])
def test_options_mean_what_they_do_in_scikit_learn(name, options, method, unaided):
    model, y = MODELS[name]
    assert_same(model.fit(FRAME, y), FRAME, ["c", "a"], method=method, **options)


def test_strings_in_a_pipeline_are_levels(unaided):
    frame = FRAME.assign(c=np.array(["w", "u", "v"])[X[:, 2].astype(int)])
    encode = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    model = make_pipeline(encode, MODELS["forest"][0]).fit(frame, Y)
    assert_same(model, frame, ["c", "a"], categorical_features=["c"], kind="both")
    turned = frame.astype({"c": pd.CategoricalDtype(["w", "v", "u"])})
    assert_same(model, turned, ["c"], categorical_features=["c"])


@pytest.mark.parametrize("whole", [X.astype(int), FRAME.astype({"c": int, "d": int})])
@pytest.mark.parametrize("method", ["auto", "brute"])
def test_integer_columns_give_what_floats_give(whole, method):
    model = MODELS["forest"][0].fit(whole, Y)
    before = whole.copy()
    assert_same(model, whole, [2, 3], whole.astype(float), grid_resolution=7, method=method)
    np.testing.assert_array_equal(whole, before, strict=True)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, np.ndarray.tolist])
@pytest.mark.parametrize("method", ["auto", "brute"])
def test_sparse_matrices_and_lists_give_what_arrays_give(convert, method):
    assert_same(MODELS["forest"][0].fit(X, Y), convert(X), [0], X, method=method)


@pytest.mark.parametrize("name", ["forest", "binary", "no probabilities"])
@pytest.mark.parametrize(
    "options",
    [
        {"features": [4]},
        {"features": [-1]},
        {"features": ["a"], "feature_names": list("abcd")},
        {"feature_names": list("aabc")},
        {"categorical_features": [True]},
        {"kind": "all"},
        {"method": "fast"},
        {"method": "recursion", "kind": "both"},
        {"method": "recursion", "sample_weight": np.ones(60)},
        {"sample_weight": np.ones(59)},
        {"grid_resolution": 1},
        {"percentiles": (0.9, 0.1)},
        {"response_method": "predict_proba"},
        {"response_method": "predict"},
        {"custom_values": {0: [[1.0]]}},
    ],
)
def test_bad_arguments_get_scikit_learns_errors(name, options):
    model, y = MODELS[name]
    options = {"estimator": model.fit(X, y), "X": X, "features": [0]} | options
    with pytest.raises((ValueError, TypeError, AttributeError)) as theirs:
        THEIRS(**options)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value)[:40])):
        partial_dependence(**options)


@pytest.mark.parametrize("method", ["auto", "brute"])
@pytest.mark.parametrize("features", [[0], [2], [0, 0], [True, False, True, False]])
def test_histograms_with_categories_get_the_curve_of_the_feature_that_was_named(features, method):
    model = ensemble.HistGradientBoostingRegressor(max_iter=5, categorical_features=[2]).fit(X, Y)
    ours = partial_dependence(model, X, features, method=method, grid_resolution=4)
    right = THEIRS(model, X, features, method="brute", grid_resolution=4)
    np.testing.assert_allclose(ours["average"], right["average"], atol=1e-9, strict=True)
