"""Tables that are data frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.table.base import Table, bare, gather

_COPIED_CELLS = 1 << 23


class PandasTable(Table):
    """pandas takes microseconds a column, so a frame of one plain type is moved as one array."""

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.native.dtypes.tolist()

    @cached_property
    def _block(self) -> Array | None:
        """(columns, rows), unless the frame is large, since this may copy it."""
        first = self._dtypes[0]
        if not isinstance(first, np.dtype) or first.kind not in "fiub":
            return None
        if any(dtype != first for dtype in self._dtypes):
            return None
        return self.native.to_numpy().T if self.native.size <= _COPIED_CELLS else None

    @cached_property
    def _arrays(self) -> list[Any]:
        if self._block is not None:
            return list(self._block)
        return [bare(column.array) for _, column in self.native.items()]

    def column(self, j: int) -> pd.Series:
        array = self._arrays[j]
        array = array.to_dense() if isinstance(array, pd.arrays.SparseArray) else array
        return pd.Series(array, dtype=array.dtype, name=self.names[j], copy=False)

    def values(self, j: int) -> Array:
        return array if isinstance(array := self._arrays[j], np.ndarray) else super().values(j)

    def array(self, j: int) -> Any:
        return self._arrays[j]

    def holding(self, columns: Sequence[Any]) -> Table:
        return PandasTable(frame_of(columns, self.native.columns), self.names)

    def dtype(self, j: int) -> Any:
        return self._dtypes[j]

    def copy(self, deep: bool) -> Table:
        frame = self.native.copy(deep)
        for j, dtype in enumerate(() if deep else self._dtypes):
            if not isinstance(dtype, np.dtype):  # codes are small, and Arrow copies for free
                frame.isetitem(j, frame.iloc[:, j].array.copy())
        return type(self)(frame, self.names)

    def shared_arrays(self) -> dict[str, Array]:
        columns = zip(self.names, (column for _, column in self.native.items()), strict=True)
        return {name: c.to_numpy() for name, c in columns if isinstance(c.dtype, np.dtype)}

    def _select(self, columns: list[int]) -> Any:
        return self.native.iloc[:, columns]

    def _append(self, names: Sequence[str], values: Floats) -> Any:
        own = self.native.set_axis(self.names, axis=1)  # scikit-learn refuses names partly text
        return pd.concat([own, pd.DataFrame(values, own.index, names)], axis=1)

    def _take(self, rows: Ints, swaps: Mapping[int, Ints]) -> Any:
        if self._block is not None:
            return self._frame(gather(self._block.T, rows, swaps))
        if not swaps:
            return self.native.take(rows).set_axis(pd.RangeIndex(len(rows)))
        return self._build([array.take(swaps.get(j, rows)) for j, array in enumerate(self._arrays)])

    def _stack(self, other: Any) -> Any:
        return pd.concat([self.native, other], ignore_index=True)

    def _assign(self, columns: Mapping[int, Any]) -> Any:
        arrays = [columns.get(j, array) for j, array in enumerate(self._arrays)]
        return self._build(arrays) if self._block is None else self._frame(np.array(arrays).T)

    def _frame(self, cells: Array) -> pd.DataFrame:
        return pd.DataFrame(cells, columns=self.native.columns, copy=False)

    def _build(self, arrays: list[Any]) -> pd.DataFrame:
        return frame_of(arrays, self.native.columns)


def frame_of(arrays: Sequence[Any], labels: Any) -> pd.DataFrame:
    # Left to itself, pandas would turn a column of objects into its own string type.
    kept = (pd.Series(a, dtype=object) if a.dtype == np.object_ else a for a in arrays)
    return pd.DataFrame(dict(enumerate(kept)), copy=False).set_axis(labels, axis=1)


class TextTable(PandasTable):
    """Texts that came as a Series or a list, and that the model gets as a Series."""


class NarwhalsTable(Table):
    """Polars, Arrow and any other eager frame that narwhals knows."""

    @property
    def _frame(self) -> Any:
        return nw.from_native(self.native, eager_only=True)

    def column(self, j: int) -> pd.Series:
        return self._frame[self.names[j]].to_pandas()

    def dtype(self, j: int) -> Any:
        column = self._frame[self.names[j]]  # gaps and levels bear on the type that pandas gives it
        short = column.dtype.is_numeric() and not column.null_count()
        return (column[:1] if short else column).to_pandas().dtype

    def copy(self, deep: bool) -> Table:
        return NarwhalsTable(
            self._frame.clone().to_native(), self.names
        )  # their columns never change

    def _select(self, columns: list[int]) -> Any:
        return self._frame[:, columns].to_native()

    def _append(self, names: Sequence[str], values: Floats) -> Any:
        frame, added = self._frame, dict(zip(names, values.T, strict=True))
        more = nw.from_dict(added, backend=frame.implementation)
        return frame.with_columns(more.iter_columns()).to_native()

    def _take(self, rows: Ints, swaps: Mapping[int, Ints]) -> Any:
        frame = self._frame
        return (
            frame[rows]
            .with_columns(frame[self.names[j]][donors] for j, donors in swaps.items())
            .to_native()
        )

    def _stack(self, other: Any) -> Any:
        return nw.concat([self._frame, nw.from_native(other, eager_only=True)]).to_native()

    def _assign(self, columns: Mapping[int, Any]) -> Any:
        import pyarrow as pa

        frame = self._frame
        arrays = {self.names[j]: pa.array(pd.Series(column)) for j, column in columns.items()}
        new = nw.from_arrow(pa.table(arrays), backend=frame.implementation)
        return frame.with_columns(new.iter_columns()).to_native().cast(self.native.schema)
