"""Python gives the bits of the kernels that it stands in for."""

from dataclasses import replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import whatmatters as wm
from tests.engines.test_engines import SHAPES, engines, random_model, rows
from whatmatters.data.table import as_table
from whatmatters.engines.trees import swapping
from whatmatters.kernels import deferred


@pytest.fixture
def both_ways(monkeypatch):
    monkeypatch.setattr(swapping, "_TINY", np.inf)
    monkeypatch.setattr(deferred, "_is_compiled", lambda _: False)

    def run(work):
        monkeypatch.setattr(deferred, "allowance", 1000.0)
        in_python = work()
        assert 0 < deferred.allowance < 1000
        deferred.compile_from_now()
        return in_python, work()

    return run


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n_rows", "n_donors"), [(1, 1), (70, 13), (530, 5), (40, 70)])
def test_swaps_in_every_kind_of_tree(both_ways, shape, n_rows, n_donors):
    rng = np.random.default_rng(n_rows)
    model = random_model(rng, **SHAPES[shape])
    edges = np.resize([0.0, -0.0, np.inf, -np.inf, 1e-50, -1e-50, 1e300], len(model.trees.left))
    threshold = np.where(rng.random(len(edges)) < 0.3, edges, model.trees.threshold)
    model = replace(model, trees=replace(model.trees, threshold=threshold))
    given = as_table(rows(rng, n_rows)), as_table(rows(rng, 50))
    index, groups = rng.integers(50, size=(4, n_rows, n_donors)), [[0, 4, 1], [6], [2], [3]]
    ours, theirs = both_ways(lambda: engines(model)[0].swapped(*given, index, groups, "raw"))
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("first", [0, 150], ids=["training rows", "held out"])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(40, random_state=0),
        RandomForestClassifier(40, random_state=0),
        LGBMClassifier(n_estimators=8, min_child_samples=5, verbose=-1),
    ],
)
def test_whole_rankings(both_ways, model, first):
    rng = np.random.default_rng(0)
    X = np.nan_to_num(rows(rng, 300), nan=np.nan, posinf=9)
    y = (X[:, 5] + rng.normal(size=300) > 0) + (X[:, 6] > 0) * 1
    model.fit(X[:150], y[:150])
    given, weight = (X[first : first + 150], y[first : first + 150]), rng.random(150)

    def rank():
        ex = wm.explain(model, *given, sample_weight=weight)
        return ex.permutation_importance().to_frame(), ex.impurity_importance().to_frame()

    for ours, theirs in zip(*both_ways(rank), strict=True):
        assert ours.equals(theirs)


def test_a_kernel_is_compiled_once_python_has_taken_long_enough(monkeypatch):
    monkeypatch.setattr(deferred, "allowance", 1.0)
    monkeypatch.setattr(deferred, "_is_compiled", lambda _: False)

    def twice(x):
        return 2 * x

    either = deferred.deferred(lambda x: 0.4, lambda x: "Python")(twice)
    assert [either(3) for _ in range(4)] == ["Python", "Python", 6, 6]


@pytest.mark.parametrize(("n_rows", "waits"), [(50, True), (5000, False)])
def test_a_large_job_compiles_all_that_it_needs_in_its_first_call(monkeypatch, n_rows, waits):
    monkeypatch.setattr(swapping, "_TINY", 1e6)
    monkeypatch.setattr(deferred, "allowance", 1000.0)
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    wm.explain(RandomForestRegressor(3, random_state=0).fit(X[:50], X[:50, 0]), X)
    assert (deferred.allowance > 0) == waits
