"""Growing and walking the surrogate's trees.

A tree is one float array with a row for each node, root first. A right child follows its left.
"""

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.kernels.jit import inline, kernel

LEFT, INPUT, THRESHOLD, GAP_LEFT, VALUE, COVER, GAIN = range(7)
FIELDS = 7

_RIDGE = 1.0
_LONGEST_STEP = 10.0  # a rare class has so little curvature that Newton's step overshoots
_FLAG_LIGHTEST = 0.15  # of the usual least weight; a flag has one split, so cannot chase noise
_TIE = 1 + 1e-9  # rounding must not decide between equal splits


@inline
def _count(
    bins: Array, width: int, offset: Ints, slopes: Floats, rows: Array, sums: Floats
) -> None:
    """Sum the rows' gradients and curvatures in each bin of the first `width` inputs."""
    for b in range(offset[width]):
        sums[b, 0] = sums[b, 1] = 0.0
    for i in rows:
        gradient, curvature = slopes[0, i], slopes[1, i]
        for j in range(np.uint64(width)):
            at = np.uint64(offset[j] + bins[i, j])  # unsigned, so Numba does not test for < 0
            sums[at, 0] += gradient
            sums[at, 1] += curvature


@inline
def _best_split(
    sums: Floats, offset: Ints, first: int, gradient: float, curvature: float, lightest: float
) -> tuple[float, int, int, bool]:
    """The gain, the input (or -1), the last bin to go left, and whether gaps go left."""
    unsplit = gradient**2 / (curvature + _RIDGE)
    best, chosen, last, gap_left = unsplit + 1e-9, -1, 0, False
    for turn in range(len(offset) - 1):
        j = (first + turn) % (len(offset) - 1)
        gaps = offset[j]
        least = lightest * (_FLAG_LIGHTEST if offset[j + 1] - gaps <= 3 else 1.0)
        has_gaps = sums[gaps, 1] > 1e-9
        for side in range(1 + has_gaps):
            g, h = side * sums[gaps, 0], side * sums[gaps, 1]
            for b in range(gaps + 1, offset[j + 1]):
                g += sums[b, 0]
                h += sums[b, 1]
                if curvature - h < least:
                    break
                left, right = h + _RIDGE, curvature - h + _RIDGE
                fit = g * g * right + (gradient - g) ** 2 * left
                if fit > best * _TIE * left * right and h >= least:
                    best, chosen, last = fit / (left * right), j, b - gaps
                    gap_left = side == 1 if has_gaps else left > right * _TIE
    return best - unsplit, chosen, last, gap_left


@kernel
def grow(
    bins: Array,
    offset: Ints,
    edges: Floats,
    slopes: Floats,
    first: int,
    root: tuple[int, int],
    rate: float,
    lightest: float,
    rows: Array,
    sums: Floats,
    stack: Ints,
    nodes: Floats,
    score: Floats,
) -> int:
    """Grow one tree into `nodes`, add it to `score`, and return its number of nodes.

    Row i's input j is in bin `offset[j] + bins[i, j]`, which ends at that entry of `edges`; an
    input's first bin holds its gaps. Ties go to the first input from `first` on. `root` is
    the input and last left bin of the first split, unless the input is -1. `rows`, `sums`
    and `stack` are scratch space, and the stack's length less one is the tree's depth.

    The node at each level of the stack has its bins' sums at that level of `sums`. Only the
    smaller child's rows are counted: the larger child keeps what is left of its parent's sums.
    """
    order, spare = rows[0], rows[1]
    for i in range(len(order)):
        order[i] = i
    stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 3] = 0, 0, len(order), len(stack) - 1
    _count(bins, bins.shape[1], offset, slopes, order, sums[0])
    top, n_nodes = 0, 1
    while top >= 0:
        node, start, stop, depth = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        gradient = curvature = 0.0
        for b in range(offset[1]):
            gradient += sums[top, b, 0]
            curvature += sums[top, b, 1]
        gain, j, last, gap_left = 0.0, -1, 0, False
        if node == 0 and root[0] >= 0:
            j, last = root
        elif depth > 0 and curvature >= 2 * lightest:
            gain, j, last, gap_left = _best_split(
                sums[top], offset, first, gradient, curvature, lightest
            )
        step = rate * max(-_LONGEST_STEP, min(_LONGEST_STEP, gradient / (curvature + _RIDGE)))
        out = nodes[node]
        out[LEFT], out[INPUT], out[THRESHOLD], out[GAP_LEFT] = -1, 0, 0, gap_left
        out[VALUE], out[COVER], out[GAIN] = step, stop - start, 0
        if j < 0:
            for i in order[start:stop]:
                score[i] += step
            top -= 1
            continue
        out[LEFT], out[INPUT], out[THRESHOLD], out[GAIN] = n_nodes, j, edges[offset[j] + last], gain

        middle, n_right = start, 0
        for i in order[start:stop]:
            goes_left = (bins[i, j] <= last) & ((bins[i, j] > 0) | gap_left)
            order[middle] = spare[n_right] = i  # both, since a branch here is unpredictable
            middle += goes_left
            n_right += 1 - goes_left
        for k in range(n_right):
            order[middle + k] = spare[k]

        left_on_top = int(middle - start <= n_right)
        left, right = stack[top + left_on_top], stack[top + 1 - left_on_top]
        left[0], left[1], left[2], left[3] = n_nodes, start, middle, depth - 1
        right[0], right[1], right[2], right[3] = n_nodes + 1, middle, stop, depth - 1
        n_nodes += 2
        top += 1
        # Leaves need only their totals, which the first input's bins give.
        width = bins.shape[1] if depth > 1 else 1
        _count(bins, width, offset, slopes, order[stack[top, 1] : stack[top, 2]], sums[top])
        for b in range(offset[width]):
            sums[top - 1, b, 0] -= sums[top, b, 0]
            sums[top - 1, b, 1] -= sums[top, b, 1]
    return n_nodes


@kernel
def add_tree(nodes: Floats, inputs: Floats, score: Floats) -> None:
    """Add the leaf that each row of `inputs` lands in to its score."""
    for i in range(len(inputs)):
        node = 0
        while nodes[node, LEFT] >= 0:
            value = inputs[i, int(nodes[node, INPUT])]
            gap_right = (value != value) & (nodes[node, GAP_LEFT] == 0)
            node = int(nodes[node, LEFT]) + ((value > nodes[node, THRESHOLD]) | gap_right)
        score[i] += nodes[node, VALUE]
