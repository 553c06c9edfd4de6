"""What kind of table it is: its factors, its replicates, its blocks, and whether it was planned."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.screening.plan import MAX_LEVELS, SKEWED
from whatmatters.surrogate.coding import Coding

_WORDS = (
    "- − l lo low lower min off no without absent small short slow cold thin old before control",
    "0 m mid middle med medium center centre",
    "+ h hi high upper max on yes with present large big long fast hot thick new after treated",
)
_RANKS = {word: rank for rank, words in enumerate(_WORDS) for word in words.split()}
_NUMBER = re.compile(r"(?<![^\W\d])[-+]?\d+(?:\.\d+)?|\d+")
_SAME = 1 - 5e-5  # the correlation of a factor with itself in other units, rounded
_ROUNDED = 0.05  # of a part's spread, by which the total of rounded shares may vary


@dataclass(frozen=True, eq=False)
class Factor:
    """One column. A number's low level is coded -1 and its high level 1."""

    name: str
    values: Floats  # the distinct numbers that stand for the column's values, in order
    labels: tuple[Any, ...]  # those values themselves
    nominal: bool  # three or more levels, each of which gets an effect of its own
    ordered: bool
    low: int  # the places of the low and the high level among `values`
    high: int
    centre: float

    def between(self, low: float, high: float) -> Factor:
        """With these as its low and high levels, and centred on the mean of its levels."""
        first, last = np.searchsorted(self.values, [low, high])
        return replace(self, low=int(first), high=int(last), centre=float(self.values.mean()))

    def is_numbered(self, numbers: Floats) -> bool:
        """Whether it is 1, 2, 3, ... or from 0, each about as often, as blocks are."""
        counts = np.unique_counts(numbers[~np.isnan(numbers)]).counts
        if self.nominal or len(counts) < 3 or self.values[0] not in (0, 1):
            return False
        return bool((np.diff(self.values) == 1).all() and np.ptp(counts) <= 1 < counts.min())

    def coded(self, numbers: Floats) -> Floats:
        """The main effect's columns, (rows, df). A missing value sits at the centre."""
        if self.nominal:  # numbered levels may be amounts too, so lines join them
            return np.nan_to_num([np.interp(numbers, self.values, c) for c in self.contrasts.T]).T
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


@dataclass(frozen=True, eq=False)
class Design:
    """The runs that count as separate evidence."""

    coding: Coding
    factors: tuple[Factor, ...]
    numbers: Floats  # (factors, runs)
    y: Floats
    blocks: Ints  # each run's, from 0
    plots: Ints | None  # each run's whole plot, if some factors were set once for several runs
    mixture: tuple[int, ...]  # the factors that are parts of one whole
    runs: Ints  # the run that each of the table's rows belongs to
    was_set: tuple[int, ...]  # the factors of a plan; none, if the table had no plan
    skew: float  # the largest correlation between two of those, or else between any two

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        y: Floats,
        blocks: Ints | None = None,
        clusters: Ints | None = None,
        logged: Collection[int] = (),
    ) -> Design:
        """Recognise the design in columns of numbers, flags, times and categories.

        `clusters` label rows that belong together. If every factor changes within them, they are
        blocks. If none does, each is one run that was read several times. Otherwise they are the
        whole plots of a split plot.
        """
        coding = coding_of(frame, logged)
        numbers = coding(frame)
        factors = [as_factor(frame.iloc[:, j], x, coding, j) for j, x in enumerate(numbers)]
        mixture = _mixture(numbers, [j for j in range(len(factors)) if j not in coding.levels])
        labelled = [
            replace(factor, nominal=True) if not mixture and factor.is_numbered(x) else factor
            for factor, x in zip(factors, numbers, strict=True)
        ]
        was_set, skew = _plan(labelled, numbers, mixture)
        if was_set and (was_set[1:] or len(labelled[was_set[0]].values) <= MAX_LEVELS):
            factors = labelled
        else:
            was_set, skew = _plan(factors, numbers, mixture)
        for j, ends in zip(was_set, _cube(factors, numbers, was_set), strict=True):
            factors[j] = factors[j].between(*ends)
        replicable = bool(was_set) or len(factors) in (1, len(_coarse(factors, numbers)))
        blocks, plots, run = _strata(numbers, blocks, clusters)
        if run is None:
            apart = [numbers, blocks] if plots is None else [numbers, blocks, plots]
            run = _runs(np.vstack(apart), y, replicable)
        first = np.unique(run, return_index=True)[1]
        y, plots = np.bincount(run, y) / np.bincount(run), None if plots is None else plots[first]
        layout = blocks[first], plots, mixture, run
        return cls(coding, tuple(factors), numbers[:, first], y, *layout, tuple(was_set), skew)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def planned(self) -> bool:
        """Whether the factors were set to a few levels each, in balance or near it."""
        return bool(self.was_set)

    @property
    def complete(self) -> bool:
        """Whether it is a plan with no run missing."""
        if len(self.was_set) == 1:
            return not np.ptp(np.bincount(settings(self.numbers[[*self.was_set]])))
        return self.planned and self.skew < 1e-3

    def blended(self, numbers: Floats) -> Floats:
        """Any rows, with a mixture's parts scaled to their usual total."""
        if not (parts := [*self.mixture]):
            return numbers
        numbers, total = numbers.copy(), numbers[parts].sum(axis=0)
        numbers[parts] *= self.numbers[parts].sum(axis=0).mean() / np.where(total, total, np.nan)
        return numbers

    @cached_property
    def baseline(self) -> Floats:
        """The columns of every model: a constant, then the blocks' departures from it."""
        inside = (self.blocks[:, None] == np.arange(1, self.blocks.max() + 1)).astype(float)
        return np.column_stack([np.ones(len(self)), inside - inside.mean(axis=0)])

    @cached_property
    def pure_error(self) -> tuple[float, int]:
        """The sum of squares between replicates, and its degrees of freedom."""
        cell = settings(
            np.vstack([self.numbers, self.blocks if self.plots is None else self.plots])
        )
        means = np.bincount(cell, self.y) / np.bincount(cell)
        return float(np.square(self.y - means[cell]).sum()), len(self) - len(means)


def settings(numbers: Floats) -> Ints:
    """A number for each row, the same for rows that agree in all these columns."""
    return np.unique(np.nan_to_num(numbers, nan=np.inf), axis=1, return_inverse=True)[1].ravel()


def _strata(
    numbers: Floats, blocks: Ints | None, clusters: Ints | None
) -> tuple[Ints, Ints | None, Ints | None]:
    """Each row's block, its whole plot if there are any, and its run if that is its cluster."""
    blocks = np.zeros(numbers.shape[1], np.intp) if blocks is None else pd.factorize(blocks)[0]
    units = blocks if clusters is None else settings(np.array([blocks, clusters], float))
    is_fixed = [settings(np.array([x, units])).max() == units.max() for x in numbers]
    if all(is_fixed):
        return blocks * (clusters is not None), None, units
    if clusters is not None and any(is_fixed):
        return blocks, units, None
    return units, None, None


def _mixture(numbers: Floats, among: list[int]) -> tuple[int, ...]:
    """Three or more amounts, none below 0, that add up to the same total in every run."""
    among = [j for j in among if numbers[j].min() >= 0 and np.ptp(numbers[j])]
    if not 3 <= len(among) < numbers.shape[1]:
        return ()
    spread = numbers[among].std(axis=1)
    weights = np.linalg.eigh(np.corrcoef(numbers[among]))[1][:, 0]
    parts = np.array(among)[np.abs(weights / spread) > np.abs(weights / spread).max() / 2]
    is_constant = numbers[parts].sum(axis=0).std() < _ROUNDED * numbers[parts].std(axis=1).min()
    return tuple(parts.tolist()) if len(parts) >= 3 and is_constant else ()


def _plan(
    factors: list[Factor], numbers: Floats, mixture: Collection[int]
) -> tuple[list[int], float]:
    """The factors that were set, if any, and their largest correlation."""
    coarse = _coarse(factors, numbers)
    skew = _skew(factors, numbers, [j for j in coarse if j not in mixture])
    # Any other column is a covariate, and a plan has few of those.
    if len(coarse) < 2 * len(factors) / 3 or skew > SKEWED:
        return [], _skew(factors, numbers, range(len(factors)))
    return coarse, skew


def _coarse(factors: list[Factor], numbers: Floats) -> list[int]:
    """The factors whose levels recur in different settings, which a few units' repeats do not."""
    most = (settings(numbers).max() + 1 if len(factors) > 1 else numbers.shape[1]) / 2 + 1
    return [
        j
        for j, factor in enumerate(factors)
        if 1 < len(factor.values) <= (most if factor.nominal else min(most, MAX_LEVELS))
    ]


def _skew(factors: list[Factor], numbers: Floats, among: Iterable[int]) -> float:
    """The largest correlation between two factors' columns, but for one factor in two units."""
    mains = [factors[j].coded(numbers[j]) for j in among if len(factors[j].values) > 1]
    if len(mains) < 2:
        return 0.0
    owner = np.repeat(np.arange(len(mains)), [main.shape[1] for main in mains])
    sizes = np.abs(np.corrcoef(np.hstack(mains), rowvar=False))[owner[:, None] != owner]
    return float(sizes[sizes < _SAME].max(initial=0))


def _cube(factors: list[Factor], numbers: Floats, was_set: list[int]) -> list[tuple[float, float]]:
    """Each factor's low and high level: its extremes, but not a composite design's star points."""
    ends = {j: (factors[j].values[0], factors[j].values[-1]) for j in was_set}
    five = [j for j in was_set if len(factors[j].values) == 5 and not factors[j].nominal]
    off_centre = np.array([numbers[j] != factors[j].values[2] for j in five])
    if len(five) > 1:
        extreme = np.array([np.isin(numbers[j], ends[j]) for j in five])
        if not (extreme.any(axis=0) & off_centre.all(axis=0)).any():
            ends |= {j: (factors[j].values[1], factors[j].values[3]) for j in five}
    return list(ends.values())


def _runs(numbers: Floats, y: Floats, replicable: bool) -> Ints:
    """The run that each row belongs to, in an order that the rows' own does not affect.

    Where settings recur by plan or by chance, their rows are separate runs unless they are copies.
    Elsewhere a setting's rows are readings of one unit, and are averaged.
    """
    cell, copy = settings(numbers), settings(np.vstack([numbers, y]))
    if not replicable or copy.max() == cell.max():
        return cell
    # Readings that are rounded agree by chance, but not all of them.
    return copy if np.bincount(copy).min() > 1 else np.argsort(copy, kind="stable").argsort()
