"""Studies beside Optuna, and the whole command beside importing what it needs."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import optuna

import whatmatters as wm
from benchmarks.speed.tables import DATA
from benchmarks.speed.timing import Case

FOLDER = tempfile.TemporaryDirectory()
DEPENDENCIES = (
    "numpy, scipy.stats, numba, sklearn.ensemble, pandas, narwhals, pyarrow, joblib, "
    "matplotlib.figure, jinja2, typer, rich.console"
)
optuna.logging.set_verbosity(optuna.logging.ERROR)


@cache
def database(n_trials):
    """Random trials of ten parameters, of which the first three matter."""
    path = Path(FOLDER.name) / f"{n_trials}.db"
    study = optuna.create_study(storage=f"sqlite:///{path}", study_name="study")
    space = {f"x{j}": optuna.distributions.FloatDistribution(0, 1) for j in range(10)}
    for x in np.random.default_rng(0).random((n_trials, 10)):
        value = 3 * x[0] + np.sin(6 * x[1]) / 2 + x[2] * x[0]
        params = dict(zip(space, x.tolist(), strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=value))
    return path


def _load(path):
    return optuna.load_study(study_name="study", storage=f"sqlite:///{path}")


def shares(n_trials, threads):
    path = database(n_trials)

    def fanova():
        evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
        return optuna.importance.get_param_importances(_load(path), evaluator=evaluator)

    def agree(frame, theirs):
        assert list(frame["feature"][:2]) == list(theirs)[:2]

    def ours():
        return wm.analyze(path, n_jobs=threads).variance_importance().to_frame()

    return Case(f"{n_trials:,} trials", ours, {"Optuna's fANOVA": fanova}, agree)


def reading(n_trials, threads):
    path = database(n_trials)

    def agree(frame, trials):
        assert frame["x3"].tolist() == [trial.params["x3"] for trial in trials]

    peers = {"Optuna": lambda: _load(path).get_trials(deepcopy=False)}
    return Case(f"{n_trials:,} trials", lambda: wm.read_study(path).to_frame(), peers, agree)


def command(file, threads):
    def python(*arguments):
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=FOLDER.name,
            capture_output=True,
            text=True,
            check=True,
        ).stdout

    def agree(printed, _):
        assert "Sex" in printed

    ours = partial(
        python,
        "-m",
        "whatmatters",
        str(DATA.resolve() / file),
        "--target",
        "Survived",
        "--jobs",
        str(threads),
    )
    return Case(file, ours, {"importing": partial(python, "-c", f"import {DEPENDENCIES}")}, agree)


FAMILIES = {
    "study, from file to shares": (shares, [500, 5000]),
    "study, reading SQLite": (reading, [500, 5000]),
    "command, report included": (command, ["titanic.csv"]),
}
