"""The fast engines against calling the model, on every method, for models built at random."""

import importlib.util
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, neural_network, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union

import whatmatters as wm

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]

TREES, STAGES = range(24), range(24, 56)
COLUMNS = ["a", "b", "empty", "town", "pool"]
METHODS = {
    "permutation": lambda ex: ex.permutation_importance(n_repeats=3),
    "dependence": lambda ex: ex.partial_dependence(),
    "joint": lambda ex: ex.joint_dependence("a", "b"),
    "ice": lambda ex: ex.ice("a"),
    "local effects": lambda ex: ex.accumulated_local_effects(["a", "b"]),
    "conditional": lambda ex: ex.conditional_expectation("a"),
    "interactions": lambda ex: ex.interactions(),
    "variance": lambda ex: ex.variance_importance(),
    "shap": lambda ex: ex.shap(background=ex._source.data.table.native[:4]),
}


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def trees(rng, task):
    small = {"n_estimators": 4, "max_depth": 3, "random_state": 0}
    made = [
        getattr(ensemble, name + task)(**small)
        for name in ("RandomForest", "ExtraTrees", "GradientBoosting")
    ]
    made.append(getattr(ensemble, "HistGradientBoosting" + task)(max_iter=4))
    for library, name, more in ("xgboost", "XGB", {}), ("lightgbm", "LGBM", {"verbose": -1}):
        if importlib.util.find_spec(library):
            make = getattr(importlib.import_module(library), name + task)
            made.append(make(n_jobs=1, **small, **more))
    return one_of(rng, *made)


def others(rng, task):
    """Some last steps that are not a plain sum of trees."""
    is_class = task == "Classifier"
    network = getattr(neural_network, "MLP" + task)
    layers, bend = one_of(rng, 5, (6, 4)), one_of(rng, "relu", "tanh")
    final = LogisticRegression() if is_class else Ridge()
    ends = [
        clone(final),
        network(hidden_layer_sizes=layers, activation=bend, max_iter=9, random_state=0),
        svm.SVC(probability=True, random_state=0) if is_class else svm.SVR(max_iter=1000),
        GaussianNB() if is_class else KernelRidge(kernel="laplacian"),
    ]
    members = [("other", one_of(rng, *ends)), ("trees", trees(rng, task))]
    ends.append(
        getattr(ensemble, "Stacking" + task)(members, final, cv=2, passthrough=rng.random() < 0.5)
    )
    ratio = make_column_transformer((preprocessing.Normalizer(), [0, 2]), remainder="passthrough")
    mixer = one_of(rng, None, None, PCA(3), ratio, preprocessing.Normalizer())
    return [one_of(rng, *ends)] if mixer is None else [mixer, one_of(rng, *ends, trees(rng, task))]


def pipeline(rng, task, has_words, is_staged):
    def numeric():
        scaler = one_of(rng, preprocessing.StandardScaler(), preprocessing.MinMaxScaler())
        imputer = SimpleImputer(add_indicator=bool(rng.integers(2)))
        bins = preprocessing.KBinsDiscretizer(3, strategy="uniform", encode="onehot-dense")
        last = one_of(rng, "passthrough", scaler, bins, make_union(scaler, bins))
        return make_pipeline(imputer, last, one_of(rng, "passthrough", VarianceThreshold()))

    encoder = one_of(rng, preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
    parts = [(numeric(), rng.permutation(["a", "b", "empty"]).tolist()), (words, ["pool", "town"])]
    pick = make_column_transformer(*parts[:: one_of(rng, 1, -1)], sparse_threshold=0)
    function = preprocessing.FunctionTransformer(None if has_words else np.arcsinh)
    first = one_of(rng, "passthrough", function)
    return make_pipeline(first, pick, *(others(rng, task) if is_staged else [trees(rng, task)]))


def wrapped(rng, task, X, y, is_staged):
    first, second = (pipeline(rng, task, X["town"].dtype == object, is_staged) for _ in range(2))
    both, search = [("first", first), ("second", second)], GridSearchCV(first, {}, cv=2)
    if task == "Regressor":
        scaled = TransformedTargetRegressor(first, transformer=preprocessing.MaxAbsScaler())
        model = one_of(rng, first, search, scaled, ensemble.VotingRegressor(both)).fit(X, y)
        return one_of(rng, model, FrozenEstimator(model))
    vote, calibrated = ensemble.VotingClassifier(both, voting="soft"), CalibratedClassifierCV
    model = one_of(rng, first, search, vote, calibrated(first, cv=2), OneVsRestClassifier(first))
    model.fit(X, y)
    cut = FixedThresholdClassifier(model, threshold=0.4) if y.max() == 1 else model
    return one_of(rng, model, FrozenEstimator(model), cut)


@cache
def case(seed):
    rng, n = np.random.default_rng(seed), 200
    X = pd.DataFrame({name: rng.normal(size=n).round(1) for name in ("a", "b")}).assign(
        empty=np.nan
    )
    X["town"], X["pool"] = rng.integers(3, size=n) * 1.0, 1.0 * (rng.random(n) < 0.3)
    y = (2 * X["a"] + X["b"] * X["town"] + X["pool"]).to_numpy(copy=True)
    X.loc[rng.random(n) < 0.1, "b"] = np.nan
    if rng.integers(2):
        X["town"] = pd.Series(np.array(["Ayr", "Ely", "Rye"])[X["town"].astype(int)], dtype=object)
        X["pool"] = pd.Series(np.where(X["pool"] > 0, "yes", None), dtype=object)
    task = one_of(rng, "Regressor", "Regressor", "Classifier")
    if task == "Classifier":
        y = np.digitize(y, one_of(rng, [0], [-1, 1]))
    else:
        X.loc[0, "a"], y[0] = -99, one_of(rng, 0, 0, 0, 1e6, 1e17)
        y = y * one_of(rng, 1, 1, 1e-30, 1e12) + one_of(rng, 0, 0, 0, 1e6, 1e14)
    model = wrapped(rng, task, X[:160], y[:160], seed in STAGES)
    rows = X[160:].assign(extra=rng.normal(size=40)) if rng.integers(2) else X[160:]
    return model, rows[rng.permutation(rows.columns)], y[160:]


def numbers(result):
    if isinstance(getattr(result, "values", None), np.ndarray):
        return pd.DataFrame({"value": result.values.ravel()})
    table = result.to_frame()
    labels = [name for name in table if name.startswith(("feature", "output"))]
    return table.sort_values(labels, kind="stable").select_dtypes(float).reset_index(drop=True)


@pytest.mark.parametrize("seed", [*TREES, *STAGES])
@pytest.mark.slow
def test_both_engines_give_the_same_numbers(seed):
    model, X, y = case(seed)
    fast, plain = (wm.explain(model, X, y, engine=e, n_jobs=1) for e in ("auto", "predict"))
    assert "does not follow" not in fast.engine_reason
    assert pickle.loads(pickle.dumps(fast._source.engine)).name == fast.engine
    # SHAP from the trees is finer than the model's own predictions, whose last digit is rounded.
    rounding = (
        0
        if hasattr(model, "classes_")
        else 4 * np.spacing(np.abs(model.predict(X[COLUMNS])).max().astype(float))
    )
    for name, method in METHODS.items():
        ours, theirs = numbers(method(fast)), numbers(method(plain))
        for column in theirs:
            size = np.nan_to_num(theirs[column], posinf=0, neginf=0)
            allowed = 1e-4 * np.ptp(size) + 1e-6 * np.abs(size).max() + rounding * (name == "shap")
            np.testing.assert_allclose(
                ours[column], theirs[column], 0, allowed, err_msg=f"{name}: {column}"
            )


@pytest.mark.parametrize(("seeds", "engine"), [(TREES, "trees"), (STAGES, "stages")])
def test_most_of_them_run_on_their_fast_engine(seeds, engine):
    engines = [wm.explain(*case(seed)).engine for seed in seeds]
    assert engines.count(engine) >= 0.75 * len(engines)
