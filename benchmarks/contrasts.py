"""How often the range in a page's sentence on a feature holds the true function's difference.

The sentences are read from the page, with their numbers rounded as they are there.
"""

import argparse
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import ndtr

import whatmatters as wm
from benchmarks.inert import signal
from benchmarks.surrogate import PROBLEMS, friedman, steps, uniform

SENTENCE = re.compile(
    r"If (\w)(?: \(with (.*?)\))? is (\S+) rather than (\S+), the predicted [^,]*? is "
    r"(-?[\d.]*\d)(%?) rather than (-?[\d.]*\d)%?(?: \((\S+) to ([\d.]+))?"
)


def tied(rng, n_rows):
    X = uniform(rng, n_rows)
    return X.assign(b=0.75 * X.a + 0.25 * X.b, d=(X.c + X.d) / 2)


def paired(rng, n_rows):
    """Uniform margins, from normal pairs that correlate by 0.9, -0.7 and 0.5."""
    Z = pd.DataFrame(rng.normal(size=(n_rows, 6)), columns=list("abcdef"))
    for first, second, r in ("a", "d", 0.9), ("b", "e", -0.7), ("c", "f", 0.5):
        Z[second] = r * Z[first] + (1 - r**2) ** 0.5 * Z[second]
    return ndtr(Z)


CORRELATED = {
    "Correlated inputs": (tied, lambda X: friedman(X) + 3 * (X.e > 0.5) * X.b, 1),
    "Correlated pairs": (paired, lambda X: signal(X.a, X.b, X.c) + 2 * X.d * X.a - X.e * X.f, 0.5),
    "Correlated steps": (paired, steps, 1),
}
CASES = PROBLEMS | CORRELATED


def true_mean(function, X, name, others, value):
    """On a joint curve the others have their medians at 3 of its 30 points: a tenth of the rows."""
    rank = X[name].rank(pct=True)
    near = X[(rank - (X[name] <= value).mean()).abs() <= 0.05]
    return function(X.assign(**{name: value}, **near[others].median())).mean()


def sentences(case, n_rows, seed, path):
    """Each one's feature, and whether its direction and its range are right; NaN for no range."""
    inputs, function, noise = CASES[case]
    rng = np.random.default_rng([seed, n_rows])
    mean = function(X := inputs(rng, n_rows))
    y = rng.random(n_rows) < mean if noise is None else rng.normal(mean, noise)
    wm.analyze(X.assign(y=y), "y", transform=None, n_jobs=1).report(path)
    for found in SENTENCE.findall(path.read_text("utf-8")):
        name, others, to, start, then, is_percent, before, low, high = found
        others = re.findall(r"\b[a-f]\b", others)
        to, start = (true_mean(function, X, name, others, float(value)) for value in (to, start))
        size = (to - start) * np.sign(float(then) - float(before)) * (100 if is_percent else 1)
        yield name, size > 0, float(float(low) <= size <= float(high)) if high else np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    seeds, sizes = range(1000, 1000 + parser.parse_args().draws), (150, 900, 6000)
    draws = ((case, n_rows, seed) for case in CASES for n_rows in sizes for seed in seeds)
    with TemporaryDirectory() as folder:
        path = Path(folder, "page.html")
        found = pd.DataFrame(
            [(*draw[:2], *one) for draw in draws for one in sentences(*draw, path)]
        )
    found.columns = ["case", "rows", "feature", "direction", "held"]
    found["inputs"] = np.where(found["case"].isin(CORRELATED), "correlated", "independent")
    for keys in ["case", "rows"], ["case"], ["inputs", "rows"], ["inputs"]:
        table = found.groupby(keys).agg(
            sentences=("held", "size"),
            right_way=("direction", "mean"),
            with_range=("held", "count"),
            held=("held", "mean"),
        )
        print(table.round(3), end="\n\n")


if __name__ == "__main__":
    main()
