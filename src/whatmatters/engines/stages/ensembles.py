"""Heads that are made of others. Totals and SHAP values pass through any linear link."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.stages.runner import Runner
from whatmatters.models.chain import Linked, Terms


class JoinedRunner(Runner):
    def __init__(self, members: Sequence[Runner]) -> None:
        self.members, self.width = tuple(members), sum(member.width for member in members)
        self.has_totals = all(member.has_totals for member in members)
        self.has_shap = all(member.has_shap for member in members)

    def _sums(self, pool: Pool) -> Floats:
        return np.concatenate([member.sums(pool) for member in self.members])

    def swapped(self, job: Job) -> Floats:
        return np.concatenate([member.swapped(job) for member in self.members])

    def totals(self, ask: Callable[[Engine], Floats], weight: float) -> Floats:
        return np.concatenate([member.totals(ask, weight) for member in self.members])

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return _JoinedShap([m.shap(request, n_features) for m in self.members], request.pairs)


class LinkedRunner(Runner):
    def __init__(self, head: Linked, inner: Runner) -> None:
        self.members, self.inner, self.width = (inner,), inner, head.width
        self.link: Any = head.link
        is_linear = isinstance(head.link, Terms)
        self.has_totals = is_linear and inner.has_totals
        self.has_shap = is_linear and inner.has_shap

    def _sums(self, pool: Pool) -> Floats:
        return self.link(self.inner.sums(pool))

    def swapped(self, job: Job) -> Floats:
        return self.linked(self.inner.swapped(job), job.pool, job.rows)

    def linked(self, values: Floats, pool: Pool, rows: slice) -> Floats:
        """The link of swapped sums. A matrix product can round equal ones differently."""
        linked = np.ascontiguousarray(self.link(values))
        if len(values) > 1:
            flat, n_donors = (*values.shape[:2], -1), values.shape[3]
            own = self.inner.sums(pool)[:, None, rows].repeat(n_donors, axis=2)
            base = self.sums(pool)[:, None, rows].repeat(n_donors, axis=2)
            same = (values.reshape(flat) == own).all(axis=0)
            return np.where(same, base, linked.reshape(len(linked), *flat[1:])).reshape(
                linked.shape
            )
        return linked

    def totals(self, ask: Callable[[Engine], Floats], weight: float) -> Floats:
        return Terms(self.link.matrix, weight * self.link.bias)(self.inner.totals(ask, weight))

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return _WeightedShap(self.inner.shap(request, n_features), self.link)


class _JoinedShap:
    def __init__(self, members: list[Explainer], pairs: bool) -> None:
        self.members, self.pairs = members, pairs
        self.base = np.concatenate([member.base for member in members])

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        cells = len(self.base) * len(table.names) ** (1 + self.pairs)
        for piece in table.runs(max(1, PIECE_CELLS // cells)):
            yield _joined([_joined(list(member(piece)), 0) for member in self.members], -1)


def _joined(blocks: list[ShapValues], axis: int) -> ShapValues:
    fields: list[Any] = [
        None if each[0] is None else np.concatenate(each, axis)
        for each in zip(*blocks, strict=True)
    ]
    return ShapValues(*fields)


class _WeightedShap:
    def __init__(self, inner: Explainer, terms: Terms) -> None:
        self.inner, self.matrix, self.base = inner, terms.matrix, terms(inner.base)

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        for values, pairs, _ in self.inner(table):
            yield ShapValues(values @ self.matrix, None if pairs is None else pairs @ self.matrix)
