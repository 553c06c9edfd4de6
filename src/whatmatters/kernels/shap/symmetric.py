"""Path-dependent values of trees that ask one question a level, as CatBoost's do.

Such a tree tells only 2 ** depth kinds of rows apart, so the walk takes one row of each kind and
the real rows look their values up.
"""

import numpy as np

from whatmatters.arrays import Array, Floats
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.shap.path import add_path
from whatmatters.kernels.shap.plan import (
    ShapTrees,
    Sums,
    TiledRows,
    as_rows,
    goes_left,
    new_sums,
    place,
)
from whatmatters.kernels.simd.lanes import TILE, fill, store, where
from whatmatters.kernels.simd.scalar import pointer


def _questions(plan: ShapTrees) -> tuple[Array, Array]:
    """One split for each (tree, level), and each split's flat place among them."""
    depth = int(plan.depth.max())
    at = np.repeat(np.arange(len(plan.output)) * depth, np.diff(plan.start))
    at += plan.splits["edge"] >> 1
    chosen = np.zeros((len(plan.output), depth), np.intp)
    chosen.ravel()[at] = np.arange(len(at))
    return plan.splits.take(chosen), at


def is_symmetric(plan: ShapTrees) -> bool:
    questions, at = _questions(plan)
    fields = ("input", "threshold", "level_set", "missing_left")
    return all(
        np.array_equal(questions[name].ravel()[at], plan.splits[name], equal_nan=True)
        for name in fields
    )


def add_symmetric(plan: ShapTrees, rows: TiledRows, sums: Sums) -> None:
    """Add the values of the plan's trees to `sums`."""
    depth, n_trees = int(plan.depth.max()), len(plan.output)
    splits = plan.splits.take(np.arange(len(plan.splits)))  # quicker than copy(), for records
    splits["input"], splits["player"] = splits["edge"] >> 1, splits["slot"]
    splits["threshold"], splits["level_set"] = 0.5, -1
    kinds = as_rows(np.arange(1 << depth)[:, None] >> np.arange(depth) & 1, np.arange(depth))
    tables = new_sums(kinds.n_rows, n_trees, depth, sums.pairs)
    add_path(plan._replace(splits=splits, output=np.arange(n_trees)), kinds, tables)
    by_kind = np.ascontiguousarray(tables.by_row().transpose(2, 1, 0))
    _look_up(
        plan, _questions(plan)[0], by_kind, rows, sums, np.empty(TILE), np.empty(TILE, np.int32)
    )


@kernel
def _look_up(
    plan: ShapTrees,
    questions: Array,
    tables: Floats,
    rows: TiledRows,
    sums: Sums,
    spare: Floats,
    kinds: Array,
) -> None:
    flat, table, kind = pointer(sums.flat), pointer(tables), pointer(kinds)
    for tile in range(len(rows.tiles)):
        n_lanes = min(TILE, rows.n_rows - tile * TILE)
        for tree in range(len(plan.output)):
            answers = fill(0.0)
            for level in range(plan.depth[tree]):
                left = goes_left(questions[tree, level], plan.levels, rows.tiles, tile)
                answers = where(left, answers, answers + float(1 << level))
            store(pointer(spare), 0, answers)
            for lane in range(TILE):
                kind[lane] = np.int32(spare[lane])
            for level in range(plan.depth[tree]):
                for above in range(0 if sums.pairs else level, level + 1):
                    a, b = questions[tree, level], questions[tree, above]
                    if a.previous or b.previous:
                        continue
                    cell = a.slot * (a.slot + 1) // 2 + b.slot if sums.pairs else a.slot
                    source = (tree * tables.shape[1] + cell) * tables.shape[2]
                    at = place(sums, tile, plan.output[tree], a.player, b.player)
                    for lane in range(n_lanes):
                        flat[at + lane] += table[source + kind[lane]]
