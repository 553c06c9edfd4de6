"""A column of any type as numbers or as codes."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints

Kind = Literal["number", "date", "level"]

_OBJECTS: dict[str, Kind] = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "date"),
}


def is_number(column: Any) -> bool:
    """Whether its type is one of numbers; a flag's is not."""
    return column.dtype.kind in "iuf"


def is_time(column: Any) -> bool:
    """Whether its type is one of dates or durations."""
    return column.dtype.kind in "mM"


def is_ordered(column: Any) -> bool:
    return column.dtype.kind in "biufmM" or bool(getattr(column.dtype, "ordered", False))


def kind_of(column: pd.Series) -> Kind:
    """By its values, where it holds objects. A duration is a number."""
    if column.dtype.kind in "iufmM":
        return "date" if column.dtype.kind == "M" else "number"
    return _OBJECTS.get(pd.api.types.infer_dtype(column), "level")


def as_codes(column: Any, sort: bool = True) -> tuple[Ints, Any]:
    """Each row's position among the distinct values, -1 where it is missing; and those values.

    Cells that cannot be compared, such as lists, each count as a value of their own.
    """
    try:
        return pd.factorize(column, sort=sort)
    except TypeError:
        return np.arange(len(column)), column


def as_numbers(values: Any, kind: Kind | None = None) -> Floats:
    """Floats in the values' order, NaN where they are missing: seconds for times, else codes."""
    if isinstance(values.dtype, np.dtype) and is_number(values):
        return np.asarray(values, float)
    column = pd.Series(values)
    kind = kind or kind_of(column)
    if kind == "level":
        codes = as_codes(column)[0]
        return np.where(codes < 0, np.nan, codes)
    if kind == "date":
        column = pd.to_datetime(column, utc=True).dt.tz_localize(None) - np.datetime64(0, "s")
    if is_time(column):
        column = column.dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan)


def common_codes(column: pd.Series, most: int = 32, rare: int = 3) -> Ints:
    """Ranks where values have an order. Otherwise the commonest levels, with -1 for the rest."""
    codes = as_codes(column, sort=is_ordered(column))[0]
    if is_ordered(column):
        return codes
    counts = np.bincount(codes + 1)[1:]
    common = np.argsort(-counts, kind="stable")[: min(most, (counts >= rare).sum())]
    renamed = np.full(len(counts) + 1, -1)
    renamed[common] = np.arange(len(common))
    # A sliver of the rows, such as the busiest few of many customers, does not speak for the rest.
    return np.where(counts[common].sum() < 0.15 * counts.sum(), -1, renamed[codes])


def ranks_of(numbers: Floats) -> Ints:
    """Each value's place among the distinct ones. Missing values share the last."""
    return np.unique(numbers, return_inverse=True)[1]


def quantiles(codes: Ints) -> Floats:
    """Mid-ranks between 0 and 1; a missing value gets 0.5, their mean."""
    counts = np.bincount(codes + 1)[1:]
    return np.append((counts.cumsum() - counts / 2) / max(1, int(counts.sum())), 0.5)[codes]


def share_digits(low: int, high: int) -> bool:
    """Whether whole numbers are so long, and so close, that floats would lose their differences."""
    return max(abs(int(low)), abs(int(high))) > max(2**53, 2**20 * (int(high) - int(low)))
