"""Whole calls on 300,000 rows of 30 features: in plain predictions, and on one thread and two."""

import argparse
from functools import partial

import pandas as pd
from sklearn.datasets import make_classification
from threadpoolctl import ThreadpoolController
from xgboost import XGBClassifier

import whatmatters as wm
from benchmarks.speed.timing import best

TRAINING_ROWS, ROWS, FEATURES = 50_000, 300_000, 30
METHODS = {
    "Permutation importance": lambda ex: ex.permutation_importance(),
    "with ROC AUC": lambda ex: ex.permutation_importance(loss="roc_auc"),
    "conditional": lambda ex: ex.permutation_importance(conditional=True),
    "Partial dependence": lambda ex: ex.partial_dependence(),
    "on the raw scale": lambda ex: ex.partial_dependence(scale="raw"),
    "ALE": lambda ex: ex.accumulated_local_effects(),
    "ICE": lambda ex: ex.ice("f0", grid=20),
    "Interactions": lambda ex: ex.interactions(scale="raw"),
    "Variance importance": lambda ex: ex.variance_importance(),
    "SHAP": lambda ex: ex.shap(),
}


def fitted(n_trees):
    X, y = make_classification(
        TRAINING_ROWS + ROWS, FEATURES, n_informative=12, n_redundant=4, random_state=0
    )
    X = pd.DataFrame(X).add_prefix("f")
    model = XGBClassifier(n_estimators=n_trees, learning_rate=0.1, n_jobs=1)
    model.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    return model, X[TRAINING_ROWS:], y[TRAINING_ROWS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[""], help="parts of their names")
    parser.add_argument("--trees", type=int, default=300)
    options = parser.parse_args()
    (model, X, y), pools = fitted(options.trees), ThreadpoolController()

    def call(method, n_jobs):
        with pools.limit(limits=n_jobs):  # the libraries get as many, as they do by default
            return method(wm.explain(model, X, y, n_jobs=n_jobs)).to_frame()

    with pools.limit(limits=1):
        plain = best(partial(model.predict_proba, X))[1]
        print(f"One prediction takes {plain:.2f} s.\n")
        print("| Method | Predictions | Two threads | Serial share |\n|---|--:|--:|--:|")
        for name, method in METHODS.items():
            if any(part in name for part in options.methods):
                one, two = (
                    min(best(partial(call, method, n))[1] for _ in range(2)) for n in (1, 2)
                )
                serial = max(0, 2 * two / one - 1)  # by Amdahl's law
                print(
                    f"| {name} | {one / plain:.1f} | {one / two:.2f}x | {serial:.0%} |", flush=True
                )


if __name__ == "__main__":
    main()
