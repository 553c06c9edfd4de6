"""Swapping groups that overlap, where all the rows have the same donors."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.trees.packing import Forest, KeyedRows, sets
from whatmatters.kernels.jit import aligned
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.swap import crossing, sweep

_MAX_NODES = 512  # in a tree on average; past it, few of a block's rows share a leaf
_MAX_ALL_NODES = 1 << 18  # each distinct split keeps a block's rows


def crossing_pays(forest: Forest, index: Ints, groups: Groups) -> bool:
    """Other ways take a pass through the trees for each group that overlaps the one before."""
    if index.shape[:2] != (1, 1) or index.shape[2] < 4 or not _is_small(forest, _MAX_NODES):
        return False
    return sum(map(len, groups)) > 2 * len(set().union(*groups))


def predicts_quickest(forest: Forest, n_rows: int) -> bool:
    """With no group, every leaf is added over its rows, which beats listing them in tiny trees."""
    return n_rows >= ROWS and _is_small(forest, _MAX_NODES // 8)


def _is_small(forest: Forest, n_nodes: int) -> bool:
    most = min(_MAX_ALL_NODES, n_nodes * (len(forest.trees.start) - 1))
    return bool(forest.trees.scalar) and 0 < len(forest.trees.nodes) <= most


class Crosser:
    """Threads may share one."""

    def __init__(self, forest: Forest, rows: KeyedRows, donors: KeyedRows, chosen: Ints) -> None:
        self.forest, self.rows, self.n_donors = forest, rows, len(chosen)
        self.ungrouped = np.zeros(len(forest.used), np.int32)
        self.plan = forest.plan(0, len(forest.trees.start) - 1, self.ungrouped)
        self.hands = []  # a few donors at a time: where they are, and which go left at each split
        for first in range(0, len(chosen), crossing.DONORS):
            hand = chosen[first : first + crossing.DONORS]
            keys = forest.new_keys(len(hand))
            keys[:, : len(hand)] = donors.keys[:, hand]
            left = self._split(keys, 0)[sweep.LEFT :: 3, 0].copy()
            self.hands.append((slice(first, first + len(hand)), left))

    def _split(self, keys: Ints, first: int) -> Ints:
        by_split = sets(3 * len(self.plan.splits))
        sweep.split_all(self.forest.trees, self.plan, self.ungrouped, keys, first, by_split)
        return by_split

    def sums(self, rows: slice, groups: Groups) -> Floats:
        """(outputs, groups, rows, donors), for up to `ROWS` rows."""
        forest, n_rows = self.forest, rows.stop - rows.start
        trees = forest.trees, self.plan, forest.largest, self._split(self.rows.keys, rows.start)
        out = np.empty((len(forest.base), len(groups), n_rows, self.n_donors))
        for g, group in enumerate(groups):
            swapped = np.zeros(len(self.ungrouped), bool)
            if len(group):
                swapped[1:] = np.isin(forest.source, group)
            for hand, left in self.hands:
                fixed = aligned((len(forest.base), hand.stop - hand.start, ROWS), np.int64)
                crossing.cross(*trees, left, swapped, n_rows, fixed.shape[1], fixed.view(float))
                out[:, g, :, hand] = forest.sums(fixed[..., :n_rows]).swapaxes(1, 2)
        return out
