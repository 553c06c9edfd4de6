"""Everyday tasks beside a natural baseline, small and large, in processor time on one thread.

The rows are made-up loans. The command runs in this process, so its time leaves out the imports.
"""

import argparse
import io
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.model_selection import cross_validate
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from threadpoolctl import threadpool_limits

import whatmatters as wm
from benchmarks.speed.timing import best
from whatmatters import cli

ROWS, TRIALS, FACTORS = (1000, 50_000), (60, 2000), (4, 8)
MEASURES = ["impurity", "variance", "shap", "drop-column", "conditional", "noise-probe"]
GROUPS = {"money": ["x0", "x1", "x2"], "history": ["x3", "x4"]}
analyze = partial(wm.analyze, n_jobs=1)


def loans(n_rows, seed=0):
    """Twelve correlated numbers, one with missing values, and a region."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 12)) + 0.7 * rng.normal(size=(n_rows, 1))
    rows = pd.DataFrame(x.round(3)).add_prefix("x")
    region = rng.integers(6, size=n_rows)
    rows["region"] = pd.Categorical.from_codes(region, list("ABCDEF"))
    rows["y"] = 2 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * (region < 2) + np.abs(x[:, 3])
    rows["y"] += rng.normal(size=n_rows)
    return rows.assign(x4=rows["x4"].mask(rng.random(n_rows) < 0.1))


def command(*arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        try:
            cli.main([*map(str, arguments), "--jobs", "1"])
        except SystemExit as stop:
            assert not stop.code, said.getvalue()


def ranking(*arguments, **options):
    return analyze(*arguments, **options).permutation_importance()


def of_models(n_rows, folder):
    X, old = loans(n_rows), loans(5000, seed=1)
    y, old_y = X.pop("y"), old.pop("y")
    model, other = (
        LGBMRegressor(num_leaves=leaves, n_jobs=1, verbose=-1).fit(old, old_y) for leaves in (31, 8)
    )

    def ex(model=model):
        return wm.explain(model, X, y, n_jobs=1)

    plain = "the plain call", lambda: ex().permutation_importance()
    shap = "the plain call", lambda: ex().shap()
    yield (
        "cross_explain, ranked",
        lambda: wm.cross_explain(model, X, y, n_jobs=1).permutation_importance(),
        ("cross_validate", lambda: cross_validate(model, X, y)),
    )
    yield (
        "compare_models",
        lambda: wm.compare_models({"a": ex(), "b": ex(other)}).differences,
        ("two rankings", lambda: [ex(one).permutation_importance() for one in (model, other)]),
    )
    yield "permutation, by=", lambda: ex().permutation_importance(by="region"), plain
    yield "performance, by=", lambda: ex().performance(by="region"), plain
    yield "SHAP, by=", lambda: ex().shap(by="region"), shap
    yield "SHAP, groups=", lambda: ex().shap(groups=GROUPS), shap
    yield "SHAP, reasons", lambda: ex().shap().reasons(), shap
    kept, new = ex(), old[: n_rows // 1000]
    yield (
        "reasons, a thousandth as many new rows",
        lambda: kept.shap(new).reasons(),
        ("pred_contrib", lambda: model.predict(new, pred_contrib=True)),
    )
    yield "a model's report", lambda: ex().report(folder / "page.html"), plain


def of_tables(n_rows, folder):
    rows, rng = loans(n_rows), np.random.default_rng(2)
    series = rows.assign(
        **{name: rows[name].ewm(alpha=0.05).mean() for name in ("x0", "x1", "x2", "y")}
    )
    unit = rng.integers(n_rows // 10, size=n_rows)
    units = rows.assign(
        client=[f"c{k}" for k in unit], y=rows["y"] + 2 * rng.normal(size=n_rows)[unit]
    )
    plain = "a plain table", partial(ranking, rows, "y")
    model = LGBMRegressor(n_jobs=1, verbose=-1)
    fits = "cross_validate", lambda: cross_validate(model, rows.drop(columns="y"), rows["y"])
    yield "analyze, ranked", plain[1], fits
    yield "analyze, a series", partial(ranking, series, "y"), plain
    yield "analyze, units", partial(ranking, units, "y"), plain
    yield "analyze, time=", partial(ranking, series, "y", time="rows"), plain
    yield "select", lambda: analyze(rows, "y").select(), plain
    yield "advise, a table", partial(wm.advise, rows, direction={"y": "maximize"}), plain
    yield "a table's report", lambda: analyze(rows, "y").report(folder / "page.html"), plain
    rows.to_csv(folder / "loans.csv", index=False)
    ask = partial(command, folder / "loans.csv", "-t", "y", "--no-report")
    yield "command", ask, plain
    usual = "the command", ask
    yield "--group", partial(ask, "--group", "money=x0,x1,x2"), usual
    yield "--select", partial(ask, "--select"), usual
    yield "--direction", partial(ask, "--direction", "maximize"), usual
    for measure in MEASURES:
        yield f"--measure {measure}", partial(ask, "--measure", measure), usual


def of_studies(n_trials, folder):
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-4, 1, log=True)
        depth = trial.suggest_int("depth", 2, 12)
        kind = trial.suggest_categorical("kind", ["a", "b", "c"])
        x = [trial.suggest_float(f"x{j}", 0, 1) for j in range(5)]
        return (np.log10(rate) + 2) ** 2 + 3 / depth + (kind == "b") + x[0] * x[1]

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, n_trials)
    study.trials_dataframe().to_csv(folder / "trials.csv")
    plain = "its ranking", partial(ranking, study)
    yield "advise", partial(wm.advise, study), plain
    yield "advice's sampler", lambda: wm.advise(study).sampler(), plain
    yield "a study's report", lambda: analyze(study).report(folder / "page.html"), plain
    ask = folder / "trials.csv", "--direction", "minimize", "-o", folder / "page.html"
    yield "command, a study and its report", partial(command, *ask), plain


def of_designs(n_factors, folder):
    names = list("ABDEFGHJ"[:n_factors])
    runs = pd.DataFrame(product([-1, 1], repeat=n_factors), columns=names)
    runs["y"] = 3 * runs.A + runs.B * runs.D + np.random.default_rng(0).normal(size=len(runs))
    by_hand = "statsmodels", lambda: anova_lm(ols(f"y ~ ({'+'.join(names)})**2", runs).fit())
    yield "anova, a full factorial", lambda: analyze(runs, "y").anova(), by_hand
    yield "predict, a full factorial", lambda: analyze(runs, "y").predict(runs[names]), by_hand
    yield (
        "advise, a full factorial",
        partial(wm.advise, runs, direction={"y": "maximize"}),
        by_hand,
    )


FAMILIES = {of_models: ROWS, of_tables: ROWS, of_studies: TRIALS, of_designs: FACTORS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[""], help="parts of their names")
    wanted = parser.parse_args().tasks
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    known = {}

    def seconds(call, is_small):
        if call not in known:
            if is_small:
                call()  # which loads what it needs
            known[call] = best(call, clock=time.process_time)[1]
        return known[call]

    print(f"Small and large are {ROWS} rows, {TRIALS} trials or {FACTORS} factors.\n")
    print("| Task | Baseline | Small, s | Ratio | Large, s | Ratio |\n|---|---|--:|--:|--:|--:|")
    with (
        threadpool_limits(1),
        tempfile.TemporaryDirectory() as small,
        tempfile.TemporaryDirectory() as large,
    ):
        for family, sizes in FAMILIES.items():
            for pair in zip(*map(family, sizes, map(Path, (small, large))), strict=True):
                name, _, (against, _) = pair[0]
                if any(part in name for part in wanted):
                    line = f"| {name} | {against} |"
                    for is_small, (_, call, (_, baseline)) in zip((True, False), pair, strict=True):
                        ours = seconds(call, is_small)
                        line += f" {ours:.3g} | {ours / seconds(baseline, is_small):.1f} |"
                    print(line, flush=True)


if __name__ == "__main__":
    main()
