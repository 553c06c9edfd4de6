"""A column as a factor: its levels in order, and its values in coded units."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.surrogate.coding import Coding

_WORDS = (
    "- − l lo low lower min off no without absent small short slow cold thin old before control",
    "0 m mid middle med medium center centre",
    "+ h hi high upper max on yes with present large big long fast hot thick new after treated",
)
_RANKS = {word: rank for rank, words in enumerate(_WORDS) for word in words.split()}
_NUMBER = re.compile(r"(?<![^\W\d])[-+]?\d+(?:\.\d+)?|\d+")


@dataclass(frozen=True, eq=False)
class Factor:
    """One column. A number's low level is coded -1 and its high level 1."""

    name: str
    values: Floats  # the distinct numbers that stand for the column's values, in order
    labels: tuple[Any, ...]  # those values themselves
    nominal: bool  # three or more categories, each of which gets an effect of its own
    ordered: bool
    low: int  # the places of the low and the high level among `values`
    high: int
    centre: float

    def between(self, low: float, high: float) -> Factor:
        """The same factor with these as its low and high levels, and its centre midway."""
        first, last = np.searchsorted(self.values, [low, high])
        return replace(self, low=int(first), high=int(last), centre=low / 2 + high / 2)

    def coded(self, numbers: Floats) -> Floats:
        """The main effect's columns, (rows, df). A missing value sits at the centre."""
        if self.nominal:
            return (numbers[:, None] == self.values) @ self.contrasts
        half = (self.values[self.high] - self.values[self.low]) / 2
        return np.nan_to_num((numbers - self.centre) / half)[:, None]

    @cached_property
    def contrasts(self) -> Floats:
        """(levels, levels - 1): orthogonal columns that sum to 0."""
        from scipy.linalg import helmert

        return helmert(len(self.values)).T * np.sqrt(len(self.values))


def coding_of(frame: pd.DataFrame, logged: Collection[int]) -> Coding:
    """Numbers for the cells, with each column's levels running from low to high."""
    levels, nominal = {}, []
    for j, (_, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.CategoricalDtype):
            names = column.cat.remove_unused_categories().cat.categories
            ranks = range(len(names)) if column.cat.ordered else _ranks(names)
            levels[j] = names if ranks is None else names[np.argsort(ranks, kind="stable")]
            nominal += [j] * (ranks is None)
    return Coding(levels, nominal, logged)


def _ranks(names: pd.Index) -> list[float] | None:
    """The order that words such as low and high, or the numbers in ``"150 °C"``, spell out."""
    texts = [str(name).strip().casefold() for name in names]
    if all(text in _RANKS for text in texts):
        return [_RANKS[text] for text in texts]
    found = [_NUMBER.search(text.replace("−", "-")) for text in texts]
    numbers = [float(match[0]) for match in found if match]
    return numbers if len(set(numbers)) == len(texts) else None


def as_factor(column: pd.Series, numbers: Floats, coding: Coding, j: int) -> Factor:
    """The factor between its least and its greatest value, centred on its mean."""
    known = np.flatnonzero(~np.isnan(numbers))
    values, first = np.unique(numbers[known], return_index=True)
    return Factor(
        str(column.name),
        values,
        tuple(column.iloc[known[first]].tolist()),
        nominal=j in coding.levels and len(values) > 2,
        ordered=j not in coding.nominal,
        low=0,
        high=len(values) - 1,
        centre=float(numbers[known].mean()) if len(known) else 0.0,
    )
