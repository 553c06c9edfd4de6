"""Points in the order in which the trees' rules hold on runs of them."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.engines.trees.packing import Forest, KeyedRows
from whatmatters.kernels.swap.sweep import Plan
from whatmatters.kernels.totals import census


class Spots:
    """Each group's distinct points, sorted by its keys."""

    def __init__(self, points: KeyedRows, group_of: Ints, chosen: Ints | None = None) -> None:
        unsigned = points.keys[:, slice(points.size) if chosen is None else chosen].view(np.uint32)
        n_points = unsigned.shape[1]
        self.group_of = group_of
        self.keys = np.zeros((len(group_of), n_points + 64), np.int32)  # read 32 at a time
        self.sizes = np.zeros(group_of.max() + 1, np.int32)
        self.of_point = np.zeros((len(self.sizes), n_points), np.int32)
        inputs = np.argsort(group_of, kind="stable")
        bounds = np.searchsorted(group_of[inputs], np.arange(len(self.sizes) + 1)).tolist()
        for group in range(1, len(self.sizes)):
            own = inputs[bounds[group] : bounds[group + 1]]
            keys = unsigned[own]
            order = keys[0].argsort() if len(own) == 1 else np.lexsort(keys)
            keys, new = keys[:, order], np.ones(n_points, bool)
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
