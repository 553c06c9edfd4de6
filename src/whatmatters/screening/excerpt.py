"""A bounded part of a table as plain numbers, which is all that the screening looks at."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, as_numbers, is_ordered, quantiles
from whatmatters.data.table import Table
from whatmatters.statistics.smoother import Filter, Smoother

_MAX_COLUMNS = 100
_LEADING = 12  # numeric features that a wide table's errors are taken from
_YEARS = 1500, 2200


def stretches(n_rows: int, size: int) -> Ints:
    """About `size` rows from all over a table, in runs, so that neighbours stay together."""
    if n_rows <= size:
        return np.arange(n_rows)
    return (np.linspace(0, n_rows - 100, size // 100).astype(int)[:, None] + np.arange(100)).ravel()


def coded(table: Table, j: int) -> tuple[Floats, str]:
    """A column as numbers, and its kind. Levels are numbered as they first appear."""
    dtype = table.dtype(j)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        numbers, kind = table.values(j).astype(float), "number"
    elif is_ordered(column := table.column(j)) and column.dtype != "category":
        numbers, kind = as_numbers(column), "date" if column.dtype.kind == "M" else "number"
    else:
        codes, levels = as_codes(column, sort=False)
        dates = _as_dates(levels)
        values, kind = (np.arange(len(levels)), "level") if dates is None else (dates, "date")
        numbers = np.append(values, np.nan)[codes]
    return np.where(np.isinf(numbers), np.nan, numbers), kind


def _as_dates(levels: Iterable[object]) -> Floats | None:
    """Labels such as "1970 Q1" or "Mar 1984" in seconds, if all of them are such."""
    texts = pd.Series(levels).astype(object).astype(str)
    if not texts[:3].str.fullmatch(r".{0,12}\b[12]\d{3}(\D.{0,20})?").all():
        return None
    with warnings.catch_warnings(action="ignore"):
        texts = texts.str.replace(" Q", "Q")
        dates = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True)
    return as_numbers(dates) if len(dates) and dates.notna().all() else None


def standardised(values: Floats) -> Floats:
    """Mean 0 and length 1, with 0 for missing values."""
    missing = np.isnan(values)
    values = np.where(missing, 0, values)
    values -= values.sum(axis=1, keepdims=True) / (~missing).sum(axis=1, keepdims=True).clip(1)
    values[missing] = 0
    values /= np.abs(values).max(axis=1, keepdims=True).clip(1e-300)
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300)


def is_evenly_spaced(values: Floats, share: float = 0.8) -> bool:
    """Whether distinct, rising values mostly go in equal steps, as counters and years do."""
    steps = np.diff(values)
    return len(steps) > 1 and bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.2) > share)


def tells_time(values: Floats) -> bool:
    """Whether distinct, rising numbers are years, or parts of years."""
    are_years = is_evenly_spaced(values) and _YEARS[0] <= values[0] and values[-1] <= _YEARS[1]
    return are_years and bool(np.median(np.diff(values)) <= 1)


class Excerpt:
    """Some rows as numbers. The table's first `n_features` columns are features; the rest label."""

    def __init__(self, table: Table, n_features: int, y: Floats, is_classifier: bool) -> None:
        self.table, self.whole_y, self.is_classifier = table, y, is_classifier
        # Enough to include several pairs of rows from one unit, however small the units are.
        self.rows = stretches(len(table), max(3000, int(30 * len(table) ** 0.5)))
        some = table if len(self.rows) == len(table) else table.take(self.rows)
        step = -(-n_features // _MAX_COLUMNS)
        self.columns = [*range(0, n_features, step), *range(n_features, len(table.names))]
        self.names = [table.names[j] for j in self.columns]
        self.features = list(range(-(-n_features // step)))
        columns = [coded(some, j) for j in self.columns]
        self.numbers = np.array([numbers for numbers, _ in columns])
        self.kinds = [kind for _, kind in columns]
        self.y = y[self.rows]

    def scrambled(self) -> Excerpt:
        """The rows in a pseudo-random order that neither their order nor any unit affects."""
        other, numbers = copy(self), self.numbers.copy()
        levels = [k for k, kind in enumerate(self.kinds) if kind == "level"]
        for k in levels:  # a level's code depends on the order of the rows, but its count does not
            codes = np.nan_to_num(numbers[k] + 1).astype(np.intp)
            numbers[k] = np.bincount(codes)[codes]
        sums = standardised(numbers).sum(axis=0) + np.abs(standardised(self.truth)[0])
        order = np.argsort(sums * len(sums) % 1)
        other.rows, other.numbers, other.y = self.rows[order], self.numbers[:, order], self.y[order]
        other.truth = self.truth[:, order]
        for k in levels:
            codes = pd.factorize(other.numbers[k])[0]
            other.numbers[k] = np.where(codes < 0, np.nan, codes)
        other.sorted = np.sort(other.numbers, axis=1) if levels else self.sorted
        return other

    def whole(self, k: int) -> Floats:
        """A column on all the rows."""
        return coded(self.table, self.columns[k])[0]

    @cached_property
    def sorted(self) -> Floats:
        return np.sort(self.numbers, axis=1)

    @cached_property
    def n_values(self) -> Ints:
        return 1 + np.count_nonzero(self.sorted[:, 1:] > self.sorted[:, :-1], axis=1)

    def values(self, k: int) -> Floats:
        """A column's distinct values, rising."""
        column = self.sorted[k]
        return column[np.append(column[0] == column[0], column[1:] > column[:-1])]

    def is_time(self, k: int) -> bool:
        might_be_years = self.kinds[k] == "number" and self.sorted[k, 0] >= _YEARS[0]
        return self.kinds[k] == "date" or (might_be_years and tells_time(self.values(k)))

    @cached_property
    def truth(self) -> Floats:
        """(1, rows), without long tails: the commonest class's indicator, or the clipped target."""
        if self.is_classifier:
            return 1.0 * (self.y == np.bincount(self.y.astype(np.intp)).argmax())[None]
        y = self.y.clip(*np.quantile(self.y, [0.01, 0.99]))
        y = (y - y.mean()) / (np.ptp(y) or 1)
        squares = y * y
        is_long = np.mean(squares * squares) > 6 * squares.mean() ** 2  # twice a normal's kurtosis
        return (quantiles(np.unique_inverse(y)[1]) if is_long else y)[None]

    def leading(self, features: Iterable[int]) -> list[int]:
        """Those features or, if many, the categories and the numbers most correlated with y."""
        if len(features := list(features)) <= _LEADING:
            return features
        tells = np.abs(standardised(self.numbers[features]) @ standardised(self.truth)[0])
        tells = np.where([self.kinds[k] == "level" for k in features], 1, tells)
        return [
            k for k, own in zip(features, tells, strict=True) if own >= np.sort(tells)[-_LEADING]
        ]

    def errors(
        self, features: Iterable[int], rows: Ints, of: Floats, whiten: Filter | None = None
    ) -> Floats:
        """The residuals of `of` from an additive model of the features, on some rows."""
        features = list(features)
        nominal = [i for i, k in enumerate(features) if self.kinds[k] == "level"]
        fit = Smoother(self.numbers[features][:, rows], nominal, of[:, rows], whiten=whiten)
        return of[:, rows] - fit.fitted
