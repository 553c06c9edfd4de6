"""Running the kernels that sum over rows by counting them. All sums are of the trees' outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.threads import run
from whatmatters.engines.trees.packing import Forest, sets
from whatmatters.kernels import census, pairs
from whatmatters.kernels.simd import ROWS
from whatmatters.kernels.sweep import Plan

_JOB_NODES = 20_000
_CALL_ROWS = 16 * ROWS  # kernels return this often, for Ctrl-C


@dataclass(frozen=True, eq=False)
class Rows:
    """A table as keys."""

    keys: Ints
    size: int
    weight: Floats | None = None

    @property
    def total(self) -> float:
        return float(self.size if self.weight is None else self.weight.sum())


class _Spots:
    """Each group's distinct points, sorted by its keys."""

    def __init__(self, points: Rows, group_of: Ints) -> None:
        self.group_of = group_of
        self.keys = np.zeros_like(points.keys)
        self.sizes = np.zeros(group_of.max() + 1, np.int32)
        self.of_point = np.zeros((len(self.sizes), points.size), np.int32)
        unsigned = points.keys[:, : points.size].view(np.uint32)
        inputs = np.argsort(group_of, kind="stable")
        bounds = np.searchsorted(group_of[inputs], np.arange(len(self.sizes) + 1)).tolist()
        for group in range(1, len(self.sizes)):
            own = inputs[bounds[group] : bounds[group + 1]]
            keys = unsigned[own]
            order = keys[0].argsort() if len(own) == 1 else np.lexsort(keys)
            keys, new = keys[:, order], np.ones(points.size, bool)
            new[1:] = (keys[:, 1:] != keys[:, :-1]).any(axis=0)
            self.of_point[group, order] = spots = new.cumsum() - 1
            self.sizes[group] = spots[-1] + 1
            self.keys[own, : spots[-1] + 1] = keys[:, new]
        self.width = int(self.sizes.max()) + 1

    def runs(self, forest: Forest, plan: Plan) -> census.Runs:
        n_nodes = len(plan.steps) + len(plan.leaves)
        room = 4 * n_nodes + 4 * self.width
        while True:
            runs = census.Runs(np.empty((n_nodes, 2), np.int32), np.empty(room, np.int32))
            if census.find_runs(forest.trees, plan, self.group_of, self.keys, self.sizes, runs):
                return runs
            room *= 4


class Counter:
    """Sums over `rows` with groups of columns set to `points`."""

    def __init__(
        self, forest: Forest, rows: Rows, points: Rows, groups: Groups, n_threads: int
    ) -> None:
        self._forest, self._rows, self._points, self._n_threads = forest, rows, points, n_threads
        self._group_of, self._numbers = forest.number(groups)

    def _over_trees(self, work: Callable[[Plan], list[Floats]], *totals: Floats) -> None:
        def job(trees: tuple[int, int]) -> list[Floats]:
            return work(self._forest.plan(*trees, self._group_of))

        for parts in run(
            job, list(self._forest.chunks(_JOB_NODES)), self._n_threads, "Reading the trees"
        ):
            for total, part in zip(totals, parts, strict=True):
                total += part

    def _scratch(self, plan: Plan) -> tuple[Ints, Ints]:
        return sets(3 * len(plan.splits)), sets(3 * self._forest.largest)

    def _census(self, plan: Plan, *, with_pairs: bool) -> census.Counts:
        rows, sizes = self._rows, np.diff(plan.leaves[:, 2]).astype(np.int64)
        n_pairs = (sizes * (sizes - 1)).sum() // 2 if with_pairs else 0
        counts = census.Counts(np.zeros(len(sizes)), np.zeros(len(plan.rules)), np.zeros(n_pairs))
        weights = np.empty(0) if rows.weight is None else np.r_[rows.weight, np.zeros(64)]
        scratch = *self._scratch(plan), sets(self._forest.largest)
        for start in range(0, rows.size, _CALL_ROWS):
            span = start, min(start + _CALL_ROWS, rows.size)
            census.take_census(
                self._forest.trees,
                plan,
                self._group_of,
                rows.keys,
                weights,
                *span,
                counts,
                *scratch,
            )
        return counts

    def _steps(self, spots: _Spots) -> Floats:
        return np.zeros((len(self._forest.base), len(spots.sizes), spots.width))

    def _changes(self, spots: _Spots, steps: Floats) -> Floats:
        """From `add_singles`' steps to each group's change at each point."""
        changes = steps.cumsum(axis=2)
        changes[:, 0] = 0
        return changes[:, self._numbers[:, None], spots.of_point[self._numbers]]

    def singles(self) -> Floats:
        """(outputs, groups, points)."""
        spots = _Spots(self._points, self._group_of)

        def work(plan: Plan) -> list[Floats]:
            steps, counts = self._steps(spots), self._census(plan, with_pairs=False)
            census.add_singles(
                self._forest.trees, plan, counts, spots.runs(self._forest, plan), steps
            )
            return [steps]

        self._over_trees(work, steps := self._steps(spots))
        return self._forest.sums(steps[:, :1, :1] + self._changes(spots, steps), self._rows.total)

    def pairs(self, wanted: Sequence[tuple[int, int]], at: Ints) -> Floats:
        """(outputs, pairs, places), for distinct pairs of groups by their positions."""
        forest, spots = self._forest, _Spots(self._points, self._group_of)
        numbers = self._numbers[np.array(wanted)]
        flipped = (numbers[:, 0] > numbers[:, 1]).astype(int)  # kernels take the lower first
        places = spots.of_point[np.sort(numbers)[:, :, None], at[np.c_[flipped, 1 - flipped]]]
        pair_of = np.full((len(spots.sizes),) * 2, -1, np.int32)
        pair_of[numbers.min(axis=1), numbers.max(axis=1)] = np.arange(len(wanted))
        shape = len(forest.base), len(wanted), at.shape[1]

        def work(plan: Plan) -> list[Floats]:
            steps, counts = self._steps(spots), self._census(plan, with_pairs=True)
            runs = spots.runs(forest, plan)
            census.add_singles(forest.trees, plan, counts, runs, steps)
            sizes = np.zeros(shape[:2], np.int64)
            pairs.list_boxes(
                forest.trees,
                plan,
                counts,
                pair_of,
                sizes,
                np.empty((0, 2), np.int32),
                np.empty((0, 4)),
            )
            ends = (sizes.cumsum() - sizes.ravel()).reshape(sizes.shape)
            boxes = np.empty((sizes.sum(), 2), np.int32), np.empty((sizes.sum(), 4))
            pairs.list_boxes(forest.trees, plan, counts, pair_of, ends, *boxes)
            together, room = np.zeros(shape), shape[2] + 4 * sizes.max()
            lines, heads = np.empty((3, spots.width)), np.empty((2, spots.width), np.int32)
            while not pairs.add_boxes(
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
        spots = _Spots(rows, self._group_of)
        weights = [np.bincount(spot + 1, rows.weight, spots.width) for spot in spots.of_point[1:]]
        below = np.cumsum([np.zeros(spots.width), *weights], axis=1)
        shape = len(forest.base), len(below), -(-points.size // ROWS) * ROWS

        def work(plan: Plan) -> list[Floats]:
            sums, runs = np.zeros(shape), spots.runs(forest, plan)
            census.add_rests(
                forest.trees,
                plan,
                self._group_of,
                points.keys,
                points.size,
                runs,
                below,
                sums,
                *self._scratch(plan),
            )
            return [sums]

        self._over_trees(work, total := np.zeros(shape))
        return forest.sums(total[:, self._numbers, : points.size], 0)
