"""Rows sent down the trees as they were read, before any packing."""

from typing import Any

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.deferred import deferred
from whatmatters.kernels.jit import kernel, plain


@deferred(lambda nodes, roots, output, inputs, *_: 8e-6 * len(roots) * len(inputs))
def add_to_leaves(
    nodes: Any,
    roots: Ints,
    output: Ints,
    inputs: Floats,
    truth: Floats,
    weight: Floats,
    among: Bools,
    sums: Floats,
) -> None:
    """Add each row's weight to `sums[leaf, 0]`, and its weighted truth to `sums[leaf, 1:]`."""
    left, right, feature, threshold, missing_left, level_set, levels = nodes
    for tree in range(len(roots)):
        for row in range(len(inputs)):
            if len(among) and not among[tree, row]:
                continue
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


def split_arrays(trees: Any) -> tuple[Array, ...]:
    """All that routes a row through a `Trees`, with its optional arrays filled in."""
    sets = np.full(len(trees.left), -1, np.int32) if trees.level_set is None else trees.level_set
    levels = np.zeros((0, 0), bool) if trees.levels is None else trees.levels
    arrays = trees.left, trees.right, trees.feature, trees.threshold, trees.missing_left
    return tuple(map(plain, (*arrays, sets, levels), ("i4", "i4", "i4", "f8", "?", "i4", "?")))


@kernel
def add_dependence(
    left: Ints,
    right: Ints,
    axis: Ints,
    threshold: Floats,
    cover: Floats,
    value: Floats,
    points: Floats,
    out: Floats,
) -> None:
    """Add a tree's mean over its training rows at each of `points` (axes, points) to `out`.

    A split with an `axis` divides the points. At one with -1 they go both ways, weighted by
    `cover`. Leaves have no positive `left`. The points at a node are a run of `order`.
    """
    order = np.arange(len(out))
    stack = [(0, 0, len(out), 1.0)]
    pending = 0.0  # the sum of the leaves since the run last changed
    while stack:
        node, start, stop, weight = stack.pop()
        low, high = left[node], right[node]
        if low > 0 and axis[node] < 0:
            stack.append((high, start, stop, weight * cover[high] / cover[node]))
            stack.append((low, start, stop, weight * cover[low] / cover[node]))
            continue
        if low <= 0:
            pending += weight * value[node]
            if stack and stack[-1][1] == start and stack[-1][2] == stop:
                continue
        if pending != 0:
            for i in range(start, stop):
                out[order[i]] += pending
            pending = 0.0
        if low > 0:
            middle = start
            for i in range(start, stop):
                if points[axis[node], order[i]] <= threshold[node]:
                    order[i], order[middle] = order[middle], order[i]
                    middle += 1
            if middle < stop:
                stack.append((high, middle, stop, weight))
            if start < middle:
                stack.append((low, start, middle, weight))
