"""Rows that the user gives beside X: brought into its form, and compared with it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import select
from whatmatters.arrays import Bools
from whatmatters.data.columns import common_codes, is_ordered
from whatmatters.data.dummies import Dummies
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import (
    DenseTable,
    PandasTable,
    Table,
    TextTable,
    as_table,
    bare,
    frame_of,
)
from whatmatters.engines.base import Engine
from whatmatters.screening.columns import typed

_MOVED = 0.25  # of a column's values
_RELIED = 0.1  # of the predictions' variance
_ROWS, _CHECKED = 1000, 32
_CHANCE = 2  # standard errors


def conform(given: Table, like: Table, argument: str, is_raw: bool = False) -> Table:
    """The rows in X's kind of table, with its columns and their categories.

    `is_raw` says that X's columns were typed from a table's cells, as these must then be.
    """
    columns = _match(given, like, argument)
    is_alike = type(given.native) is type(like.native) and columns == list(range(len(given.names)))
    if isinstance(like, PandasTable):
        arrays = [_fitted(given, k, like, j, argument, is_raw) for j, k in enumerate(columns)]
        return PandasTable(frame_of(arrays, like.native.columns), like.names)
    if is_alike and getattr(given.native, "schema", 0) == getattr(like.native, "schema", 0):
        return type(like)(given.native, like.names)
    if isinstance(like, DenseTable) and like.native.dtype.kind in "iub":  # which hold no fractions
        cells = np.column_stack([given.values(k) for k in columns])
        if cells.dtype.kind == "f":
            return DenseTable(cells, like.names)
    return like.points({j: given.column(k) for j, k in enumerate(columns)}).with_offset(None)


def _match(given: Table, like: Table, argument: str) -> list[int]:
    """Where each of X's columns is: by name where both have names, and else by position."""
    if given.names == like.names:
        return select(None, given.names)
    if hasattr(given.native, "columns"):
        own = as_table(like.native).names  # which `feature_names` may have replaced
        is_named = hasattr(like.native, "columns") or own != like.names
        for wanted in own, like.names:
            if set(wanted) <= set(given.names):
                return select(wanted, given.names)
        is_numbered = given.names == tuple(map(str, range(len(given.names))))
        if is_named and not is_numbered:
            lacking = next(name for name in like.names if name not in given.names)
            raise ValueError(f"{argument} has no column {lacking!r}. It needs all of X's.")
    if len(given.names) != len(like.names):
        raise ValueError(
            f"{argument} has {len(given.names):,} columns, but X has {len(like.names):,}."
        )
    return select(None, given.names)


def _fitted(given: Table, k: int, like: Table, j: int, argument: str, is_raw: bool) -> Any:
    """Column k in the type of X's column j. A number that this would change stays as it is."""
    dtype, array = like.dtype(j), given.array(k)
    if array.dtype == dtype and not isinstance(dtype, pd.CategoricalDtype):
        return array
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and array.dtype.kind == "f":
        return _narrowed(np.asarray(array, float), dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        if isinstance(array, pd.Categorical) and array.categories.equals(dtype.categories):
            return array
        return _as_levels(given.column(k), dtype, like.names[j], argument)
    column = typed(given.column(k)) if is_raw else given.column(k)
    try:
        if dtype.kind not in "iufb":
            return bare(column.astype(dtype).mask(column.isna()).array)
        numbers = pd.to_numeric(column).to_numpy(float, na_value=np.nan)
        if column.dtype.kind in "mM" or column.count() < given.column(k).count():
            raise ValueError("no numbers")
        return (
            _narrowed(numbers, dtype) if isinstance(dtype, np.dtype) else column.astype(dtype).array
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{like.names[j]!r} has the type {dtype} in X, which cannot hold "
            f"{given.column(k).tolist()[:8]} of {argument}. Give values of that type."
        ) from error


def _narrowed(numbers: Any, dtype: Any) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        cast = numbers.astype(dtype)
    return cast if np.array_equal(cast, numbers, equal_nan=True) else numbers


def _as_levels(column: pd.Series, dtype: Any, name: str, argument: str) -> Any:
    """With X's own codes, since some models read the codes and not the labels."""
    values = column.to_numpy(object)
    codes = dtype.categories.get_indexer(values)
    if (unknown := (codes < 0) & ~pd.isna(values)).any():
        raise ValueError(
            f"{argument} has the level {values[unknown][0]!r} in {name!r}, which cannot hold it: "
            f"its categories in X are {dtype.categories.tolist()[:8]}. Give one of those, or a "
            "missing value."
        )
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def broken_columns(engine: Engine, data: Dataset, train: Sample, seed: int) -> dict[str, float]:
    """Columns that the model relies on, with the share of their values that moved since training.

    A change of unit, a default in place of a measurement, or renamed levels look like this.
    """
    new, old = data.draw(_ROWS, seed), train.draw(_ROWS, seed)
    limit = _MOVED + _CHANCE * (1 / len(new) + 1 / len(old)) ** 0.5
    shares = np.array([_share_moved(new.column(j), old.column(j)) for j in range(len(new.names))])
    moved = [j for j in np.argsort(-shares, kind="stable")[:_CHECKED].tolist() if shares[j] > limit]
    if not moved:
        return {}
    relied = _relied_on(engine, new.table, old.table, moved, seed)
    return {data.names[j]: shares[j] for j in compress(moved, relied)}


def _relied_on(engine: Engine, rows: Table, given: Table, columns: list[int], seed: int) -> Bools:
    """Whether the predictions would be much different if each column were as in training."""
    try:
        donors = conform(given, rows, "train")
    except ValueError:  # even a column's type or categories have changed
        return np.ones(len(columns), bool)
    index = np.random.default_rng(seed).integers(len(donors), size=(1, len(rows), 1))
    after = engine.swapped(rows, donors, index, [[j] for j in columns], "response")[..., 0]
    change = np.square(after - engine.predict(rows, "response")[:, None]).mean(axis=2)
    return change.sum(axis=0) > _RELIED * engine.predict(given, "response").var(axis=1).sum()


def _share_moved(column: pd.Series, train: pd.Series) -> float:
    """By how much the shares of rows in some range differ at most (Kuiper's distance)."""
    both = pd.concat([train, column], ignore_index=True)
    # Rare levels count as one, since texts and names are new in any new rows.
    codes = np.where(both.isna(), 0, common_codes(both) + 2)
    parts = np.split(codes, [len(train)])
    gap = np.subtract(*(np.bincount(part, None, codes.max() + 1) / len(part) for part in parts))
    return float(np.ptp(gap.cumsum()) if is_ordered(both) else gap.clip(0).sum())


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


def as_features(
    rows: Any, like: Table, dummies: Dummies | None, argument: str, is_raw: bool
) -> Table:
    """`conform`, for rows that may still have their dummy columns."""
    given = as_table(rows, argument)
    if dummies is not None and not {one.name for one in dummies.sets} <= set(given.names):
        if not hasattr(given.native, "columns") and len(given.names) == len(dummies.like.names):
            given = type(given)(given.native, dummies.like.names)
        if lacking := [name for name in dummies.owners if name not in given.names]:
            raise ValueError(f"{argument} has no column {lacking[0]!r}. It needs all of X's.")
        given = dummies.fold(given, argument)
    return conform(given, like, argument, is_raw)
