"""A bagged ensemble that answers for each row with only the members that did not see it.

These engines must know which row is which. A table's offset stays with its row in every draw and
swap, and such a model has no other use for one, so it holds the row's line in `unseen`.
"""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from whatmatters.arrays import Bools, Floats
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.engines.trees import TreesEngine
from whatmatters.models import links
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.kinds import some_members, stages
from whatmatters.models.predictor import Predictor


def out_of_bag_engine(inner: Engine, table: Table, unseen: Bools) -> Engine:
    """`unseen` is (rows, members), and `table` has rows like the model's."""
    table = table.take(np.arange(min(len(table), 2)))
    if isinstance(inner, TreesEngine):
        trees = inner.trees.trees
        is_plain = inner.trees.links["response"] is None and not trees.base.any()
        if is_plain and len(trees.output) == unseen.shape[1]:  # the mean of a tree a member
            return _Trees(inner, table, unseen)
    return _Members(inner, table, unseen)


class _OutOfBag(Engine):
    unseen: Bools

    def judges(self, table: Table) -> Bools:
        assert table.offset is not None
        return self.unseen[table.offset.astype(np.intp)]

    def has_paths(self, scale: str) -> bool:
        return False


class _Trees(_OutOfBag, TreesEngine):
    def __init__(self, inner: TreesEngine, table: Table, unseen: Bools) -> None:
        super().__init__(inner.predictor, inner.trees, inner.reason, inner.n_threads)
        self.unseen, self._encoding = unseen, inner._encoding
        self._forest = forest = copy(inner.forest(table))
        forest.scaling = forest.scaling[0], 1.0  # each row has its own divisor


class _Members(_OutOfBag, PredictEngine):
    """Calls each member, whatever its kind."""

    def __init__(self, inner: Engine, table: Table, unseen: Bools) -> None:
        super().__init__(inner.predictor, inner.reason, inner.n_threads, None, inner.trees)
        self.unseen, self.why_no_trees = unseen, inner.why_no_trees
        ensemble, like = stages(inner.predictor.model)[-1], as_table(inner.prepared(table))
        self.members = [_member(ensemble, k, like) for k in range(unseen.shape[1])]

    def _ask(self, table: Table, scale: str) -> Floats:
        if scale == "label":
            counts = [len(target.classes or ()) for target in self.predictor.targets]
            return links.apply(links.likeliest(counts), self._ask(table, "response"))
        rows, judges = as_table(self.prepared(table)), self.judges(table)
        total = np.zeros((len(self.predictor.outputs(scale)), len(table)))
        for one, own in zip(self.members, map(np.flatnonzero, judges.T), strict=True):
            if len(own):
                total[:, own] += one.scales[scale](rows.take(own).native)
        return total / judges.sum(axis=1)


def _member(ensemble: Any, k: int, like: Table) -> Predictor:
    """As an ensemble of one, which picks the member's columns and has all the classes."""
    one = some_members(ensemble, slice(k, k + 1))
    for name in vars(one).keys() & {"_sample_weight", "oob_prediction_", "oob_decision_function_"}:
        delattr(one, name)  # or each member's snapshot would copy them
    return as_predictor(one, like)
