"""Where the inputs vary when their shares of the variance are measured."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
import pandas as pd

from whatmatters.arguments import choose
from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data import objectives
from whatmatters.data.columns import is_number, is_time
from whatmatters.data.distribution import Distribution
from whatmatters.data.sample import Sample
from whatmatters.data.study import Condition, outcomes_of
from whatmatters.engines.threads import by_column
from whatmatters.source import Source

_FEW_STEPS = 1000
_CELLS, _ROWS = 1 << 23, 10_000  # a table with more of both is sampled

Columns = Mapping[str, pd.Series]
Over = Literal["space", "data", "best"]
Direction = Literal["minimize", "maximize"]


@dataclass(frozen=True, eq=False)
class DiscreteInput:
    """The values that an input takes, each with a mass in proportion to its probability."""

    values: pd.Series
    mass: Floats

    def at(self, places: Ints) -> pd.Series:
        return self.values.take(places).reset_index(drop=True)

    def quantile(self, u: Floats) -> pd.Series:
        return self.at(np.searchsorted(self._ends, u * self._ends[-1]))

    @cached_property
    def _ends(self) -> Floats:
        return np.cumsum(self.mass)


@dataclass(frozen=True, eq=False)
class Region:
    """Inputs that vary independently, except that some are in use only if others allow it."""

    inputs: dict[str, DiscreteInput | Distribution]
    conditions: dict[str, Condition]
    notes: tuple[str, ...]
    n_rows: int  # that the levels come from
    n_threads: int

    @property
    def linked(self) -> set[str]:
        """The inputs that have a condition, or appear in one."""
        return set(self.conditions).union(*(c.parents for c in self.conditions.values()))

    def draw(self, u: Floats) -> Columns:
        """A value of every input, in use or not, for uniform numbers (inputs, points)."""
        jobs = list(zip(self.inputs.values(), u, strict=True))
        drawn = by_column(lambda job: job[0].quantile(job[1]), jobs, self.n_rows, self.n_threads)
        return dict(zip(self.inputs, map(pd.Series, drawn), strict=True))

    def in_use(self, columns: Columns) -> dict[int, pd.Series]:
        """The columns by position, with gaps where an input is not in use."""
        columns = dict(columns)
        for name, condition in self.conditions.items():
            columns[name] = columns[name].where(condition.holds(columns))
        return dict(enumerate(columns.values()))


def find_region(source: Source, over: Over, direction: Direction | None) -> Region:
    choose(over, Over, "over")
    choose(direction, Direction | None, "direction")
    study, names = source.study, source.features
    sample = source.data.draw(max(_ROWS, _CELLS // len(names)), source.seed)
    declared = study.distributions if study and over == "space" else {}
    if over == "space" and not declared:
        raise ValueError(
            'over="space" needs the ranges that an Optuna study declares. Use over="data".'
        )
    conditions = {
        name: condition
        for name, condition in (study.conditions if study else {}).items()
        if {name, *condition.parents} <= set(names)
    }
    columns, weight, notes = {n: sample.column(j) for j, n in enumerate(names)}, sample.weight, []
    if len(sample) < len(source.data):
        notes.append(f"The inputs' values come from {len(sample):,} random rows.")
    if over == "best":
        columns, score, _ = _contenders(source, sample, direction)
        best = objectives.best_rows(score)
        columns = {name: column.take(best) for name, column in columns.items()}
        weight = None if weight is None else weight[best]
        notes.append(f"The inputs take the values of the best {len(best):,} rows.")

    @cache
    def signature() -> Floats:
        numbers = [column for column in columns.values() if is_number(column)]
        return sum((column.rank().fillna(0).to_numpy(float) for column in numbers), np.zeros(1))

    def describe(name: str) -> tuple[DiscreteInput | Distribution, list[str]]:
        column, space, said = columns[name], declared.get(name), []
        used = column.notna().to_numpy()
        mass = np.ones(len(column)) if weight is None else weight
        if (name in conditions or space) and used.any():
            mass = mass * used
        if space and name not in conditions and not used.all():
            said.append(f"No feature decides when {name!r} is used, so here it always is.")
        if space and space.choices is None:
            return _numbers(space), said
        rows, mass = _ordered(column, mass, signature)
        if space and len(rows) < len(space.choices or ()):
            said.append(f"The choices of {name!r} that no usable trial took are left out.")
        return DiscreteInput(column.take(rows), np.ones(len(rows)) if space else mass), said

    inputs, said = zip(*by_column(describe, names, len(sample), source.n_threads), strict=True)
    notes += [note for own in said for note in own]
    by_name = dict(zip(names, inputs, strict=True))
    return Region(by_name, conditions, tuple(notes), len(sample), source.n_threads)


def _numbers(space: Distribution) -> DiscreteInput | Distribution:
    """A range with few steps as its levels, so that it can be part of a grid."""
    if not space.step or space.log or space.high - space.low > _FEW_STEPS * space.step:
        return space
    count = round((space.high - space.low) / space.step) + 1
    return DiscreteInput(
        pd.Series(space.quantile((np.arange(count) + 0.5) / count)), np.ones(count)
    )


def _ordered(
    column: pd.Series, mass: Floats, signature: Callable[[], Floats]
) -> tuple[Ints, Floats]:
    """A row for each value that has mass, and that mass, in an order that the rows' cannot change.

    Nor can labels: categories go by their mass, then by the numbers beside them in their rows.
    """
    has_order = is_number(column) or is_time(column)
    if has_order and isinstance(column.dtype, np.dtype):
        codes = np.unique(column.to_numpy(), return_inverse=True)[1]
    else:
        codes = pd.factorize(column, sort=True, use_na_sentinel=False)[0]
    totals = np.bincount(codes, mass).astype(float)
    rows = np.empty(len(totals), np.intp)
    rows[codes] = np.arange(len(codes))
    order = np.flatnonzero(totals)
    if not has_order:
        keys = [totals[order]]
        if len(np.unique(keys[0])) < len(order):
            keys.insert(0, np.bincount(codes, mass * signature())[order])
        order = order[np.lexsort(keys)]
    return rows[order], totals[order]


def near_the_best(source: Source, direction: str | None) -> Bools:
    """The rows near the good ones, if others are so bad as to dwarf them. Otherwise all."""
    sample = source.data.in_memory()
    _, score, sign = _contenders(source, sample, direction)
    return objectives.near_the_best(sign * sample.target, score.dropna().to_numpy())


def _contenders(
    source: Source, sample: Sample, direction: str | None
) -> tuple[dict[str, pd.Series], pd.Series, int]:
    """The columns, each row's score, and the sign that turns the target into the score.

    Less is better. A row that cannot be among the best has NaN.
    """
    choose(direction, Direction | None, "direction")
    study = source.study
    target, *others = source.targets
    if others or target.classes is not None or sample.y is None:
        raise ValueError('over="best" needs the true values of one numeric target.')
    columns = {name: sample.column(j) for j, name in enumerate(source.features)}
    score = pd.Series(sample.y[0]).where(sample.weights > 0)
    if study and target.name in study.objectives:
        direction = direction or study.directions[study.objectives.index(target.name)]
        if study.feasible is not None:  # a trial that breaks a constraint is not among the best
            columns = {name: study.inputs[name] for name in columns}
            values = pd.to_numeric(study.trials[target.name], errors="coerce")
            score = values.where(outcomes_of(study) == "feasible")
    if direction is None:
        raise ValueError('over="best" needs direction="minimize" or direction="maximize" here.')
    if (score := score.where(np.isfinite(score))).count() < 2:
        raise ValueError('over="best" needs several feasible trials. Leave over out.')
    sign = 1 if direction == "minimize" else -1
    return columns, sign * score, sign
