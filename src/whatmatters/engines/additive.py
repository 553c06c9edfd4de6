"""The engine for a sum of one term for each column: a swap changes only that column's term."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, TotalsRequest, check_donors
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.threads import run, tiles
from whatmatters.models.feeding import CANCELLATION
from whatmatters.models.links import Link, apply
from whatmatters.models.predictor import Predictor

T = TypeVar("T")

_FEW_ROWS = 1 << 13
_BLOCK_CELLS = 1 << 16  # predictions that stay in the cache


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A model as: a base, plus a term for each column, through a link."""

    terms: Callable[[Table], Floats]  # (sums, columns, rows); each averages 0 on the training rows
    base: Floats  # (sums,)
    links: Mapping[str, Link]

    def sums(self, terms: Floats) -> Floats:
        return self.base[:, None] + terms.sum(axis=1)


class AdditiveEngine(Engine):
    name, calls_model = "additive", False

    def __init__(
        self, predictor: Predictor, model: AdditiveModel, reason: str, n_threads: int
    ) -> None:
        super().__init__(predictor, reason, n_threads)
        self.model = model

    def predict(self, table: Table, scale: str) -> Floats:
        sums = [self.model.sums(self.model.terms(part)) for part in _runs(self.model, table)]
        return apply(self.model.links[scale], np.concatenate(sums, axis=1))

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        check_donors(index, donors)
        own, link = self.model.terms(table), self.model.links[scale]
        given, sums = own if donors is table else self.model.terms(donors), self.model.sums(own)
        base = apply(link, sums)
        index = np.broadcast_to(index, (len(groups), len(table), index.shape[2]))

        def work(job: tuple[slice, slice]) -> T:
            chosen, rows = job
            values = np.zeros((len(sums), *index[chosen, rows].shape))
            for g, (group, givers) in enumerate(zip(groups[chosen], index[chosen], strict=True)):
                for j in group:
                    values[:, g] += given[:, j].take(givers[rows], axis=1) - own[:, j, rows, None]
            values += sums[:, None, rows, None]
            return fold(Block(rows, chosen, base[:, rows], apply(link, values)))

        jobs = tiles(len(groups), len(table), _BLOCK_CELLS // (len(sums) * index.shape[2]))
        return run(work, jobs, self.n_threads, "Going through the rows")

    def totals(self, request: TotalsRequest) -> Floats:
        if request.transform is not None or not self.has_paths(request.scale):
            return super().totals(request)
        groups, weight, at = list(map(list, request.groups)), request.weights, request.at
        if request.rest:
            every = range(len(request.table.names))
            groups = [[j for j in every if j not in group] for group in groups]
        terms = weight.sum() * self.model.terms(request.points)
        given = [terms[:, group].sum(axis=1) for group in groups]
        if request.pairs:
            given = [given[g][:, at[0]] + given[h][:, at[1]] for g, h in request.pairs]
            groups = [groups[g] + groups[h] for g, h in request.pairs]
        own, base = self.model.terms(request.table) @ weight, weight.sum() * self.model.base
        whole, rests = base + own.sum(axis=1), []
        for group in groups:
            rests.append(whole - own[:, group].sum(axis=1))
            if (np.abs(whole) > CANCELLATION * np.abs(rests[-1])).any():
                rests[-1] = base + np.delete(own, group, axis=1).sum(axis=1)
        return np.stack(rests, axis=1)[..., None] + np.stack(given, axis=1)

    def has_paths(self, scale: str) -> bool:
        return self.model.links[scale] is None

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        if not self.has_paths(request.scale):
            return super().shap(request, n_features)
        return _AdditiveShap(self.model, request, n_features)


class _AdditiveShap:
    """A feature's value is its term less that term's mean: in the background, or in training."""

    def __init__(self, model: AdditiveModel, request: ShapRequest, n_features: int) -> None:
        self.model, self.pairs, self.background = model, request.pairs, request.background
        self._means: Any = None
        if self.background is None:
            self._means = np.zeros((len(model.base), n_features))

    @property
    def means(self) -> Floats:
        if self._means is None:
            assert self.background is not None
            sums = [self.model.terms(run).sum(axis=2) for run in _runs(self.model, self.background)]
            self._means = np.sum(sums, axis=0) / len(self.background)
        return self._means

    @property
    def base(self) -> Floats:
        return self.model.base + self.means.sum(axis=1)

    def _terms(self, rows: Table) -> Floats:
        """A few rows share one call with the background, since a Pipeline's steps are slow."""
        background = self.background
        if self._means is not None or background is None or len(rows) + len(background) > _FEW_ROWS:
            return self.model.terms(rows)
        terms = self.model.terms(rows.stack(background))
        self._means = terms[..., len(rows) :].mean(axis=2)
        return terms[..., : len(rows)]

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        for part in _runs(self.model, table):
            values = (self._terms(part) - self.means[..., None]).T
            if self.pairs:
                n_rows, n_features, n_outputs = values.shape
                none = np.zeros((n_rows, n_features, n_features, n_outputs))
                yield ShapValues.with_pairs(values, none)
            else:
                yield ShapValues(values)


def _runs(model: AdditiveModel, table: Table) -> Iterator[Table]:
    return table.runs(max(1, PIECE_CELLS // (len(model.base) * len(table.names))))
