"""Small tables, and short ways to ask about them."""

import numpy as np
import pandas as pd

import whatmatters as wm
from benchmarks import designs


def frame(runs, names="ABCDEFGHJKL"):
    return pd.DataFrame(runs, columns=list(names)[: runs.shape[1]])


def cube(k):
    """A two-level factorial in standard order, with A changing fastest."""
    return frame(designs.fraction(k)[:, ::-1])


def scattered(n_rows, k=4, seed=0):
    return frame(np.random.default_rng(seed).uniform(-1, 1, (n_rows, k)))


def with_y(runs, formula, sd=0.5, seed=0):
    noise = np.random.default_rng([seed, 1]).normal(0, sd, len(runs))
    return runs.assign(y=runs.eval(formula) + noise)


def ranking(data, **options):
    return wm.analyze(data, "y", **options).permutation_importance().to_frame().set_index("feature")


def mattering(data, **options):
    return set(ranking(data, **options).query("verdict == 'matters'").index)


def effects(data, **options):
    return wm.analyze(data, "y", **options).anova().to_frame().set_index("term")


def findings(data, kind):
    return wm.analyze(data, "y").findings().to_frame().query("kind == @kind")
