"""A tree's dependence on some features, averaged over the rows that it was trained on."""

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel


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
    """Add the tree's value at each of `points` (axes, points) to `out`, in one walk for all.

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
