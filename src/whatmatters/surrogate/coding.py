"""The user's columns as numbers, in a way that the levels' labels cannot affect."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers, share_digits
from whatmatters.data.study import Condition


@dataclass(frozen=True, eq=False)
class Coding:
    """One number a cell: a value, its logarithm, a time, or a level's code; NaN for a gap."""

    levels: Mapping[int, pd.Index]  # for each column of categories, in the order of their codes
    nominal: Collection[int]  # those of them whose order means nothing
    logged: Collection[int]
    # For each conditional parameter, parents first: when it is in use, and its usual value.
    conditions: Mapping[str, tuple[Condition, Any]] = field(default_factory=dict)
    origins: Mapping[int, int] = field(default_factory=dict)  # of integers too long for floats

    @classmethod
    def as_listed(cls, frame: pd.DataFrame) -> Coding:
        """A level's code is its place among the column's categories, and counts as a number."""
        kinds = enumerate(frame.dtypes)
        return cls(
            {j: k.categories for j, k in kinds if isinstance(k, pd.CategoricalDtype)}, (), ()
        )

    @classmethod
    def of(cls, frame: pd.DataFrame, score: Floats, logged: Collection[int] = ()) -> Coding:
        """Nominal levels are ordered by their rows' count and `score`, which only breaks ties."""
        levels = dict(cls.as_listed(frame).levels)
        nominal = [j for j in levels if not frame.iloc[:, j].cat.ordered]
        for j in nominal:
            codes, size = frame.iloc[:, j].cat.codes.to_numpy(np.intp) + 1, len(levels[j]) + 1
            sums = [np.bincount(codes, score**k, size)[1:].round(4) for k in (2, 1, 0)]
            levels[j] = levels[j][np.lexsort(sums)]
        whole = [(j, frame.iloc[:, j]) for j, kind in enumerate(frame.dtypes) if kind.kind in "iu"]
        origins = {j: c.min() for j, c in whole if c.count() and share_digits(c.min(), c.max())}
        return cls(levels, nominal, frozenset(logged), origins=origins)

    def width(self, n_columns: int) -> int:
        """The number of inputs, if each level were one."""
        return n_columns + sum(len(self.levels[j]) - 1 for j in self.nominal)

    def following(self, conditions: Mapping[str, Condition], frame: pd.DataFrame) -> Coding:
        """A coding in which a parameter's parents decide whether it is in use.

        If its own gaps decided that, it would get the credit for its parents' effect.
        """
        known = {}
        for name, condition in conditions.items():
            if not {name, *condition.parents} <= set(frame) or not frame[name].count():
                continue
            if all(frame[parent].nunique(dropna=False) > 1 for parent in condition.parents):
                numbers = self._numbers(frame.columns.get_loc(name), frame[name])
                middle = np.argsort(numbers)[frame[name].count() // 2]
                known[name] = condition, frame[name].iloc[middle]
        return replace(self, conditions=known)

    def __call__(self, frame: pd.DataFrame) -> Floats:
        """(columns, rows)."""
        numbers = np.empty(frame.shape[::-1])
        columns = dict(frame.items())
        for name, (condition, usual) in self.conditions.items():
            columns[name] = columns[name].fillna(usual).where(condition.holds(columns))
        for j, column in enumerate(columns.values()):
            numbers[j] = self._numbers(j, column)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def _numbers(self, j: int, column: pd.Series) -> Floats:
        if j in self.levels:
            values = pd.Categorical(column)
            return np.append(self.levels[j].get_indexer(values.categories), np.nan)[values.codes]
        column = column - self.origins[j] if j in self.origins else column
        numbers = as_numbers(column, "number" if column.dtype.kind == "b" else None)
        if j in self.logged:
            return np.log(np.maximum(numbers, np.finfo(float).tiny))
        return numbers

    def places(self, j: int, numbers: Floats) -> Ints:
        """A nominal column's codes as rows of a table whose last row is for gaps."""
        return np.nan_to_num(numbers, nan=len(self.levels[j])).astype(np.intp)

    def indicators(self, j: int, seen: Ints) -> Floats:
        """A table of one indicator for each place in `seen`. Two places need only one."""
        needed = seen[:1] if len(seen) == 2 else seen
        return (np.arange(len(self.levels[j]) + 1)[:, None] == needed).astype(float)


class ProcessInputs:
    """Coded columns as the inputs of a Gaussian process, about 1 apart at their extremes.

    The ranges and the levels are those of `numbers`. A gap among numbers lies in the middle of
    their range and, with `mark_gaps`, beside it on an input of its own.
    """

    def __init__(self, coding: Coding, numbers: Floats, mark_gaps: bool = True) -> None:
        self.coding, gaps = coding, np.isnan(numbers)
        known = np.where(gaps.all(axis=1, keepdims=True), 0, numbers)
        low, high = np.nanmin(known, axis=1), np.nanmax(known, axis=1)
        self.middle, self.width = low / 2 + high / 2, np.where(high > low, high - low, np.inf)
        self.is_marked = np.asarray(gaps.any(axis=1)) & mark_gaps
        self.tables = {
            j: coding.indicators(j, np.unique(coding.places(j, numbers[j]))) for j in coding.nominal
        }
        sizes = [len(self._block(j, column[:1])) for j, column in enumerate(numbers)]
        self.source = np.repeat(np.arange(len(numbers)), sizes)  # each input's column

    def __call__(self, numbers: Floats) -> Floats:
        """(rows, inputs)."""
        return np.concatenate([self._block(j, column) for j, column in enumerate(numbers)]).T

    def _block(self, j: int, column: Floats) -> Floats:
        if j in self.tables:
            return self.tables[j].T[:, self.coding.places(j, column)]
        gaps = np.isnan(column)
        scaled = np.where(gaps, 0, (column - self.middle[j]) / self.width[j])
        return np.array([scaled, gaps / 2]) if self.is_marked[j] else scaled[None]
