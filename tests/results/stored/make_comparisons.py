"""Pickle comparisons of models. In format 2 they hold whole explanations, of every kind.

Run it as make.py is run, with commit 88ef0c9. Never make the file again with later code.
"""

import gzip
import operator
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm

rng = np.random.default_rng(0)
plain = pd.DataFrame(rng.normal(size=(110, 3)), columns=["a", "b", "y"])
plain["y"] += 2 * plain["a"]
TABLES = {
    "series": plain.cumsum(),
    "small and skewed": plain.assign(y=np.exp(plain["y"]))[:20],
    "steps": plain.assign(y=(plain["a"] > 0) != (plain["b"] > 0.5)),
}


def comparisons():
    for name, table in TABLES.items():
        other = wm.analyze(table[:-2], "y")
        if name == "series":
            other = wm.cross_explain(Ridge(), table[["a", "b"]], table["y"])
        yield name, wm.compare_models({"one": wm.analyze(table, "y"), "other": other})
    X, y = plain[["a", "b"]], plain["y"]
    small = {"n_estimators": 5, "min_child_samples": 5, "verbose": -1}
    models = {
        "tree": DecisionTreeRegressor(max_depth=3),
        "kernel": make_pipeline(StandardScaler(), SVR()),
        "network": MLPRegressor(hidden_layer_sizes=4, solver="lbfgs", random_state=0),
    }
    named = {n: wm.explain(m.fit(X[:50], y[:50]), X[50:], y[50:]) for n, m in models.items()}
    booster, offset = LGBMRegressor(**small).fit(X[:50], y[:50]), np.linspace(0, 1, 60)
    named["other"] = wm.explain(booster, X[50:], y[50:], offset=offset, sample_weight=1 + offset)
    named["function"] = wm.explain(operator.itemgetter("a"), X[50:], y[50:])
    yield "models", wm.compare_models(named)
    X, y = (
        pd.get_dummies(X.assign(kind=rng.choice(list("pqr"), 110))),
        np.where(y > 0, "up", "down"),
    )
    booster = LGBMClassifier(**small).fit(X[:50], y[:50])
    named = {"one": wm.explain(booster, X[50:], y[50:], positive="down")}
    named["other"] = wm.cross_explain(LogisticRegression(), X, y, positive="down")
    yield "classes", wm.compare_models(named)


if __name__ == "__main__":
    stored = {
        name: (
            pickle.dumps(one),
            one.to_frame().to_csv(),
            one.partial_dependence("a", grid=3).to_frame().to_csv(),
        )
        for name, one in comparisons()
    }
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
