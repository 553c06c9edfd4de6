"""Rows that follow each other: in the table's order, by a date, or within each of some units.

Neighbours are alike in a table that is merely sorted, too. There a column explains it, and what is
left of the target and of the other columns is as in any other order.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.dependence.look import Dependence, Look
from whatmatters.dependence.noise import SerialNoise, places_in_runs
from whatmatters.text import quoted

MIN_ROWS = 30
_ALIKE, _SURE = 0.15, 3.5  # a correlation between neighbours, and its standard errors
_BLOCKS = 20
_BANDS, _IN_A_BAND = 10, 50
_SEARCHED = 3  # columns tried as the date, and as the unit
_COORDINATE = re.compile(r"(?i)(?<![a-z])(lat(itude)?|lo?ng?|longitude|easting|northing)(?![a-z])")


class _Order(NamedTuple):
    """Rows by unit, and then by date or as they stand."""

    unit: int | None
    date: int | None
    chance: int | None = None  # a column that orders the rows of one date, whatever their order was

    @property
    def is_as_given(self) -> bool:
        return self.unit is None and self.date is None

    def of(self, column: Callable[[int], Floats], n_rows: int) -> tuple[Ints, Ints]:
        """The rows in order, and the sequence that each belongs to."""
        keys = [column(k) for k in (self.date, self.unit) if k is not None]
        if self.chance is not None:
            keys.insert(0, pd.util.hash_array(column(self.chance)).astype(float))
        rows = np.lexsort(keys) if keys else np.arange(n_rows)
        if self.unit is None:
            return rows, np.zeros(n_rows, np.intp)
        return rows, np.cumsum(np.append(False, np.diff(keys[-1][rows]) > 0))


def find_series(look: Look) -> Dependence | None:
    if len(look.rows) < MIN_ROWS:
        return None
    values = standardised(np.vstack([look.numbers[look.features], look.truth]))
    candidates = []
    for order in _orders(look):
        rows, run = order.of(look.numbers.__getitem__, len(look.rows))
        ordered = values if order.is_as_given else values[:, rows]
        likeness = _likeness(ordered if order.unit is None else _within(ordered, run))
        likeness[[k for k in (order.unit, order.date) if k in look.features]] = 0
        if _are_alike(likeness, len(rows)).any():
            candidates.append((likeness.clip(0).sum() + likeness[-1], order, rows, run, likeness))
    for _, order, rows, run, likeness in sorted(candidates, key=lambda c: -c[0])[:2]:
        if (wandering := _wandering(look, order, rows, run, likeness)) is not None:
            return _series(look, order, rows, run, wandering)
    return None


def _orders(look: Look) -> Iterator[_Order]:
    n_rows, columns = len(look.rows), range(len(look.names))
    dates = [k for k in columns if look.is_time(k) and look.n_values[k] >= 10][:_SEARCHED]
    few = [k for k in columns if 2 <= look.n_values[k] <= n_rows // 10 and k not in dates]
    numbers = [k for k in look.features if look.kinds[k] == "number" and k not in dates]
    finest = max(numbers, key=look.n_values.__getitem__, default=None)
    for date in dates if _is_sorted_by_target(look, slice(None), 0 * look.rows) else (None, *dates):
        chance = None if date is None else finest
        # A few values under a name such as "time" are a duration, unless each unit has each once.
        is_plain = date is None or look.kinds[date] == "date" or look.n_values[date] >= MIN_ROWS
        if is_plain:
            yield _Order(None, date, chance)
        # Units are labels, or else they take turns as the rows go on.
        units = [
            k for k in few if (is_plain and look.kinds[k] == "level") or _take_turns(look, k, date)
        ]
        yield from (_Order(unit, date, chance) for unit in units[:_SEARCHED])


def _take_turns(look: Look, k: int, date: int | None) -> bool:
    column, count = look.numbers[k], look.n_values[k]
    if date is not None:
        could = count * look.n_values[date] >= len(column) > look.n_values[date]
        return could and len(np.unique(look.numbers[date] + 1j * column)) == len(column)
    return bool(np.mean(column[count:] == column[:-count]) > 0.9)


def standardised(values: Floats) -> Floats:
    """Mean 0 and length 1, with 0 for missing values."""
    missing = np.isnan(values)
    values = np.where(missing, 0, values)
    values -= values.sum(axis=1, keepdims=True) / (~missing).sum(axis=1, keepdims=True).clip(1)
    values[missing] = 0
    values /= np.abs(values).max(axis=1, keepdims=True).clip(1e-300)
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300)


def _within(values: Floats, run: Ints) -> Floats:
    starts = np.flatnonzero(places_in_runs(run) == 0)
    return values - (np.add.reduceat(values, starts, axis=1) / np.bincount(run))[:, run]


def _likeness(values: Floats) -> Floats:
    """The correlation of centred values with the next, less what one lucky pair could give."""
    products = values[:, 1:] * values[:, :-1]
    size = np.einsum("ij,ij->i", values, values)
    return (products.sum(axis=1) - products.max(axis=1)) / np.where(size > 1e-12, size, np.inf)


def _are_alike(likeness: Floats, n_rows: int) -> Bools:
    return likeness > max(_ALIKE, _SURE / n_rows**0.5)


def _is_monotone(values: Floats, run: Ints, slack: float = 0) -> bool:
    steps = np.diff(values)[np.diff(run) == 0]
    ups, downs = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(ups + downs > 0 and min(ups, downs) <= slack * (ups + downs))


def _is_sorted_by_target(look: Look, rows: Ints | slice, run: Ints) -> bool:
    y = pd.factorize(look.y[rows])[0].astype(float) if look.is_classifier else look.y[rows]
    return _is_monotone(y, run, slack=0.1)


def _is_stacked(look: Look) -> bool:
    """Whether a few bands of the target follow each other, as claims and then rows without one.

    A trend can part into bands too, but it goes on within them.
    """
    parted = np.zeros(len(look.y) - 1, bool)
    for y in look.y, -look.y:
        parted |= np.maximum.accumulate(y)[:-1] < np.minimum.accumulate(y[::-1])[::-1][1:]
    if not 0 < parted.sum() <= min(_BANDS, len(look.y) // _IN_A_BAND):
        return False
    values = standardised(np.vstack([look.numbers[look.features], look.truth]))
    likeness = _likeness(_within(values, np.append(0, parted.cumsum())))
    return not _are_alike(likeness, len(look.y)).any()


def _is_designed(values: Floats) -> bool:
    """Whether it goes round its levels, staying equally long at each, as in a grid."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    levels, stays = values[starts], np.diff(starts)
    moves = np.unique(levels[:-1] + 1j * levels[1:], return_counts=True)[1]
    count = len(np.unique(levels))
    regular = len(stays) < 2 or np.mean(np.abs(stays / np.median(stays) - 1) < 0.25) > 0.8
    goes_round = np.sort(moves)[-count:].sum() >= 0.8 * len(stays)
    return bool(regular and count < len(values) / 2 and goes_round)


def _jumps(values: Floats) -> bool:
    """Whether a few steps make most of its movement, as from one district to the next."""
    steps = np.sort(np.square(np.nan_to_num(np.diff(values))))
    return bool(steps[-1 - len(steps) // 20 :].sum() > 0.8 * steps.sum())


def _wandering(
    look: Look, order: _Order, rows: Ints, run: Ints, likeness: Floats
) -> list[int] | None:
    """The features that wander in this order; None unless the rows are a series in it."""
    if _is_sorted_by_target(look, rows, run) or (order.date is None and _is_stacked(look)):
        return None
    alike, columns = _are_alike(likeness, len(rows)), look.numbers[:, rows]
    keys = [k for k in look.features if k == order.unit or _is_monotone(columns[k], run)]
    dated = order.date is not None or any(map(look.is_time, keys))
    slow = [k for k in look.features if alike[k] and k not in keys]
    if not dated and sum(_jumps(columns[k]) for k in slow if _COORDINATE.search(look.names[k])) > 1:
        return None  # sorted by place
    designed = [k for k in slow if _is_designed(columns[k])]
    wandering = [k for k in slow if k not in designed]
    if keys and wandering:
        left = look.errors(keys, rows, standardised(look.numbers[wandering]))
        wandering = np.array(wandering)[_are_alike(_likeness(left), len(rows))].tolist()
    is_sorted = any(k != order.unit for k in keys) and not dated
    if wandering and alike[-1] and not is_sorted:
        return wandering
    if not wandering and not dated and (keys or designed):
        return None
    errors = standardised(look.errors(look.features, rows, look.truth))
    return wandering if _are_alike(_likeness(errors), len(rows))[0] else None


def _series(look: Look, order: _Order, rows: Ints, run: Ints, wandering: list[int]) -> Dependence:
    # A plain fit would pass a drift off as an effect. So the first guess at the errors is the
    # target itself, and only what the features explain of its changes is taken from it.
    gaps = np.append(False, np.abs(np.diff(look.rows[rows])) > 1) & order.is_as_given
    stretch = run + np.cumsum(gaps)
    first = SerialNoise.of(look.truth[:, rows], stretch).on(stretch)
    noise = SerialNoise.of(look.errors(look.features, rows, look.truth, first), stretch)

    rows, run = order.of(look.whole, len(look.table))
    length = max(3, min(len(rows) // _BLOCKS, max(len(rows) // (50 * _BLOCKS), 20_000)))
    sizes = np.bincount(run)[run]
    block = places_in_runs(run) * np.maximum(sizes // length, 1) // sizes
    cluster = np.empty(len(rows), np.intp)
    cluster[rows] = np.cumsum(np.append(False, (np.diff(run) != 0) | (np.diff(block) != 0)))
    how = "" if order.date is None else f" by {quoted(look.names[order.date])}"
    how += "" if order.unit is None else f" within each {quoted(look.names[order.unit])}"
    message = (
        f"The rows follow each other{how}, as in a time series, where anything that drifts can "
        f"seem to matter. So they are judged in {cluster.max() + 1:,} blocks."
    )
    return Dependence(cluster, message, noise, rows, None, tuple(look.names[k] for k in wandering))
