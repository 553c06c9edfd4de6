import inspect

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, inspection
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from whatmatters.effects.sklearn_partial_dependence import partial_dependence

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
    "logistic": (LogisticRegression(max_iter=999), THIRDS),
    "no probabilities": (LinearSVC(), Y > 2),
}


def assert_same(model, X, features, theirs=None, **options):
    options = {"grid_resolution": 4} | options
    ours = partial_dependence(model, X, features, **options)
    X = X if theirs is None else theirs
    expected = inspection.partial_dependence(model, X, features, method="brute", **options)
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
def test_numbers_are_those_of_the_brute_method(name, features, kind):
    model, y = MODELS[name]
    assert_same(model.fit(X, y), X, features, kind=kind)


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": np.arange(60) % 4, "kind": "both"},
        {"sample_weight": np.arange(60) % 4},
        {"response_method": "decision_function"},
        {"response_method": "predict_proba", "percentiles": (0.2, 1)},
        {"categorical_features": ["c"], "grid_resolution": 2},
        {"categorical_features": [2], "grid_resolution": 2},
        {"categorical_features": [False, False, True, False], "grid_resolution": 2},
        {"custom_values": {"a": [3.0, -1.0, 3.0]}},
    ],
)
@pytest.mark.parametrize("name", ["binary", "three classes"])
def test_options_mean_what_they_do_in_scikit_learn(name, options):
    model, y = MODELS[name]
    assert_same(model.fit(FRAME, y), FRAME, ["c", "a"], **options)


def test_strings_in_a_pipeline_are_levels():
    frame = FRAME.assign(c=np.array(["w", "u", "v"])[X[:, 2].astype(int)])
    encode = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    model = make_pipeline(encode, MODELS["forest"][0]).fit(frame, Y)
    assert_same(model, frame, ["c", "a"], categorical_features=["c"], kind="both")
    turned = frame.astype({"c": pd.CategoricalDtype(["w", "v", "u"])})
    assert_same(model, turned, ["c"], categorical_features=["c"])


@pytest.mark.parametrize("whole", [X.astype(int), FRAME.astype({"c": int, "d": int})])
def test_integer_columns_give_what_floats_give(whole):
    model = MODELS["forest"][0].fit(whole, Y)
    before = whole.copy()
    assert_same(model, whole, [2, 3], whole.astype(float), grid_resolution=7)
    np.testing.assert_array_equal(whole, before, strict=True)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, np.ndarray.tolist])
def test_sparse_matrices_and_lists_give_what_arrays_give(convert):
    assert_same(MODELS["forest"][0].fit(X, Y), convert(X), [0], X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": [4]}, r"must be in \[0, 3\]"),
        ({"features": [-1]}, r"must be in \[0, 3\]"),
        ({"features": []}, "must hold positions"),
        ({"kind": "all"}, "kind must be"),
        ({"grid_resolution": 1}, "greater than 1"),
        ({"percentiles": (0.9, 0.1)}, "rising"),
        ({"response_method": "predict_proba"}, "ignored for regressors"),
        ({"custom_values": {0: [[1.0]]}}, "one-dimensional"),
    ],
)
def test_bad_arguments_get_clear_errors(options, message):
    with pytest.raises(ValueError, match=message):
        partial_dependence(LinearRegression().fit(X, Y), X, **{"features": [0]} | options)
