"""Tables that are NumPy arrays or sparse matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.table.base import Table, gather


class DenseTable(Table):
    def column(self, j: int) -> pd.Series:
        column = pd.Series(
            self.native[:, j],
            dtype=object if self.native.dtype.kind in "OU" else None,
            name=self.names[j],
        )
        inferred = column.infer_objects()  # numbers among objects are numbers; text stays as it is
        return column if inferred.dtype.kind == "O" else inferred

    def values(self, j: int) -> Array:
        return super().values(j) if self.native.dtype == object else self.native[:, j]

    def copy(self, deep: bool) -> Table:
        return DenseTable(self.native.copy("K") if deep else self.native.view(), self.names)

    def shared_arrays(self) -> dict[str, Array]:
        return dict(zip(self.names, self.native.T, strict=True))

    def _append(self, names: Sequence[str], values: Floats) -> Any:
        X = self.native
        return np.hstack([X.astype(object) if X.dtype.kind == "U" else X, values])

    def _take(self, rows: Ints, swaps: Mapping[int, Ints]) -> Any:
        return gather(self.native, rows, swaps)

    def _stack(self, other: Any) -> Any:
        return np.concatenate([self.native, other])

    def _assign(self, columns: Mapping[int, Any]) -> Any:
        for j, column in columns.items():
            self.native[:, j] = column
        return self.native


class SparseTable(Table):
    """CSR. Stored zeros stay stored, since XGBoost reads only the others as missing."""

    def column(self, j: int) -> pd.Series:
        return pd.Series(self.native[:, [j]].toarray().ravel(), name=self.names[j])

    def copy(self, deep: bool) -> Table:
        return SparseTable(type(self.native)(self.native, copy=deep), self.names)

    def shared_arrays(self) -> dict[str, Array]:
        return {part: getattr(self.native, part) for part in ("data", "indices", "indptr")}

    def _append(self, names: Sequence[str], values: Floats) -> Any:
        return sparse.hstack([self.native, sparse.csr_matrix(values)], format="csr")

    def _take(self, rows: Ints, swaps: Mapping[int, Ints]) -> Any:
        taken = self.native[rows]
        if not swaps:
            return taken
        by_column = self.native[:, list(swaps)].tocsc()
        columns = [by_column[:, [i]].tocsr()[donors] for i, donors in enumerate(swaps.values())]
        return self._replace(taken, list(swaps), sparse.hstack(columns, format="csr"))

    def _stack(self, other: Any) -> Any:
        return type(self.native)(sparse.vstack([self.native, other], format="csr"))

    def _assign(self, columns: Mapping[int, Any]) -> Any:
        block = type(self.native)(np.column_stack(list(columns.values())))
        return self._replace(self.native, list(columns), block)

    def _replace(self, matrix: Any, columns: list[int], block: Any) -> Any:
        order = np.arange(matrix.shape[1])
        order[columns] = matrix.shape[1] + np.arange(len(columns))
        return type(matrix)(sparse.hstack([matrix, block], format="csr")[:, order].sorted_indices())
