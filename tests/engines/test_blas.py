"""Holding BLAS to one thread, and giving the user's setting back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_info, threadpool_limits

import whatmatters as wm

X = np.random.default_rng(0).normal(size=(300, 3))
TREE = DecisionTreeRegressor(max_depth=3).fit(X, X[:, 0])


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        if counts() != {2}:
            pytest.skip("This BLAS cannot be given two threads.")
        yield


@pytest.mark.parametrize(("model", "expected"), [(TREE, 1), (TREE.predict, 2)])
def test_only_a_model_that_must_be_called_keeps_its_threads(model, expected):
    seen = set()

    def loss(y, prediction):
        seen.add(min(counts()))
        return (y - prediction) ** 2

    wm.explain(model, X, X[:, 0], n_jobs=1).permutation_importance(loss=loss)
    assert (seen, counts()) == ({expected}, {2})


def test_the_setting_comes_back_after_calls_that_overlap_or_fail():
    ex = wm.explain(TREE, X, X[:, 0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ex.permutation_importance(), range(16)))
    with pytest.raises(ValueError, match="n_repeats"):
        ex.permutation_importance(n_repeats=0)
    assert counts() == {2}
