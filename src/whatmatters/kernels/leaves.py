"""Rows sent down the trees as they were read, before any packing."""

from typing import Any

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel


@kernel
def add_to_leaves(
    nodes: Any,
    roots: Ints,
    output: Ints,
    inputs: Floats,
    truth: Floats,
    weight: Floats,
    sums: Floats,
) -> None:
    """Add each row's weight to `sums[leaf, 0]`, and its weighted truth to `sums[leaf, 1:]`."""
    left, right, feature, threshold, missing_left, level_set, levels = nodes
    for tree in range(len(roots)):
        for row in range(len(inputs)):
            node = root = roots[tree]
            while left[node] >= 0:
                x = inputs[row, feature[node]]
                if x != x:
                    goes_left = missing_left[node]
                elif level_set[node] < 0:
                    goes_left = x <= threshold[node]
                else:
                    goes_left = levels[level_set[node], int(x)]
                node = root + (left[node] if goes_left else right[node])
            sums[node, 0] += weight[row]
            for k in range(sums.shape[1] - 1):
                sums[node, k + 1] += weight[row] * truth[output[tree] + k, row]
