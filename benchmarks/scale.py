"""How time grows with rows, features and trees, and how much memory five million rows take."""

import argparse
import multiprocessing
import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

import whatmatters as wm
from benchmarks.speed.timing import best

METHODS = {
    "Permutation importance": lambda ex: ex.permutation_importance(),
    "Partial dependence": lambda ex: ex.partial_dependence(),
    "Accumulated local effects": lambda ex: ex.accumulated_local_effects(),
    "Conditional expectation": lambda ex: ex.conditional_expectation(),
    "ICE, one feature": lambda ex: ex.ice("x0", grid=10),
    "Joint dependence, one pair": lambda ex: ex.joint_dependence("x0", "x1"),
    "Interactions, five features": lambda ex: ex.interactions(features=ex.features[:5]),
    "Variance importance": lambda ex: ex.variance_importance(),
    "Debiased impurity": lambda ex: ex.impurity_importance(debiased=True),
    "Mean absolute SHAP": lambda ex: ex.shap(keep_values=False),
}
SMALL = {"rows": 20_000, "features": 20, "trees": 100}


def table(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, X @ (1 / np.arange(1, features + 1)) + X[:, 0] * X[:, 1] + rng.normal(size=rows)


def model(features, trees):
    return LGBMRegressor(n_estimators=trees, n_jobs=1, verbose=-1).fit(*table(20_000, features, 1))


def seconds(rows, features, trees):
    given = model(features, trees), *table(rows, features)
    return {
        name: best(lambda call=call: call(wm.explain(*given, n_jobs=1)).to_frame())[1]
        for name, call in METHODS.items()
    }


def growth():
    small = seconds(**SMALL)
    larger = [seconds(**SMALL | {what: 10 * size}) for what, size in SMALL.items()]
    print("| Method | Seconds | 10x the rows | 10x the features | 10x the trees |")
    print("|---|--:|--:|--:|--:|")
    for name, base in small.items():
        print(
            f"| {name} | {base:.3f} | "
            + " | ".join(f"{t[name] / base:.1f}x" for t in larger)
            + " |"
        )


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # MB, on Linux


def _beyond_the_data(name):
    fitted = model(20, 100)
    METHODS[name](wm.explain(fitted, *table(1000, 20)))
    X, y = table(5_000_000, 20)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    taken = best(lambda: METHODS[name](wm.explain(fitted, X, y)))[1]
    return f"| {name} | {taken:.1f} | {_peak() - before:,.0f} |"


def memory():
    print("| Method | Seconds | MB beyond the data |\n|---|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for line in pool.imap(_beyond_the_data, METHODS):
            print(line, flush=True)


def cluster(rows=10_000_000, limit="800MB"):
    """Parquet sorted by its strongest feature, and larger than both workers' memory together."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    fitted, (X, y) = model(20, 30), table(rows, 20)
    frame = pd.DataFrame(X, columns=fitted.booster_.feature_name(), copy=False).assign(y=y)
    frame = frame.sort_values(frame.columns[0], ignore_index=True)
    del X, y
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, memory_limit=limit, **options) as local,
        Client(local),
    ):
        for i in range(0, rows, 100_000):
            frame[i : i + 100_000].to_parquet(f"{folder}/{i:09}.parquet")
        print(f"{frame.memory_usage().sum() / 1e6:,.0f} MB of rows; two workers of {limit}\n")
        print("| Method | Largest difference from one machine |\n|---|--:|")
        both = [
            wm.explain(fitted, f.drop(columns="y"), f["y"])
            for f in (frame, dd.read_parquet(folder))
        ]
        for name in *list(METHODS)[:3], "Mean absolute SHAP":
            results = (METHODS[name](ex).to_frame() for ex in both)
            here, there = (
                f.sort_values("feature", kind="stable", ignore_index=True) for f in results
            )
            column = "effect" if "effect" in here else "importance"
            gap = (here[column] - there[column]).abs()
            if "low" in here:
                assert there[column].between(here["low"], here["high"]).all()
                difference = f"{(2 * gap / (here['high'] - here['low'])).max():.2f} half-intervals"
            else:
                assert gap.max() < 1e-9
                difference = f"{gap.max():.0e}"
            print(f"| {name} | {difference} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, memory, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
