"""Wherever it is run: threads, processes and a read-only install."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

import whatmatters as wm
from whatmatters import progress
from whatmatters.engines.threads import run

ROOT = Path(__file__).parents[1]
SCRIPT = """
import numpy as np, whatmatters as wm
from sklearn.tree import DecisionTreeRegressor
X = np.random.default_rng(0).normal(size=(50, 2))
model = DecisionTreeRegressor(random_state=0).fit(X, X[:, 0])
print(wm.explain(model, X, X[:, 0], engine="trees").permutation_importance().to_frame().iloc[0, 1])
"""
COMPILING = "from whatmatters.kernels.deferred import compile_from_now; compile_from_now()" + SCRIPT


def explanation():
    X = np.random.default_rng(0).normal(size=(1500, 4))
    y = X[:, 0] * X[:, 1]
    model = RandomForestRegressor(5, max_depth=6, random_state=0).fit(X, y)
    return wm.explain(model, X, y, n_jobs=2)


def answers(ex=None):
    ex = ex or explanation()
    results = ex.permutation_importance(), ex.partial_dependence(), ex.shap()
    return [result.to_frame().to_csv() for result in results]


def python(code, **env):
    return subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | env, stdout=subprocess.PIPE, text=True
    )


def test_several_threads_may_share_one_explanation():
    ex = explanation()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answers, [ex] * 8)) == [answers()] * 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
@pytest.mark.slow
def test_a_child_process_gives_the_same_answers(method):
    expected = answers()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(answers).get(timeout=300) == expected


@pytest.mark.slow
def test_eight_processes_may_compile_together(tmp_path):
    script = COMPILING.replace('"trees"', '"predict"')  # whose kernels are the smallest
    together = [python(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(8)]
    printed = {process.communicate()[0] for process in together}
    assert list(tmp_path.rglob("*.nbc"))
    printed.add(python(script, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0])
    assert len(printed) == 1
    assert float(printed.pop()) > 1


@pytest.mark.slow
def test_a_small_first_ranking_compiles_nothing_and_has_the_compiled_digits(tmp_path):
    first = python(SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0]
    assert not list(tmp_path.rglob("*.nbc"))
    assert first == python(COMPILING).communicate()[0] and float(first) > 1


@pytest.mark.slow
def test_it_runs_where_nothing_can_be_written(tmp_path):
    package = shutil.copytree(
        Path(wm.__file__).parent,
        tmp_path / "whatmatters",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A file where each cache folder would go stops even root.
    for module in (package / "kernels").rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    home = str(tmp_path / "home")
    env = {"PYTHONPATH": str(tmp_path), "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    importance, path = python(COMPILING + "print(wm.__file__)", **env).communicate()[0].splitlines()
    assert float(importance) > 1
    assert Path(path).parent == package
    assert not list(tmp_path.rglob("*.nbc"))


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, whatmatters; print(*sys.modules)").communicate()[0].split()
    assert "whatmatters" in loaded
    assert not {"numpy", "pandas", "numba", "sklearn", "matplotlib"} & set(loaded)


@pytest.mark.slow
def test_optional_libraries_are_not_imported():
    loaded = python(SCRIPT + "import sys; print(*sys.modules)").communicate()[0].split()
    assert "sklearn" in loaded
    assert not {"xgboost", "lightgbm", "catboost", "optuna", "shap", "dask", "matplotlib"} & set(
        loaded
    )


def test_an_interrupt_stops_the_jobs_that_have_not_started(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started = []

    def work(job):
        started.append(job)
        if job == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        list(run(work, range(100_000), 2, ""))
    assert len(started) < 100


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_is_drawn_only_for_a_person(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.track(range(5), 5, "[b]Counting")) == list(range(5))
    assert ("[b]Counting" in capsys.readouterr().err) == terminal


def test_jobs_within_jobs_share_the_threads_and_stop_with_the_outer_run():
    lock, counts = threading.Lock(), {"now": 0, "most": 0, "done": 0}

    def inner(_):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts["most"], counts["now"])
        time.sleep(0.002)
        with lock:
            counts["now"] -= 1
            counts["done"] += 1

    def outer(n_jobs):
        return len(list(run(inner, range(n_jobs), 4, "")))

    results = run(outer, [20, 20, 100_000, 100_000], 4, "", most=2)
    assert [next(results), next(results)] == [20, 20]
    results.close()
    assert 2 < counts["most"] <= 4
    assert counts["done"] < 10_000
