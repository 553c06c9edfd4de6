"""How much longer whole calls take with kernels that are compiled for AVX2 and no more."""

import argparse
import os
import pickle
import subprocess
import sys
from statistics import geometric_mean

from threadpoolctl import threadpool_limits

import whatmatters as wm
from benchmarks.speed.tables import Setting
from benchmarks.speed.timing import best

FEATURES = "avx avx2 bmi bmi2 cmov cx16 f16c fma lzcnt movbe popcnt sse4.2"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+" + ",+".join(FEATURES.split())}
SETTINGS = [
    Setting(table, model, 2_000 if model == "forest" else 10_000)
    for table in ("california", "spambase", "adult")
    for model in ("XGBoost", "LightGBM", "forest", "CatBoost")
]
METHODS = {
    "Permutation, 5 repeats": lambda ex: ex.permutation_importance(n_repeats=5),
    "Permutation, 30 repeats": lambda ex: ex.permutation_importance(n_repeats=30),
    "Partial dependence": lambda ex: ex.partial_dependence(),
    "Partial dependence, raw": lambda ex: ex.partial_dependence(scale="raw"),
    "ALE": lambda ex: ex.accumulated_local_effects(),
    "Interactions": lambda ex: ex.interactions(scale="raw"),
    "SHAP": lambda ex: ex.shap(),
}


def seconds(method, model, X, y):
    def call():
        return METHODS[method](wm.explain(model, X, y, n_jobs=1))

    with threadpool_limits(1):
        call()
        return best(call)[1]


def in_process(jobs, environment):
    script = (
        "import pickle, sys; from benchmarks.processors import seconds\n"
        "print(*(seconds(*job) for job in pickle.load(sys.stdin.buffer)))"
    )
    command, given = [sys.executable, "-W", "ignore", "-c", script], pickle.dumps(jobs)
    printed = subprocess.check_output(command, input=given, env=os.environ | environment)
    return list(map(float, printed.split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[""], help="parts of their names")
    parts = parser.parse_args().methods
    for method in (name for name in METHODS if any(part in name for part in parts)):
        jobs = [(method, *setting.load(1)) for setting in SETTINGS]
        native, older = in_process(jobs, {}), in_process(jobs, AVX2)
        ratios = [b / a for a, b in zip(native, older, strict=True)]
        print(f"{method}: {geometric_mean(ratios):.2f} times as long, {max(ratios):.2f} at worst")
        for setting, a, b in zip(SETTINGS, native, older, strict=True):
            print(f"  {setting}: {1e3 * a:.0f} ms, {1e3 * b:.0f} ms, {b / a:.2f}", flush=True)


if __name__ == "__main__":
    main()
