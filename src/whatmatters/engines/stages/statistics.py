"""CatBoost with statistics of several columns: a swap looks up again only those that it reaches."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.engines.predict import ask_where_changed
from whatmatters.engines.stages.members import fed
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.stages.runner import FedRunner
from whatmatters.engines.threads import run, spans
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.swap.statistics import MARGIN, STRIDE, place_rows, swap_cells
from whatmatters.models.chain import MIXED, Statistics
from whatmatters.models.feeding import Swaps
from whatmatters.models.trees import TreeModel

_ROWS = 2048  # whose leaves are held at once
_PAIRS = 1 << 16  # that are listed at once


class StatisticsRunner(FedRunner):
    head: Statistics

    @property
    def trees(self) -> TreeModel | None:
        """The trees of the user's rows, unless a step before them mixes columns."""
        feed, model = self.head.forest.feed, self.head.forest.model
        is_mixed = MIXED in self.feed.by_column
        return None if is_mixed else model.through(partial(fed, feed), feed.source)

    def evaluate(self, rows: Any) -> Floats:
        return self._evaluate(plain(rows.T, float), len(rows))

    def _sums(self, pool: Pool) -> Floats:
        return self._evaluate(plain(pool.native(self.feed).T, float), pool.n_rows)

    def _evaluate(self, cells: Floats, n_rows: int) -> Floats:
        blocks = run(partial(self._own, cells), spans(n_rows, _ROWS), self.n_threads, "Predicting")
        return self._as_floats(np.hstack([sums for _, sums in blocks]))

    def _as_floats(self, sums: Ints) -> Floats:
        return sums * self.head.unit + self.head.forest.model.trees.base[:, None]

    def _own(self, cells: Floats, rows: slice) -> tuple[Array, Ints]:
        """The rows' leaves, and their sums in fixed point."""
        own, head = np.arange(rows.start, rows.stop), self.head
        leaves = aligned(
            (len(head.levels.first) - 1, (len(own) + 2 * MARGIN) // 64 * 64 + 32), np.uint16
        )
        sums = np.zeros((self.width, len(own)), np.int64)
        place_rows(head.lookups, head.levels, cells, own, self._scratch(), leaves, sums)
        return leaves, sums

    def _scratch(self) -> Floats:
        return aligned((len(self.head.forest.model.source), STRIDE), np.float32, clear=False)

    def moved(self, job: Job, inputs: list[Ints]) -> Floats:
        cells, base = plain(job.pool.native(self.feed).T, float), self.sums(job.pool)
        codes = {tuple(group): job.pool.codes(group) for group in job.groups}
        moves = {
            tuple(g): np.bincount(i, minlength=len(cells)) > 0
            for g, i in zip(job.groups, inputs, strict=True)
        }
        out = np.empty((self.width, *job.shape))

        def work(span: slice) -> None:
            own = job.only(rows=span)
            (leaves, whole), first = self._own(cells, own.rows), own.rows.start
            model, scratch = (self.head.lookups, self.head.levels, cells), self._scratch()

            def ask(swaps: Swaps) -> Floats:
                sums = whole.take(swaps.takers - first, axis=1)
                for group, pairs in swaps.runs():
                    if len(takers := swaps.takers[pairs]):
                        changes = np.zeros((self.width, len(takers)), np.int64)
                        swap = moves[tuple(group)], takers, swaps.givers[pairs], first
                        swap_cells(*model, *swap, scratch, leaves, changes)
                        sums[:, pairs] += changes
                return self._as_floats(sums)

            given = base[:, own.rows], own.index, own.groups, _PAIRS, first
            for block in ask_where_changed(ask, lambda group: codes[tuple(group)], *given):
                out[:, :, span][:, block.groups, block.rows] = block.values

        list(run(work, spans(job.shape[1], _ROWS), self.n_threads, "Going through the trees"))
        return out
