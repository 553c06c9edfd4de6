"""Running the kernels that swap columns, one block of rows at a time."""

from __future__ import annotations

import threading
from collections.abc import Iterator

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.trees.packing import Forest, sets
from whatmatters.kernels import sweep_swap, walk
from whatmatters.kernels.memory import aligned
from whatmatters.kernels.simd import ROWS
from whatmatters.kernels.sweep import Plan

_BATCH_BYTES = 48 << 20  # of changes for one block of rows, for each thread
_WALK_BYTES = 1 << 20  # of one output's changes: the walk needs them in the cache
_BLOCK_VALUES = 1 << 16  # handed on at once, so that links and losses stay in the cache too
_SWEEP_ROWS = 256  # under this, preparing the sweep costs more than it saves


def lanes_for(n_donors: int) -> tuple[int, int]:
    """How many passes the kernels take over the donors, and how many donors each holds."""
    return -(-n_donors // 32), 8 if n_donors <= 8 else 16 if n_donors <= 16 else 32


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


class Swapper:
    """Sums of the trees with each of some disjoint groups swapped. Threads may share one."""

    def __init__(
        self, forest: Forest, keys: Ints, n_rows: int, donors: Ints, index: Ints, groups: Groups
    ) -> None:
        self._forest, self._keys, self._n_rows, self._donors = forest, keys, n_rows, donors
        self._group_of, self._numbers = forest.number(groups)
        self._index = index if len(index) == 1 else index[self._numbers > 0]
        self._slot = (np.cumsum(self._group_of > 0) * (self._group_of > 0)).astype(np.int32)
        self._passes, self._lanes = lanes_for(index.shape[2])
        self._n_groups = int(self._numbers.max()) + 1
        self._local = threading.local()

        width = 8 * self._lanes * self._n_groups
        row_bytes = width * self._passes * len(forest.base) + 4 * self._lanes * self._slot.max()
        self.height = int(np.clip(min(_BATCH_BYTES // row_bytes, n_rows), 1, ROWS))
        small = forest.trees.scalar and forest.largest < 2 * sweep_swap.MAX_LEAVES
        self._sweep = self._prepare_sweep() if small and self.height >= _SWEEP_ROWS else None
        if self._sweep is None:
            self.height = min(self.height, max(16, _WALK_BYTES // width))

    def _new_swap(self, change: Ints) -> walk.Swap:
        donors = aligned((self._slot.max() + 1, self.height, self._lanes), np.int32)
        own = np.zeros((len(self._forest.base), self.height), np.int64)
        return walk.Swap(
            self._keys, 0, 0, self._group_of, self._slot * donors[0].size, donors, own, change
        )

    def _prepare_sweep(self) -> list[tuple[Plan, sweep_swap.Routes]] | None:
        forest, prepared = self._forest, []
        swap = self._new_swap(np.empty((0, 0, 0, 0), np.int64))
        climb, last = np.empty((forest.largest, 4), np.int64), np.zeros(self._n_groups, np.int32)
        for first, stop in forest.chunks(1 << 17):
            plan = forest.plan(first, stop, self._group_of)
            n_leaves = len(plan.leaves) - 1
            routes = sweep_swap.Routes(
                np.empty((n_leaves + len(plan.steps), 8), np.int32),
                np.empty((n_leaves, 2), np.int64),
                np.empty(n_leaves * min(sweep_swap.MAX_DEPTH, forest.largest // 2), np.int16),
                np.zeros(stop - first, np.uint8),
            )
            if not sweep_swap.make_routes(forest.trees, plan, swap, routes, climb, last):
                return None
            prepared.append((plan, routes))
        return prepared

    def _buffers(self) -> tuple[Ints, walk.Swap, tuple[Ints, ...]]:
        """This thread's own. `collect` leaves the changes cleared for the next block."""
        if not hasattr(self._local, "buffers"):
            shape = (self._passes, len(self._forest.base), self._n_groups, self.height, self._lanes)
            change = aligned(shape, np.int64)
            if self._sweep is None:
                room = self._n_groups * self.height * self._lanes + 16
                state = np.zeros((self._n_groups + 1, self.height), np.int32)
                scratch = aligned((5, 3, room), np.int32, clear=False), state
            else:
                scratch = (
                    aligned((self._slot.max() + 1, 2, ROWS), np.int32),
                    sets(3 * max((len(plan.splits) for plan, _ in self._sweep), default=0)),
                    sets(3 * self._forest.largest),
                    aligned((ROWS,), np.uint8, clear=False),
                    aligned((2, ROWS * (self._forest.largest // 2 + 2)), np.int16, clear=False),
                    aligned((ROWS * (self._forest.largest // 2 + 2),), np.int64, clear=False),
                )
            self._local.buffers = change, self._new_swap(change[0]), scratch
        return self._local.buffers

    def block(self, first: int) -> tuple[Floats, Iterator[tuple[slice, Floats]]]:
        """The own sums of the rows from `first`, and the swapped sums a few groups at a time."""
        forest, n_rows = self._forest, min(self.height, self._n_rows - first)
        change, swap, scratch = self._buffers()
        n_donors = self._index.shape[2]
        index = self._index[:, first : first + n_rows] if self._index.shape[1] > 1 else self._index
        for p in range(self._passes):
            swap = swap._replace(first=first, n_rows=n_rows, change=change[p])
            lanes = np.minimum(np.arange(32 * p, 32 * p + self._lanes), n_donors - 1)
            rows = np.empty((len(index), n_rows, self._lanes), np.int64)
            rows[:] = index.take(lanes, axis=2)
            walk.fetch_donors(swap, self._donors, rows)
            swap.own[:] = 0
            self._add_trees(swap, scratch)
        return forest.sums(swap.own[:, :n_rows]), self._collect(swap.own, change, n_rows)

    def _add_trees(self, swap: walk.Swap, scratch: tuple[Ints, ...]) -> None:
        trees = self._forest.trees
        if self._sweep is None:
            for first in range(0, len(trees.start) - 1, 200):  # return often, for Ctrl-C
                walk.walk(trees, first, min(first + 200, len(trees.start) - 1), swap, *scratch)
            return
        for plan, routes in self._sweep:
            sweep_swap.split_block(trees, plan, swap, *scratch[:2])
            sweep_swap.sweep_swap(trees, plan, routes, swap, *scratch[1:])

    def _collect(self, own: Ints, change: Ints, n_rows: int) -> Iterator[tuple[slice, Floats]]:
        forest, n_donors = self._forest, self._index.shape[2]
        size = len(own) * n_rows * n_donors
        step = max(1, _BLOCK_VALUES // size)
        for g in range(0, len(self._numbers), step):
            numbers = self._numbers[g : g + step]
            out = np.empty(len(numbers) * size + 8)[:-8].reshape(len(own), -1, n_rows, n_donors)
            walk.collect(own, change, numbers, forest.unit, forest.divisor, forest.base, out)
            yield slice(g, g + len(numbers)), out
