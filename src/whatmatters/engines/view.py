"""How the methods see a model: with an offset, from its other class, or with dummies joined."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.dummies import Dummies
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, ByTable, CoalitionShap, Engine, Groups, TotalsRequest
from whatmatters.engines.offset import OffsetEngine
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.wrapped import WrappedEngine, WrappedShap, flipped

T = TypeVar("T")

_PROBES = 100


@dataclass(frozen=True, eq=False)
class View:
    has_offset: bool = False
    is_flipped: bool = False  # the output is the first of the model's two classes
    dummies: Dummies | None = None

    def features(self, own: Table, argument: str = "X") -> Table:
        """The rows as the methods see them, from the model's own."""
        return own if self.dummies is None else self.dummies.fold(own, argument)

    def own_rows(self, table: Table) -> Table:
        return table if self.dummies is None else self.dummies.unfold(table)

    def engine(self, inner: Engine, own: Table, features: Sequence[str]) -> Engine:
        """`inner` answers for rows like `own`, and the result for rows with `features`."""
        if self.has_offset:
            inner = OffsetEngine(inner, own)
        if self.is_flipped:
            inner = flipped(inner)
        return inner if self.dummies is None else FoldedEngine(inner, self.dummies, features)


class FoldedEngine(WrappedEngine):
    """A model of dummy columns, asked about the features that they code.

    A feature's dummies always move together, so no row is ever in two levels.
    """

    def __init__(self, inner: Engine, dummies: Dummies, features: Sequence[str]) -> None:
        predictor = inner.predictor.after(dummies.unfold_frame)
        super().__init__(inner, replace(predictor, own_rows=dummies.unfold_frame))
        self.dummies, owners = dummies, list(dummies.sources(features).values())
        self.owner = np.array(owners + sorted(set(range(len(features))) - set(owners)))
        self.members: list[list[int]] = [[] for _ in features]
        for column, j in enumerate(self.owner):
            self.members[j].append(column)
        self.trees = inner.trees and inner.trees.through(dummies.unfold_frame, self.owner)
        self._unfolded: ByTable[Table] = ByTable()  # the inner engine remembers by table

    def _own(self, table: Table) -> Table:
        if table not in self._unfolded:
            self._unfolded[table] = self.dummies.unfold(table)
        return self._unfolded[table]

    def _columns(self, groups: Groups) -> Groups:
        return [[k for j in group for k in self.members[j]] for group in groups]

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

    def totals(self, request: TotalsRequest) -> Floats:
        table, points = self._own(request.table), self._own(request.points)
        groups = self._columns(request.groups)
        return self.inner.totals(replace(request, table=table, points=points, groups=groups))

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        """A feature's dummies are one player. If they enter additively, their values add up."""
        background, scale = request.background, request.scale
        if self.trees is None and background is not None and self._are_additive(background, scale):
            own = replace(request, background=self._own(background), pairs=False)
            if request.leaders is not None:
                firsts = np.array([members[0] for members in self.members])
                own = replace(own, leaders=firsts[request.leaders[self.owner]])
            explainer = self.inner.shap(own, len(self.owner))
            if not (request.pairs or isinstance(explainer, CoalitionShap)):
                add_up = partial(ShapValues.shared_out, shares=np.eye(n_features)[self.owner])
                return WrappedShap(explainer, explainer.base, self._own, add_up)
        return super().shap(request, n_features)

    def has_paths(self, scale: str) -> bool:
        return Engine.has_paths(self, scale)

    def _are_additive(self, rows: Table, scale: str) -> bool:
        """Whether a change of level has the same effect in each of these rows."""
        if self.calls_model or len(rows) < 2:
            return False
        coded = [[j] for j, members in enumerate(self.members) if len(members) > 1]
        index = np.arange(min(len(rows), _PROBES))[None, None]
        swapped = self.swapped(rows, rows, index, coded, scale)
        steps = np.diff(swapped, axis=3)
        return bool(np.ptp(steps, axis=2).max() <= 1e-9 * np.abs(swapped).max())
