"""Choosing how to swap columns: which groups go together, and by which kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whatmatters.arrays import Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.trees.packing import Forest, KeyedRows
from whatmatters.engines.trees.swappers import (
    Jumper,
    NextSweeper,
    PointSweeper,
    Swapper,
    Sweeper,
    Sweeps,
    Walker,
    lanes_for,
)
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.swap import landings

_BATCH_BYTES = 48 << 20  # of changes for one block of rows, for each thread
_WALK_BYTES = 1 << 20  # of one output's changes: the walk needs them in the cache


def batches(forest: Forest, groups: Groups, n_donors: int) -> Iterator[slice]:
    """Runs of groups that share no column, and are few enough to be swapped in one pass."""
    passes, lanes = lanes_for(n_donors)
    fitting = _BATCH_BYTES // (8 * passes * lanes * len(forest.base) * ROWS)
    limit, used = (
        np.clip(fitting, 16, 255),
        set(forest.source[forest.used[1:]].tolist()),
    )
    first, size, taken = 0, 0, set[int]()
    for g, group in enumerate(groups):
        counts = not used.isdisjoint(group)
        if size + counts > limit or not taken.isdisjoint(group):
            yield slice(first, g)
            first, size, taken = g, 0, set()
        size += counts
        taken.update(group)
    yield slice(first, len(groups))


def swapper(
    forest: Forest, rows: KeyedRows, donors: KeyedRows, index: Ints, groups: Groups
) -> Swapper:
    """The quickest way to swap some disjoint groups, for this model and these donors."""
    group_of, numbers = forest.number(groups)
    passes, lanes = lanes_for(index.shape[2])
    cells = 2 * (numbers.max() + 1) * passes * len(forest.base) + np.count_nonzero(group_of)
    height = int(np.clip(min(_BATCH_BYTES // (4 * lanes * cells), rows.size), 1, ROWS))
    given = forest, rows, donors, index, group_of, numbers
    if forest.symmetric and np.count_nonzero(group_of) == numbers.max():  # one input a group
        return Jumper(*given, height, forest.symmetric)
    pays = _sweep_pays(forest, rows.size, height, bool(numbers.any()))
    sweeps = _prepare(forest, group_of) if pays else None
    if sweeps is None:
        fitting = _WALK_BYTES // (8 * lanes * (int(numbers.max()) + 1))
        return Walker(*given, min(height, max(16, fitting)))
    if donors.keys is rows.keys and _are_next(index, rows.size):
        return NextSweeper(*given, min(height, ROWS - max(16, lanes)), sweeps)
    shared = index.shape[:2] == (1, 1) and lanes == 32
    return (PointSweeper if shared else Sweeper)(*given, height, sweeps)


def _are_next(index: Ints, n_rows: int) -> bool:
    """Whether each row's donors are up to 32 rows that follow it, going round at the end."""
    if index.shape[:2] != (1, n_rows) or index.shape[2] > 32 or index[0, 0, 0] != 1:
        return False
    following = np.arange(1, n_rows + index.shape[2]) % n_rows
    return np.array_equal(index[0], sliding_window_view(following, index.shape[2]))


def _sweep_pays(forest: Forest, n_rows: int, height: int, swapping: bool) -> bool:
    """By the measured cycles for each tree: the sweep's follow its size, the walk's its depth."""
    if not forest.trees.scalar or forest.largest > landings.MAX_NODES:
        return False
    nodes = len(forest.trees.nodes) / max(1, len(forest.trees.start) - 1)
    depth = math.log2(1 + nodes)
    walking = n_rows * (7 * depth**2 if swapping else 8 * depth)
    return nodes * depth * (25 + 10 * math.ceil(n_rows / height)) < walking


def _prepare(forest: Forest, group_of: Ints) -> Sweeps | None:
    """Plans and routes, unless a tree is too deep for them."""
    climb, last = np.empty((forest.largest, 3), np.int64), np.zeros(group_of.max() + 1, np.int32)
    sweeps = []
    for trees in forest.chunks(1 << 16):
        plan = forest.plan(*trees, group_of)
        n_leaves, depth = len(plan.leaves) - 1, min(landings.MAX_DEPTH, forest.largest // 2)
        routes = landings.Routes(
            np.empty((n_leaves, 2), np.int64),
            np.empty(n_leaves * depth, np.int16),
            np.empty(n_leaves + len(plan.steps), np.int32),
        )
        if not landings.make_routes(forest.trees, plan, group_of, routes, climb, last):
            return None
        sweeps.append((plan, routes))
    return sweeps
