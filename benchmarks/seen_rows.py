"""How often training rows are noticed without `train`, and what the verdicts on them are worth.

y is a + 0.3 b + c d + noise, or its sign, beside four idle features. "seen" explains each model on
its training rows, on those with a third as many new ones, and on half of them. "new" counts the
false alarms on new rows, among them designs that are as regular as the training rows.
"real" does both on public tables, for noticing alone.
"""

import argparse
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import norm, qmc
from sklearn import ensemble, neighbors, neural_network, svm, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import whatmatters as wm
from benchmarks.speed import tables

explain = partial(wm.explain, out_of_bag=False)
REAL, IDLE = list("abcd"), list("efgh")
LGBM, CAT = {"verbose": -1, "n_jobs": 1}, {"verbose": 0, "allow_writing_files": False}
FOREST = ensemble.RandomForestRegressor, ensemble.RandomForestClassifier
MODELS = {
    "forest": (FOREST, {"n_estimators": 50}),
    "forest, leaves of 5": (FOREST, {"n_estimators": 50, "min_samples_leaf": 5}),
    "forest, depth 8": (FOREST, {"n_estimators": 50, "max_depth": 8}),
    "tree": ((tree.DecisionTreeRegressor, tree.DecisionTreeClassifier), {}),
    "boosting, subsampled": (
        (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier),
        {"subsample": 0.8},
    ),
    "histogram boosting": (
        (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier),
        {},
    ),
    "LightGBM": ((LGBMRegressor, LGBMClassifier), LGBM),
    "LightGBM, subsampled": (
        (LGBMRegressor, LGBMClassifier),
        {**LGBM, "subsample": 0.8, "subsample_freq": 1},
    ),
    "XGBoost": ((XGBRegressor, XGBClassifier), {"n_jobs": 1}),
    "XGBoost, subsampled": ((XGBRegressor, XGBClassifier), {"n_jobs": 1, "subsample": 0.8}),
    "CatBoost": ((CatBoostRegressor, CatBoostClassifier), {**CAT, "iterations": 200}),
    "neighbours": ((neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier), {}),
    "support vectors": ((svm.SVR, svm.SVC), {}),
    "network": ((neural_network.MLPRegressor, neural_network.MLPClassifier), {"max_iter": 100}),
}


def rows(rng, n, design="random"):
    x = rng.normal(size=(n, 8))
    if design == "rounded":
        x = (x * np.geomspace(1, 100, 8)).round() / np.geomspace(1, 100, 8)
    elif design == "skewed":
        x = np.sinh(x)
    elif design == "sobol":
        x = norm.ppf(qmc.Sobol(8, seed=rng).random(n))
    elif design in ("grid", "calendar"):
        cycles = np.arange(n)[:, None] // [1, 24, 168, 1, 2, 4, 8, 16] % [24, 7, 4, 2, 2, 2, 2, 2]
        regular = slice(None) if design == "grid" else slice(3)
        x[:, regular] = (2 * cycles / cycles.max(axis=0) - 1)[:, regular]
    X = pd.DataFrame(x, columns=REAL + IDLE)
    return X, X["a"] + 0.3 * X["b"] + X["c"] * X["d"] + rng.normal(size=n)


def fitted(name, is_class, X, y, seed):
    kinds, options = MODELS[name]
    model = kinds[is_class](**options)
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    if name in ("neighbours", "support vectors", "network"):
        model = make_pipeline(StandardScaler(), model)
    return model.fit(X, y > 0 if is_class else y)


def judged(model, is_class, X, y):
    ex = explain(model, X, y > 0 if is_class else y, cluster=False, n_jobs=1)
    result = ex.permutation_importance()
    noticed = any("has seen these rows" in note for note in result.notes)
    if "a" not in X:
        return {"noticed": noticed}
    found = result.to_frame().set_index("feature")["verdict"] == "matters"
    return {"noticed": noticed, "false calls": found[IDLE].mean(), "power": found[REAL].mean()}


def seen(draws):
    for name, is_class, n, seed in product(MODELS, (False, True), (300, 2000), range(draws)):
        X, y = rows(np.random.default_rng([n, seed]), n * 4 // 3)
        model = fitted(name, is_class, X[:n], y[:n], seed)
        for given, some in {"training": n, "with new": None, "half": n // 2}.items():
            yield {"model": name, "rows": given} | judged(model, is_class, X[:some], y[:some])


def new(draws):
    designs = "random", "rounded", "skewed", "sobol", "grid", "calendar"
    for name, is_class, design, seed in product(MODELS, (False, True), designs, range(draws)):
        rng, n = np.random.default_rng(seed), (200, 672)[seed % 2]
        model = fitted(name, is_class, *rows(rng, n, design), seed)
        for times in 1, 2, 4:
            X, y = rows(rng, times * n, design)
            yield {"model": "any", "rows": design} | judged(model, is_class, X, y)


def real(draws):
    names = "forest, leaves of 5", "boosting, subsampled", "LightGBM", "XGBoost", "CatBoost"
    for table, name, seed in product(tables.TABLES, (*names, "neighbours"), range(draws)):
        X, y = tables.read(table, "numbers")
        n, is_class = (1500, 400)[seed % 2], tables.TABLES[table][1]
        y = y == np.bincount(y).argmax() if is_class else y
        order = np.random.default_rng(seed).permutation(len(y))
        cuts = {"training": (0, n), "with new": (0, n * 4 // 3), "half": (0, n // 2)}
        new = {"new": (n, 2 * n), "twice as many new": (n, 3 * n)}
        model = fitted(name, is_class, X.iloc[order[:n]], y[order[:n]], seed)
        for given, ends in (cuts | new).items():
            some = order[slice(*ends)]
            yield {"model": table, "rows": given} | judged(model, is_class, X.iloc[some], y[some])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"seen": seen, "new": new, "real": real}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--draws", type=int, default=4)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = pd.DataFrame(parts[args.part](args.draws))
    means = found.groupby(["model", "rows"], sort=False).mean()
    print(means.unstack(sort=False).round(3).to_string())
    print(found.groupby("rows", sort=False).mean(numeric_only=True).round(3), len(found), "calls")
