"""Heads that are handed on: trees to their own engine, and anything else to its own code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.stages.runner import SUMS, FedRunner
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.chain import MIXED, Called, Feed, Forest
from whatmatters.models.feeding import Inputs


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

    def totals(self, ask: Callable[[Engine], Floats], weight: float) -> Floats:
        return ask(self.whole)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return self.whole.shap(request, n_features)


def fed(feed: Feed, rows: Any) -> Any:
    """What a feed makes of the user's kind of rows."""
    return Inputs(as_table(rows)).native(feed)
