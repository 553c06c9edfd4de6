"""The tree format's definition in plain NumPy, against which the readers are checked."""

from functools import cache

import numpy as np
import pytest

from tests import zoo
from whatmatters.data.table import as_table
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.links import apply
from whatmatters.models.read_trees import read_trees


@cache
def case_of(name):
    """A case of the zoo, fitted once for all the tests."""
    try:
        return zoo.CASES[name]()
    except zoo.Unavailable as why:
        pytest.skip(str(why))


def read(model, X, **options):
    table = as_table(X)
    predictor = as_predictor(model, table, **options)
    return predictor, read_trees(predictor, table)


def sums(trees, inputs):
    total = np.zeros((len(trees.base), len(inputs)))
    for root, output in zip(trees.start, trees.output, strict=False):
        node = np.full(len(inputs), root)
        while len(rows := np.flatnonzero(trees.left[node] >= 0)):
            at = node[rows]
            x = inputs[rows, trees.feature[at]].astype(float)
            left = x <= trees.threshold[at]
            if trees.level_set is not None:
                by_level = (trees.level_set[at] >= 0) & ~np.isnan(x)
                sets = trees.level_set[at][by_level]
                left[by_level] = trees.levels[sets, x[by_level].astype(int)]
            left = np.where(np.isnan(x), trees.missing_left[at], left)
            node[rows] = root + np.where(left, trees.left[at], trees.right[at])
        total[output : output + trees.value.shape[1]] += trees.value[node].T
    return trees.base[:, None] + total / trees.divisor


def assert_reproduces(predictor, model, X, tolerance=1e-9):
    total = sums(model.trees, model.encode(X))
    assert set(model.links) == set(predictor.scales)
    for scale, ask in predictor.scales.items():
        theirs, before = ask(X), total.copy()
        assert theirs.dtype == float
        assert theirs.shape == (len(predictor.outputs(scale)), X.shape[0]), scale
        ours = apply(model.links[scale], total)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=scale)
        np.testing.assert_array_equal(total, before)
