"""A model of dummy columns, asked about the features that they code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.dummies import Dummies
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, Transform
from whatmatters.engines.shap.coalitions import CoalitionShap
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.wrapped import WrappedEngine, WrappedShap
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_PROBES = 100


class FoldedEngine(WrappedEngine):
    """A feature's dummies always move together, so no row is ever in two levels."""

    def __init__(self, inner: Engine, dummies: Dummies, features: Sequence[str]) -> None:
        predictor = inner.predictor.after(dummies.unfold_frame)
        super().__init__(inner, replace(predictor, own_rows=dummies.unfold_frame))
        self.dummies, owners = dummies, list(dummies.sources(features).values())
        self.owner = np.array(owners + sorted(set(range(len(features))) - set(owners)))
        self.members: list[list[int]] = [[] for _ in features]
        for column, j in enumerate(self.owner):
            self.members[j].append(column)
        self._unfolded = WeakKeyDictionary[Table, Table]()  # the inner engine remembers by table

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_unfolded": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _unfolded=WeakKeyDictionary())

    def _own(self, table: Table) -> Table:
        if table not in self._unfolded:
            self._unfolded[table] = self.dummies.unfold(table)
        return self._unfolded[table]

    def _columns(self, groups: Groups) -> Groups:
        return [[k for j in group for k in self.members[j]] for group in groups]

    @cached_property
    def trees(self) -> TreeModel | None:
        model = self.inner.trees
        return model and model.through(self.dummies.unfold_frame, self.owner)

    def prepared(self, table: Table) -> Any:
        return self.inner.prepared(self._own(table))

    def predict(self, table: Table, scale: str) -> Floats:
        return self.inner.predict(self._own(table), scale)

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        rows, givers = self._own(table), self._own(donors)
        return self.inner.swap(rows, givers, index, self._columns(groups), scale, fold)

    def totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        groups: Groups,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        rows = self._own(table), weight, self._own(points)
        return self.inner.totals(*rows, self._columns(groups), scale, transform)

    def pair_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        pairs: Sequence[tuple[int, int]],
        at: Ints,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        sums = np.empty((len(self.predictor.outputs(scale)), len(pairs), at.shape[1]))
        columns, how = self._columns(pairs), (scale, transform)
        if plain := [p for p, both in enumerate(columns) if len(both) == 2]:
            rows, own = (self._own(table), weight, self._own(points)), [columns[p] for p in plain]
            sums[:, plain] = self.inner.pair_totals(*rows, [(j, k) for j, k in own], at, *how)
        if coded := [p for p, both in enumerate(columns) if len(both) > 2]:
            rest = [pairs[p] for p in coded]
            sums[:, coded] = super().pair_totals(table, weight, points, rest, at, *how)
        return sums

    def rest_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        columns: Sequence[int],
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        sums = np.empty((len(self.predictor.outputs(scale)), len(columns), len(points)))
        if plain := [c for c, j in enumerate(columns) if len(self.members[j]) == 1]:
            rows = self._own(table), weight, self._own(points)
            own = [self.members[columns[c]][0] for c in plain]
            sums[:, plain] = self.inner.rest_totals(*rows, own, scale, transform)
        for c in sorted(set(range(len(columns))) - set(plain)):
            sums[:, c] = self._at_each_level(table, weight, points, columns[c], scale, transform)
        return sums

    def _at_each_level(
        self, table: Table, weight: Floats | None, points: Table, j: int, scale: str, how: Transform
    ) -> Floats:
        """`rest_totals` for a coded feature: each point at each of the rows' levels."""
        _, example, level = np.unique(table.array(j).codes, return_index=True, return_inverse=True)
        mass = np.bincount(level, weight)

        def fold(block: Block) -> tuple[slice, Floats]:
            return block.rows, (block.values if how is None else how(block.values))[:, 0] @ mass

        sums = np.empty((len(self.predictor.outputs(scale)), len(points)))
        for rows, part in self.swap(points, table, example[None, None], [[j]], scale, fold):
            sums[:, rows] = part
        return sums

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        """A feature's dummies become known together, which in a plain sum is to add them up."""
        background, scale = request.background, request.scale
        if self.trees is None and background is not None and self._stand_alone(background, scale):
            own = replace(request, background=self._own(background), pairs=False)
            if request.leaders is not None:
                firsts = np.array([members[0] for members in self.members])
                own = replace(own, leaders=firsts[request.leaders[self.owner]])
            explainer = self.inner.shap(own, len(self.owner))
            if not (request.pairs or isinstance(explainer, CoalitionShap)):
                add_up = partial(_added_up, np.eye(n_features)[self.owner])
                return WrappedShap(explainer, explainer.base, self._own, add_up)
        return super().shap(request, n_features)

    def has_paths(self, scale: str) -> bool:
        return Engine.has_paths(self, scale)

    def _stand_alone(self, rows: Table, scale: str) -> bool:
        """Whether, among these rows, a change of level does the same in every row."""
        if self.calls_model or len(rows) < 2:
            return False
        coded = [[j] for j, members in enumerate(self.members) if len(members) > 1]
        index = np.arange(min(len(rows), _PROBES))[None, None]
        swapped = self.swapped(rows, rows, index, coded, scale)
        steps = np.diff(swapped, axis=3)
        return bool(np.ptp(steps, axis=2).max() <= 1e-9 * np.abs(swapped).max())


def _added_up(owners: Floats, block: ShapValues) -> ShapValues:
    return ShapValues(owners.T @ block.values)
