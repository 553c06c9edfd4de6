"""The points at which a feature is set, each row's place among them, and subgroups of the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import find
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import Kind, as_numbers, is_number, is_time, kind_of
from whatmatters.data.curves import Axis
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table
from whatmatters.engines.threads import by_column
from whatmatters.kernels.pack import count_under
from whatmatters.source import Source
from whatmatters.text import value_texts

Grid = int | Mapping[str, Any] | None

MAX_POINTS = 100_000
_MAX_LEVELS = 20_000
_MIN_LEVELS = 100  # a small number of points is meant for the curves, not to hide levels
_SPREAD = np.linspace(0.001, 0.999, 500)
_MAX_SUBGROUPS = 1000
_FEW_VALUES = 8  # a number with more is cut at its quartiles


def make_axes(source: Source, columns: Sequence[int], grid: Grid, size: int) -> dict[int, Axis]:
    """An axis for each column: the values in `grid`, or else `size` quantiles or the levels."""
    sample, given, n_levels = source.data, {}, _MAX_LEVELS
    if isinstance(grid, Mapping):
        given = {find(name, source.features): values for name, values in grid.items()}
    elif isinstance(grid, Integral) and 2 <= int(grid) <= MAX_POINTS:
        size, n_levels = int(grid), max(int(grid), _MIN_LEVELS)
    elif grid is not None:
        raise ValueError(
            f"grid must be a number of points from 2 to {MAX_POINTS:,}, or a dict such as "
            f"{{{source.features[columns[0]]!r}: values}}; got {grid!r:.60}."
        )
    if grid == {}:
        raise ValueError("grid is empty. Give values for a feature, or leave grid out.")
    declared = {} if source.study is None else source.study.distributions
    sometimes_used = conditional(source)

    def make(j: int) -> Axis:
        name, column = source.features[j], sample.column(j)
        if j in sometimes_used:
            column = column.dropna()
        if j in given:
            axis = _given(name, column, _checked(given[j], column, sample.like, j))
        else:
            axis = automatic(name, column, size, n_levels)
        if name in declared and declared[name].log and not (axis.keys <= 0).any():
            axis = replace(axis, log=axis.kind == "number")
        return axis

    n_threads = source.n_threads if isinstance(sample, Sample) else 1
    return dict(zip(columns, by_column(make, columns, len(sample), n_threads), strict=True))


def conditional(source: Source) -> frozenset[int]:
    """A study's parameters that only some trials use, and whose curves are about those trials."""
    names = () if source.study is None else source.study.conditions
    columns = (j for j, name in enumerate(source.features) if name in names)
    return frozenset(j for j in columns if source.data.column(j).count())


def automatic(name: str, column: pd.Series, size: int, n_levels: int = _MAX_LEVELS) -> Axis:
    """Only values that the column holds, so that types and steps stay as they are."""
    kind = kind_of(column)
    if kind == "level":
        return _levels(name, column, n_levels)
    if _is_plain(column):
        keys = values = np.sort(column.to_numpy())
    else:
        keys = as_numbers(column, kind)
        order = np.argsort(keys)
        keys, values = keys[order], _array(column)[order]
    # Sorted, a column is -inf, finite values, inf, then gaps.
    start, stop, gaps = 0, len(keys), len(keys)
    if keys.dtype.kind == "f":
        start = int(keys.searchsorted(keys.dtype.type(-np.inf), "right"))
        stop, gaps = keys.searchsorted(np.array([np.inf, np.nan], keys.dtype))
    if start == stop:
        return _levels(name, column, n_levels)
    picks, complete = _quantiles(keys[start:stop], size)
    picks = start + picks if gaps == len(keys) else np.append(start + picks, gaps)
    return _counted(name, kind, values[picks], keys[picks].astype(float), keys, complete)


def _quantiles(keys: Floats, size: int) -> tuple[Ints, bool]:
    """Where `size` distinct quantiles lie among sorted keys, and whether no others are left."""
    new = np.concatenate([[True], keys[1:] != keys[:-1]])
    if np.count_nonzero(new) <= size:
        return np.flatnonzero(new), True
    picks = np.arange(size) * (len(keys) - 1) // (size - 1)
    if (keys[picks[1:]] != keys[picks[:-1]]).all():
        return picks, False
    # A value that many rows share counts for one step only. Otherwise a column of mostly zeros
    # would get hardly any other points.
    firsts = np.flatnonzero(new)
    counts = firsts[2:] - firsts[1:-1]
    heavy, step = -1, float(len(keys))
    while heavy < (now := int(np.count_nonzero(counts > step))) < size - 1:
        heavy, step = now, counts[counts <= step].sum() / (size - 1 - now)
    marks = np.minimum(counts, step).cumsum().searchsorted(step * np.arange(1, size - 1)) + 1
    return firsts[np.unique(np.concatenate([[0], marks, [len(firsts) - 1]]))], False


def _counted(
    name: str, kind: Kind, values: Any, keys: Floats, rows: Floats, complete: bool = False
) -> Axis:
    """An axis with its rows counted, given the rows' sorted keys."""
    missing = np.isnan(keys)
    present = rows[: rows.searchsorted(rows[-1])] if np.isnan(rows[-1]) else rows
    order, borders = _borders(keys)
    n_rows = np.zeros(len(keys), np.int64)
    ends = np.concatenate([[0], present.searchsorted(borders, "right"), [len(present)]])
    n_rows[order] = ends[1:] - ends[:-1]
    n_rows[np.flatnonzero(missing)[:1]] = len(rows) - len(present)
    spread = None if complete or not len(present) else present[(_SPREAD * len(present)).astype(int)]
    return Axis(name, kind, values, keys, missing, n_rows, spread)


def _levels(name: str, column: pd.Series, limit: int) -> Axis:
    """The levels in their own order, or the commonest of them."""
    try:
        codes = pd.factorize(column, sort=True)[0]
    except TypeError as error:
        raise TypeError(
            f"{name!r} holds values such as {column.iloc[0]!r:.40}, which are neither numbers nor "
            "levels. Leave it out of features."
        ) from error
    codes = np.where(codes < 0, codes.max() + 1, codes)
    counts = np.bincount(codes)
    example = np.empty(len(counts), np.intp)
    example[codes] = np.arange(len(codes))
    values = _array(column)[example]
    rank = np.where(pd.isna(values), len(codes), counts)
    kept = np.sort(np.argsort(-rank, kind="stable")[:limit])
    return _level_axis(name, column, values[kept], counts[kept])


def _level_axis(name: str, column: pd.Series, values: Any, n_rows: Ints) -> Axis:
    missing = np.asarray(pd.isna(values))
    ordered = bool(getattr(column.dtype, "ordered", False))
    keys = np.where(missing, np.nan, values.codes if ordered else np.arange(len(values)))
    return Axis(name, "level", values, keys, missing, n_rows, ordered=ordered)


def _checked(values: Any, column: pd.Series, table: Table, j: int) -> Any:
    """The user's values as an array that the column can hold."""
    values = list(values) if isinstance(values, Iterator | Set) else values
    array = np.asarray(values)
    if array.ndim != 1 or not 0 < len(array) <= MAX_POINTS:
        problem = "is empty" if array.size == 0 else f"has the shape {array.shape}"
        raise ValueError(
            f"The grid for {table.names[j]!r} {problem}. Give a list of 1 to {MAX_POINTS:,} values."
        )
    if is_number(array) and _is_plain(column):
        return array.astype(float) if column.dtype.kind == "f" else array
    return _array(table.points({j: [None if v is pd.NA else v for v in values]}).column(j))


def _given(name: str, column: pd.Series, values: Any) -> Axis:
    kind = kind_of(column)
    if kind != "level":
        keys = as_numbers(values, kind)
        return _counted(name, kind, values, keys, np.sort(as_numbers(column, kind)))
    axis = _level_axis(name, column, values, np.zeros(0, np.int64))
    return replace(axis, n_rows=np.bincount(nearest(axis, column) + 1, minlength=len(axis) + 1)[1:])


def nearest(axis: Axis, column: pd.Series) -> Ints:
    """The point nearest each row; -1 for a level or a gap that has no point."""
    if axis.kind == "level":
        codes, levels = pd.factorize(column)
        points = {axis.values[k]: k for k in np.flatnonzero(~axis.missing)[::-1]}
        return np.array([*(points.get(level, -1) for level in levels), gap_point(axis)])[codes]
    keys = as_numbers(column, axis.kind)
    order, borders = _borders(axis.keys)
    found = order[count_under(borders, keys)] if len(order) else -1
    return np.where(np.isnan(keys), gap_point(axis), found)


def gap_point(axis: Axis) -> int:
    """The point that stands for a missing value, or -1."""
    return int(axis.missing.argmax()) if axis.missing.any() else -1


def rising(keys: Floats) -> Ints:
    """The points that are not missing, from the lowest up."""
    return np.argsort(keys, kind="stable")[: np.count_nonzero(keys == keys)]


def _borders(keys: Floats) -> tuple[Ints, Floats]:
    """The points in rising order, and the keys halfway between them."""
    order = rising(keys)
    halves = np.clip(keys[order], -1e308, 1e308) / 2
    return order, halves[:-1] + halves[1:]


def _is_plain(values: Any) -> bool:
    return isinstance(values.dtype, np.dtype) and is_number(values)


def _array(column: pd.Series) -> Any:
    plain = isinstance(column.dtype, np.dtype) and not is_time(column)
    return column.to_numpy() if plain else column.array


@dataclass(frozen=True, eq=False)
class Subgroups:
    """The levels of a feature, or bins of its values. Gaps are the last subgroup."""

    column: int
    axis: Axis
    labels: tuple[Any, ...]
    cuts: Floats | None = None

    def codes(self, sample: Sample) -> Ints:
        """Each row's place among the labels."""
        column = sample.column(self.column)
        if self.cuts is None:
            return nearest(self.axis, column)
        keys = as_numbers(column, self.axis.kind)
        return np.where(np.isnan(keys), len(self.labels) - 1, self.cuts.searchsorted(keys))

    def split(self, sample: Sample) -> Iterator[tuple[int, Sample]]:
        codes = self.codes(sample)
        for code in np.unique(codes).tolist():
            yield code, sample.take(np.flatnonzero(codes == code))


def make_subgroups(sample: Dataset, by: str) -> Subgroups:
    if np.ndim(by):
        raise TypeError(f"by must be the name of one feature; got a {type(by).__name__}.")
    j = find(by, sample.names)
    column = sample.column(j)
    axis = automatic(sample.names[j], column, _FEW_VALUES)
    if len(axis) > _MAX_SUBGROUPS:
        raise ValueError(
            f"by={by!r} has more than {_MAX_SUBGROUPS:,} levels. Choose a feature with fewer."
        )
    if axis.spread is None:
        return Subgroups(j, axis, tuple(axis.values))
    keys = as_numbers(column, axis.kind)
    order = np.argsort(keys)[: np.count_nonzero(keys == keys)]
    rows = order[(len(order) - 1) * np.arange(1, 4) // 4]
    # Ties can put a quartile at the very top, where it would cut nothing off.
    rows = np.minimum(keys[order].searchsorted(keys[rows]), keys[order].argmax() - 1)
    cuts, first = np.unique(keys[order[rows]], return_index=True)
    ends = value_texts(column.iloc[order[rows[first]]])
    inner = (f"({low}, {high}]" for low, high in pairwise(ends))
    return Subgroups(j, axis, (f"≤ {ends[0]}", *inner, f"> {ends[-1]}", np.nan), cuts)
