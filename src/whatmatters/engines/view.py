"""How the methods see a model, where that is not as the model sees itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from whatmatters.data.dummies import Dummies
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.flipped import FlippedEngine
from whatmatters.engines.folded import FoldedEngine
from whatmatters.engines.offset import OffsetEngine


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
            inner = FlippedEngine(inner)
        return inner if self.dummies is None else FoldedEngine(inner, self.dummies, features)
