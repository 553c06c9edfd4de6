"""From a few new rows straight to the trees' inputs, since pandas would take longer than the trees.

Whatever is in doubt gives None, and takes the usual way with its checks and messages.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats
from whatmatters.data.dummies import Dummies
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import DenseTable, PandasTable, Table, as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.view import FoldedEngine
from whatmatters.models.trees import TreeModel
from whatmatters.screening.other_rows import conform

_ROWS = 64
_MODERATE = 1e38  # so that it fits in float32


def quick_rows(engine: Engine, like: Table) -> QuickRows | None:
    """None unless the trees read the model's own columns, and those are numbers or categories."""
    dummies = None
    if isinstance(engine, FoldedEngine):
        dummies, like, engine = engine.dummies, engine.dummies.like, engine.inner
    model = engine.trees
    if not (model and model.from_numbers and isinstance(like, PandasTable | DenseTable)):
        return None
    kinds = "biuf" if isinstance(like, PandasTable) else "f"  # LightGBM rounds an array of integers
    for dtype in map(like.dtype, range(len(like.names))):
        if isinstance(dtype, pd.CategoricalDtype):
            if len(dtype.categories) * len(like.names) > PIECE_CELLS:
                return None
        elif not (isinstance(dtype, np.dtype) and dtype.kind in kinds):
            return None
    return QuickRows(model, like.take(np.zeros(1, int)), dummies)


class QuickRows:
    def __init__(self, model: TreeModel, like: Table, dummies: Dummies | None) -> None:
        assert model.from_numbers is not None
        self.encode, self.names = model.from_numbers, like.names
        self.columns = getattr(like.native, "columns", None)
        self.takes_missing = False
        with suppress(ValueError):
            blank = as_table(np.full((1, len(like.names)), np.nan))
            self.takes_missing = model.encode(conform(blank, like, "rows").native) is not None
        dtypes = enumerate(map(like.dtype, range(len(like.names))))
        levels = {j: d.categories for j, d in dtypes if isinstance(d, pd.CategoricalDtype)}
        self.codes = {j: {level: k for k, level in enumerate(own)} for j, own in levels.items()}
        self.numeric = [j for j in range(len(like.names)) if j not in levels]
        self.coded = np.flatnonzero(np.isin(model.source, list(levels)))  # inputs, by their levels
        self.owners = model.source[self.coded]
        if levels:
            self.by_level = model.encode(like.points(levels).native)
        self.sets = None if dummies is None else _memberships(dummies)

    def __call__(self, rows: Any) -> tuple[Array, Floats] | None:
        """A copy of the rows' cells, and the trees' inputs."""
        try:
            if (cells := self._cells(rows)) is None:
                return None
            cells = cells.copy()
            numbers, codes = self._coded(cells) if self.codes else (cells.astype(float), None)
        except (KeyError, TypeError, ValueError):
            return None
        size = np.vdot(numbers, numbers) ** 0.5
        if size != size and self.takes_missing:
            size = np.fmax.reduce(np.abs(numbers), axis=None, initial=0)
        if not size < _MODERATE or (self.sets is not None and not self._are_dummies(numbers)):
            return None
        inputs = self.encode(numbers)
        if codes is not None:
            inputs[:, self.coded] = self.by_level[codes[:, self.owners], self.coded]
        return cells, inputs

    def _cells(self, rows: Any) -> Array | None:
        if type(rows) is pd.DataFrame:
            columns = rows.columns
            if not (columns.is_(self.columns) or columns.equals(self.columns)):
                return None
            rows = rows.to_numpy()
        elif type(rows) is dict:
            rows = np.array([[rows[name] for name in self.names]], object)
        if type(rows) is not np.ndarray or rows.shape[1:] != (len(self.names),):
            return None
        return rows if rows.dtype.kind in "biufO" and 0 < len(rows) <= _ROWS else None

    def _coded(self, cells: Array) -> tuple[Floats, Array]:
        numbers, codes = np.zeros(cells.shape), np.zeros(cells.shape, int)
        numbers[:, self.numeric] = cells[:, self.numeric]
        for j, own in self.codes.items():
            codes[:, j] = [own[level] for level in cells[:, j]]
        return numbers, codes

    def _are_dummies(self, numbers: Floats) -> bool:
        assert self.sets is not None
        columns, members = self.sets
        flags = numbers[:, columns]
        return bool((flags == (flags > 0)).all() and (flags @ members).max() <= 1)


def _memberships(dummies: Dummies) -> tuple[Array, Floats]:
    """The dummy columns, and which set each is in."""
    columns = [dummies.like.names.index(name) for one in dummies.sets for name in one.members]
    sizes = [len(one.members) for one in dummies.sets]
    return np.array(columns), np.eye(len(sizes)).repeat(sizes, axis=0)
