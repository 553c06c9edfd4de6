"""How often the intervals of `analyze` hold the true function's permutation importance.

The width is that of the intervals over what their error requires: 1.96 times the root mean square
error on each side. Each function's figure is the geometric mean over its real features.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

import whatmatters as wm
from benchmarks.inert import signal


def uniform(rng, n_rows):
    return pd.DataFrame(rng.random((n_rows, 6)), columns=list("abcdef"))


def mixed(rng, n_rows):
    counts = {"a": rng.integers(2, size=n_rows), "b": rng.integers(3, size=n_rows)}
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("def"))
    return frame.assign(**counts, c=rng.poisson(0.5, n_rows))


def friedman(X):
    return 10 * np.sin(np.pi * X.a * X.b) + 20 * (X.c - 0.5) ** 2 + 10 * X.d + 5 * X.e


def steps(X):
    return 2 * (X.a > 0.5) + 2 * (X.b > 0.9) + (X.c > 0.5) * (X.d > 0.5) + 0.4 * np.sin(20 * X.e)


def rare(X):
    common = 2.4 * X.a + 0.9 * X.b + 0.5 * X.a * X.b + 0.3 * X.e - 3
    return expit(common + 1.5 * (X.d < -1.2) - 1.5 * (X.c > 1))


# The inputs, the function, and the noise's size; without one, the function is a class's chance.
PROBLEMS = {
    "A sum of curves": (uniform, lambda X: signal(X.a, X.b, X.c), 0.5),
    "Friedman's first": (uniform, friedman, 1),
    "Steps and a ripple": (uniform, steps, 1),
    "Two classes": (uniform, lambda X: expit(2 * signal(X.a, X.b, X.c) - 1), None),
    "Two classes, with rare effects": (mixed, rare, None),
}


def true_importance(inputs, function):
    X, other = (inputs(np.random.default_rng(seed), 200_000) for seed in range(2))
    rises = {name: (function(X) - function(X.assign(**{name: other[name]}))) ** 2 for name in X}
    return pd.DataFrame(rises).mean().loc[lambda importance: importance > 0]


def held(problem, truth, n_rows, seed):
    inputs, function, noise = PROBLEMS[problem]
    rng = np.random.default_rng([seed, n_rows])
    mean = function(X := inputs(rng, n_rows))
    y = rng.random(n_rows) < mean if noise is None else rng.normal(mean, noise)
    ex = wm.analyze(X.assign(y=y), "y", transform=None, n_jobs=1)
    table = ex.permutation_importance().to_frame().set_index("feature").loc[truth.index]
    low, high, error = table["low"], table["high"], table["importance"] - truth
    return truth.between(low, high), high - low, error**2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    seeds = range(1000, 1000 + parser.parse_args().draws)
    print("| Function | Rows | All features | The worst | Width |\n|---|--:|--:|--:|--:|")
    for problem, (inputs, function, _) in PROBLEMS.items():
        truth = true_importance(inputs, function)
        for n_rows in 150, 900:
            draws = [held(problem, truth, n_rows, seed) for seed in seeds]
            rates, widths, squares = np.mean(draws, axis=0)
            width = np.exp(np.log(widths / (2 * 1.96 * np.sqrt(squares))).mean())
            cells = f"{rates.mean():.0%} | {rates.min():.0%} | {width:.2f}"
            print(f"| {problem} | {n_rows} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
