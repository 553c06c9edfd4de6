"""Error of main effects on functions with known Sobol indices, against Optuna's fANOVA."""

import argparse
import itertools
import warnings

import numpy as np
import optuna
import pandas as pd

import whatmatters as wm

N_INERT = 2  # parameters that no function uses
CELLS = list(itertools.product(("Random", "TPE"), (50, 200)))


def product_shares(variances):
    """Main effects of a product of independent factors, each with mean 1."""
    return variances / (np.prod(1 + variances) - 1)


def ishigami():
    parts = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0])

    def f(u):
        x = np.pi * (2 * u - 1)
        return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2

    return f, parts / (parts.sum() + 0.08 * np.pi**8 / 225)


def sobol_g():
    a = np.array([0, 1, 4.5, 9])
    return lambda u: np.prod((abs(4 * u - 2) + a) / (1 + a)), product_shares(1 / 3 / (1 + a) ** 2)


def linear():
    slope = np.arange(1.0, 6.0)
    return lambda u: slope @ u, slope**2 / (slope @ slope)


def bowl():
    weight = np.array([4.0, 3.0, 2.0, 1.0])
    return lambda u: weight @ (u - 0.3) ** 2, weight**2 / (weight @ weight)


def product():
    slope = np.array([2.0, 1.5, 1.0, 0.5])
    return lambda u: np.prod(1 + slope * (u - 0.5)), product_shares(slope**2 / 12)


def friedman():
    nodes, weights = np.polynomial.legendre.leggauss(40)
    nodes, weights = (nodes + 1) / 2, weights / 2
    wave = 10 * np.sin(np.pi * np.outer(nodes, nodes))
    wave -= weights @ wave @ weights
    alone, rest = weights @ (wave @ weights) ** 2, [400 / 180, 100 / 12, 25 / 12]

    def f(u):
        return 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]

    return f, np.array([alone, alone, *rest]) / (weights @ wave**2 @ weights + sum(rest))


def steps():
    height, cut = np.array([3.0, 2.0, 1.0]), np.array([0.3, 0.5, 0.8])
    parts = np.append(height**2 * cut * (1 - cut), 9 / 12)
    return lambda u: height @ (u[:3] > cut) + 3 * u[3], parts / parts.sum()


FUNCTIONS = (ishigami, sobol_g, linear, bowl, product, friedman, steps)


def measure(function, sampler, n_trials, seed):
    """One study's errors in points of variance, its intervals' coverage, and any false call."""
    f, truth = function()
    truth = np.append(truth, np.zeros(N_INERT))
    names = [f"x{j}" for j in range(len(truth))]
    study = optuna.create_study(sampler=getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed))
    study.optimize(
        lambda t: f(np.array([t.suggest_float(n, 0, 1) for n in names][:-N_INERT])), n_trials
    )
    fanova = optuna.importance.FanovaImportanceEvaluator(seed=seed).evaluate(study)
    theirs = np.array([fanova[name] for name in names])
    ex = wm.analyze(study, random_state=seed)
    ours = ex.variance_importance().to_frame().set_index("feature").loc[names]
    verdicts = ex.permutation_importance().to_frame().set_index("feature")["verdict"]
    covered = (ours["main_low"] <= truth) & (truth <= ours["main_high"])
    return {
        "function": function.__name__,
        "study": f"{sampler} {n_trials}",
        "ours": 100 * np.abs(ours["main"] - truth).mean(),
        # Scaling to a sum of 1 is Optuna's default; the ratio is to whichever does better.
        "fANOVA": 100 * np.abs(theirs - truth).mean(),
        "fANOVA, scaled": 100 * np.abs(theirs / theirs.sum() - truth).mean(),
        "coverage": covered[truth > 0].mean(),
        "false calls": (verdicts[names[-N_INERT:]] == "matters").any(),
    }


def markdown(table):
    rows = [[table.index.name, *table], ["---"] * (table.shape[1] + 1)]
    rows += [[name, *(f"{value:.2f}" for value in row)] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=6, help="studies for each function and cell")
    seeds = range(parser.parse_args().draws)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    runs = pd.DataFrame(
        measure(function, *cell, seed) for cell in CELLS for function in FUNCTIONS for seed in seeds
    )
    cells = runs.groupby("study", sort=False).mean(numeric_only=True)
    cells.insert(3, "ratio", cells["ours"] / cells[["fANOVA", "fANOVA, scaled"]].min(axis=1))
    print(markdown(cells), markdown(runs.pivot_table("ours", "function", "study")), sep="\n\n")


if __name__ == "__main__":
    main()
