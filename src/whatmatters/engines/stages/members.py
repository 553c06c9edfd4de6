"""Heads that are handed on: trees to their own engine, and anything else to its own code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import call_rows
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.stages.runner import SUMS, FedRunner
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.chain import MIXED, Called, Feed, Forest
from whatmatters.models.feeding import Inputs, Swaps
from whatmatters.models.trees import TreeModel

_BINS = 1 << 17


class CalledRunner(FedRunner):
    """It calls from one thread, as the predict engine does."""

    head: Called

    def evaluate(self, rows: Any) -> Floats:
        return self.head.ask(rows)


class ForestRunner(FedRunner):
    head: Forest

    def __init__(self, head: Forest, n_threads: int) -> None:
        super().__init__(head, n_threads)
        model = replace(head.model, links={**head.model.links, SUMS: None})
        self.trees = TreesEngine(head.predictor, model, "", n_threads)  # of the feed's rows
        source = head.feed.source[head.model.source]
        self.has_totals = self.has_shap = bool((source != MIXED).all())
        whole = model.after(partial(fed, head.feed), source)
        self.whole = TreesEngine(head.predictor, whole, "", n_threads)  # of the user's

    def evaluate(self, rows: Any) -> Floats:
        return self.trees.sums(as_table(rows))

    def _sums(self, pool: Pool) -> Floats:
        return self.trees.sums(pool.fed(self.feed, slice(pool.n_rows)))

    def moved(self, job: Job, inputs: list[Ints]) -> Floats:
        rows, donors = job.pool.fed(self.feed, job.rows), job.pool.fed(self.feed)
        groups = [each.tolist() for each in inputs]
        return self.trees.swapped(rows, donors, job.index, groups, SUMS)

    def asked(self, job: Job) -> Floats:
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

    def totals(self, ask: Callable[[Engine], Floats], weight: float) -> Floats:
        return ask(self.whole)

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
