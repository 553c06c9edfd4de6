"""The regression on a source's own rows, which allows for whatever ties them together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Groups
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.excerpt import coded, stretches
from whatmatters.source import Source, remembered
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.noise import places_in_runs
from whatmatters.statistics.regression import Regression

_CELLS, _ROWS = 1 << 19, 10_000  # beyond both, only negligible effects would be added
_MAX_COLUMNS = 2000


def tested_rows(rows: Sample, dependence: Dependence, also: Ints | tuple[()] = ()) -> Ints:
    """The rows in their series' order or by cluster; of a long table, some stretches and `also`."""
    key = dependence.series.step if dependence.series else dependence.cluster
    order = np.arange(len(rows)) if key is None else np.argsort(key, kind="stable")
    is_tested = np.isin(order, also)
    is_tested[stretches(len(rows), max(_ROWS, _CELLS // len(rows.names)))] = True
    return order[is_tested]


def regression_on(rows: Sample, truth: Floats, dependence: Dependence) -> Regression:
    """For rows in the order of `tested_rows`."""
    columns = [coded(rows.table, j) for j in range(len(rows.names))]
    numbers = np.array([values for values, _ in columns])
    nominal = {j for j, (_, kind) in enumerate(columns) if kind == "level"}
    series, noise, unit = dependence.series, dependence.noise, dependence.cluster
    if series is None:
        whiten = np.asarray if noise is None or unit is None else noise.on(unit)
        return Regression(numbers, nominal, truth, whiten, unit, unit)
    run = np.cumsum(np.append(False, (np.diff(series.step) > 1) | (np.diff(series.sequence) > 0)))
    unit = series.sequence if series.within is None else None
    time = None if series.time in rows.names else places_in_runs(series.sequence) + 1.0
    return Regression(numbers, nominal, truth, series.noise.on(run), series.block, unit, time)


def as_series(dependence: Dependence) -> Dependence:
    """The other reading, if the rows are only suspected to be a series."""
    return dependence if dependence.suspected is None else Dependence(series=dependence.suspected)


def may_drift(source: Source, group: Sequence[int]) -> bool:
    """A feature whose neighbouring values are independent is not flattered by any series."""
    series = source.dependence.series or source.dependence.suspected
    return series is not None and series.steady.isdisjoint(source.features[j] for j in group)


def p_of_changes(source: Source, groups: Groups) -> Floats:
    """Whether drifting features change with the target from row to row; 0 for the others.

    A model leans on the chance agreement of two drifting series, and that pays on held-out rows
    between those that it has seen. Their changes do not agree by chance.
    """
    p_values = np.zeros(len(groups))
    for g, group in enumerate(groups):
        if may_drift(source, group) and len(source.features) <= _MAX_COLUMNS:
            p_values[g] = _on_changes(source).test(group).p_value
    return p_values


def p_between_units(source: Source, groups: Groups, own: Floats) -> Floats:
    """Whether features bear on the target with each unit counted once, and do not just name it.

    Those whose `own` p-value is small are tested beside the others and, failing that, alone.
    """
    p_values = np.zeros(len(groups))
    for g in np.flatnonzero(own < LEVEL).tolist():
        if len(source.features) <= _MAX_COLUMNS:
            p_values[g] = _on_changes(source).test(groups[g]).p_value
        if p_values[g] * len(groups) > LEVEL:
            alone = _regression(source, list(groups[g])).test(range(len(groups[g])))
            p_values[g] = min(p_values[g], alone.p_value)
    return p_values


@remembered
def _on_changes(source: Source) -> Regression:
    return _regression(source, None)


@remembered
def _tested(source: Source) -> Sample:
    rows = source.data.in_memory()
    return rows.take(tested_rows(rows, as_series(source.dependence.of(rows))))


def _regression(source: Source, columns: list[int] | None) -> Regression:
    rows = _tested(source)
    rows = rows if columns is None else replace(rows, table=rows.table.with_only(columns))
    truth = source.default_loss.ideal(rows.target[None])
    truth = truth if source.is_classifier else truth / (np.ptp(rows.target) or 1)
    return regression_on(rows, truth, as_series(source.dependence.of(rows)))


def p_of_direction(
    source: Source, j: int, place: Callable[[pd.Series], Floats], output: int
) -> float:
    """The one-sided p-value that the target rises with the `place` of a feature's values."""
    if len(source.features) > _MAX_COLUMNS:
        return 1.0
    return _on_changes(source).p_rises(j, place(_tested(source).column(j)), output)
