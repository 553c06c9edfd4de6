"""CatBoost with statistics of several columns: a swap looks up again only those that it reaches."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.engines.predict import ask_where_changed
from whatmatters.engines.stages.members import fed
from whatmatters.engines.stages.pool import Job, Pool, spans
from whatmatters.engines.stages.runner import FedRunner
from whatmatters.engines.threads import run
from whatmatters.kernels.memory import plain
from whatmatters.kernels.statistics import add_changes, find_leaves, make_inputs
from whatmatters.models.chain import MIXED, Statistics
from whatmatters.models.feeding import Swaps
from whatmatters.models.trees import TreeModel

_ROWS = 1024  # whose leaves are held at once
_PAIRS = 4096  # whose inputs are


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
        blocks = run(
            partial(self._leaves, cells), spans(n_rows, _ROWS), self.n_threads, "Predicting"
        )
        return np.hstack([sums for _, sums in blocks])

    def _leaves(self, cells: Floats, rows: slice) -> tuple[Array, Floats]:
        """The rows' leaves and their sums."""
        own, levels = np.arange(rows.start, rows.stop), self.head.levels
        leaves = np.zeros((len(levels.first) - 1, len(own)), np.uint16)
        sums = self.head.forest.model.trees.base[:, None].repeat(len(own), axis=1)
        find_leaves(levels, self._inputs(cells, slice(None), own, own)[0], leaves, sums)
        return leaves, sums

    def _inputs(self, cells: Floats, moving: Any, takers: Ints, givers: Ints) -> tuple[Any, Any]:
        """The inputs that some cells move, and which those are."""
        n_inputs, moves = len(self.head.forest.model.source), np.zeros(len(cells), bool)
        inputs, moved = np.empty((n_inputs, len(takers)), np.float32), np.empty(n_inputs, bool)
        moves[moving] = True
        make_inputs(self.head.lookups, cells, moves, takers, givers, inputs, moved)
        return inputs, moved

    def moved(self, job: Job, inputs: list[Ints]) -> Floats:
        cells, base = plain(job.pool.native(self.feed).T, float), self.sums(job.pool)
        codes = {tuple(group): job.pool.codes(group) for group in job.groups}
        out = np.empty((self.width, *job.shape))

        def work(span: slice) -> None:
            own = job.only(rows=span)
            leaves, first = self._leaves(cells, own.rows)[0], own.rows.start

            def ask(swaps: Swaps) -> Floats:
                sums = []
                for group, pairs in swaps.runs():
                    takers, moving = swaps.takers[pairs], self.feed.inputs(group)
                    changed = self._inputs(cells, moving, takers, swaps.givers[pairs])
                    sums.append(base.take(takers, axis=1))
                    add_changes(self.head.levels, *changed, leaves, takers - first, sums[-1])
                return np.hstack(sums)

            given = base[:, own.rows], own.index, own.groups, _PAIRS, first
            for block in ask_where_changed(ask, lambda group: codes[tuple(group)], *given):
                out[:, :, span][:, block.groups, block.rows] = block.values

        list(run(work, spans(job.shape[1], _ROWS), self.n_threads, "Going through the trees"))
        return out
