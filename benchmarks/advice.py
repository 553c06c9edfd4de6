"""Whether following `advise` keeps the optimum, drops what is inert, and pays in the next study."""

import argparse
import copy
import pickle
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.samplers import RandomSampler, TPESampler
from scipy.stats import gmean, qmc

import whatmatters as wm
from benchmarks.problems import FRONTS, HELD_OUT, INERT, TUNED_ON

PROBLEMS = TUNED_ON | HELD_OUT | FRONTS
SAMPLERS = {"random": RandomSampler, "TPE": TPESampler}
FIRST, NEXT = 100, 50  # trials
FLOOR = 1e-4  # of a ratio of regrets, lest one exact hit decide a geometric mean


def run(study, problem, space, n_trials, seed):
    rng = np.random.default_rng([seed, len(study.trials)])
    for _ in range(n_trials):
        trial = study.ask(space)
        x = [trial.params[name] for name in problem.names]
        for k, value in enumerate(problem.constraints(*x) if problem.constraints else ()):
            trial.set_constraint(f"c{k}", value)
        study.tell(trial, (problem.function(*x) + problem.noise * np.array(rng.normal())).tolist())
    return study


def regret(study, problem):
    """How far the best trial's value, without its noise, is from the optimum's."""
    found = problem.function(*(study.best_params[name] for name in problem.names))
    return max(found - problem.function(*problem.optima[0]), 1e-12)


def first_study(name, sampler, seed, cache):
    """The study to advise on, and the regret after more TPE trials in it."""
    path = cache and cache / f"{name} {sampler} {seed}.pickle"
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    problem = PROBLEMS[name]
    count = 1 if problem.optima else len(problem.function(*np.mean(problem.ranges, axis=1)))
    study = optuna.create_study(
        directions=["minimize"] * count, sampler=SAMPLERS[sampler](seed=seed)
    )
    result = run(study, problem, problem.space, FIRST, seed), None
    if problem.optima:
        longer = copy.deepcopy(study)
        longer.sampler = TPESampler(seed=seed + 1000)
        result = study, regret(run(longer, problem, problem.space, NEXT, seed), problem)
    if path:
        path.write_bytes(pickle.dumps(result))
    return result


def holds(row, value):
    if row["choices"] is not None:
        return value in row["choices"]
    return row["low"] - 1e-9 <= value <= row["high"] + 1e-9


def front(problem, ranges):
    """The feasible objectives on a dense net over `ranges`, a share of it on their faces."""
    low, high = np.array(ranges, float).T
    u = np.clip(1.1 * qmc.Sobol(len(low), seed=0).random(1 << 17) - 0.05, 0, 1)
    x = (low + u * (high - low)).T
    values = np.array(problem.function(*x))
    if problem.constraints:
        values = values[:, np.max(problem.constraints(*x), axis=0) <= 0]
    values = values[:, np.lexsort(values[::-1])]
    return values[:, values[-1] < np.minimum.accumulate(np.append(np.inf, values[-1]))[:-1]]


def hypervolume_kept(problem, ranges, study):
    """The reference is a tenth past the true front's ends, or the median feasible trial."""
    true, kept = front(problem, problem.ranges), front(problem, ranges)
    reference = true.max(axis=1) + 0.1 * np.ptp(true, axis=1)
    if len(true) == 1:
        reference = np.median([t.values for t in study.trials if max(t.constraints.values()) <= 0])

    def volume(values):
        gains = np.maximum(np.reshape(reference, (-1, 1)) - values, 0)
        return gains.sum() if len(gains) == 1 else -np.diff(gains[0], append=0) @ gains[1]

    return min(volume(kept) / volume(true), 1)


def measure(name, sampler, seed, cache):
    problem, (study, old_regret) = PROBLEMS[name], first_study(name, sampler, seed, cache)
    start = time.process_time()
    advice = wm.advise(study)
    figures = {"seconds": time.process_time() - start}
    rows = advice.to_frame().set_index("parameter")
    figures["frozen"] = (rows["action"][list(INERT)] == "freeze").mean()
    real = rows.loc[problem.names]
    if problem.optima:
        held = max(sum(map(holds, real.to_dict("records"), x)) for x in problem.optima)
        fresh = optuna.create_study(sampler=TPESampler(seed=seed + 1000))
        run(fresh, problem, advice.distributions(), NEXT, seed)
        ratio = max(regret(fresh, problem) / old_regret, FLOOR)
        figures |= {"held": held, "coordinates": len(real), "regret": min(ratio, 1 / FLOOR)}
    else:
        figures["hypervolume"] = hypervolume_kept(problem, real[["low", "high"]], study)
        figures["volume"] = np.prod((real["high"] - real["low"]) / np.ptp(problem.ranges, axis=1))
    return {"problem": name, "after": sampler, **figures}


def summary(runs):
    figures = {"Inert frozen": f"{runs['frozen'].mean():.1%}"}
    if "held" in runs:
        figures["Coordinates held"] = f"{runs['held'].sum() / runs['coordinates'].sum():.1%}"
        figures["Regret, new / old"] = f"{gmean(runs['regret']):.3f}"
    else:
        figures["Hypervolume, mean"] = f"{runs['hypervolume'].mean():.1%}"
        figures["least"] = f"{runs['hypervolume'].min():.1%}"
        figures["Space left"] = f"{runs['volume'].median():.1%}"
    return pd.Series(figures | {"CPU seconds": f"{runs['seconds'].median():.2f}"})


def main():
    sets = {"tuned-on": TUNED_ON, "held-out": HELD_OUT, "fronts": FRONTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(sets), default=list(sets))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20, 25))
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the first studies")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    for title in options.sets:
        cases = [(n, s, seed) for n in sets[title] for s in SAMPLERS for seed in options.seeds]
        runs = pd.DataFrame([measure(*case, options.cache) for case in cases])
        every = runs.assign(problem=f"All ({title})")
        runs = pd.concat([runs, every, every.assign(after="either")])
        print(runs.groupby(["problem", "after"], sort=False).apply(summary).to_string(), flush=True)


if __name__ == "__main__":
    main()
