"""The rows that the searches look at, and what a search gives."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, as_numbers, is_ordered, quantiles
from whatmatters.data.table import Table
from whatmatters.dependence.noise import Noise
from whatmatters.results.findings import Finding
from whatmatters.statistics.smoother import Filter, Smoother
from whatmatters.text import option

_MAX_COLUMNS = 100
_TIME = re.compile(r"(?i)(t|time|times?tamp|date(time)?|year|quarter|month|week|day|period|step)")


@dataclass(frozen=True, eq=False)
class Dependence:
    """Clusters of rows that are nearly independent of each other."""

    cluster: Ints
    message: str
    noise: Noise | None = None
    order: Ints | None = None  # of a series' rows, in which each cluster is one run
    label: str | None = None  # the column that only names the clusters
    features: tuple[str, ...] = ()  # those that gave it away

    @property
    def finding(self) -> Finding:
        overrule = option("cluster", False, "--independent")
        advice = (
            f"If that is wrong, pass {overrule}, or name the rows' units with {option('cluster')}."
        )
        return Finding("dependent_rows", list(self.features), "medium", self.message, advice)


def names_a_time(name: str) -> bool:
    return bool(_TIME.fullmatch(name))


def spread_rows(n_rows: int) -> Ints:
    """Runs of rows from all over a table: enough that some rows of a small unit meet."""
    size = max(3000, int(30 * n_rows**0.5))
    if n_rows <= size:
        return np.arange(n_rows)
    return (np.linspace(0, n_rows - 100, size // 100).astype(int)[:, None] + np.arange(100)).ravel()


class Look:
    """Some rows as numbers. The table's first `n_features` columns are features; the rest label."""

    def __init__(self, table: Table, n_features: int, y: Floats, is_classifier: bool) -> None:
        self.table, self.whole_y, self.is_classifier = table, y, is_classifier
        self.rows = spread_rows(len(table))
        some = table if len(self.rows) == len(table) else table.take(self.rows)
        step = -(-n_features // _MAX_COLUMNS)
        self.columns = [*range(0, n_features, step), *range(n_features, len(table.names))]
        self.names = [table.names[j] for j in self.columns]
        self.features = list(range(-(-n_features // step)))
        coded = [_coded(some, j) for j in self.columns]
        self.numbers = np.array([numbers for numbers, _ in coded])
        self.numbers[np.isinf(self.numbers)] = np.nan
        self.kinds = [kind for _, kind in coded]
        self.y = y[self.rows]

    def whole(self, k: int) -> Floats:
        """A column on all the rows."""
        return _coded(self.table, self.columns[k])[0]

    def is_time(self, k: int) -> bool:
        return self.kinds[k] == "date" or names_a_time(self.names[k])

    @cached_property
    def sorted(self) -> Floats:
        return np.sort(self.numbers, axis=1)

    @cached_property
    def n_values(self) -> Ints:
        return 1 + np.count_nonzero(self.sorted[:, 1:] > self.sorted[:, :-1], axis=1)

    @cached_property
    def truth(self) -> Floats:
        """(1, rows), without long tails: the commonest class's indicator, or the clipped target."""
        if self.is_classifier:
            return 1.0 * (self.y == np.bincount(self.y.astype(np.intp)).argmax())[None]
        y = self.y.clip(*np.quantile(self.y, [0.01, 0.99]))
        y = (y - y.mean()) / (np.ptp(y) or 1)
        squares = y * y
        is_long = np.mean(squares * squares) > 6 * squares.mean() ** 2
        return (quantiles(np.unique_inverse(y)[1]) if is_long else y)[None]

    def errors(
        self, features: Iterable[int], rows: Ints, of: Floats, whiten: Filter | None = None
    ) -> Floats:
        """What a smooth curve for each of the features leaves of `of`, on some rows."""
        features = list(features)
        nominal = [i for i, k in enumerate(features) if self.kinds[k] == "level"]
        fit = Smoother(self.numbers[features][:, rows], nominal, of[:, rows], whiten=whiten)
        return of[:, rows] - fit.fitted


def _coded(table: Table, j: int) -> tuple[Floats, str]:
    """Levels are numbered as they first appear, so that sorted ones rise."""
    dtype = table.dtype(j)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return table.values(j).astype(float), "number"
    column: pd.Series = table.column(j)
    if is_ordered(column) and column.dtype != "category":
        return as_numbers(column), "date" if column.dtype.kind == "M" else "number"
    codes = as_codes(column, sort=False)[0]
    return np.where(codes < 0, np.nan, codes), "level"
