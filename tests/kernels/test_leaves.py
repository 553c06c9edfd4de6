"""Sums over leaves, against sending each row down each tree."""

import numpy as np
import pytest

from tests.engines.test_engines import SHAPES, random_model, rows
from whatmatters.kernels import deferred
from whatmatters.kernels.leaves import add_to_leaves, split_arrays


def leaf_of(nodes, root, row):
    left, right, feature, threshold, missing_left, level_set, levels = nodes
    node = root
    while left[node] >= 0:
        x, own = row[feature[node]], level_set[node]
        goes_left = (
            missing_left[node]
            if x != x
            else levels[own, int(x)]
            if own >= 0
            else x <= threshold[node]
        )
        node = root + (left if goes_left else right)[node]
    return node


@pytest.mark.parametrize("allowance", [0.0, 1000.0], ids=["compiled", "in Python"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n_rows", "share"), [(1, 0.5), (3, 0.5), (90, 0.5), (90, 1)])
def test_each_row_is_added_to_its_leaf(monkeypatch, allowance, shape, n_rows, share):
    monkeypatch.setattr(deferred, "allowance", allowance)
    monkeypatch.setattr(deferred, "_is_compiled", lambda _: False)
    rng = np.random.default_rng(n_rows)
    model = random_model(rng, **SHAPES[shape])
    trees, inputs = model.trees, model.encode(rows(rng, n_rows))
    nodes, roots = split_arrays(trees), trees.start[:-1]
    truth, weight = rng.normal(size=(trees.output.max() + 2, n_rows)), rng.random(n_rows)
    among = rng.random((len(roots), n_rows)) < share

    expected, sums = np.zeros((2, len(trees.left), 3))
    for tree, row in zip(*among.nonzero(), strict=True):
        terms = np.r_[1, truth[trees.output[tree] :, row][:2]]
        expected[leaf_of(nodes, roots[tree], inputs[row])] += weight[row] * terms

    flags = among if share < 1 else np.empty((0, 0), bool)
    room = np.empty((3, 2 * n_rows + 2), np.uint32)
    add_to_leaves(nodes, roots, trees.output, inputs, truth, weight, flags, room, sums)
    assert np.array_equal(sums, expected)
