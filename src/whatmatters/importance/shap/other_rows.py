"""Rows that the user gives after X, brought into the form in which the engine takes X."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.table import (
    Table,
    TextTable,
    as_table,
)
from whatmatters.screening.other_rows import conform
from whatmatters.source import Source


def as_rows(rows: Any, like: Table) -> Any:
    """A table of one row from a Series, a dict or a flat array; anything else as it is."""
    if isinstance(like, TextTable) and not isinstance(rows, Mapping) and np.ndim(rows) < 2:
        return pd.Series(rows).to_frame(like.names[0])
    if isinstance(rows, pd.Series):
        label = 0 if rows.name is None else rows.name
        if isinstance(rows.index, pd.RangeIndex) and "0" not in like.names:
            return np.array([rows.tolist()], rows.dtype if rows.dtype.kind != "O" else object)
        return pd.DataFrame([rows.tolist()], pd.Index([label]), rows.index)
    if isinstance(rows, Mapping):
        return pd.DataFrame(rows if any(map(np.ndim, rows.values())) else [rows])
    if isinstance(rows, list | tuple) and rows:
        if isinstance(rows[0], Mapping):
            return pd.DataFrame(rows)
        cells = np.array(rows)  # which would turn the numbers beside any text into text
        rows = np.array(rows, object) if cells.dtype.kind == "U" else cells
    if isinstance(rows, np.ndarray) and rows.ndim == 1:
        return rows[:, None] if len(like.names) == 1 else rows[None]
    return rows


def as_features(source: Source, rows: Any, argument: str) -> Table:
    """Other rows that the user gives with X's columns, as the engine takes them."""
    given, dummies = as_table(rows, argument), source.dummies
    if dummies is not None and not {one.name for one in dummies.sets} <= set(given.names):
        if not hasattr(given.native, "columns") and len(given.names) == len(dummies.like.names):
            given = type(given)(given.native, dummies.like.names)
        if lacking := [name for name in dummies.owners if name not in given.names]:
            raise ValueError(f"{argument} has no column {lacking[0]!r}. It needs all of X's.")
        given = dummies.fold(given, argument)
    return conform(given, source.data.like, argument, source.origin.is_surrogate)
