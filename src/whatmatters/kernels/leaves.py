"""Rows sent down the trees as they were read, before any packing."""

from typing import Any

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.deferred import deferred
from whatmatters.kernels.jit import kernel, plain
from whatmatters.kernels.simd.scalar import pointer


@deferred(lambda nodes, roots, output, inputs, *_: 8e-6 * len(roots) * len(inputs))
def add_to_leaves(
    nodes: Any,
    roots: Ints,
    output: Ints,
    inputs: Floats,
    truth: Floats,
    weight: Floats,
    among: Bools,
    room: Ints,
    sums: Floats,
) -> None:
    """Add each row's weight to `sums[leaf, 0]`, and its weighted truth to `sums[leaf, 1:]`.

    Each split parts its rows without a branch, since the way that one row goes cannot be foreseen.
    `waiting` is a stack of nodes and their numbers of rows. Left goes first, so the rows of the top
    one begin where the last leaf's ended. `room` is uint32 scratch of (3, 2 x rows + 2).
    """
    left, right, feature, threshold, missing_left, level_set, levels = nodes
    rows, others, waiting = pointer(room[0]), pointer(room[1]), pointer(room[2])
    for tree in range(len(roots)):
        root, first, stop, n_waiting = roots[tree], 0, 0, 1
        for row in range(len(inputs)):
            rows[stop] = row
            stop += int(len(among) == 0 or among[tree, row])
        waiting[0], waiting[1] = root, stop
        while n_waiting and stop:
            n_waiting -= 1
            node, stop = waiting[2 * n_waiting], first + waiting[2 * n_waiting + 1]
            if left[node] < 0:
                for k in range(sums.shape[1]):
                    total, at = sums[node, k], output[tree] + k - 1
                    for i in range(first, stop):
                        total += weight[rows[i]] * (truth[at, rows[i]] if k else 1.0)
                    sums[node, k] = total
                first = stop
                continue
            j, cut, middle = feature[node], threshold[node], first
            gaps_left, own = missing_left[node], level_set[node]
            for i in range(first, stop):
                x = inputs[rows[i], j]
                goes_left = (x <= cut) | ((x != x) & gaps_left)
                if own >= 0 and x == x:
                    goes_left = levels[own, int(x)]
                rows[middle] = others[i - middle] = rows[i]
                middle += int(goes_left)
            for i in range(middle, stop):
                rows[i] = others[i - middle]
            for child, count in (right[node], stop - middle), (left[node], middle - first):
                waiting[2 * n_waiting], waiting[2 * n_waiting + 1] = root + child, count
                n_waiting += int(count > 0)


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
