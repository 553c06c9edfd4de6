"""How often `analyze` calls any inert input `matters`, and how often it finds the real ones."""

import argparse

import numpy as np
import optuna
import pandas as pd

import whatmatters as wm

REAL = ["strong", "curved", "weak"]
INERT = ["inert", "inert too", "inert level"]
LEVELS = list("abcd")
MAX_TPE = 500  # trials; the sampler's cost grows with their square


def signal(strong, curved, weak):
    """About 62%, 29% and 9% of a variance near 1, for inputs uniform on [0, 1]."""
    return 2.7 * (strong - 0.5) + 7.2 * ((curved - 0.5) ** 2 - 1 / 12) + 1.04 * (weak - 0.5)


TABLES = {
    "Table, no signal": lambda f, rng: rng.normal(size=len(f)),
    "Table, numbers": lambda f, rng: f + 0.5 * rng.normal(size=len(f)),
    "Table, skewed": lambda f, rng: np.exp(f + 0.5 * rng.normal(size=len(f))),
    "Table, two classes": lambda f, rng: 2 * f + rng.logistic(size=len(f)) > 1,
}
SAMPLERS = {"Random study": optuna.samplers.RandomSampler, "TPE study": optuna.samplers.TPESampler}


def table(case, n_rows, rng):
    frame = pd.DataFrame(rng.random((n_rows, 5)), columns=REAL + INERT[:2])
    frame[INERT[2]] = rng.choice(LEVELS, n_rows)
    return frame.assign(value=TABLES[case](signal(*frame[REAL].to_numpy().T), rng))


def study(case, n_rows, rng):
    def objective(trial):
        values = [trial.suggest_float(name, 0, 1) for name in REAL + INERT[:2]]
        trial.suggest_categorical(INERT[2], LEVELS)
        return signal(*values[:3]) + 0.2 * rng.normal()

    made = optuna.create_study(sampler=SAMPLERS[case](seed=int(rng.integers(1 << 31))))
    made.optimize(objective, n_rows)
    return made


def calls(case, n_rows, seed):
    """Whether any inert input was called real, then whether each real one was."""
    data = (table if case in TABLES else study)(case, n_rows, np.random.default_rng([seed, n_rows]))
    ex = wm.analyze(data, "value", n_jobs=1, random_state=seed)
    called = ex.permutation_importance().to_frame().set_index("feature")["verdict"] == "matters"
    if case == "Table, no signal":
        return [called.any(), *[np.nan] * len(REAL)]
    return [called[INERT].any(), *called[REAL]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300, help="data sets for each cell")
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 100, 500, 2000])
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("| Data | Rows | Draws | Any inert input | Strong | Curved | Weak |\n" + "|---" * 7 + "|")
    for case in (*TABLES, *SAMPLERS):
        for n_rows in options.rows:
            if case == "TPE study" and n_rows > MAX_TPE:
                continue
            rates = np.mean([calls(case, n_rows, seed) for seed in range(options.draws)], axis=0)
            cells = " | ".join("" if np.isnan(rate) else f"{rate:.0%}" for rate in rates)
            print(f"| {case} | {n_rows:,} | {options.draws} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
