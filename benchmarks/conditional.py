"""How often conditional importance calls a null feature that is tied to a real one."""

import argparse

import numpy as np
from lightgbm import LGBMRegressor

import whatmatters as wm

# The tied feature, from the real ones and its own noise.
TIES = {
    "linear, r = 0.9": lambda X, e: X[:, 0] + 0.5 * e,
    "linear, r = 0.995": lambda X, e: X[:, 0] + 0.1 * e,
    "quadratic": lambda X, e: X[:, 0] ** 2 + 0.3 * e,
    "sum of two": lambda X, e: X[:, 0] + X[:, 1] + 0.3 * e,
}
IRRELEVANT = 8


def draw(rng, n_rows, tie, effect):
    """Rows whose last feature is tied to the first, and adds `effect` times its own noise to y."""
    X, own = rng.normal(size=(n_rows, 2 + IRRELEVANT)), rng.normal(size=n_rows)
    y = X[:, 0] + X[:, 0] ** 2 + X[:, 1] + effect * own + rng.normal(size=n_rows)
    return np.column_stack([X, tie(X, own)]), y


def called(tie, effect, n_rows, draws, conditional=True):
    """The share of test sets on which the tied feature, tested alone, gets `matters`."""
    rng, calls = np.random.default_rng(0), 0
    for run in range(draws):
        if run % 30 == 0:  # few features a tree, so that the model leans on the tied one
            model = LGBMRegressor(
                n_estimators=30,
                learning_rate=0.2,
                num_leaves=8,
                colsample_bytree=0.5,
                n_jobs=1,
                verbose=-1,
            )
            model.fit(*draw(rng, 1000, tie, effect))
        X, y = draw(rng, n_rows, tie, effect)
        # One feature is too little work to repay reading the trees.
        ex = wm.explain(model.booster_.predict, X, y, n_jobs=1, random_state=run)
        result = ex.permutation_importance(features=ex.features[-1], conditional=conditional)
        calls += result.table["verdict"][0] == "matters"
    return calls / draws


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    draws = parser.parse_args().draws
    print("| Tie | Rows | Null, plain | Null, conditional | Power, conditional |")
    print("|---|---|---|---|---|")
    for name, tie in TIES.items():
        for n_rows in (100, 500, 2000):
            cells = [(0, draws // 5, False), (0, draws, True), (1, draws // 5, True)]
            rates = [f"{called(tie, effect, n_rows, *how):.0%}" for effect, *how in cells]
            print(f"| {name} | {n_rows:,} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    main()
