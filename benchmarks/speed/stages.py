"""Models that are not plain sums of trees, beside scikit-learn, shap and CatBoost."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import shap
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from sklearn import ensemble, inspection, linear_model, neural_network, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import whatmatters as wm
from benchmarks.speed import permutation, tables
from benchmarks.speed.tables import QUIET, TABLES, read
from benchmarks.speed.timing import Case

TRAINING_ROWS = 4000
CURVES = 4  # features, with 20 points each


def _last(kind, is_class):
    linear = linear_model.LogisticRegression(max_iter=300) if is_class else linear_model.Ridge()
    task = "Classifier" if is_class else "Regressor"
    booster = getattr(ensemble, f"HistGradientBoosting{task}")(random_state=0)
    network = getattr(neural_network, f"MLP{task}")(max_iter=30, random_state=0)
    stack = getattr(ensemble, f"Stacking{task}")
    return {
        "linear": [linear],
        "network": [network],
        "SVM": [svm.SVC() if is_class else svm.SVR()],
        "PCA and booster": [PCA(6, random_state=0), booster],
        "stack": [stack([("linear", linear), ("network", network), ("booster", booster)], cv=2)],
    }[kind]


@cache
def fitted(table, kind):
    (X, y), is_class = read(table, "categories"), TABLES[table][1]
    levels = list(X.select_dtypes("category"))
    y = y if is_class else (y - y.mean()) / y.std()
    if kind == "CatBoost":
        X = X.assign(**{name: X[name].astype(object).fillna("").astype(str) for name in levels})
        X = X.astype(dict.fromkeys(levels, "category"))
        make = CatBoostClassifier if is_class else CatBoostRegressor
        model = make(cat_features=levels, random_state=0, thread_count=1, **QUIET)
    else:
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer((encoder, levels), remainder=StandardScaler())
        model = make_pipeline(columns, *_last(kind, is_class))
    cut = min(TRAINING_ROWS, len(y) // 2)
    return model.fit(X[:cut], y[:cut]), X[cut:], y[cut:]


@dataclass(frozen=True)
class Setting:
    table: str
    model: str
    n_rows: int

    def __str__(self):
        return f"{self.table}, {self.model}"

    def load(self, threads):
        model, X, y = fitted(self.table, self.model)
        rows = np.arange(self.n_rows) % len(y) if self.n_rows > 50_000 else slice(self.n_rows)
        return model, X.iloc[rows].reset_index(drop=True), y[rows]


def _on_threads(model, threads):
    return permutation.OnThreads(model, threads) if hasattr(model, "tree_count_") else model


def importance(setting, threads):
    model, X, y = setting.load(threads)
    scoring = "neg_brier_score" if hasattr(model, "predict_proba") else None
    scoring = scoring or ("accuracy" if TABLES[setting.table][1] else "neg_mean_squared_error")

    def ours(engine="auto", rows=slice(None)):
        ex = wm.explain(model, X[rows], y[rows], n_jobs=threads, engine=engine)
        return ex.permutation_importance(loss=scoring, n_repeats=5).to_frame().set_index("feature")

    def agree(frame, theirs):
        fast, plain = (
            ours(e, slice(300)).loc[X.columns, "importance"] for e in ("auto", "predict")
        )
        np.testing.assert_allclose(fast, plain, atol=1e-10)
        # scikit-learn's donors differ, so it agrees only within the shuffling's own noise.
        frame = frame.loc[X.columns]
        noise = (frame["high"] - frame["low"]) / 2 + 3 * theirs.importances_std + 1e-6
        assert (abs(frame["importance"] - theirs.importances_mean) <= noise).all()

    options = {"scoring": scoring, "n_repeats": 5, "random_state": 0}
    peer = partial(inspection.permutation_importance, _on_threads(model, threads), X, y, **options)
    return Case(f"{setting}, {len(y):,} rows", ours, {"scikit-learn": peer}, agree)


def dependence(setting, threads):
    model, X, _ = setting.load(threads)
    names = list(X.select_dtypes(float))[:CURVES]
    grid = {name: np.linspace(*X[name].quantile([0.05, 0.95]), 20) for name in names}
    grid = {name: np.unique(values) for name, values in grid.items()}
    scale = "raw" if setting.model == "SVM" else "response"

    def ours():
        ex = wm.explain(model, X, n_jobs=threads)
        return ex.partial_dependence(names, grid=grid, scale=scale).to_frame()

    def peer():
        curve = partial(
            inspection.partial_dependence, _on_threads(model, threads), X, method="brute"
        )
        return [curve([name], custom_values=grid).average[0] for name in names]

    def agree(frame, theirs):
        curves = [frame.loc[frame["feature"] == name, "effect"] for name in names]
        np.testing.assert_allclose(np.concatenate(curves), np.concatenate(theirs), atol=1e-9)

    return Case(f"{setting}, {len(X):,} rows", ours, {"scikit-learn": peer}, agree)


def _shap(model, X, threads, **options):
    return wm.explain(model, X, n_jobs=threads).shap(**options).values[..., 0]


def linear_shap(setting, threads):
    model, X, _ = setting.load(threads)
    background = fitted(setting.table, setting.model)[1][-100:]

    def peer():
        explainer = shap.LinearExplainer(model[-1], model[:-1].transform(background))
        return explainer.shap_values(model[:-1].transform(X))

    def agree(ours, theirs):
        names = [name.split("__")[1].split("_")[0] for name in model[0].get_feature_names_out()]
        np.testing.assert_allclose(ours, theirs @ (np.c_[names] == np.array(X.columns)), atol=1e-9)

    ours = partial(_shap, model, X, threads, background=background)
    return Case(f"{setting}, {len(X):,} rows", ours, {"LinearExplainer": peer}, agree)


def catboost_shap(setting, threads):
    model, X, _ = setting.load(threads)

    def peer():
        rows = Pool(X, cat_features=model.get_cat_feature_indices(), thread_count=threads)
        return model.get_feature_importance(rows, type="ShapValues", thread_count=threads)[:, :-1]

    agree = partial(np.testing.assert_allclose, atol=1e-9)
    return Case(
        f"{setting}, {len(X):,} rows", partial(_shap, model, X, threads), {"its own": peer}, agree
    )


def network_shap(setting, threads):
    """Both get their defaults, and we must be no further from the truth."""
    model, X, _ = setting.load(threads)
    background, levels = fitted(setting.table, setting.model)[1][-100:], X.select_dtypes("category")
    respond = getattr(model, "predict_proba", model.predict)

    def coded(rows):
        return rows.assign(**{name: rows[name].cat.codes for name in levels}).to_numpy(float)

    def function(cells):
        rows = {name: cells[:, j] for j, name in enumerate(X)}
        for name in levels:
            rows[name] = type(X[name].array).from_codes(rows[name].astype(int), dtype=X[name].dtype)
        return respond(type(X)(rows)).reshape(len(cells), -1)[:, -1]

    def peer():
        explainer = shap.PermutationExplainer(function, coded(background), seed=0)
        return explainer(coded(X), silent=True).values

    def agree(ours, theirs):
        truth = _shap(model, X, threads, background=background, n_repeats=400)
        errors = [np.sqrt(np.mean((values - truth) ** 2)) for values in (ours, theirs)]
        print(f"errors: ours {errors[0]:.2g}, shap's {errors[1]:.2g}")
        assert errors[0] <= errors[1]

    ours = partial(_shap, model, X, threads, background=background)
    return Case(f"{setting}, {len(X):,} rows", ours, {"PermutationExplainer": peer}, agree)


def probability_shap(setting, threads):
    """shap rescales the log-odds' values, which are not the probability's: only the sums agree."""
    model, X, _ = setting.load(threads)
    rows, background = X[:-100], X[-100:]

    def peer():
        explainer = shap.TreeExplainer(model, background, model_output="probability")
        return explainer.shap_values(rows, check_additivity=False)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.sum(axis=1), theirs.sum(axis=1), atol=0.02)

    ours = partial(_shap, model, rows, threads, background=background, scale="response")
    return Case(f"{setting}, {len(rows):,} rows", ours, {"TreeExplainer": peer}, agree)


BOOSTERS = [
    tables.Setting(table, model, 400)
    for table in ("adult", "telco_churn")
    for model in ("LightGBM", "XGBoost default")
]
THREE = "adult", "diamonds", "telco_churn"
KINDS = "linear", "network", "SVM", "PCA and booster", "stack", "CatBoost"
SIX = [Setting(table, kind, 1000 if kind == "SVM" else 10_000) for table in THREE for kind in KINDS]


def _each(kind, n_rows):
    return [Setting(table, kind, n_rows) for table in THREE]


FAMILIES = {
    "stages, permutation": (importance, SIX),
    "stages, partial dependence": (dependence, SIX),
    "stages, linear SHAP, 1,000 rows": (linear_shap, _each("linear", 1000)),
    "stages, linear SHAP, 100,000 rows": (linear_shap, _each("linear", 100_000)),
    "stages, CatBoost SHAP, 1,000 rows": (catboost_shap, _each("CatBoost", 1000)),
    "stages, CatBoost SHAP, 100,000 rows": (catboost_shap, _each("CatBoost", 100_000)),
    "stages, network SHAP": (network_shap, _each("network", 40)),
    "stages, SHAP of a probability": (probability_shap, BOOSTERS),
}
