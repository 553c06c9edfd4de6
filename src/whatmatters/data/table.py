"""The user's rows, kept in the kind of object and the dtypes that the model expects."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Array, Floats, Ints, from_tensor

_COPIED_CELLS = 1 << 23

MAX_FEATURES = 100_000


class Table(ABC):
    """Rows that are never changed; every operation makes a new table."""

    def __init__(self, native: Any, names: tuple[str, ...], offset: Floats | None = None) -> None:
        self.native = native
        self.names = names
        self.offset = offset  # (rows,) no column, so it stays with its row in every swap
        self._shuffles: dict[int, tuple[Ints, Table]] = {}

    def __len__(self) -> int:
        return int(self.native.shape[0])

    @abstractmethod
    def column(self, j: int) -> pd.Series:
        """One column to read, under a fresh index."""

    def values(self, j: int) -> Array:
        """One column to read, as a NumPy array."""
        return self.column(j).to_numpy()

    def array(self, j: int) -> Any:
        """One column to read, as a NumPy array or, where its type needs that, as one of pandas'."""
        return bare(self.column(j).array)

    def with_offset(self, offset: Floats | None) -> Table:
        return self if offset is self.offset else type(self)(self.native, self.names, offset)

    def take(self, rows: Ints, swaps: Mapping[int, Ints] | None = None) -> Table:
        """The given rows; column j comes from the rows `swaps[j]` instead."""
        offset = None if self.offset is None else self.offset[rows]
        return type(self)(self._take(rows, swaps or {}), self.names, offset)

    def shuffled(self, seed: int) -> tuple[Ints, Table]:
        """A random order and the rows in it, which are kept."""
        if seed not in self._shuffles:
            order = np.random.default_rng(seed).permutation(len(self))
            self._shuffles[seed] = order, self.take(order)
        return self._shuffles[seed]

    def runs(self, size: int) -> Iterator[Table]:
        """The rows in order, at most `size` at a time."""
        for first in range(0, len(self), size):
            rows = np.arange(first, min(first + size, len(self)))
            yield self if len(rows) == len(self) else self.take(rows)

    def stack(self, other: Table) -> Table:
        """These rows, then those of a table with the same columns."""
        offsets = [table.offset for table in (self, other) if table.offset is not None]
        offset = np.concatenate(offsets) if len(offsets) == 2 else None
        return type(self)(self._stack(other.native), self.names, offset)

    @abstractmethod
    def copy(self, deep: bool) -> Table:
        """A table that changes to the user's object do not reach, except in `shared_arrays`."""

    def shared_arrays(self) -> dict[str, Array]:
        """The memory that a shallow copy shares with the user's object, by column if it can be."""
        return {}

    def with_only(self, columns: list[int]) -> Table:
        return type(self)(self._select(columns), tuple(self.names[j] for j in columns), self.offset)

    def with_more(self, names: Sequence[str], values: Floats) -> Table:
        """These columns, then those of `values`."""
        return type(self)(self._append(names, values), (*self.names, *names), self.offset)

    def points(self, values: Mapping[int, Sequence[Any] | Any]) -> Table:
        """A table like this one whose column j holds `values[j]`.

        It is as long as the longest of them, and shorter ones repeat their last value. The
        other columns go round this table's rows, and every row has the mean offset.
        """
        length = max(map(len, values.values()))
        columns = {}
        for j, given in values.items():
            column = _cast(given, self.dtype(j), self.names[j])
            columns[j] = column.take(np.minimum(np.arange(length), len(column) - 1))
        offset = None if self.offset is None else np.full(length, self.offset.mean())
        native = self.take(np.arange(length) % len(self))._assign(columns)
        return type(self)(native, self.names, offset)

    def holding(self, columns: Sequence[Any]) -> Table:
        """A table of this kind with these arrays, which have its types, for its columns."""
        rows = self.take(np.zeros(len(columns[0]), int))
        return type(self)(rows._assign(dict(enumerate(columns))), self.names)

    def dtype(self, j: int) -> Any:
        """A column's type, as NumPy or pandas has it."""
        return self.native.dtype

    def _select(self, columns: list[int]) -> Any:
        return self.native[:, columns]

    @abstractmethod
    def _append(self, names: Sequence[str], values: Floats) -> Any: ...

    @abstractmethod
    def _take(self, rows: Ints, swaps: Mapping[int, Ints]) -> Any: ...

    @abstractmethod
    def _stack(self, other: Any) -> Any: ...

    @abstractmethod
    def _assign(self, columns: Mapping[int, Any]) -> Any: ...


def _cast(values: Any, dtype: Any, name: str) -> Any:
    """An array of `dtype`, or an error if that would turn the values into others."""
    if isinstance(values, np.ndarray) and values.dtype == dtype:
        return values
    given = pd.Series(values, dtype=object if dtype == np.object_ else None).reset_index(drop=True)
    try:
        if (
            isinstance(dtype, pd.CategoricalDtype)
            and not given.dropna().isin(dtype.categories).all()
        ):
            raise ValueError("unknown level")
        cast = given.astype(dtype)
        if dtype.kind in "iub" and not (cast[given.notna()] == given.dropna()).all():
            raise ValueError("not whole")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name!r} has the type {dtype}, which cannot hold all of {given.tolist()[:8]}. "
            "Give values of that type, or convert the column first."
        ) from error
    return bare(cast.array)


def bare(array: Any) -> Any:
    """A NumPy array in place of pandas' wrapper of one."""
    return np.asarray(array) if type(array) is pd.arrays.NumpyExtensionArray else array


def _gather(cells: Array, rows: Ints, swaps: Mapping[int, Ints]) -> Array:
    if cells.flags.f_contiguous:
        taken = cells.T.take(rows, axis=1).T
    else:  # take would first copy all of an array with gaps between its rows
        taken = cells.take(rows, axis=0) if cells.flags.c_contiguous else cells[rows]
    for j, donors in swaps.items():
        taken[:, j] = cells[:, j][donors]
    return taken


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
        return _gather(self.native, rows, swaps)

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
            return self._frame(_gather(self._block.T, rows, swaps))
        if not swaps:
            return self.native.take(rows).set_axis(pd.RangeIndex(len(rows)))
        arrays = [array.take(swaps.get(j, rows)) for j, array in enumerate(self._arrays)]
        return frame_of(arrays, self.native.columns)

    def _stack(self, other: Any) -> Any:
        return pd.concat([self.native, other], ignore_index=True)

    def _assign(self, columns: Mapping[int, Any]) -> Any:
        arrays = [columns.get(j, array) for j, array in enumerate(self._arrays)]
        if self._block is None:
            return frame_of(arrays, self.native.columns)
        return self._frame(np.array(arrays).T)

    def _frame(self, cells: Array) -> pd.DataFrame:
        return pd.DataFrame(cells, columns=self.native.columns, copy=False)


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
        return NarwhalsTable(self._frame.clone().to_native(), self.names)  # columns never change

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


def as_table(X: Any, argument: str = "X") -> Table:
    """Wrap an array, a sparse matrix or a frame, without copying it."""
    if isinstance(X, Table):
        return X
    kind: type[Table]
    if isinstance(X, pd.DataFrame):
        kind, names = PandasTable, X.columns
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        kind, names = NarwhalsTable, frame.columns
    elif (texts := _texts(X)) is not None:
        kind, X, names = TextTable, texts, texts.columns
    elif isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Collect it into memory first.")
    else:
        kind, X = (
            (SparseTable, X.tocsr())
            if sparse.issparse(X)
            else (DenseTable, np.asarray(from_tensor(X)))
        )
        if X.ndim != 2:
            raise ValueError(
                f"{argument} must be a table of rows and columns; got the shape {X.shape}. "
                "For a single feature, pass a table of one column."
            )
        names = range(X.shape[1])
    if 0 in X.shape:
        raise ValueError(f"{argument} is empty: its shape is {tuple(X.shape)}.")
    if len(names) > MAX_FEATURES:
        raise ValueError(
            f"{argument} has {len(names):,} columns, and the limit is {MAX_FEATURES:,}. "
            "Select columns first."
        )
    names = tuple(f"x{j}" for j in names) if isinstance(names, range) else tuple(map(str, names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{argument} has several columns named {repeated[0]!r}. Rename them.")
    return kind(X, names)


def _texts(X: Any) -> pd.DataFrame | None:
    """A Series, list or flat array of texts as a frame of one column."""
    if not (isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1):
        return None
    if not isinstance(next(iter(X), None), str):
        return None
    column = X if isinstance(X, pd.Series) else pd.Series(list(X), name=getattr(X, "name", None))
    return column.to_frame(column.name or "text")
