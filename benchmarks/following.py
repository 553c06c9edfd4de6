"""Whether advice holds the optimum of a constrained design, and whether its sampler pays.

Each study gets four unused parameters. After its first trials it goes on twice with a sampler of
the same kind and seed: as it is, and within the advice.
"""

import argparse
import time
from functools import cache

import numpy as np
import optuna
import pandas as pd
from lightgbm import LGBMRegressor
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import NSGAIISampler, TPESampler
from sklearn import datasets
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import whatmatters as wm
from benchmarks.advice import run
from benchmarks.engineering import HELD_OUT, TUNED_ON
from benchmarks.problems import INERT, Problem

SAMPLERS = {
    "TPE": lambda seed: TPESampler(seed=seed),
    "NSGA-II": lambda seed: NSGAIISampler(seed=seed, population_size=20),
}
FIRST, NEXT = 100, 30  # trials
DIGITS = 1e-4  # to which the optima are published


@cache
def table(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return X[:600], y[:600]


def boosting(name):
    def error(rate, leaves, least, share, penalty):
        options = {"min_child_samples": least, "colsample_bytree": share, "reg_lambda": penalty}
        model = LGBMRegressor(num_leaves=leaves, learning_rate=rate, n_estimators=40, **options)
        model.set_params(n_jobs=1, verbose=-1, max_bin=31)
        return -cross_val_score(model, *table(name), cv=3, scoring="r2").mean()

    counts = IntDistribution(2, 64, log=True), IntDistribution(2, 100, log=True)
    return Problem(error, [_log(1e-3, 1), *counts, (0.1, 1), _log(1e-3, 100)])


def machine(name, kind):
    def error(cost, width, kernel):
        model = make_pipeline(StandardScaler(), kind(C=cost, gamma=width, kernel=kernel))
        return -cross_val_score(model, *table(name), cv=3).mean()

    kernels = CategoricalDistribution(["rbf", "sigmoid"])
    return Problem(error, [_log(1e-2, 1e4), _log(1e-5, 1), kernels])


def _log(low, high):
    return FloatDistribution(low, high, log=True)


TUNINGS = {
    "LightGBM, diabetes": boosting("diabetes"),
    "LightGBM, cancer": boosting("breast_cancer"),
    "SVR, diabetes": machine("diabetes", SVR),
    "SVC, cancer": machine("breast_cancer", SVC),
}


def best(study):
    feasible = [t.value for t in study.trials if max(t.constraints.values(), default=0) <= 0]
    return min(feasible, default=np.inf)


def continued(study, sampler, problem, seed):
    longer = optuna.create_study(sampler=sampler)
    longer.add_trials(study.trials)
    return best(run(longer, problem, problem.space, NEXT, seed))


def measure(problem, sampler, seed):
    study = optuna.create_study(sampler=sampler(seed))
    run(study, problem, problem.space, FIRST, seed)
    start = time.process_time()
    advice = wm.advise(study)
    figures = {"seconds": time.process_time() - start}
    rows = advice.to_frame().set_index("parameter")
    figures["unused drives"] = rows["drives"][list(INERT)].map(bool).any()
    old, new = (
        continued(study, one, problem, seed)
        for one in (sampler(seed + 1), advice.sampler(sampler(seed + 1)))
    )
    figures |= {"wins": new < old, "losses": new > old}
    first = advice.recommended.iloc[0]
    settings = first[problem.names].tolist()
    figures["covered"] = first["value_low"] <= problem.function(*settings) <= first["value_high"]
    if problem.optima:
        (x,), (low, high) = (
            np.array(problem.optima),
            rows.loc[problem.names, ["low", "high"]].values.T,
        )
        ends = np.array([(r.low, r.high) for r in problem.space.values() if hasattr(r, "low")])
        least, most = ends[: len(x)].T
        figures["held"] = ((low <= x + DIGITS * x) & (x - DIGITS * x <= high)).all()
        figures["volume"] = np.prod((high.clip(max=most) - low.clip(least)) / (most - least))
        figures["feasible"] = max(problem.constraints(*settings)) <= 0
    return figures


def summary(runs):
    how = dict.fromkeys(runs, "mean") | {"wins": "sum", "losses": "sum", "seconds": "median"}
    return runs.astype(float).agg(how | {"volume": "median"} if "volume" in runs else how)


def main():
    sets = {"tuned-on": TUNED_ON, "held-out": HELD_OUT, "tunings": TUNINGS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(sets), default=list(sets)[1:])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(40, 45))
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for title in options.sets:
        cases = [(n, s, seed) for n in sets[title] for s in SAMPLERS for seed in options.seeds]
        rows = [measure(sets[title][name], SAMPLERS[s], seed) for name, s, seed in cases]
        runs = pd.DataFrame(rows, pd.MultiIndex.from_tuples(cases))
        parts = [runs.groupby(level=k, sort=False).apply(summary) for k in (0, 1)]
        parts.append(summary(runs).to_frame(f"All ({title})").T)
        print(pd.concat(parts).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
