"""What ties a table's rows together: units or time. What the user does not declare is sought."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table, as_table
from whatmatters.data.truth import beside
from whatmatters.results.findings import Finding
from whatmatters.screening.excerpt import Excerpt, coded
from whatmatters.screening.series import (
    Order,
    Series,
    as_series,
    dated_series,
    drifting_with_the_target,
    in_sequences,
    suspected_series,
)
from whatmatters.screening.units import (
    FoundUnits,
    find_repeats,
    find_units,
    fixed_within,
    intraclass_correlation,
)
from whatmatters.statistics.noise import Noise, SharedNoise
from whatmatters.text import listed, option, percent, quoted

ROWS = "rows"  # as `time`, the rows' own order
_MIN_ROWS = 30  # on fewer, nothing is sought


class Declared(NamedTuple):
    """What the user said of the rows."""

    cluster: Ints | None = None
    time: Order | None = None
    is_independent: bool = False

    def take(self, rows: Ints) -> Declared:
        time = self.time
        if time is not None and time.time is not None:
            time = time._replace(time=time.time[rows])
        cluster = None if self.cluster is None else pd.factorize(self.cluster[rows])[0]
        return Declared(cluster, time, self.is_independent)


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the rows go together. With no field set, they are independent."""

    cluster: Ints | None = None  # rows that are held out together, and that count once
    noise: Noise | None = None
    series: Series | None = None
    suspected: Series | None = None  # what the rows would be, if their order were that of time
    label: str | None = None  # the column that only names the clusters
    findings: tuple[Finding, ...] = ()  # the reason, for what the user did not declare
    position: Ints | None = None  # of the rows that the arrays are for, rising

    @property
    def are_blocks(self) -> bool:
        """Whether the clusters are stretches of a series, and not units."""
        return self.series is not None and np.array_equal(self.series.block, self.cluster)  # type: ignore[arg-type]

    @property
    def counted(self) -> Ints | None:
        """The clusters for intervals: a suspected series is judged both in blocks and by rows."""
        return self.suspected.block if self.suspected and self.cluster is None else self.cluster

    def of(self, sample: Sample) -> Dependence:
        """The same for some of the rows, in their order."""
        return self.at(sample.positions)

    def at(self, rows: Ints) -> Dependence:
        """The same for the rows at these positions among the user's."""
        return self.take(rows if self.position is None else self.position.searchsorted(rows))

    def take(self, rows: Ints) -> Dependence:
        return replace(
            self,
            cluster=None if self.cluster is None else self.cluster[rows],
            series=self.series and self.series.take(rows),
            suspected=self.suspected and self.suspected.take(rows),
            position=None,
        )


def as_order(time: Any, table: Table, is_independent: bool, name: str = "time") -> Order | None:
    """From ``"rows"``, or from one time for each row of the table."""
    if time is None:
        return None
    if is_independent:
        raise ValueError(
            f"{option('time')} and {option('cluster', False, '--independent')} contradict each "
            "other. Leave one out."
        )
    if isinstance(time, str):
        return Order()
    if isinstance(time, ExtensionArray):  # which would lose its type in NumPy
        time = pd.Series(time, getattr(table.native, "index", None))
    column = beside(table, time, "time").iloc[:, 0].reset_index(drop=True)
    is_ranked = getattr(column.dtype, "ordered", False)
    values, kind = coded(as_table((column.cat.codes if is_ranked else column).to_frame("time")), 0)
    if kind == "level" or np.isnan(values).all() or np.nanmin(values) == np.nanmax(values):
        raise ValueError(
            f"{quoted(name)} cannot put the rows in time: it needs different dates or numbers. "
            f"Convert it, or sort the rows and pass {option('time', ROWS)}."
        )
    return Order(values, None, name)


def find_dependence(
    rows: Sample, is_classifier: bool, declared: Declared, n_features: int | None = None
) -> Dependence:
    """Columns after the first `n_features` are no features, but may tell the units or the time."""
    y: Floats = rows.target
    seeks = declared.cluster is None and not declared.is_independent and len(y) >= _MIN_ROWS
    if y.min() == y.max() or not (seeks or declared.time or declared.cluster is not None):
        return Dependence(declared.cluster, position=rows.position)
    excerpt = Excerpt(rows.table, n_features or len(rows.names), y, is_classifier)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty columns
        return replace(_found(excerpt, declared, seeks), position=rows.position)


def _found(excerpt: Excerpt, declared: Declared, seeks: bool) -> Dependence:
    units = (find_units(excerpt) or find_repeats(excerpt)) if seeks else None
    cluster, series = declared.cluster if units is None else units.cluster, None
    if (order := declared.time) is not None and declared.cluster is not None:
        series = as_series(excerpt, order._replace(sequence=1.0 * declared.cluster))
    elif order is not None:
        has_ties = order.time is not None and len(np.unique(order.time)) < len(order.time)
        series = as_series(excerpt, in_sequences(excerpt, order, cluster if has_ties else None))
    elif seeks:
        series = (units and dated_series(excerpt, cluster)) or dated_series(excerpt)
    # The series wins over units that are only parts of it, such as its months.
    if series is not None and (cluster is None or not _are_sequences(series, cluster)):
        told = () if order else (_finding(_of_series(series), series.drifting),)
        return Dependence(series.block, series.noise, series, findings=told)
    if units is not None:
        noise = None if units.are_copies else SharedNoise(units.share)
        told = (_finding(_of_units(units), units.traits),)
        return Dependence(cluster, noise, series, label=units.label, findings=told)
    if cluster is None:
        wandering = drifting_with_the_target(excerpt)
        told = (_sorted_or_series(wandering),) if wandering else ()
        return Dependence(suspected=suspected_series(excerpt), findings=told)
    unit = pd.factorize(cluster[excerpt.rows])[0]
    share = intraclass_correlation(excerpt, unit, fixed_within(excerpt, unit))
    return Dependence(cluster, SharedNoise(share) if share else None, series)


def _are_sequences(series: Series, cluster: Ints) -> bool:
    return len(np.unique(series.sequence + 1j * cluster)) == series.sequence.max() + 1


def _of_units(units: FoundUnits) -> str:
    n_rows, count = len(units.cluster), units.cluster.max() + 1
    if units.are_copies:
        return (
            f"The {n_rows:,} rows are repeats or near repeats of {count:,}. So a row and its "
            "repeats are judged together, and count once."
        )
    own = quoted(units.label) if units.label else listed(units.traits, 3)
    return (
        f"The rows belong to {count:,} groups, each with its own {own}, whose differences make "
        f"{percent(units.share)} of what the features leave unexplained. So each group is judged "
        "as a whole."
    )


def _of_series(series: Series) -> str:
    return (
        f"The rows follow each other{in_words(series)}, as in a time series, where anything that "
        f"drifts can seem to matter. So they are judged in {series.block.max() + 1:,} blocks."
    )


def _sorted_or_series(features: list[str]) -> Finding:
    message = (
        "The target goes only one way down the rows, so they were taken to be sorted by it. If "
        f"they are a series instead, {listed(features)} may seem to matter only by drifting."
    )
    advice = f"For a series, pass {option('time', ROWS)}, and explain the target's changes."
    return Finding("dependent_rows", features, "medium", message, advice)


def in_words(series: Series) -> str:
    how = "" if series.time is None else f" by {quoted(series.time)}"
    return how + ("" if series.within is None else f" within each {quoted(series.within)}")


def _finding(message: str, features: tuple[str, ...]) -> Finding:
    overrule = option("cluster", False, "--independent")
    advice = (
        f"If that is wrong, pass {overrule}, or name the rows' groups with {option('cluster')}."
    )
    return Finding("dependent_rows", list(features), "medium", message, advice)
