"""Running the kernels that sum over rows by counting them. All sums are of the trees' outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.threads import run
from whatmatters.engines.trees.packing import KeyedRows, PackedForest, Spots, sets
from whatmatters.kernels import totals
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.sweep import SweepPlan

_JOB_NODES = 20_000
_CALL_ROWS = 16 * ROWS  # kernels return this often, for Ctrl-C


class Counter:
    """Sums over `rows` with groups of columns set to `points`."""

    def __init__(
        self,
        forest: PackedForest,
        rows: KeyedRows,
        points: KeyedRows,
        groups: Groups,
        n_threads: int,
    ) -> None:
        self._forest, self._rows, self._points, self._n_threads = forest, rows, points, n_threads
        self._group_of, self._numbers = forest.number(groups)

    def _over_trees(self, work: Callable[[SweepPlan], list[Floats]], *sums: Floats) -> None:
        def job(trees: tuple[int, int]) -> list[Floats]:
            return work(self._forest.plan(*trees, self._group_of))

        jobs = list(self._forest.chunks(_JOB_NODES))
        for parts in run(job, jobs, self._n_threads, "Reading the trees"):
            for total, part in zip(sums, parts, strict=True):
                total += part

    def _spots(self, points: KeyedRows) -> Spots:
        return Spots(points.cells, self._group_of, n_threads=self._n_threads)

    def _scratch(self, plan: SweepPlan) -> tuple[Ints, Ints]:
        return sets(3 * len(plan.splits)), sets(3 * self._forest.largest)

    def _census(self, plan: SweepPlan, *, with_pairs: bool) -> totals.Counts:
        rows, sizes = self._rows, np.diff(plan.leaves[:, 2]).astype(np.int64)
        n_pairs = (sizes * (sizes - 1)).sum() // 2 if with_pairs else 0
        counts = totals.Counts(np.zeros(len(sizes)), np.zeros(len(plan.rules)), np.zeros(n_pairs))
        weights = np.empty(0) if rows.weight is None else np.r_[rows.weight, np.zeros(64)]
        scratch = *self._scratch(plan), sets(self._forest.largest)
        given = self._forest.trees, plan, self._group_of, rows.keys, weights
        for start in range(0, rows.size, _CALL_ROWS):
            span = start, min(start + _CALL_ROWS, rows.size)
            totals.take_census(*given, *span, counts, *scratch)
        return counts

    def _steps(self, spots: Spots) -> Floats:
        return np.zeros((len(self._forest.base), len(spots.sizes), spots.width))

    def _changes(self, spots: Spots, steps: Floats) -> Floats:
        """From `add_singles`' steps to each group's change at each point."""
        changes = steps.cumsum(axis=2)
        changes[:, 0] = 0
        return changes[:, self._numbers[:, None], spots.of_point[self._numbers]]

    def singles(self) -> Floats:
        """(outputs, groups, points)."""
        spots = self._spots(self._points)

        def work(plan: SweepPlan) -> list[Floats]:
            steps, counts = self._steps(spots), self._census(plan, with_pairs=False)
            runs = spots.runs(self._forest, plan)
            totals.add_singles(self._forest.trees, plan, counts, runs, steps)
            return [steps]

        self._over_trees(work, steps := self._steps(spots))
        return self._forest.sums(steps[:, :1, :1] + self._changes(spots, steps), self._rows.total)

    def pairs(self, wanted: Sequence[Sequence[int]], at: Ints) -> Floats:
        """(outputs, pairs, places), for distinct pairs of groups by their positions."""
        forest, spots = self._forest, self._spots(self._points)
        numbers = self._numbers[np.array(wanted)]
        flipped = (numbers[:, 0] > numbers[:, 1]).astype(int)  # kernels take the lower first
        places = spots.of_point[np.sort(numbers)[:, :, None], at[np.c_[flipped, 1 - flipped]]]
        pair_of = np.full((len(spots.sizes),) * 2, -1, np.int32)
        pair_of[numbers.min(axis=1), numbers.max(axis=1)] = np.arange(len(wanted))
        shape = len(forest.base), len(wanted), at.shape[1]

        def work(plan: SweepPlan) -> list[Floats]:
            steps, counts = self._steps(spots), self._census(plan, with_pairs=True)
            runs = spots.runs(forest, plan)
            totals.add_singles(forest.trees, plan, counts, runs, steps)
            sizes = np.zeros(shape[:2], np.int64)
            no_room = np.empty((0, 2), np.int32), np.empty((0, 4))  # so the boxes are only counted
            totals.list_boxes(forest.trees, plan, counts, pair_of, sizes, *no_room)
            ends = (sizes.cumsum() - sizes.ravel()).reshape(sizes.shape)
            boxes = np.empty((sizes.sum(), 2), np.int32), np.empty((sizes.sum(), 4))
            totals.list_boxes(forest.trees, plan, counts, pair_of, ends, *boxes)
            together, room = np.zeros(shape), shape[2] + 4 * sizes.max()
            lines, heads = np.empty((3, spots.width)), np.empty((2, spots.width), np.int32)
            while not totals.add_boxes(
                ends, *boxes, runs, places, together, lines, heads, np.empty((room, 2), np.int32)
            ):
                room *= 4
            return [steps, together]

        self._over_trees(work, steps := self._steps(spots), total := np.zeros(shape))
        changes = self._changes(spots, steps)
        for side in range(2):
            total += changes[:, :, at[side]][:, [pair[side] for pair in wanted]]
        return forest.sums(total + steps[:, :1, :1], self._rows.total)

    def rests(self) -> Floats:
        """(outputs, groups, points): what leaving one group unset adds to the points' own sums."""
        forest, rows, points = self._forest, self._rows, self._points
        spots = self._spots(rows)
        weights = [np.bincount(spot + 1, rows.weight, spots.width) for spot in spots.of_point[1:]]
        below = np.cumsum([np.zeros(spots.width), *weights], axis=1)
        shape = len(forest.base), len(below), -(-points.size // ROWS) * ROWS

        def work(plan: SweepPlan) -> list[Floats]:
            sums, runs = np.zeros(shape), spots.runs(forest, plan)
            given = forest.trees, plan, self._group_of, points.keys, points.size
            totals.add_rests(*given, runs, below, sums, *self._scratch(plan))
            return [sums]

        self._over_trees(work, total := np.zeros(shape))
        return forest.sums(total[:, self._numbers, : points.size], 0)
