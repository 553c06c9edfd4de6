"""A search space as numbers. A value's *place* is from 0 to 1 in a range, or a choice's index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats
from whatmatters.data.distribution import Distribution
from whatmatters.data.study import Condition, Study
from whatmatters.errors import Unavailable
from whatmatters.screening.columns import looks_logarithmic, typed
from whatmatters.surrogate.coding import Coding, ProcessInputs

if TYPE_CHECKING:
    from whatmatters.designs.design import Design

_WIDE_GAP, _NARROW_SPAN = 0.501, 0.55  # of a range; ten random trials seldom cover it so badly


@dataclass(frozen=True, eq=False)
class ParameterAxis:
    """One parameter. `labels` are its choices as `Study.inputs` spells them."""

    name: str
    range: Distribution
    labels: pd.Index | None = None
    is_declared: bool = True
    tried: Mapping[float, float] = field(default_factory=dict)  # exact numbers, by their places

    @property
    def is_fixed(self) -> bool:
        return not self.range.low < self.range.high if self.labels is None else len(self.labels) < 2

    def place(self, values: Any) -> Floats:
        if self.labels is not None:
            codes = self.labels.get_indexer(values)
            return np.where(codes < 0, np.nan, codes)
        return self.range.place(np.asarray(values, float))

    def value(self, place: float) -> Any:
        """The choice or the number at a place."""
        if np.isnan(place):
            return place
        if self.range.choices is not None:
            return self.range.choices[int(place)]
        number = self.tried.get(place, float(self.range.at(place)))
        return round(number) if self.range.integer else number

    def nearest(self, place: Floats) -> Floats:
        """The nearest places that a trial can take."""
        if self.range.step:
            return self.place(self.range.on_step(self.range.at(place)))
        return place if self.labels is not None else np.clip(place, 0, 1)

    def draw(self, u: Floats, within: Distribution | None = None) -> Floats:
        """The places that a random search would take for uniform `u`."""
        within = within or self.range
        if within.choices is None:
            return self.place(within.quantile(u))
        kept = np.isin(list(map(repr, self.range.choices or ())), list(map(repr, within.choices)))
        return np.flatnonzero(kept)[(u * kept.sum()).astype(int)].astype(float)

    def within(self, places: Floats, part: Distribution) -> Floats:
        """The nearest places in a part of the range. A choice outside it becomes its first."""
        if part.choices is None:
            return places.clip(*self.place([part.low, part.high]))
        kept = self.draw((np.arange(len(part.choices)) + 0.5) / len(part.choices), part)
        return np.where(np.isin(places, kept), places, kept[0])

    def untried(self, places: Floats, enough: int) -> Floats:
        """The choices that few trials took, or the ends of the wide stretches that none did."""
        places = places[~np.isnan(places)]
        if self.labels is not None:
            counts = np.bincount(places.astype(int), minlength=len(self.labels))
            return np.flatnonzero(counts < enough).astype(float)
        if not self.is_declared:
            return places[:0]
        ends = np.sort(np.concatenate([[0, 1], places]))
        wide = np.diff(ends) > _WIDE_GAP
        wide[[0, -1]] = ends[-2] - ends[1] < _NARROW_SPAN
        gaps = np.column_stack([ends[:-1], ends[1:]])[wide]
        inner = self.nearest(gaps @ [[0.99, 0.5, 0.01], [0.01, 0.5, 0.99]])
        return inner[~np.isin(inner.round(9), places.round(9))]


@dataclass(frozen=True, eq=False)
class Space:
    """Points in it are arrays (points, axes), with NaN where a parameter is not in use."""

    axes: list[ParameterAxis]
    conditions: dict[str, Condition]  # parents first
    process_inputs: ProcessInputs
    mixture: tuple[int, ...] = ()  # the axes that add up to `total`
    total: float = 0

    @classmethod
    def of(cls, study: Study, inputs: pd.DataFrame, design: Design | None) -> tuple[Space, Floats]:
        """A study's space, and its `inputs` as points. An experiment's `design` knows more."""
        axes, places, factors = [], [], design.factors if design else ()
        parts = [factors[j].name for j in design.mixture] if design else []
        # A plan's round levels say nothing against the values between them, unless they are a flag.
        amounts = [
            factor.name
            for factor in factors
            if design and design.planned and not factor.nominal and factor.labels != (0, 1)
        ]
        for name, column in inputs.items():
            if name in study.distributions:
                declared = study.distributions[name]
                labels = None if declared.choices is None else column.cat.categories
                axis = ParameterAxis(name, declared, labels)
            elif name in study.choices:
                tried = Distribution(choices=study.choices[name])
                axis = ParameterAxis(name, tried, column.cat.categories, is_declared=False)
            else:
                axis, column = _observed(name, typed(column), name in (*amounts, *parts))
            if column.count():
                places.append(axis.place(column))
                numbers = column.tolist() if axis.labels is None else []
                axes.append(replace(axis, tried=dict(zip(places[-1], numbers, strict=False))))
        if not axes:
            raise Unavailable(f"The trials of {study.name!r} have no parameters to advise on.")
        levels = {j: axis.labels for j, axis in enumerate(axes) if axis.labels is not None}
        # A gap marks no input, lest a parameter that is not in use explain its parent's effect.
        coded = ProcessInputs(Coding(levels, list(levels), ()), np.array(places), mark_gaps=False)
        mixture = tuple(j for j, axis in enumerate(axes) if axis.name in parts)
        total = float(inputs[parts].sum(axis=1).median())
        names = {axis.name for axis in axes}
        conditions = {n: c for n, c in study.conditions.items() if {n, *c.parents} <= names}
        return cls(axes, conditions, coded, mixture, total), np.array(places).T

    @cached_property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @cached_property
    def is_choice(self) -> Bools:
        return np.array([axis.labels is not None for axis in self.axes])

    @cached_property
    def can_log(self) -> Bools:
        return np.array([0 < a.range.low < a.range.high and not a.range.log for a in self.axes])

    def inputs(self, points: Floats, logged: bool = False) -> Floats:
        """For a process. If `logged`, every positive range is on a log scale."""
        points = points.copy()
        for j in np.flatnonzero(self.can_log & logged):
            own = self.axes[j].range
            points[:, j] = replace(own, log=True).place(own.at(points[:, j]))
        return self.process_inputs(points.T)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Random points, with a place for every parameter, in use or not."""
        return self._blended(np.column_stack([axis.draw(rng.random(count)) for axis in self.axes]))

    def nearest(self, points: Floats) -> Floats:
        places = [axis.nearest(x) for axis, x in zip(self.axes, points.T, strict=True)]
        return self._blended(np.column_stack(places))

    def _blended(self, points: Floats) -> Floats:
        """With a mixture's parts all moved alike, within their ranges, until they add up."""
        if parts := [*self.mixture]:
            low, high = np.array(
                [(self.axes[j].range.low, self.axes[j].range.high) for j in parts]
            ).T
            for _ in parts:  # each turn ends at the total, or takes one more part to its end
                short = self.total - low.sum() - points[:, parts] @ (high - low)
                can_move = points[:, parts] != (short > 0)[:, None]
                shift = short / (can_move @ (high - low)).clip(1e-300)
                points[:, parts] = (points[:, parts] + can_move * shift[:, None]).clip(0, 1)
        return points

    def settings(self, points: Floats) -> pd.DataFrame:
        """The points as a model takes them."""
        return pd.DataFrame({name: self._column(name, points) for name in self.names})

    def in_use(self, points: Floats) -> Floats:
        """The points without the parameters that their conditions switch off."""
        points = points.copy()
        for name, condition in self.conditions.items():
            parents = {parent: self._column(parent, points) for parent in condition.parents}
            points[~condition.holds(parents), self.names.index(name)] = np.nan
        return points

    def with_parents(self, axes: Bools) -> Bools:
        """These axes, and those that decide whether they are in use."""
        axes = axes.copy()
        for name, condition in reversed(self.conditions.items()):
            axes |= axes[self.names.index(name)] & np.isin(self.names, list(condition.parents))
        return axes

    def _column(self, name: str, points: Floats) -> pd.Series:
        j = self.names.index(name)
        axis, places = self.axes[j], points[:, j]
        if axis.labels is not None:
            codes = np.nan_to_num(places, nan=-1).astype(int)
            return pd.Series(pd.Categorical.from_codes(codes, axis.labels))
        numbers = axis.range.at(places)
        return pd.Series(numbers.round(10) if axis.range.step else numbers)


def _observed(name: str, column: pd.Series, is_amount: bool) -> tuple[ParameterAxis, pd.Series]:
    """The axis that the values suggest, since a table declares none; and the values for it."""
    if column.dtype.kind not in "iuf":
        column = column.map(str, na_action="ignore") if column.dtype == object else column
        labels = pd.Index(column.dropna().unique().tolist(), tupleize_cols=False)
        return ParameterAxis(name, Distribution(choices=tuple(labels)), labels, False), column
    column = column.astype(float).where(np.isfinite)
    values = np.unique(column.dropna())
    if not len(values):
        return ParameterAxis(name, Distribution()), column
    integer, log = bool((values == values.round()).all()), looks_logarithmic(column)
    is_grid = 2 < len(values) <= column.count() / 2
    if is_amount:
        integer = log = False
    elif is_grid and values[0] > 0:  # the scale on which its steps are more even
        plain, logged = (np.diff(x).max() / np.ptp(x) for x in (values, np.log(values)))
        log = bool(logged < plain)
    observed = Distribution(values[0], values[-1], log, 1.0 if integer else None, integer)
    return ParameterAxis(name, observed, is_declared=False), column
