"""Telling that a model forecasts, and what repeating the last value would have predicted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers, is_number
from whatmatters.data.sample import Sample
from whatmatters.data.target import Target
from whatmatters.screening.series import Series

_WINDOW, _LONGEST = 2000, 400  # rows that are compared; lags that are tried
_COLUMNS = 500
_PERSISTENT = 0.3  # a correlation of neighbours; the last value beats the mean only from 0.5
_CLOSER = 4  # times fewer rows that differ: a panel's lag starts anew with each unit


class Timeline(NamedTuple):
    """Each row's place in time, as in a `Series`."""

    step: Ints
    sequence: Ints

    @classmethod
    def of(cls, series: Series | None, n_rows: int) -> Timeline:
        if series is None:
            return cls(np.arange(n_rows), np.zeros(n_rows, np.intp))
        return cls(series.step, series.sequence)

    def is_forecast_by(self, splits: Iterable[tuple[Ints, Ints]]) -> bool:
        """Whether each split continues the sequences that it was trained on."""
        for train, test in splits:
            latest = np.full(self.sequence.max() + 1, -1)
            np.maximum.at(latest, self.sequence[train], self.step[train])
            before = latest[self.sequence[test]]
            if before.max() < 0 or (self.step[test] < before).any():
                return False
        return True

    def last(self, y: Floats) -> Floats:
        """The value before each, in its own sequence."""
        order = np.argsort(self.step)
        return (
            pd.Series(y[order], order).groupby(self.sequence[order]).shift().sort_index().to_numpy()
        )


@np.errstate(all="ignore")
def lags(rows: Sample, target: Target, is_series: bool) -> dict[int, Floats]:
    """The columns that repeat the target of some rows earlier, the most recent first."""
    y = rows.target[-_WINDOW - _LONGEST :]
    centred, size = (y - y.mean()) / (np.ptp(y) or 1), min(_WINDOW, len(y) // 2)
    if size < 8 or not (is_series or centred[1:] @ centred[:-1] > _PERSISTENT * centred @ centred):
        return {}
    known = y.astype("f4")  # as features often are
    earlier, found = sliding_window_view(known, size)[::-1][:_LONGEST], []  # the row k is the lag k
    for j in range(min(len(rows.names), _COLUMNS)):
        values = _as_target(rows.column(j).iloc[-size:], target).astype("f4")
        if np.mean(np.isin(values[-8:], known)) >= 0.5:  # which spares most columns the rest
            unlike = np.sum(earlier != values, axis=1)
            # A column that hardly changes agrees with some stretch of any sorted target.
            if _CLOSER * (unlike.min() + 1) <= min(unlike[0], np.count_nonzero(np.diff(values))):
                found.append((unlike.argmin(), j))
    return {j: _as_target(rows.column(j), target) for _, j in sorted(found)}


def _as_target(column: pd.Series, target: Target) -> Floats:
    if target.classes is None:
        return as_numbers(column) if is_number(column) else np.full(len(column), np.nan)
    if column.dtype == object and not np.isscalar(column.iloc[-1]):  # such as lists
        return np.full(len(column), np.nan)
    place, (codes, seen) = {c: k for k, c in enumerate(target.classes)}, pd.factorize(column)
    return np.array([*(place.get(label, np.nan) for label in seen), np.nan])[codes]
