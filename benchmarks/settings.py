"""The settings that `advise` finds in composite designs, beside the full quadratic's own.

A loss is the true maximum less the true mean at the chosen settings, in units of one run's error.
The stationary point is pulled back to the design's sphere if it lies outside.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from sklearn.preprocessing import PolynomialFeatures

import whatmatters as wm

CURVATURES = 0.5, 1.5, 5  # in errors of one run


def composite(k):
    star = (2**k) ** 0.25 * np.eye(k)
    return np.vstack([[*product([-1, 1], repeat=k)], star, -star, np.zeros((5, k))])


def stationary(runs, y):
    terms = PolynomialFeatures(2).fit(runs)
    coefficients, k = np.linalg.lstsq(terms.transform(runs), y)[0], runs.shape[1]
    bends = np.zeros((k, k))
    bends[np.triu_indices(k)] = coefficients[1 + k :]
    point = np.linalg.solve(bends + bends.T, -coefficients[1 : 1 + k])
    return point / max(1, np.linalg.norm(point) / np.linalg.norm(runs, axis=1).max())


def measure(k, curvature, seed):
    rng, runs = np.random.default_rng([k, seed]), composite(k)
    turn, peak = np.linalg.qr(rng.normal(size=(k, k)))[0], rng.uniform(-0.6, 0.6, k)
    bends = turn * curvature * rng.uniform(0.4, 1.6, k) @ turn.T

    def mean(x):
        return 100 - np.einsum("...i,ij,...j", x - peak, bends, x - peak)

    y = mean(runs) + rng.normal(size=len(runs))
    table = pd.DataFrame(50 + 10 * runs).add_prefix("x").assign(y=y)
    first = wm.advise(table, direction={"y": "maximize"}).recommended.iloc[0]
    true = mean((first[:k].to_numpy(float) - 50) / 10)
    return {
        "our loss": 100 - true,
        "stationary point's": 100 - mean(stationary(runs, y)),
        "covered": first["y_low"] <= true <= first["y_high"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40)
    cases = [*product([2, 3, 4], CURVATURES, range(parser.parse_args().draws))]
    index = pd.MultiIndex.from_tuples(cases, names=["factors", "curvature", "seed"])
    runs = pd.DataFrame([measure(*case) for case in cases], index)
    print(runs.groupby(["factors", "curvature"]).mean().round(3), runs.mean().round(3), sep="\n")


if __name__ == "__main__":
    main()
