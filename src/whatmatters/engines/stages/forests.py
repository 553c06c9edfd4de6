"""Heads that are trees."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.table import as_table
from whatmatters.engines.base import TotalsRequest
from whatmatters.engines.predict import ask_where_changed, call_rows
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.runner import SUMS, FedRunner, RowPool, SwapJob
from whatmatters.engines.threads import run, spans
from whatmatters.engines.trees import TreesEngine
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.swap.statistics import MARGIN, STRIDE, place_rows, swap_cells
from whatmatters.models.chain import MIXED, Feed, Statistics, TreeSum
from whatmatters.models.feeding import Inputs, Swaps
from whatmatters.models.trees import TreeModel

_BINS = 1 << 17
_ROWS = 2048  # whose leaves are held at once
_PAIRS = 1 << 16  # that are listed at once


class ForestRunner(FedRunner):
    """Hands the trees to an engine of their own."""

    head: TreeSum

    def __init__(self, head: TreeSum, n_threads: int) -> None:
        super().__init__(head, n_threads)
        model = replace(head.model, links={**head.model.links, SUMS: None})
        self.trees = TreesEngine(head.predictor, model, "", n_threads)  # of the feed's rows
        source = head.feed.source[head.model.source]
        self.has_totals = self.has_shap = bool((source != MIXED).all())
        whole = model.after(partial(fed, head.feed), source)
        self.whole = TreesEngine(head.predictor, whole, "", n_threads)  # of the user's

    def evaluate(self, rows: Any) -> Floats:
        return self.trees.sums(as_table(rows))

    def _sums(self, pool: RowPool) -> Floats:
        return self.trees.sums(pool.fed(self.feed, slice(pool.n_rows)))

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
        rows, donors = job.pool.fed(self.feed, job.rows), job.pool.fed(self.feed)
        groups = [each.tolist() for each in inputs]
        return self.trees.swapped(rows, donors, job.index, groups, SUMS)

    def asked(self, job: SwapJob) -> Floats:
        """After a linear step, its sums are updated; the step is called only beside a threshold."""
        feed, model, own = self.feed, self.head.model, job.pool.native(self.feed)
        if feed.terms is None or feed.before is None or feed.before.mixed or not _as_is(model, own):
            return super().asked(job)

        def ask(swaps: Swaps) -> Floats:
            rows = job.pool.updated(feed, swaps)
            assert rows is not None
            if len(near := self._borders.near(rows[:, model.source])):
                rows[near] = job.pool.altered(feed, swaps.only(near))
            return self.evaluate(rows.astype(own.dtype, copy=False))

        return self.where_changed(job, ask, call_rows(4 * len(feed.source)))

    @cached_property
    def _borders(self) -> _Borders:
        return _Borders(self.head.model)

    def totals(self, request: TotalsRequest) -> Floats:
        return self.whole.totals(request)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return self.whole.shap(request, n_features)


def _as_is(model: TreeModel, rows: Any) -> bool:
    """Whether the trees compare these very numbers with their thresholds."""
    if not isinstance(rows, np.ndarray):
        return False
    inputs = model.encode(rows[:32].copy())
    return np.array_equal(inputs, rows[:32, model.source].astype(inputs.dtype))


class _Borders:
    """Each input's range in bins, of which those that hold or touch a threshold are marked.

    Thresholds are often values of training rows, so that the last digit decides for their like.
    """

    def __init__(self, model: TreeModel) -> None:
        trees, n_inputs = model.trees, len(model.source)
        splits = (trees.left >= 0) & (np.abs(trees.threshold) < 1e30)
        inputs, cuts = trees.feature[splits], trees.threshold[splits]
        reach = np.zeros(n_inputs)
        np.maximum.at(reach, inputs, np.abs(cuts))
        self.scale = _BINS / 4 / np.where(reach > 0, reach, 1)
        self.marked = np.zeros((n_inputs, _BINS), bool)
        for side in -0.1, 0.1:  # of a bin, which is more than single precision rounds by
            self.marked[inputs, (cuts * self.scale[inputs] + _BINS / 2 + side).astype(int)] = True

    def near(self, rows: Floats) -> Ints:
        """The rows that have a value in a marked bin."""
        found = np.zeros(len(rows), bool)
        for values, scale, marked in zip(rows.T, self.scale, self.marked, strict=True):
            found |= marked[(values * scale + _BINS / 2).clip(0, _BINS - 1).astype(np.intp)]
        return np.flatnonzero(found)


def fed(feed: Feed, rows: Any) -> Any:
    """What a feed makes of the user's kind of rows."""
    return Inputs(as_table(rows)).native(feed)


class StatisticsRunner(FedRunner):
    """CatBoost with statistics of several columns: a swap looks up only those that it reaches."""

    head: Statistics

    @property
    def trees(self) -> TreeModel | None:
        """The trees of the user's rows, unless a step before them mixes columns."""
        feed, model = self.head.forest.feed, self.head.forest.model
        is_mixed = MIXED in self.feed.by_column
        return None if is_mixed else model.through(partial(fed, feed), feed.source)

    def evaluate(self, rows: Any) -> Floats:
        return self._evaluate(plain(rows.T, float), len(rows))

    def _sums(self, pool: RowPool) -> Floats:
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

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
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
