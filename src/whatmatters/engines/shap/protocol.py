"""What is asked of an engine for SHAP values, and what comes back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import DenseTable, Table


class EncodedRows(DenseTable):
    """Rows as `TreeModel.encode` leaves them, under the features' names. Only for path values."""


@dataclass(frozen=True, eq=False)
class ShapRequest:
    background: Table | None  # None follows the trees' own paths
    scale: str
    pairs: bool
    n_repeats: int  # passes over the background, if values must be sampled
    n_rows: int  # that will be explained in all
    seed: int
    # For each column, the first of its group. A group becomes known at once, and its value is the
    # sum of its columns' values, however an explainer shares it among them.
    leaders: Ints | None = None


class ShapValues(NamedTuple):
    """Values, interaction values and standard errors. Rows are the first axis, outputs last."""

    values: Floats
    pairs: Floats | None = None
    errors: Floats | None = None

    @classmethod
    def with_pairs(cls, values: Floats, indices: Floats) -> ShapValues:
        """Give each of two features half their interaction index, and the rest to the diagonal."""
        diagonal = np.einsum("ijjk->ijk", indices)
        indices *= 0.5
        diagonal[:] = 0
        diagonal[:] = values - np.einsum("ijlk->ijk", indices)
        return cls(values, indices)

    @classmethod
    def joined(cls, blocks: Iterable[ShapValues], axis: int = 0) -> ShapValues:
        """Blocks end to end: along the rows, or with `axis` -1, along the outputs."""
        fields = zip(*blocks, strict=True)
        arrays: list[Any] = [None if a[0] is None else np.concatenate(a, axis) for a in fields]
        return cls(*arrays)

    def shared_out(self, shares: Floats) -> ShapValues:
        """From players to columns, given each player's `shares` (players, columns)."""
        values, errors = (
            None if a is None else np.tensordot(a, shares, (1, 0)).swapaxes(1, 2)
            for a in (self.values, self.errors)
        )
        pairs = self.pairs
        if pairs is not None:
            pairs = np.einsum("ijkl,ja,kb->iabl", pairs, shares, shares, optimize=True)
        return ShapValues(values, pairs, errors)  # type: ignore[arg-type]

    def with_room(self, n_rows: int) -> ShapValues:
        """Zeros like these arrays, for so many rows."""
        arrays: list[Any] = [a if a is None else np.zeros((n_rows, *a.shape[1:])) for a in self]
        return ShapValues(*arrays)

    def store(self, rows: slice, block: ShapValues) -> None:
        for whole, part in zip(self, block, strict=True):
            if whole is not None:
                whole[rows] = part


class Explainer(Protocol):
    @property
    def base(self) -> Floats:
        """The prediction with no feature known, (outputs,)."""

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        """Values for consecutive runs of the rows."""
