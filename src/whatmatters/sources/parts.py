"""A source's rows in parts, for the methods that fit it again on splits of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.screening.dependence import Dependence, find_dependence
from whatmatters.screening.forecasts import Timeline
from whatmatters.screening.series import Order
from whatmatters.source import Source
from whatmatters.sources.splits import SplitPlan
from whatmatters.surrogate.folds import N_FOLDS, deal


@dataclass(frozen=True, eq=False)
class Parts:
    rows: Sample
    part: Ints
    in_time: bool = False  # so a model may learn only from the parts before its own

    def splits(self) -> Iterator[tuple[Sample, Sample]]:
        """The training rows and the held-out rows, for each part in turn."""
        for k in np.unique(self.part)[int(self.in_time) :]:
            train = self.part < k if self.in_time else self.part != k
            yield self._where(train), self._where(self.part == k)

    def set_last_aside(self) -> tuple[Parts, Sample]:
        is_last = self.part == self.part.max()
        return Parts(self._where(~is_last), self.part[~is_last], self.in_time), self._where(is_last)

    def _where(self, flags: np.ndarray) -> Sample:
        return self.rows.take(np.flatnonzero(flags))


def parts_of(source: Source) -> Parts:
    """The source's own folds where they serve, since the user may know what ties the rows."""
    rows = source.data.in_memory()
    found, part = source.dependence.of(rows), np.full(len(rows), -1)
    rows = replace(rows, cluster=found.cluster if rows.cluster is None else rows.cluster)
    time = source.timeline or (Timeline.of(found.series, len(rows)) if source.lags else None)
    places, plan, n_folds = pd.Index(rows.positions), source.screening, 0
    tests = (places.get_indexer(fold.data.in_memory().positions) for fold in source.folds)
    for own in [split.test for split in plan.splits] if isinstance(plan, SplitPlan) else tests:
        if (part[own] >= 0).any():  # a repeat begins
            break
        part[own], n_folds = n_folds % N_FOLDS, n_folds + 1
    if n_folds >= N_FOLDS - 1 and part.min() >= 0 and not (found.are_blocks or time):
        return Parts(rows, part)
    return _dealt(source, rows, found, N_FOLDS, time)


def training_parts(source: Source, train: Sample) -> Parts:
    """Of rows that have not been screened. They are a series if the judged rows are."""
    series, declared = source.dependence.series, source.train_declared
    if declared.time is None and (series.time is None if series else source.lags):
        declared = declared._replace(time=Order())
    found = find_dependence(train, source.is_classifier, declared)
    return _dealt(source, replace(train, cluster=found.cluster), found, N_FOLDS - 1)


def _dealt(
    source: Source, rows: Sample, found: Dependence, count: int, time: Timeline | None = None
) -> Parts:
    if time or found.are_blocks:
        # Between blocks that a model has seen, anything that drifts would seem to help.
        step, sequence = time or Timeline.of(found.series, len(rows))
        order, age = np.argsort(step), pd.Series(step).groupby(sequence).rank(pct=True).to_numpy()
        return Parts(rows.take(order), np.ceil(age[order] * (count + 1)).astype(int), True)
    unit = np.arange(len(rows)) if rows.cluster is None else rows.cluster
    return Parts(
        rows, deal(unit, rows.target if source.is_classifier else None, count, source.seed)
    )
