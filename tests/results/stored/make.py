"""Pickle one result of every kind, with what each showed when it was made.

Run ``PYTHONPATH=CHECKOUT/src python make.py NAME.pickle.gz``, with the oldest pandas and NumPy that
we support: formats 1 and 2 hold pandas' own pickles, which an older pandas may not open. Format 1
was made by commit 5205ee4, and format 2 by 88ef0c9. Never make a file again with later code.
"""

import gzip
import pickle
import sys
from operator import methodcaller
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import whatmatters as wm

N = 40
_a, _b, _c = np.sin(np.arange(3 * N) ** 2).reshape(3, N).round(3)
X = pd.DataFrame({"a": _a, "b": _b, "c": _a + _c / 9}, [f"r{k}" for k in range(N)])
y = 3 * X["a"] + 3 * X["a"] * (X["b"] > 0)
MIXED = X.assign(
    kind=pd.Categorical(["low", "high"] * (N // 2), ["low", "high"], ordered=True),
    town=["Köln", "Bonn", "Ulm", None] * (N // 4),
    day=pd.date_range("2024-01-01", periods=N, tz="UTC"),
)


def objective(trial):
    x = trial.suggest_float("x", -1, 1)
    trial.set_user_attr("Constraint", [x - 0.8])
    return x * x + (trial.suggest_categorical("depth", [None, 2]) or 0)


def results():
    forest = RandomForestRegressor(3, max_depth=3, random_state=0).fit(X, y)
    ex = wm.explain(forest, X, y, train=(X, y))
    made = {
        method: getattr(ex, method)()
        for method in (
            *("permutation_importance", "drop_column_importance", "noise_probe", "compare"),
            *("impurity_importance", "variance_importance", "cross_checks", "feature_groups"),
            *("interactions", "findings"),
        )
    }
    for method in "partial_dependence", "accumulated_local_effects", "conditional_expectation":
        made[method] = getattr(ex, method)(grid=4)
    made["ice"], made["joint"] = ex.ice("a", grid=3), ex.joint_dependence(grid=3)
    made["shap"], made["shap, no values"] = ex.shap(interactions=True), ex.shap(keep_values=False)
    made["pairs"], made["fit"] = ex.variance_importance(pairs=True), ex.fit

    labels = np.array(["x", "y", "z"])[(y > -1) * 1 + (y > 1)]
    forest = RandomForestClassifier(3, max_depth=3, random_state=0).fit(X, labels)
    classes = wm.explain(forest, X, labels)
    made["shap, classes"] = classes.shap(max_rows=9)
    made["curves, classes"] = classes.partial_dependence("a", grid=3)

    coder = make_column_transformer((OrdinalEncoder(), ["kind", "town"]), ("passthrough", ["a"]))
    model = make_pipeline(coder, RandomForestRegressor(2, random_state=0)).fit(MIXED, y)
    mixed = wm.explain(model, MIXED, y)
    made["curves, mixed"] = mixed.partial_dependence(["kind", "town", "day"], grid=3)
    made["curves, by"] = mixed.partial_dependence("a", grid=3, by="kind")

    study = optuna.create_study(study_name="bowl", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, 16)
    made["study"] = wm.read_study(study)
    if not hasattr(wm, "advise"):
        return made

    made["advice"] = wm.advise(study)
    made["segments"] = mixed.permutation_importance(by="kind")
    made["shap, segments"] = ex.shap(by="b")
    design = pd.DataFrame(np.indices((2, 2, 3)).reshape(3, -1).T, columns=["A", "B", "C"])
    made["anova"] = wm.analyze(design.assign(y=5 * design["A"] + _a[:12]), "y").anova()
    lines = {"one": methodcaller("dot", [3, 0, 0]), "two": methodcaller("dot", [4, 1, 0])}
    made["models"] = wm.compare_models({name: wm.explain(f, X, y) for name, f in lines.items()})
    made["curves, models"] = made["models"].partial_dependence("a")
    if not hasattr(ex, "performance"):
        return made

    made["performance"] = mixed.performance(by="kind")
    made["selection"] = wm.cross_explain(RandomForestRegressor(3), X, y).select()
    return made


def shown(result):
    return result.to_frame().to_csv() if hasattr(result, "to_frame") else str(result)


if __name__ == "__main__":
    stored = {name: (pickle.dumps(one), shown(one)) for name, one in results().items()}
    Path(sys.argv[1]).write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
