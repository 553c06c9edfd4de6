"""Several models of the same rows, seen as one: their mean."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, TotalsRequest, Transform
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues

T = TypeVar("T")


def members_of(engine: Engine) -> Sequence[Engine]:
    """The models of which it is the mean, or else itself."""
    return engine.members if isinstance(engine, MeanEngine) else (engine,)


class MeanEngine(Engine):
    """Each scale is averaged on its own, so it is not for labels."""

    def __init__(self, members: Sequence[Engine]) -> None:
        slowest = min(members, key=lambda member: member.affordable_rows(600))
        reason = f"There are {len(members):,} models; of one: {slowest.reason}"
        super().__init__(members[0].predictor, reason, slowest.n_threads)
        self.members, self.slowest = tuple(members), slowest
        self.name, self.calls_model = slowest.name, slowest.calls_model
        self.why_no_trees = slowest.why_no_trees

    def _mean(self, ask: Callable[[Engine], Floats]) -> Floats:
        return np.asarray(sum(map(ask, self.members))) / len(self.members)

    def predict(self, table: Table, scale: str) -> Floats:
        return self._mean(lambda member: member.predict(table, scale))

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        """The members cut their blocks differently, so each fills larger blocks of our own."""
        cells = len(self.predictor.outputs(scale)) * index.shape[2]
        width = int(np.clip(PIECE_CELLS // (cells * min(len(table), 512)), 1, max(1, len(groups))))
        height = max(1, PIECE_CELLS // (cells * width))
        runs = zip(range(0, len(table), height), table.runs(height), strict=True)
        for (i, run), g in product(runs, range(0, len(groups), width)):
            rows, chosen = slice(i, i + len(run)), slice(g, min(g + width, len(groups)))
            own = index[chosen] if len(index) > 1 else index
            own = np.ascontiguousarray(own[:, rows] if own.shape[1] > 1 else own)
            yield fold(Block(rows, chosen, *self._block(run, donors, own, groups[chosen], scale)))

    def _block(
        self, table: Table, donors: Table, index: Ints, groups: Groups, scale: str
    ) -> tuple[Floats, Floats]:
        n_outputs = len(self.predictor.outputs(scale))
        bases = np.empty((len(self.members), n_outputs, len(table)))
        values = np.zeros((n_outputs, len(groups), len(table), index.shape[2]))
        for member, base in zip(self.members, bases, strict=True):
            for block in member.swap(table, donors, index, groups, scale, lambda block: block):
                base[:, block.rows] = block.base
                values[:, block.groups, block.rows] += block.values
        # Both are summed in the members' order, so that an unaffected value equals its base.
        return np.asarray(sum(bases)) / len(bases), np.divide(values, len(bases), out=values)

    def totals(self, request: TotalsRequest) -> Floats:
        if request.transform is not None:
            return super().totals(request)
        return self._mean(lambda member: member.totals(request))

    def has_paths(self, scale: str) -> bool:
        return all(member.has_paths(scale) for member in self.members)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return _MeanShap([member.shap(request, n_features) for member in self.members])

    def affordable_rows(self, n_rows: int) -> int:
        return self.slowest.affordable_rows(n_rows)

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        ask = type(self.slowest).pair_rows if transform is None else Engine.pair_rows
        return max(50, int(ask(self.slowest, n_features, scale) / len(self.members) ** 0.5))


@dataclass(frozen=True, eq=False)
class _MeanShap:
    members: Sequence[Explainer]

    @property
    def base(self) -> Floats:
        return np.mean([member.base for member in self.members], axis=0)

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        for run in table.runs(max(1, PIECE_CELLS // (len(table.names) * len(self.base)))):
            sums: list[Any] = [None] * len(ShapValues._fields)
            for member in self.members:
                for k, array in enumerate(ShapValues.joined(member(run))):
                    if array is not None:
                        share = array / len(self.members)
                        sums[k] = share if sums[k] is None else sums[k] + share
            yield ShapValues(*sums)
