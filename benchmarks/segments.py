"""How often the intervals for segments, and for their differences, hold the truth.

Three segments have 60%, 30% and 10% of the rows. y is a x0 + x1 + noise, with x2 idle, where a is 1
in every segment ("alike") or 2 in the second ("apart"). The features are independent, so the
importance in a segment is 2 a² var(x) for shuffling and a E|x - background's mean| for SHAP.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin

import whatmatters as wm

SHARES = [0.6, 0.3, 0.1]
FEATURES = ["x0", "x1", "x2"]
DRAWS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
}


def draw(rng, n_rows, shape, slopes, size):
    """Clusters of `size` rows share their segment, their noise and half of each feature."""
    unit = np.arange(n_rows) // size
    x = DRAWS[shape](rng, (n_rows, 3))
    if size > 1:
        x = (x + DRAWS[shape](rng, (n_rows, 3))[unit]) / 2**0.5
    X = pd.DataFrame(x, columns=FEATURES).assign(shop=rng.choice(3, n_rows, p=SHARES)[unit])
    return X, predict(slopes, X) + rng.normal(size=n_rows)[unit], unit if size > 1 else False


def predict(slopes, X):
    return slopes[X["shop"].to_numpy()] * X["x0"].to_numpy() + X["x1"].to_numpy()


class Slopes(RegressorMixin, BaseEstimator):
    """Least squares with slopes of its own in each segment, so that a small one is learnt badly."""

    def fit(self, X, y):
        x, y, shop = X[FEATURES[:2]].to_numpy(), np.asarray(y), X["shop"].to_numpy()
        self.slopes_ = np.array([np.linalg.lstsq(x[shop == k], y[shop == k])[0] for k in range(3)])
        return self

    def predict(self, X):
        a, b = self.slopes_[X["shop"].to_numpy()].T
        return a * X["x0"].to_numpy() + b * X["x1"].to_numpy()


def truth(method, shape, slopes):
    """(segments, features). For SHAP, x0 shares its product with the segment."""
    if method == "permutation_importance":
        return 2 * np.column_stack([slopes**2, np.ones(3), np.zeros(3)])
    size = (2 / np.pi) ** 0.5 if shape == "normal" else 2 / np.e
    return size * np.column_stack([(slopes + slopes @ SHARES) / 2, np.ones(3), np.zeros(3)])


def ask(way, method, X, y, cluster, slopes):
    if way == "analyze":
        table = X.astype({"shop": "category"}).assign(y=y)
        ex = wm.analyze(table, "y", cluster=cluster, transform=None, n_jobs=1)
        return getattr(ex, method)(by="shop", features=FEATURES)
    if way == "cross_explain":
        ex = wm.cross_explain(Slopes(), X, y, cluster=cluster, n_jobs=1)
    else:
        ex = wm.explain(lambda X: predict(slopes, X), X, y, cluster=cluster, n_jobs=1)
    background = pd.DataFrame(0.0, range(10), FEATURES).assign(shop=[0] * 6 + [1] * 3 + [2])
    options = {"background": background} if method == "shap" else {}
    return getattr(ex, method)(by="shop", features=FEATURES, **options)


def cell(way, method, n_rows, shape, size, draws):
    rng, held, all_held, false, found = np.random.default_rng(0), [], [], [], []
    for run in range(draws):
        slopes = np.array([1.0, 1 + run % 2, 1])
        result = ask(way, method, *draw(rng, n_rows, shape, slopes, size), slopes)
        true = pd.DataFrame(truth(method, shape, slopes), columns=FEATURES).stack()
        own, pairs = result[FEATURES[:2]].to_frame(), result.differences
        values = true[zip(own["by"], own["feature"], strict=True)].to_numpy()
        held += zip(own["by"], (own["low"] <= values) & (values <= own["high"]), strict=True)
        a, b = (
            true[zip(pairs[s], pairs["feature"], strict=True)].to_numpy() for s in ("by", "other")
        )
        all_held.append(((pairs["low"] <= a - b) & (a - b <= pairs["high"])).all())
        false.append((pairs["differs"] & (a <= b)).any())
        found += [(pairs["differs"] & (a > b)).any()] * (run % 2)
    by_segment = pd.DataFrame(held).groupby(0)[1].mean()
    rates = " | ".join(
        f"{rate:.1%}" for rate in (*by_segment, *map(np.mean, (all_held, false, found)))
    )
    print(f"| {way} | {method} | {n_rows:,} | {shape} | {size} | {rates} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--ways", nargs="+", default=["explain", "cross_explain", "analyze"])
    options = parser.parse_args()
    print(
        "| Way | Method | Rows | x | Cluster | 60% | 30% | 10% | All differences | False | Found |"
    )
    cells = {
        "explain": [
            (300, "normal", 1),
            (300, "skewed", 1),
            (2000, "skewed", 1),
            (1500, "normal", 5),
        ],
        "cross_explain": [(600, "normal", 1)],
        "analyze": [(1000, "normal", 1)],
    }
    for way in options.ways:
        for method in "permutation_importance", "shap":
            for setting in cells[way]:
                cell(way, method, *setting, options.draws)
