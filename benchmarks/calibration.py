"""How often the 95% intervals hold the truth, and how often noise is said to matter.

A model is fitted once. The truth is its importance on a large population; each draw is a test set
from that population, put through `explain`. Every table gets two columns of pure noise.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import whatmatters as wm

SIZES = (100, 500, 2000)
POPULATION = 100_000
CLUSTER, QUERY = 5, 10
NOISE = 2


def _signal(X):
    return X[:, 0] + 0.7 * np.sin(2 * X[:, 1]) + 0.5 * X[:, 2] * X[:, 3] + 0.3 * X[:, 4]


def skewed(rng, n):
    X = rng.normal(size=(n, 6))
    X[:, 5] = rng.random(n) < 0.02  # a rare flag with a large effect
    return X, np.exp(0.5 * _signal(X) + X[:, 5] + 0.3 * rng.normal(size=n))


def rare(rng, n):
    X = rng.normal(size=(n, 5))
    return X, 1.5 * _signal(X) + rng.logistic(size=n) > 4.3


def clustered(rng, n):
    """Rows come in fives that share two features and half of their error."""
    shared = np.repeat(rng.normal(size=(n // CLUSTER, 3)), CLUSTER, axis=0)
    X = np.column_stack([shared[:, :2], rng.normal(size=(n, 3))])
    return X, _signal(X) + 0.5 * shared[:, 2] + 0.5 * rng.normal(size=n)


def claims(rng, n):
    """Amounts that are mostly 0."""
    X = rng.normal(size=(n, 5))
    return X, rng.gamma(2 * rng.poisson(np.exp(0.6 * _signal(X) - 1)))


def lifetimes(rng, n):
    """Times that are negative where they are censored, as about a third are."""
    X = rng.normal(size=(n, 5))
    life, end = rng.exponential(np.exp(-_signal(X))), rng.exponential(2.5, n)
    return X, np.where(life < end, life, -end)


def grades(rng, n):
    X = rng.normal(size=(n, 5))
    return X, np.digitize(_signal(X) + 0.7 * rng.normal(size=n), [0, 1, 2])


def trained_for(objective, **options):
    """A model whose own loss is the one to measure."""

    def fit(X, y):
        import lightgbm
        import xgboost

        size = {"n_estimators": 40, "max_depth": 4, "learning_rate": 0.2, "n_jobs": 1}
        if ":" in objective:
            return xgboost.XGBRegressor(objective=objective, **size).fit(X, y)
        kind = lightgbm.LGBMClassifier if objective == "binary" else lightgbm.LGBMModel
        queries = {"group": [QUERY] * (len(y) // QUERY)} if objective == "lambdarank" else {}
        return kind(objective=objective, verbose=-1, **size, **options).fit(X, y, **queries)

    return fit


def real(file, target, drop=()):
    def load(rng, n):
        table = pd.read_parquet(Path(os.environ["WHATMATTERS_DATA"]) / file)
        table = table.drop(columns=list(drop)).sample(frac=1, random_state=0)
        y = table.pop(target).to_numpy()
        for name in table.select_dtypes(exclude="number"):
            table[name] = pd.factorize(table[name], sort=True)[0]
        return table.to_numpy(float), y

    return load


CASES = {  # the table, the loss, the rows in a cluster, and perhaps how to fit
    "Skewed regression": (skewed, "squared_error", 1),
    "Skewed regression, R²": (skewed, "r2", 1),
    "Rare class": (rare, "brier", 1),
    "Rare class, log loss": (rare, "log_loss", 1),
    "Rare class, AUC": (rare, "roc_auc", 1),
    "Clustered rows": (clustered, "squared_error", CLUSTER),
    "Own loss: class weights": (rare, None, 1, trained_for("binary", is_unbalance=True)),
    "Own loss: Poisson": (claims, None, 1, trained_for("poisson")),
    "Own loss: Tweedie": (claims, None, 1, trained_for("tweedie")),
    "Own loss: gamma": (skewed, None, 1, trained_for("gamma")),
    "Own loss: pinball at 0.9": (skewed, None, 1, trained_for("quantile", alpha=0.9)),
    "Own loss: concordance": (lifetimes, None, 1, trained_for("survival:cox")),
    "Own loss: NDCG": (grades, None, QUERY, trained_for("lambdarank")),
    "California": (real("california.parquet", "MedHouseVal"), "squared_error", 1),
    "Diamonds": (real("diamonds.parquet", "price"), "squared_error", 1),
    "Adult": (real("adult.parquet", "income", ["test"]), "brier", 1),
    "Adult, AUC": (real("adult.parquet", "income", ["test"]), "roc_auc", 1),
    "Adult, F1": (real("adult.parquet", "income", ["test"]), "f1_macro", 1),
}


class Case:
    """A fitted model, its population, and its true importances."""

    def __init__(self, make, loss, cluster, fit=None, population=POPULATION):
        rng = np.random.default_rng(0)
        X, y = make(rng, population)
        self.loss, self.cluster, self.X, self.y = loss, cluster, X[2000:], y[2000:]
        numbers = loss in ("squared_error", "r2")
        learner = HistGradientBoostingRegressor if numbers else HistGradientBoostingClassifier
        fit = fit or learner(max_iter=40, max_depth=4, learning_rate=0.2, random_state=0).fit
        self.model = fit(self._with_noise(X[:2000], rng), y[:2000])
        # Fresh noise on copies of a small table, so that its importance is truly 0.
        rows = np.resize(np.arange(len(self.y)), max(population, len(self.y)))
        queries = np.arange(len(rows)) // QUERY if cluster == QUERY else None
        self.truth = self.measure(rows, rng, queries)["importance"].to_numpy().copy()
        self.truth[-NOISE:] = 0

    def _with_noise(self, X, rng):
        return np.column_stack([X, rng.normal(size=(len(X), NOISE))])

    def measure(self, rows, rng, cluster):
        X = self._with_noise(self.X[rows], rng)
        ex = wm.explain(self.model, X, self.y[rows], cluster=cluster, n_jobs=1, random_state=rng)
        table = ex.permutation_importance(loss=self.loss).to_frame()
        return table.set_index("feature").loc[list(ex.features)]

    def draw(self, n, rng):
        """One test set's table. Draws are with replacement, so the population is endless."""
        while True:
            firsts = rng.integers(len(self.y) // self.cluster, size=n // self.cluster)
            rows = (firsts[:, None] * self.cluster + np.arange(self.cluster)).ravel()
            if len(np.unique(self.y[rows])) > 1:
                cluster = np.arange(n) // self.cluster if self.cluster > 1 else None
                return self.measure(rows, rng, cluster)

    def study(self, n, draws):
        """Coverage of the median and of the worst feature, marks, false calls and power."""
        rng = np.random.default_rng(n + 1)
        tables = [self.draw(n, rng) for _ in range(draws)]
        low, high, marked, verdict = (
            np.array([table[name] for table in tables])
            for name in ("low", "high", "few_rows", "verdict")
        )
        used = (verdict != "unused").any(axis=0)
        covered = (low <= self.truth) & (self.truth <= high)
        unmarked = used & (marked.mean(axis=0) < 0.5)
        called = verdict == "matters"
        return {
            "median": np.median(covered.mean(axis=0)[used]),
            "worst unmarked": covered.mean(axis=0)[unmarked].min() if unmarked.any() else np.nan,
            "all unmarked": covered[~marked & (verdict != "unused")].mean(),
            "marked": marked[:, used].mean(),
            "false calls": called[:, -NOISE:].any(axis=1).mean(),
            "power": called[:, self.truth > 0.05 * self.truth.sum()].mean(),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("cases", nargs="*", help="parts of the cases' names; all by default")
    options = parser.parse_args()
    print("| Case | Rows | Median | Worst | Unmarked | Marked | False calls | Power |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, settings in CASES.items():
        if options.cases and not any(part in name for part in options.cases):
            continue
        case = Case(*settings)
        for n in SIZES:
            rates = [f"{rate:.1%}" for rate in case.study(n, options.draws).values()]
            print(f"| {name} | {n:,} | {' | '.join(rates).replace('nan%', 'none')} |", flush=True)


if __name__ == "__main__":
    main()
