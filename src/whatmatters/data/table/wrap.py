"""Choosing the kind of table for what the user gave."""

from __future__ import annotations

from collections import Counter
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import from_tensor
from whatmatters.data.table.base import Table
from whatmatters.data.table.frames import NarwhalsTable, PandasTable, TextTable
from whatmatters.data.table.matrices import DenseTable, SparseTable

MAX_FEATURES = 100_000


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
