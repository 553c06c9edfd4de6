"""Coverage and false calls of `cross_explain` and `compare_models`, and the time that they take.

The rows are those of benchmarks/real_rows.py: two real features and three inert ones. The truth is
a plain computation: the mean importance, or curve, of models fitted to fresh training rows of the
folds' size, with the importance taken on fresh rows again.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import model_selection as ms
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge

import whatmatters as wm
from benchmarks import real_rows
from benchmarks.real_rows import INERT, REAL

NAMES = [*REAL, *INERT]
FAMILIES = {
    "independent": real_rows.independent,
    "sorted": real_rows.sorted_table,
    "units": partial(real_rows.panel, shared=0.87),
    "series": partial(real_rows.series, memory=0.9),
    "walks": partial(real_rows.series, memory=1),
    "season": real_rows.season,
    "feed": real_rows.drift_and_feed,
    "trend": real_rows.shared_trend,
}
GRID = [-1.0, 0.0, 1.0]
BOOSTING = {"n_estimators": 40, "num_leaves": 6, "n_jobs": 1, "verbose": -1}
LEARNERS = {
    "ridge": Ridge(),
    "boosting": LGBMRegressor(**BOOSTING),
    "forest": RandomForestRegressor(15, min_samples_leaf=3),
    "logistic": LogisticRegression(),
    "boosted classes": LGBMClassifier(**BOOSTING),
}
RIVALS = {
    "deeper boosting": LGBMRegressor(**BOOSTING | {"num_leaves": 12, "min_child_samples": 10}),
    "bagged": LGBMRegressor(**BOOSTING, subsample=0.5, subsample_freq=1),
}
SPLITS = {
    "5": 5,
    "repeated": ms.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0),
    "drawn": ms.ShuffleSplit(8, test_size=0.2, random_state=0),
    "forward": ms.TimeSeriesSplit(5),
}
FOLDS = [
    *(("independent", 100, name, "5") for name in ("ridge", "boosting")),
    *(("independent", 400, name, "5") for name in LEARNERS),
    *(("independent", 400, "ridge", split) for split in ("repeated", "drawn", "forward")),
    ("independent", 3000, "ridge", "5"),
    ("sorted", 400, "boosting", "5"),
    *((rows, 400, name, "5") for rows in ("units", "series") for name in ("ridge", "boosting")),
    *((rows, 400, "boosting", "5") for rows in ("walks", "trend", "season")),
]
PAIRS = [
    ("independent", "ridge", "boosting", "fitted"),
    ("independent", "ridge", "boosting", "other rows"),
    ("independent", "ridge", "boosting", "folds"),
    ("independent", "boosting", "deeper boosting", "folds"),
    ("units", "ridge", "boosting", "folds"),
    ("independent", "boosting", "boosting", "other rows"),
    ("independent", "bagged", "bagged", "folds"),
]


def draw(family, n_rows, seed, estimator):
    frame = FAMILIES[family](np.random.default_rng(seed), n_rows).frame
    return frame[NAMES].to_numpy(), (
        frame["y"] > 0 if is_classifier(estimator) else frame["y"]
    ).to_numpy()


def predict(model, X):
    return model.predict_proba(X)[:, 1] if is_classifier(model) else model.predict(X)


def plain_importance(model, X, y):
    rises = []
    for j in range(X.shape[1]):
        altered = X.copy()
        altered[:, j] = np.roll(X[:, j], 1)
        rises.append(np.mean((y - predict(model, altered)) ** 2 - (y - predict(model, X)) ** 2))
    return rises


def plain_curve(models, X):
    """Of the bent feature."""
    rows = np.tile(X, (len(GRID), 1))
    rows[:, 1] = np.repeat(GRID, len(X))
    return np.mean(
        [predict(model, rows).reshape(len(GRID), -1).mean(axis=1) for model in models], 0
    )


def truth(family, n_rows, estimator, cv, count=100):
    """The importances, and the models behind them."""
    sizes = [len(train) for train, _ in ms.check_cv(cv).split(np.arange(n_rows))]
    models, rises = [], []
    for k in range(count):
        X, y = draw(family, sizes[k % len(sizes)], 10**6 + k, estimator)
        models.append(clone(estimator).fit(X, y))
        rises.append(plain_importance(models[-1], *draw("independent", 3000, 10**7 + k, estimator)))
    return np.mean(rises, axis=0), models[:30]


def folds(family, n_rows, learner, split, n_draws):
    estimator, cv = LEARNERS[learner], SPLITS[split]
    true, models = truth(family, n_rows, estimator, cv)
    lines = []
    for seed in range(n_draws):
        X, y = draw(family, n_rows, seed, estimator)
        loss = "brier" if is_classifier(estimator) else None
        order = None if family in ("independent", "sorted", "units") else "rows"
        options = {"cv": cv, "feature_names": NAMES, "loss": loss, "time": order, "n_jobs": 1}
        ex = wm.cross_explain(estimator, X, y, **options)
        table = ex.permutation_importance().to_frame().set_index("feature").loc[NAMES]
        held, called = (
            (table["low"] <= true) & (true <= table["high"]),
            table["verdict"] == "matters",
        )
        band = ex.partial_dependence("bent", grid={"bent": GRID}).to_frame()
        curve = plain_curve(models, X)
        lines.append(
            {
                "real": held[REAL].mean(),
                "inert": held[INERT].mean(),
                "band": band["low"].le(curve).mul(band["high"].ge(curve)).mean(),
                "false calls": called[INERT].any(),
                "power": called[REAL].mean(),
                "width": (table["high"] - table["low"])["bent"],
                "error": (table["importance"]["bent"] - true[1]) ** 2,
            }
        )
    found = pd.DataFrame(lines).mean()
    found["width"] /= 2 * 1.96 * np.sqrt(found.pop("error"))  # over what the error requires
    return found


def differences(family, first, second, way, n_draws, n_rows=400):
    """Two of one name are fitted with different seeds, or are one model: they do not differ."""
    estimators = [clone((LEARNERS | RIVALS)[name]) for name in (first, second)]
    if way == "folds":
        true = [truth(family, n_rows, e, 5, 300)[0] for e in estimators[: 1 + (first != second)]]
    else:
        models = [e.fit(*draw(family, n_rows, 10**6, e)) for e in estimators]
        true = [plain_importance(m, *draw(family, 400_000, 10**7, m)) for m in models]
    true, lines = np.subtract(true[0], true[-1]), []
    for seed in range(n_draws):
        pair = {}
        for k, estimator in enumerate(estimators):
            X, y = draw(family, n_rows, seed + 5000 * k * (way == "other rows"), estimator)
            if way == "folds":
                seeded = clone(estimator).set_params(random_state=2 * seed + k)
                pair[k] = wm.cross_explain(seeded, X, y, feature_names=NAMES, n_jobs=1)
            else:
                pair[k] = wm.explain(estimator, X, y, feature_names=NAMES, n_jobs=1)
        table = wm.compare_models(pair).differences.set_index("feature").loc[NAMES]
        held, called = (table["low"] <= true) & (true <= table["high"]), table["differs"]
        line = {"real": held[REAL].mean(), "inert": held[INERT].mean()}
        calls = {"false calls": called.any()} if first == second else {"calls": called[REAL].mean()}
        lines.append(line | calls | {"width": (table["high"] - table["low"])[REAL].mean()})
    return pd.DataFrame(lines).mean()


def speed(estimator, n_rows=10_000, n_features=20):
    """Seconds of processor time for the fits and a ranking with 10 repeats: ours, and by hand."""
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    y = (
        X[:, 0] * X[:, 1]
        + np.sin(X[:, :8]).sum(axis=1)
        + np.random.default_rng(1).normal(size=n_rows)
    )
    wm.cross_explain(estimator, X[:2000], y[:2000], n_jobs=1).permutation_importance()  # compiles
    times = [time.process_time()]
    wm.cross_explain(estimator, X, y, n_jobs=1).permutation_importance()
    times.append(time.process_time())
    done = ms.cross_validate(estimator, X, y, return_estimator=True, return_indices=True)
    times.append(time.process_time())
    for model, test in zip(done["estimator"], done["indices"]["test"], strict=True):
        permutation_importance(model, X[test], y[test], n_repeats=10)
    times.append(time.process_time())
    wm.cross_explain(done, X, y, n_jobs=1).permutation_importance()
    ours, fits, theirs, given = np.diff([*times, time.process_time()])
    return pd.Series(
        {
            "ours": ours,
            "by hand": fits + theirs,
            "ours, given the fits": given,
            "by hand, given the fits": theirs,
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["folds", "differences", "speed"])
    parser.add_argument("--draws", type=int, default=200)
    given = parser.parse_args()
    if given.part == "speed":
        timed = [
            LGBMRegressor(n_jobs=1, verbose=-1),
            RandomForestRegressor(30, max_features=0.3),
            Ridge(),
        ]
        cells = {type(estimator).__name__: partial(speed, estimator) for estimator in timed}
    else:
        work, cases = (folds, FOLDS) if given.part == "folds" else (differences, PAIRS)
        cells = {case: partial(work, *case, given.draws) for case in cases}
    for name, cell in cells.items():
        print(name, cell().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
