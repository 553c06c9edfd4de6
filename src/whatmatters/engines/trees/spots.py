"""Points in the order in which the trees' rules hold on runs of them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.engines.threads import by_column
from whatmatters.engines.trees.packing import Forest
from whatmatters.kernels import pack, totals
from whatmatters.kernels.swap.sweep import SweepPlan

# (input, its unsigned keys) -> codes that rise with the keys, and a number above them all
Coder = Callable[[int, Ints], tuple[Ints, int]]


def _by_key(_: int, keys: Ints) -> tuple[Ints, int]:
    return keys, 1 << 32


class Spots:
    """Each group's distinct points, sorted by its keys. `points` is (inputs, points).

    Points with the same codes share a spot.
    """

    def __init__(
        self, points: Ints, group_of: Ints, code: Coder = _by_key, n_threads: int = 1
    ) -> None:
        unsigned, n_points = points.view(np.uint32), points.shape[1]
        self.group_of = group_of
        self.sizes = np.zeros(group_of.max() + 1, np.int32)
        self.of_point = np.zeros((len(self.sizes), n_points), np.int32)
        inputs = np.argsort(group_of, kind="stable")
        bounds = np.searchsorted(group_of[inputs], np.arange(len(self.sizes) + 1)).tolist()

        def place(group: int) -> Ints:
            first, *others = inputs[bounds[group] : bounds[group + 1]].tolist()
            codes, limit = code(first, unsigned[first])
            for j in others:
                more, count = code(j, unsigned[j])
                if limit * count >> 62:
                    limit = len(_close_up(codes, limit, codes := np.empty(n_points, np.int32)))
                codes, limit = more.astype(np.int64) * limit + codes, limit * count
            return _close_up(codes, limit, self.of_point[group])

        found = by_column(place, range(1, len(self.sizes)), n_points, n_threads)
        self.sizes[1:] = [len(some) for some in found]
        self.width = int(self.sizes.max()) + 1
        examples = np.zeros((len(self.sizes), self.width + 64), np.intp)  # read 32 at a time
        for row, some in zip(examples[1:], found, strict=True):
            row[: len(some)] = some
        self.keys = np.take_along_axis(points, examples[group_of], axis=1)

    def runs(self, forest: Forest, plan: SweepPlan) -> totals.Runs:
        n_nodes = len(plan.steps) + len(plan.leaves)
        room = 4 * n_nodes + 4 * self.width
        while True:
            runs = totals.Runs(np.empty((n_nodes, 2), np.int32), np.empty(room, np.int32))
            if totals.find_runs(forest.trees, plan, self.group_of, self.keys, self.sizes, runs):
                return runs
            room *= 4


def _close_up(codes: Ints, limit: int, out: Ints) -> Ints:
    """Write each code's place among those that occur; return a point for each of those."""
    if codes.dtype == np.int32 and limit <= 16 * len(codes):
        examples = np.full(limit, -1, np.int32)
        return examples[: pack.close_up(codes, examples, np.empty(limit, np.int32), out)]
    order = codes.argsort()
    rising, new = codes[order], np.ones(len(codes), bool)
    np.not_equal(rising[1:], rising[:-1], out=new[1:])
    out[order] = new.cumsum() - 1
    return order[new]


def by_splits(forest: Forest, splits: Ints) -> Coder:
    """Keys that none of these nodes tells apart get one code. A missing value has its own."""
    inputs, low, width, _ = forest.trees.nodes[splits].T.astype(np.int64)
    every = np.arange(len(forest.used)) << 32
    cuts = np.sort(np.r_[inputs << 32 | (low + width) & 0xFFFFFFFF, every, every + 0xFFFFFFFF])
    by_input = np.split(cuts.astype(np.uint32), np.searchsorted(cuts, every[1:]))
    scratch = np.empty(256, np.int64)

    def code(j: int, keys: Ints) -> tuple[Ints, int]:
        if forest.trees.categorical[j]:
            return keys.view(np.int32), int(keys.max()) + 1
        pack.to_ranks(keys, by_input[j], ranks := np.empty(len(keys), np.int32), scratch)
        return ranks, len(by_input[j])

    return code
