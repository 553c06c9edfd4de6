"""Whether a rearrangement of the code changed any result, or its time.

Run `store FILE` before the change and `compare FILE` after it. Each seeded call is reduced to its
table and its text. Times are the processor's, for the second of two runs.
"""

import argparse
import contextlib
import io
import pickle
import re
import sys
import time
from functools import cache
from itertools import product

import lightgbm
import numpy as np
import optuna
import pandas as pd
import xgboost
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, LeaveOneOut, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import whatmatters as wm


@cache
def table(n=1200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 5)), columns=list("abcde"))
    X["e"] += 2 * X["a"]
    X["kind"] = pd.Categorical(rng.choice(list("pqr"), n))
    return X, X["a"] + np.sin(2 * X["b"]) + X["c"] * (X["kind"] == "p") + rng.normal(size=n) / 2


X, Y = table()
NUMBERS, TWO, THREE = X.drop(columns="kind"), np.where(Y > 0, "yes", "no"), np.digitize(Y, [-1, 1])
COUNTS, HALF = np.random.default_rng(1).poisson(np.exp(Y / 2)), len(X) // 2
BOOSTED = {"n_estimators": 60, "verbose": -1, "n_jobs": 1}
OFFSET = {"offset": np.linspace(-0.1, 0.1, HALF)}
MODELS = {
    "lightgbm": (lightgbm.LGBMRegressor(**BOOSTED), X, Y, {}),
    "three classes": (xgboost.XGBClassifier(n_estimators=30, n_jobs=1), NUMBERS, THREE, {}),
    "flipped": (RandomForestClassifier(30, random_state=0), NUMBERS, TWO, {"positive": "no"}),
    "dummies": (RandomForestRegressor(30, random_state=0), pd.get_dummies(X), Y, {}),
    "offset": (lightgbm.LGBMRegressor(objective="poisson", **BOOSTED), X, COUNTS, OFFSET),
    "logistic": (make_pipeline(StandardScaler(), LogisticRegression()), NUMBERS, TWO, {}),
    "network": (MLPRegressor(solver="lbfgs", tol=0.01, random_state=0), NUMBERS, Y, {}),
    "kernel": (SVR(), NUMBERS, Y, {}),
    "neighbours": (KNeighborsRegressor(), NUMBERS, Y, {"engine": "predict"}),
}


@cache
def fitted(name):
    model, rows, y, _ = MODELS[name]
    return model.fit(rows[:HALF], y[:HALF])


def explained(name, **more):
    _, rows, y, options = MODELS[name]
    return wm.explain(fitted(name), rows[HALF:], y[HALF:], n_jobs=1, **options, **more)


@cache
def study(n_objectives=1):
    def objective(trial):
        x, rate = trial.suggest_float("x", -2, 2), trial.suggest_float("rate", 1e-4, 1, log=True)
        trial.suggest_int("idle", 1, 9)
        cost = (x - 1) ** 2 + (np.log10(rate) + 2) ** 2
        cost += trial.suggest_categorical("kind", ["p", "q"]) == "q"
        return [cost, (x + 1) ** 2][:n_objectives]

    optuna.logging.set_verbosity("ERROR")
    sampler = optuna.samplers.TPESampler(seed=0)
    aims = ["minimize"] * n_objectives
    made = optuna.create_study(study_name="sweep", directions=aims, sampler=sampler)
    made.optimize(objective, 80)
    return made


def factorial():
    runs = pd.DataFrame([*product([-1, 1], repeat=4)] * 2, columns=list("ABCD"))
    return runs.assign(y=runs.eval("3 * A + B + A * C") + Y[:32].to_numpy())


def series():
    rows = NUMBERS[:400].assign(a=X["a"][:400].cumsum(), day=pd.date_range("2020", periods=400))
    return rows.assign(y=rows["a"] + rows["b"] + X["d"][400:800].cumsum().to_numpy())


def analyzed(frame, **options):
    return wm.analyze(frame, "y", n_jobs=1, **options)


def crossed(model, rows, y, **options):
    return wm.cross_explain(model, rows, y, n_jobs=1, **options)


SOURCES = {name: lambda name=name: explained(name) for name in MODELS} | {
    "with train": lambda: explained("lightgbm", train=(X[:HALF], Y[:HALF])),
    "on its own rows": lambda: wm.explain(fitted("lightgbm"), X[:HALF], Y[:HALF], n_jobs=1),
    "table": lambda: analyzed(X.assign(y=Y)),
    "classes": lambda: analyzed(X.assign(y=THREE)[:500]),
    "skewed": lambda: analyzed(X.assign(y=np.exp(Y))[:300]),
    "small": lambda: analyzed(X.assign(y=Y)[:40]),
    "small and bent": lambda: analyzed(X[["a", "b"]].assign(y=np.sin(2 * X["b"]) + X["a"])[:60]),
    "factorial": lambda: analyzed(factorial()),
    "series": lambda: analyzed(series()),
    "undated series": lambda: analyzed(series().drop(columns="day")),
    "study": lambda: wm.analyze(study(), n_jobs=1),
    "tunny": lambda: wm.analyze(study(), recipe="tunny", n_jobs=1),
    "folds": lambda: crossed(lightgbm.LGBMClassifier(**BOOSTED), X, TWO),
    "folds of groups": lambda: crossed(Ridge(), NUMBERS, Y, cv=GroupKFold(), groups=X.index // 30),
    "folds in time": lambda: crossed(Ridge(), NUMBERS, Y, cv=TimeSeriesSplit(3)),
    "folds of one": lambda: crossed(Ridge(), NUMBERS[:30], Y[:30], cv=LeaveOneOut()),
}
QUESTIONS = {
    "ranking": lambda ex: ex.permutation_importance(),
    "conditional": lambda ex: ex.permutation_importance(conditional=True),
    "curves": lambda ex: ex.partial_dependence(),
    "shap": lambda ex: ex.shap(max_rows=50),
    "findings": lambda ex: ex.findings(),
}
FURTHER = {
    "segments": lambda ex: ex.permutation_importance(by=ex.features[2]),
    "pair": lambda ex: ex.joint_dependence(*ex.features[:2]),
    "interactions": lambda ex: ex.interactions(),
    "ale": lambda ex: ex.accumulated_local_effects(),
    "variance": lambda ex: ex.variance_importance(),
    "impurity": lambda ex: ex.impurity_importance(),
    "refits": lambda ex: ex.drop_column_importance(features=ex.features[:2]),
    "anova": lambda ex: ex.anova(),
    "page": lambda ex: ex.report(),
}
IN_FULL = ["with train", "flipped", "offset", "table", "factorial", "study", "tunny", "folds"]
OTHERS = {
    "advice": lambda: wm.advise(study()),
    "advice on a front": lambda: wm.advise(study(2)),
    "two models": lambda: wm.compare_models({n: explained(n) for n in ("lightgbm", "kernel")}),
    "page of two models": lambda: OTHERS["two models"]().report(),
}


def reduced(ask, *arguments):
    """The result's table, if it has one, and its text; or the words of a refusal."""
    try:
        result = ask(*arguments)
    except wm.Unavailable as refusal:
        return None, str(refusal)
    if isinstance(result, wm.Report):
        return None, re.sub(r"\d{4}-\d\d-\d\d|\d+ \w+ 20\d\d", "", result.html)
    return result.to_frame(), repr(result)


def answers(name):
    if name in OTHERS:
        return {name: reduced(OTHERS[name])}
    ex, questions = SOURCES[name](), QUESTIONS | (FURTHER if name in IN_FULL else {})
    return {f"{name}: {key}": reduced(ask, ex) for key, ask in questions.items()}


def run(name, is_timed):
    with contextlib.redirect_stderr(io.StringIO()):
        found, start = answers(name), time.process_time()
        if is_timed:
            answers(name)
    return found, time.process_time() - start


def difference(old, new):
    if old[0] is not None and new[0] is not None:
        try:
            pd.testing.assert_frame_equal(old[0], new[0], rtol=1e-7, atol=1e-10)
        except AssertionError as error:
            return " ".join(str(error).split())[:300]
    if old[1] == new[1]:
        return None
    at = next((k for k, (a, b) in enumerate(zip(old[1], new[1], strict=False)) if a != b), -1)
    return " became ".join(repr(text[max(0, at - 60) :][:140]) for text in (old[1], new[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["store", "compare"])
    parser.add_argument("file")
    parser.add_argument("--only", nargs="+", default=[*SOURCES, *OTHERS], help="sources' names")
    parser.add_argument("--time", action="store_true", help="run each twice, and time the second")
    options = parser.parse_args()
    now = {name: run(name, options.time) for name in options.only}
    if options.action == "store":
        with open(options.file, "wb") as file:
            return pickle.dump(now, file)
    with open(options.file, "rb") as file:
        before = pickle.load(file)
    changes = {
        key: difference(before[name][0][key], answer)
        for name, (found, _) in now.items()
        for key, answer in found.items()
    }
    for key, change in changes.items():
        if change:
            print(f"{key}: {change}")
    for name, (_, seconds) in now.items() if options.time else ():
        print(f"{name:20} {seconds:6.2f} s, {seconds / before[name][1]:.2f} of before")
    print(f"{sum(map(bool, changes.values()))} of {len(changes)} results changed.")
    sys.exit(any(changes.values()))


if __name__ == "__main__":
    main()
