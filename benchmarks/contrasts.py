"""How often the range in a page's sentence on a feature holds the true function's difference."""

import argparse

import numpy as np
import pandas as pd

import whatmatters as wm
from benchmarks.surrogate import PROBLEMS, friedman, uniform
from whatmatters.effects.contrasts import contrast


def tied(rng, n_rows):
    X = uniform(rng, n_rows)
    return X.assign(b=0.75 * X.a + 0.25 * X.b, d=(X.c + X.d) / 2)


CASES = PROBLEMS | {"Correlated inputs": (tied, lambda X: friedman(X) + 3 * (X.e > 0.5) * X.b, 1)}


def held(case, n_rows, seed):
    """For each feature that gets a sentence."""
    inputs, function, noise = CASES[case]
    rng = np.random.default_rng([seed, n_rows])
    mean = function(X := inputs(rng, n_rows))
    y = rng.random(n_rows) < mean if noise is None else rng.normal(mean, noise)
    ex = wm.analyze(X.assign(y=y), "y", transform=None, n_jobs=1)
    for name, curve in ex.partial_dependence(grid=30).curves.items():
        if found := contrast(curve, 0):
            ends = curve.axis.values[[found.to, found.start]]
            to, start = (np.mean(function(X.assign(**{name: value}))) for value in ends)
            yield abs(found.change - (to - start)) <= found.margin


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    seeds, sizes = range(1000, 1000 + parser.parse_args().draws), (150, 900, 6000)
    draws = ((case, n_rows, seed) for case in CASES for n_rows in sizes for seed in seeds)
    found = pd.DataFrame([(*draw[:2], one) for draw in draws for one in held(*draw)])
    found.columns = ["case", "rows", "held"]
    print(found.pivot_table("held", "case", "rows", margins=True).round(3))
    print(f"{len(found):,} sentences")


if __name__ == "__main__":
    main()
