"""Whole processes in a new install and later, and scikit-learn's for the README's ranking."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

from benchmarks.speed.tables import DATA

FITTED = """
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
X, y = load_diabetes(return_X_y=True, as_frame=True)
given = RandomForestRegressor(random_state=0).fit(X[:300], y[:300]), X[300:], y[300:]
"""
OURS = FITTED + "import whatmatters as wm; wm.explain(*given)"
THEIRS = FITTED + "from sklearn.inspection import permutation_importance as rank; rank(*given, "
JOBS = {
    "scikit-learn's ranking, 5 repeats": ["-c", THEIRS + "n_repeats=5)"],
    "scikit-learn's ranking, 10 repeats": ["-c", THEIRS + "n_repeats=10)"],
    "The README's ranking, 10 repeats": ["-c", OURS + ".permutation_importance().to_frame()"],
    "The README's report": ["-c", OURS + ".report('page.html')"],
    "--demo": ["-m", "whatmatters", "--demo"],
    "Titanic": [
        "-m",
        "whatmatters",
        DATA.resolve() / "titanic.csv",
        "-t",
        "Survived",
        "-o",
        "a.html",
    ],
}


def first_and_later(arguments):
    with TemporaryDirectory() as cache:
        for _ in range(2):
            with TemporaryDirectory() as folder:
                start, env = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
                command = [sys.executable, *arguments]
                subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
                yield time.perf_counter() - start


def main():
    print("| Job | First, s | Later, s |\n|---|--:|--:|")
    for name, arguments in JOBS.items():
        first, later = map(min, zip(*(first_and_later(arguments) for _ in range(3)), strict=True))
        print(f"| {name} | {first:.1f} | {later:.1f} |", flush=True)


if __name__ == "__main__":
    main()
