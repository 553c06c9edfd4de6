"""Exact SHAP values of a sum of trees, cut into jobs for the kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines import threads
from whatmatters.engines.shap.protocol import EncodedRows, ShapRequest, ShapValues
from whatmatters.kernels.shap.background import add_background, cells_per_row
from whatmatters.kernels.shap.path import OneRow, add_path, add_symmetric, is_symmetric
from whatmatters.kernels.shap.plan import ShapSums, ShapTrees, TiledRows, as_rows, lay_out, new_sums
from whatmatters.kernels.shap.tables import add_tabled, tables_pay
from whatmatters.kernels.simd.lanes import TILE
from whatmatters.models.trees import TreeModel, equal_shares

# Work is counted in visits of one row to one split.
_JOB = 1 << 22  # enough to hide a job's overhead
_LONGEST_JOB = 1 << 29  # little enough for Ctrl-C
_BLOCK = 1 << 12  # rows that a kernel gets at once, so that its sums stay in the cache
_MANY_BLOCKS = 7

Add = Callable[[ShapTrees, TiledRows, ShapSums], None]


class _Strategy(NamedTuple):
    """How rows go through the kernels."""

    block: int  # rows at once
    adders: list[Add]  # each is called for every block and every run of trees
    visits: Callable[[int], int]  # the work at one split, given the rows


class TreeShap:
    """A model's trees, laid out once. Players are the columns that its splits read."""

    def __init__(
        self, model: TreeModel, request: ShapRequest, base: Floats | None, n_threads: int
    ) -> None:
        """`base` is the background's mean prediction, if there is a background."""
        self.model, self.n_threads = model, n_threads
        self.pairs, self.background = request.pairs, request.background
        leaders, self.teams = request.leaders, None
        source = model.source if leaders is None else leaders[model.source]
        if model.credit:  # columns that act as one input play as one, and share its value
            credit = model.credit if leaders is None else model.credit.through(leaders)
            teams = [tuple(sorted(own if leaders is None else set(own))) for own in credit.by_shap]
            number = {team: k for k, team in enumerate(dict.fromkeys(teams))}
            source, self.teams = np.array([number[team] for team in teams]), list(number)
        self.plan, means, self.inputs, self.columns = lay_out(model.trees, source)
        self.base = model.trees.base + means / model.trees.divisor if base is None else base

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        """Values for consecutive runs of the rows."""
        n_features = len(table.names)
        if len(table) == 1 and self._one_row is not None:
            values = np.zeros((1, n_features, len(self.base)))
            self._one_row.add(self._encode(table), values)
            yield ShapValues(values)
            return
        n_players = max(n_features, len(self.columns))
        widest = max(len(self.model.source), len(self.base) * n_players ** (1 + self.pairs))
        size = max(1, PIECE_CELLS // widest)
        if not len(self.plan.splits):
            for piece in table.runs(size):
                yield self._spread(self._sums(len(piece)), len(piece), n_features)
            return
        way = self._choose(min(size, len(table)))
        for piece in table.runs(size):
            inputs = self._encode(piece)
            blocks = np.array_split(inputs, -(-len(inputs) // way.block))
            plans = self._cut(len(blocks[0]), way)
            explain = functools.partial(self._explain, way, plans, n_features)
            # A few blocks share the threads better when their trees are divided.
            most = None if len(blocks) > _MANY_BLOCKS else 1
            yield from threads.run(explain, blocks, self.n_threads, "SHAP", most)

    def _explain(
        self, way: _Strategy, plans: list[ShapTrees], n_features: int, inputs: Floats
    ) -> ShapValues:
        jobs = list(product([as_rows(inputs, self.inputs)], plans, way.adders))
        total = functools.reduce(_merge, threads.run(self._work, jobs, self.n_threads, "SHAP"))
        return self._spread(total, len(inputs), n_features)

    @functools.cached_property
    def _one_row(self) -> OneRow | None:
        """For plain path values, unless the trees are enough work for several threads."""
        is_plain = self.background is None and not self.pairs and self.teams is None
        if not (is_plain and 0 < len(self.plan.splits) <= _JOB // 8):
            return None
        return OneRow(self.plan, self.inputs, self.columns, self.model.trees.divisor)

    def _encode(self, table: Table) -> Floats:
        return table.native if type(table) is EncodedRows else self.model.encode(table.native)

    def _choose(self, n_rows: int) -> _Strategy:
        plan = self.plan
        depth, n_slots = int(plan.depth.max()), int(plan.n_slots.max())
        effort = n_slots if self.pairs else 1 + n_slots // 16
        most = max(TILE, _LONGEST_JOB // (effort * int(np.diff(plan.start).max())))
        if self.background is None:
            kinds = 1 << depth
            if 2 * kinds <= min(n_rows, 4 * _BLOCK) and is_symmetric(plan):
                return _Strategy(
                    4 * _BLOCK, [add_symmetric], lambda n: effort * (kinds + 8 * n // kinds)
                )
            if not self.pairs and tables_pay(plan, n_rows):
                return _Strategy(min(most, 2 * _BLOCK), [add_tabled], lambda n: 100 + n // 4)
            return _Strategy(min(most, _BLOCK // 2), [add_path], lambda n: effort * max(n, TILE))
        # Every block of rows meets every block of the background, so both are large.
        most = min(most, max(TILE, PIECE_CELLS // (depth * (1 + n_slots // 64))), 16 * _BLOCK)
        parts = self.background.runs(max(1, PIECE_CELLS // len(self.model.source)))
        blocks = [rows for part in parts for rows in self._blocks(part, most)]
        adders: list[Add] = [functools.partial(add_background, background=rows) for rows in blocks]
        n_others, room = blocks[0].n_rows, max(1, PIECE_CELLS // cells_per_row(n_slots, self.pairs))
        block = min(max(_BLOCK, n_others), most, room)
        return _Strategy(block, adders, lambda n: 2 * effort * (n + n_others))

    def _blocks(self, table: Table, size: int) -> list[TiledRows]:
        inputs = self._encode(table)
        return [as_rows(inputs[i : i + size], self.inputs) for i in range(0, len(inputs), size)]

    def _cut(self, n_rows: int, way: _Strategy) -> list[ShapTrees]:
        """Runs of trees, each worth a job. They do not depend on the number of threads."""
        cells = n_rows * len(self.base) * len(self.columns) ** (1 + self.pairs)
        job = self.plan.start[:-1] * way.visits(n_rows) // max(_JOB, 8 * cells)
        ends = [0, *np.flatnonzero(np.diff(job)) + 1, len(job)]
        return [plan for run in pairwise(ends) if len((plan := self.plan.part(*run)).splits)]

    def _work(self, job: tuple[TiledRows, ShapTrees, Add]) -> ShapSums:
        rows, plan, add = job
        sums = self._sums(rows.n_rows)
        add(plan, rows, sums)
        return sums

    def _sums(self, n_rows: int) -> ShapSums:
        # One player more, which stays 0 and stands for all the columns that no split reads.
        return new_sums(n_rows, len(self.base), len(self.columns) + 1, self.pairs)

    def _spread(self, sums: ShapSums, n_rows: int, n_features: int) -> ShapValues:
        """From the kernels' cells to all of the user's columns."""
        if self.teams is None:
            return self._by_player(sums, n_rows, n_features)
        by_team = self._by_player(sums, n_rows, len(self.teams))
        return by_team.shared_out(equal_shares(self.teams, n_features))

    def _by_player(self, sums: ShapSums, n_rows: int, n_features: int) -> ShapValues:
        n_others = 1 if self.background is None else len(self.background)
        cells = sums.by_row()[:n_rows] / (self.model.trees.divisor * n_others)
        player: Ints = np.full(n_features, len(self.columns))
        player[self.columns] = np.arange(len(self.columns))
        if not self.pairs:
            return ShapValues(cells.take(player, axis=1))
        high, low = np.maximum.outer(player, player), np.minimum.outer(player, player)
        cell = high * (high + 1) // 2 + low
        return ShapValues.with_pairs(cells.take(cell.diagonal(), axis=1), cells.take(cell, axis=1))


def _merge(total: ShapSums, more: ShapSums) -> ShapSums:
    np.add(total.flat, more.flat, out=total.flat)
    return total
