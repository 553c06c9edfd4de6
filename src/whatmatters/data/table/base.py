"""What every kind of table can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats, Ints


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


def gather(cells: Array, rows: Ints, swaps: Mapping[int, Ints]) -> Array:
    if cells.flags.f_contiguous:
        taken = cells.T.take(rows, axis=1).T
    else:  # take would first copy all of an array with gaps between its rows
        taken = cells.take(rows, axis=0) if cells.flags.c_contiguous else cells[rows]
    for j, donors in swaps.items():
        taken[:, j] = cells[:, j][donors]
    return taken
