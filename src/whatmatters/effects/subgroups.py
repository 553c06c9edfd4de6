"""Splitting the rows by a feature, for a curve in each subgroup."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from whatmatters.arguments import find
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers
from whatmatters.data.curves import Axis
from whatmatters.data.sample import Dataset, Sample
from whatmatters.effects.grids import automatic, nearest
from whatmatters.text import value_texts

_MAX_SUBGROUPS = 1000
_FEW_VALUES = 8  # a number with more is cut at its quartiles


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
