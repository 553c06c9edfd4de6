"""Exact SHAP values of a sum of trees, cut into jobs for the kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines import threads
from whatmatters.engines.base import Engine
from whatmatters.kernels.shap_background import add_background, cells_per_row
from whatmatters.kernels.shap_lanes import TILE
from whatmatters.kernels.shap_path import add_path
from whatmatters.kernels.shap_plan import Plan, Rows, Sums, as_rows, lay_out, new_sums
from whatmatters.kernels.shap_symmetric import add_symmetric, is_symmetric
from whatmatters.results.shap import Values

# Work is counted in visits of one row to one split.
_JOB = 1 << 23  # enough to hide a job's overhead
_LONGEST_JOB = 1 << 29  # little enough for Ctrl-C
_BLOCK = 1 << 12  # rows that a kernel gets at once, so that its sums stay in the cache

Add = Callable[[Plan, Rows, Sums], None]


class TreeShap:
    """A model's trees, laid out once. Players are the columns that its splits read."""

    def __init__(self, engine: Engine, background: Table | None, pairs: bool) -> None:
        model = engine.need_trees("Path-dependent SHAP")
        self.encode, self.divisor, self.n_inputs = (
            model.encode,
            model.trees.divisor,
            len(model.source),
        )
        self.n_threads, self.pairs, self.background = engine.n_threads, pairs, background
        self.plan, means, self.inputs, self.columns = lay_out(model.trees, model.source)
        self.base = model.trees.base + means / self.divisor

    def __call__(self, table: Table) -> Iterator[Values]:
        """Values for consecutive runs of the rows."""
        n_features = len(table.names)
        widest = max(self.n_inputs, len(self.base) * n_features ** (1 + self.pairs))
        size = max(1, PIECE_CELLS // widest)
        if not len(self.plan.splits):
            yield from (self._spread(self._zeros(len(p)), n_features) for p in pieces(table, size))
            return
        block, adders, visits = self._choose(min(size, len(table)))
        for piece in pieces(table, size):
            blocks = self._blocks(self.encode(piece.native), block)
            jobs = [
                (i, rows, plan, add)
                for plans in [self._cut(blocks[0].n_rows, visits)]
                for i, rows in enumerate(blocks)
                for plan in plans
                for add in adders
            ]
            done = threads.run(self._work, jobs, self.n_threads, "SHAP")
            for i, parts in groupby(done, key=lambda part: part[0]):
                total = functools.reduce(_merge, (sums for _, sums in parts))
                yield self._spread(total.by_row()[: blocks[i].n_rows], n_features)

    def _choose(self, n_rows: int) -> tuple[int, list[Add], Callable[[int], int]]:
        """Rows in a block, the kernels that a block goes through, and its visits to a split."""
        plan = self.plan
        depth, n_slots = int(plan.depth.max()), int(plan.n_slots.max())
        effort = n_slots if self.pairs else 1 + n_slots // 16
        most = max(TILE, _LONGEST_JOB // (effort * int(np.diff(plan.start).max())))
        if self.background is None:
            if 2 << depth <= min(n_rows, _BLOCK * 4) and is_symmetric(plan):
                return (
                    _BLOCK * 4,
                    [add_symmetric],
                    lambda n: effort * max(1 << depth, n >> depth << 3),
                )
            return min(most, _BLOCK // 2), [add_path], lambda n: effort * max(n, TILE)
        # Every block of rows meets every block of the background, so both are large.
        most = min(most, max(TILE, PIECE_CELLS // (depth * (1 + n_slots // 64))), _BLOCK * 16)
        parts = pieces(self.background, max(1, PIECE_CELLS // self.n_inputs))
        inputs = (self.encode(piece.native) for piece in parts)
        blocks = [rows for piece in inputs for rows in self._blocks(piece, most)]
        n_others = blocks[0].n_rows
        room = max(1, PIECE_CELLS // cells_per_row(n_slots, self.pairs))
        adders: list[Add] = [functools.partial(add_background, background=rows) for rows in blocks]
        return min(max(_BLOCK, n_others), most, room), adders, lambda n: 2 * effort * (n + n_others)

    def _blocks(self, inputs: Floats, size: int) -> list[Rows]:
        return [as_rows(inputs[i : i + size], self.inputs) for i in range(0, len(inputs), size)]

    def _cut(self, n_rows: int, visits: Callable[[int], int]) -> list[Plan]:
        """Runs of trees, each worth a job. They do not depend on the number of threads."""
        cells = n_rows * len(self.base) * len(self.columns) ** (1 + self.pairs)
        job = self.plan.start[:-1] * visits(n_rows) // max(_JOB, 8 * cells)
        ends = [0, *np.flatnonzero(np.diff(job)) + 1, len(job)]
        return [plan for run in pairwise(ends) if len((plan := self.plan.part(*run)).splits)]

    def _work(self, job: tuple[int, Rows, Plan, Add]) -> tuple[int, Sums]:
        i, rows, plan, add = job
        sums = self._sums(rows.n_rows)
        add(plan, rows, sums)
        return i, sums

    def _sums(self, n_rows: int) -> Sums:
        # One player more, which stays 0 and stands for all the columns that no split reads.
        return new_sums(n_rows, len(self.base), len(self.columns) + 1, self.pairs)

    def _zeros(self, n_rows: int) -> Floats:
        return self._sums(n_rows).by_row()[:n_rows]

    def _spread(self, cells: Floats, n_features: int) -> Values:
        """From the kernels' (rows, cells, outputs) to all of the user's columns."""
        cells = cells / (self.divisor * (1 if self.background is None else len(self.background)))
        player: Ints = np.full(n_features, len(self.columns))
        player[self.columns] = np.arange(len(self.columns))
        if not self.pairs:
            return Values(cells.take(player, axis=1))
        high, low = np.maximum.outer(player, player), np.minimum.outer(player, player)
        cell = high * (high + 1) // 2 + low
        return Values.with_pairs(cells.take(cell.diagonal(), axis=1), cells.take(cell, axis=1))


def _merge(total: Sums, more: Sums) -> Sums:
    np.add(total.flat, more.flat, out=total.flat)
    return total


def pieces(table: Table, size: int) -> Iterator[Table]:
    if len(table) <= size:
        yield table
        return
    for first in range(0, len(table), size):
        yield table.take(np.arange(first, min(first + size, len(table))))
