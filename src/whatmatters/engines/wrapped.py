"""An engine that stands between the methods and another engine, of any kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine, Transform
from whatmatters.engines.shap.protocol import Explainer, ShapValues
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel


class WrappedEngine(Engine):
    def __init__(self, inner: Engine, predictor: Predictor) -> None:
        super().__init__(predictor, inner.reason, inner.n_threads)
        self.inner, self.name, self.calls_model = inner, inner.name, inner.calls_model
        self.why_no_trees = inner.why_no_trees
        self.takes_pieces_together = inner.takes_pieces_together

    @property
    def trees(self) -> TreeModel | None:
        return self.inner.trees

    def prepared(self, table: Table) -> Any:
        return self.inner.prepared(table)

    def has_paths(self, scale: str) -> bool:
        return self.inner.has_paths(scale)

    def affordable_rows(self, n_rows: int) -> int:
        return self.inner.affordable_rows(n_rows)

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        return self.inner.pair_rows(n_features, scale, transform)


@dataclass(frozen=True, eq=False)
class WrappedShap:
    """Another explainer's values, for other rows or on another scale."""

    inner: Explainer
    base: Floats
    rows: Callable[[Table], Table] | None = None
    change: Callable[[ShapValues], ShapValues] | None = None

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        blocks = self.inner(table if self.rows is None else self.rows(table))
        return blocks if self.change is None else map(self.change, blocks)


def total_weight(table: Table, weight: Floats | None) -> float:
    return len(table) if weight is None else float(weight.sum())
