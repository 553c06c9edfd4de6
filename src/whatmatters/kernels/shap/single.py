"""Path-dependent values of one row: the walk of `path`, without tiles or anything to set up."""

from typing import Any

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.shap.path import gauss_legendre
from whatmatters.kernels.shap.plan import ShapTrees
from whatmatters.kernels.simd.lifetime import keep_until_here
from whatmatters.kernels.simd.scalar import pointer, short_loop


class OneRow:
    """A plan as plain arrays, which Numba takes in far less time than a named tuple."""

    def __init__(self, plan: ShapTrees, inputs: Ints, columns: Ints, divisor: float) -> None:
        sizes = (plan.n_slots + 1) // 2
        rules = np.zeros((sizes.max() + 1, 2, sizes.max()))
        for size in set(sizes.tolist()) - {0}:
            points, weights = gauss_legendre(size)
            rules[size, :, :size] = points, weights / divisor
        trees = np.column_stack([plan.start[:-1], plan.start[1:], plan.output, sizes])
        depth = int(plan.depth.max())
        self.given = plan.splits, trees, plan.levels, rules, inputs, columns, depth

    def add(self, row: Floats, values: Floats) -> None:
        """Add to `values`, (1, columns, outputs), those of a `row`, (1, inputs)."""
        _walk(row.astype(float), values, *self.given)


@kernel
def _walk(
    row: Floats,
    values: Floats,
    splits: Array,
    trees: Ints,
    levels: Bools,
    rules: Floats,
    inputs: Ints,
    columns: Ints,
    deepest: int,
) -> None:
    n_edges, most = 2 * deepest + 2, rules.shape[2]
    # By edge and point: the reach going down and the mean coming back, then at each depth the
    # chance of going left and what a gap between the sides adds to the split's player.
    floats, marks = np.empty(2 * n_edges * most), np.empty(2 * n_edges, np.int64)
    flow: Any = pointer(floats)
    kept, met, path = pointer(floats[n_edges * most :]), pointer(marks), pointer(marks[n_edges:])
    cells, taken, owner, sums = pointer(row), pointer(inputs), pointer(columns), pointer(values)
    for tree in range(len(trees)):
        first, stop, output, n = trees[tree, 0], trees[tree, 1], trees[tree, 2], trees[tree, 3]
        points, weights = pointer(rules[n, 0]), pointer(rules[n, 1])
        met[0] = 1
        for q in range(n):
            short_loop()
            flow[q] = 1.0
        for i in range(first, stop):
            split = splits[np.uint64(i)]
            depth, share, cover, x = (
                split.edge >> 1,
                split.share,
                split.cover,
                cells[taken[split.input]],
            )
            if x != x:
                left = np.int64(split.missing_left)
            elif split.level_set < 0:
                left = np.int64(x <= split.threshold)
            else:
                left = np.int64(levels[split.level_set, int(x)])
            alive = met[split.previous]
            met[2 * depth + 2], met[2 * depth + 3], path[depth] = alive & left, alive & ~left, i
            lean, here, child, own = (
                alive * (left - share),
                split.edge * n,
                (2 * depth + 2) * n,
                2 * depth * n,
            )
            for q in range(n):
                short_loop()
                t, reach = points[q], flow[here + q]
                inverse = 1 / (t + cover * (1 - t))
                chance = share + t * inverse * lean
                kept[own + q], kept[own + n + q] = (
                    chance,
                    reach * lean * weights[q] * cover * inverse * inverse,
                )
                flow[child + q], flow[child + n + q] = reach * chance, reach - reach * chance
            if split.left != split.left or split.right != split.right:
                continue
            resume = splits[np.uint64(i + 1)].edge >> 1 if i + 1 < stop else 0
            for level in range(depth, resume - 1, -1):
                done = splits[np.uint64(path[level])]
                here, child, own = done.edge * n, (2 * level + 2) * n, 2 * level * n
                a, b, total = done.left, done.right, 0.0
                for q in range(n):
                    short_loop()
                    right = b if b == b else flow[child + n + q]
                    gap = (a if a == a else flow[child + q]) - right
                    flow[here + q] = right + kept[own + q] * gap
                    total += kept[own + n + q] * gap
                sums[owner[done.player] * values.shape[2] + output] += total
    keep_until_here(floats, marks)
