"""Choosing how to swap columns: which groups go together, and by which kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from whatmatters.arrays import Bools, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.trees.packing import KeyedRows, PackedForest
from whatmatters.engines.trees.swappers import (
    Jumper,
    NextSweeper,
    OutOfBagWalker,
    PointSweeper,
    Swapper,
    Sweeper,
    Sweeps,
    Tracer,
    Walker,
    lanes_for,
    prepare,
)
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.swap import landings

_BATCH_BYTES = 48 << 20  # of changes for one block of rows, for each thread
_WALK_BYTES = 1 << 20  # of one output's changes: the walk needs them in the cache
_TINY = 2e7  # cycles of walking: a few milliseconds
_TRACED_NODES = 1 << 19  # each thread keeps a set of rows for each
_CROSSED_NODES = 512  # in a tree on average; past it, few of a block's rows share a leaf
_ALL_CROSSED_NODES = 1 << 18  # each distinct split keeps a block's rows


def batches(forest: PackedForest, groups: Groups, n_donors: int) -> Iterator[slice]:
    """Runs of groups that share no column, and are few enough to be swapped in one pass."""
    passes, lanes = lanes_for(n_donors)
    fitting = _BATCH_BYTES // (8 * passes * lanes * len(forest.base) * ROWS)
    limit = np.clip(fitting, 16, 255)
    used = set(forest.source[forest.used[1:]].tolist())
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
    forest: PackedForest,
    rows: KeyedRows,
    donors: KeyedRows,
    index: Ints,
    groups: Groups,
    judges: Bools | None = None,
) -> Swapper:
    """The quickest way to swap some disjoint groups. `judges` are each row's trees, if not all."""
    group_of, numbers = forest.number(groups)
    passes, lanes = lanes_for(index.shape[2])
    cells = 2 * (numbers.max() + 1) * passes * len(forest.base) + np.count_nonzero(group_of)
    height = int(np.clip(min(_BATCH_BYTES // (4 * lanes * cells), rows.size), 1, ROWS))
    given = forest, rows, donors, index, group_of, numbers
    if judges is not None:
        return OutOfBagWalker(*given, height, judges)
    fitting = max(16, _WALK_BYTES // (8 * lanes * (int(numbers.max()) + 1)))
    if is_tiny(forest.trees.start, passes * rows.size):
        return Walker(*given, min(height, fitting))
    if forest.symmetric and np.count_nonzero(group_of) == numbers.max():  # one input a group
        return Jumper(*given, height, forest.symmetric)

    def tracer(can_sweep: bool) -> Tracer | None:
        budget = _tracing_budget(forest, rows.size, index.shape, int(numbers.max()), can_sweep)
        if not (budget and (tracing := prepare(forest, rows, donors, group_of, budget))):
            return None
        most = _BATCH_BYTES // (32 * len(forest.base) * index.shape[2])
        return Tracer(*given, int(np.clip(most, 1, ROWS)), tracing)

    pays = _sweep_pays(forest, rows.size, height, bool(numbers.any()))
    if traced := tracer(pays):
        return traced
    sweeps = _prepare(forest, group_of) if pays else None
    if sweeps is None:
        if pays and (traced := tracer(False)):
            return traced
        return Walker(*given, min(height, fitting))
    if donors.keys is rows.keys and _are_next(index, rows.size):
        return NextSweeper(*given, min(height, ROWS - max(16, lanes)), sweeps)
    shared = index.shape[:2] == (1, 1) and lanes == 32
    return (PointSweeper if shared else Sweeper)(*given, height, sweeps)


def is_tiny(start: Ints, n_rows: int) -> bool:
    """Whether another kernel than the walk would save too little to be worth compiling.

    `start` has each tree's first node, and the end of the last.
    """
    n_trees = len(start) - 1
    return 7 * math.log2(1 + start[-1] / max(1, n_trees)) ** 2 * n_trees * n_rows < _TINY


def _are_next(index: Ints, n_rows: int) -> bool:
    """Whether each row's donors are up to 32 rows that follow it, going round at the end."""
    if index.shape[:2] != (1, n_rows) or index.shape[2] > 32 or index[0, 0, 0] != 1:
        return False
    following = np.arange(1, n_rows + index.shape[2]) % n_rows
    return np.array_equal(index[0], sliding_window_view(following, index.shape[2]))


def _can_trace(forest: PackedForest) -> bool:
    small = 0 < len(forest.trees.nodes) <= _TRACED_NODES
    return small and forest.low_bits > 0


def _tracing_budget(
    forest: PackedForest, n_rows: int, donors: tuple[int, ...], n_groups: int, can_sweep: bool
) -> float:
    """The events for each node at which tracing costs what another way does; 0 if it will not pay.

    Costs are in measured cycles for each tree.
    """
    if not _can_trace(forest):
        return 0
    (nodes, depth), (passes, lanes) = _size(forest), lanes_for(donors[2])
    rival = n_rows * (7 * depth**2 if n_groups else 8 * depth)
    if can_sweep:
        landings = depth**2 * passes * (0.6 + lanes / 12) * (n_groups > 0)
        if donors[2] < 3:  # such donors are near their rows
            landings /= 5
        elif donors[:2] == (1, 1) and lanes == 32:  # the sweep reads shared points off more quickly
            picks = len(forest.base) * n_groups * donors[2] / (len(forest.trees.start) - 1)
            landings = 3 * depth**2 - 2 * picks
        rival = n_rows * (4 + nodes / 12 + landings) + 25 * nodes * depth
    budget = (rival / nodes - 100) / (n_rows / 11 + 100)
    return 1.3 * budget if budget > (depth / 2 if n_groups else 0.7) else 0


def _size(forest: PackedForest) -> tuple[float, float]:
    """The nodes and the depth of an average tree."""
    nodes = len(forest.trees.nodes) / max(1, len(forest.trees.start) - 1)
    return nodes, math.log2(1 + nodes)


def _sweep_pays(forest: PackedForest, n_rows: int, height: int, swapping: bool) -> bool:
    """By the measured cycles for each tree: the sweep's follow its size, the walk's its depth."""
    if not forest.trees.scalar or forest.largest > landings.MAX_NODES:
        return False
    nodes, depth = _size(forest)
    walking = n_rows * (7 * depth**2 if swapping else 8 * depth)
    return nodes * depth * (25 + 10 * math.ceil(n_rows / height)) < walking


def _prepare(forest: PackedForest, group_of: Ints) -> Sweeps | None:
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


def crossing_pays(forest: PackedForest, index: Ints, groups: Groups) -> bool:
    """Other ways take a pass through the trees for each group that overlaps the one before."""
    if index.shape[:2] != (1, 1) or index.shape[2] < 4 or not _is_small(forest, _CROSSED_NODES):
        return False
    return sum(map(len, groups)) > 2 * len(set().union(*groups))


def predicts_quickest(forest: PackedForest, n_rows: int) -> bool:
    """With no group, every leaf is added over its rows, which beats listing them in tiny trees."""
    has_better = _can_trace(forest) or is_tiny(forest.trees.start, n_rows)
    return n_rows >= ROWS and not has_better and _is_small(forest, _CROSSED_NODES // 8)


def _is_small(forest: PackedForest, n_nodes: int) -> bool:
    most = min(_ALL_CROSSED_NODES, n_nodes * (len(forest.trees.start) - 1))
    return bool(forest.trees.scalar) and 0 < len(forest.trees.nodes) <= most
