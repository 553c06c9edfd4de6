"""The remaining methods, each beside what a user would otherwise write."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone
from sklearn.inspection import permutation_importance

import whatmatters as wm
from benchmarks.speed.permutation import HEADLINE
from benchmarks.speed.tables import Setting, read
from benchmarks.speed.timing import Case

CALIFORNIA = HEADLINE[:3]


def _case(setting, threads, method, peers, agree, **options):
    model, X, y = setting.load(threads)

    def ours():
        frame = getattr(wm.explain(model, X, y, n_jobs=threads, **options), method)().to_frame()
        return frame.sort_values("feature", kind="stable")

    return Case(f"{setting}, {len(X):,} rows", ours, peers, agree)


def impurity(setting, threads):
    model = setting.load(threads)[0]

    def own():
        if setting.model == "XGBoost":
            return list(model.get_booster().get_score(importance_type="total_gain").values())
        if setting.model == "LightGBM":
            return model.booster_.feature_importance("gain")
        return model.feature_importances_

    def agree(frame, gains):
        np.testing.assert_allclose(frame["share"], np.divide(gains, np.sum(gains)), atol=1e-3)

    return _case(setting, threads, "impurity_importance", {"its own": own}, agree)


def expectation(setting, threads):
    model, X, _ = setting.load(threads)

    def by_pandas():
        predicted = pd.Series(model.predict(X), X.index)
        return [predicted.groupby(pd.qcut(X[name], 50, duplicates="drop")).mean() for name in X]

    def agree(frame, curves):
        mine = frame["effect"][frame["feature"] == "f0"]
        assert abs(mine.median() - curves[0].median()) < 0.05

    return _case(
        setting, threads, "conditional_expectation", {"predict and groupby": by_pandas}, agree
    )


def variance(setting, threads):
    model, X, _ = setting.load(threads)

    class Column:
        def __init__(self, values):
            self.ppf = partial(np.quantile, values.to_numpy(), method="inverted_cdf")

    def predict(columns):
        return model.predict(pd.DataFrame(columns.T, columns=X.columns)).astype(float)

    def agree(frame, indices):
        np.testing.assert_allclose(frame["total"], indices.total_order, atol=0.02)

    sobol = partial(
        stats.sobol_indices, func=predict, n=8192, dists=[Column(X[n]) for n in X], rng=0
    )
    return _case(setting, threads, "variance_importance", {"SciPy's sobol_indices": sobol}, agree)


def drop_column(setting, threads):
    model, X, y = setting.load(threads)
    train = tuple(part[:3000] for part in read(setting.table, setting.form))

    def loop():
        def loss(kept):
            return np.mean((clone(model).fit(train[0][kept], train[1]).predict(X[kept]) - y) ** 2)

        return np.array([loss(X.columns.drop(name)) for name in X]) - loss(X.columns)

    def agree(frame, rises):
        np.testing.assert_allclose(frame["importance"], rises, atol=1e-5)

    return _case(
        setting, threads, "drop_column_importance", {"a loop of refits": loop}, agree, train=train
    )


def grouped(setting, threads):
    model, X, y = setting.load(threads)

    def importance(groups):
        ex = wm.explain(model, X, y, n_jobs=threads)
        return ex.permutation_importance(groups=groups).to_frame().set_index("feature")

    def agree(ours, singles):
        # Groups may take another kernel, whose blocks of rows are summed in another order.
        np.testing.assert_allclose(*(one.loc["f0", "importance"] for one in (ours, singles)), 1e-13)

    ours = partial(importance, {"rooms": ["f2", "f3"], "place": ["f6", "f7"]})
    return Case(
        f"{setting}, {len(X):,} rows", ours, {"single features": partial(importance, None)}, agree
    )


def page(setting, threads):
    model, X, y = setting.load(threads)
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name) / "report.html"

    def ours():
        wm.explain(model, X, y, n_jobs=threads).report(path)
        return folder

    def agree(*_):
        assert "f0" in path.read_text(encoding="utf-8")

    def permutation():
        return permutation_importance(model, X, y)

    return Case(
        f"{setting}, {len(X):,} rows",
        ours,
        {"scikit-learn's permutation importance alone": permutation},
        agree,
    )


FAMILIES = {
    "groups of features": (grouped, CALIFORNIA),
    "impurity importance": (impurity, CALIFORNIA),
    "conditional expectation": (expectation, CALIFORNIA),
    "variance importance": (variance, CALIFORNIA),
    "drop-column importance": (drop_column, [Setting("california", "XGBoost default")]),
    "whole report": (page, CALIFORNIA),
}
