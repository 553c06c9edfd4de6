"""Rows that follow each other in time.

Only a column of times, or the user, makes rows a series. A table sorted by something that follows
the target can be the very same numbers as a series with a trend, so any other order only raises a
suspicion, and an order that the table's own columns explain raises none.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import ranks_of
from whatmatters.screening.look import Look, is_evenly_spaced, standardised
from whatmatters.statistics.noise import SerialNoise, places_in_runs, unit_means

_BLOCKS, _SHORTEST_BLOCK, _LONGEST_BLOCK = 20, 3, 20_000
_SLIGHT = 0.1  # a correlation between neighbours that hardly changes a standard error
_SEARCHED = 3  # columns tried as the time, and as what parts its sequences
_SHORTEST = 4  # rows of a sequence, or of a group of a sorted table, on average


@dataclass(frozen=True, eq=False)
class Series:
    """Each row's place in time. A panel has a sequence for each of its units."""

    step: Ints  # sequence by sequence
    sequence: Ints
    block: Ints  # stretches that are nearly independent of each other
    noise: SerialNoise
    time: str | None  # the column that orders the rows, unless they are as they stand
    within: str | None  # the column that parts the sequences
    drifting: tuple[str, ...]  # features whose neighbouring values are alike
    steady: frozenset[str]  # those known not to be, or that only tell the order

    def take(self, rows: Ints) -> Series:
        return replace(
            self, step=self.step[rows], sequence=self.sequence[rows], block=self.block[rows]
        )


class Order(NamedTuple):
    """Rows by sequence, and then by time or as they stand. Each has one value for every row."""

    time: Floats | None = None
    sequence: Floats | None = None
    time_name: str | None = None
    within: str | None = None

    def of(self, look: Look, rows: Ints) -> tuple[Ints, Ints]:
        """The places of some rows in this order, and the sequence at each step."""
        keys = [key[rows] for key in (self.time, self.sequence) if key is not None]
        if self.time is not None and len(np.unique(keys[0] + 1j * keys[-1])) < len(rows):
            keys = [*_scrambled(look, rows), *keys]
        order = np.lexsort(keys) if keys else np.arange(len(rows))
        if self.sequence is None:
            return order, np.zeros(len(rows), np.intp)
        return order, np.cumsum(np.append(False, np.diff(keys[-1][order]) > 0))


def _scrambled(look: Look, rows: Ints) -> list[Floats]:
    """An order for the rows of one date that says nothing, and is the same however they stood."""
    numbers = [k for k in look.features if look.kinds[k] == "number"]
    finest = [k for k in numbers if look.n_values[k] == look.n_values[numbers].max()]
    ranks = sum((ranks_of(look.whole(k)[rows]) for k in finest), 0 * rows)
    keys = ranks_of(np.abs(look.whole_y - look.whole_y.mean())[rows]), ranks
    return [pd.util.hash_array(key).astype(float) for key in keys]


def dated_series(look: Look, unit: Ints | None = None) -> Series | None:
    """By a column of dates or years, within the given units or any that the dates imply."""
    times = [k for k in np.argsort(-look.n_values, kind="stable") if look.is_time(k)]
    for k in times[:_SEARCHED]:
        time = look.whole(k)
        order = Order(time, None, look.names[k])
        if look.n_values[k] < len(look.rows) or unit is not None:
            order = in_sequences(look, order, unit)
            # Many things share a year, such as that of their making, without being a series.
            if order.sequence is None and (look.kinds[k] != "date" or unit is not None):
                continue
        # A short series cannot show that its errors drift, so a regular one need not.
        is_regular = look.n_values[k] == len(look.rows) and is_evenly_spaced(look.values(k))
        if is_regular and set(_drifting(look, *order.of(look, look.rows), [])) - {k}:
            return as_series(look, order)
        if found := _if_alike(look, order, 0.001):
            return found
    return None


def suspected_series(look: Look) -> Series | None:
    """In the rows' own order or that of a counter, if both a feature and the errors drift in it."""
    unique = [
        k
        for k in np.flatnonzero(look.n_values == len(look.rows)).tolist()
        if look.kinds[k] == "number"
    ]
    counters = [
        Order(look.whole(k), None, look.names[k])
        for k in unique
        if is_evenly_spaced(look.sorted[k])
    ]
    return _if_alike(look, _smoothest(look, [*counters, *_as_they_stand(look)]), 0)


def in_sequences(look: Look, order: Order, unit: Ints | None) -> Order:
    """The order within the units, or within the column that has each time once for each value."""
    if order.time is None:
        return _smoothest(look, _as_they_stand(look)) if unit is None else Order(None, 1.0 * unit)
    n_rows, time = len(look.rows), order.time[look.rows]

    def is_key(other: Floats | Ints) -> bool:
        return len(pd.unique(time + 1j * other)) == n_rows

    if unit is not None:
        return order._replace(sequence=unit.astype(float)) if is_key(unit[look.rows]) else order
    few = [k for k in np.argsort(look.n_values) if 1 < look.n_values[k] <= n_rows / _SHORTEST]
    for k in () if is_key(0 * time) else few:
        if is_key(look.numbers[k]):
            other = look.whole(k)
            orders = [order._replace(sequence=other, within=look.names[k])]
            if look.kinds[k] == "number":  # which may be a finer time, as an hour is
                major, minor = (ranks_of(key) for key in (order.time, other))
                orders.append(order._replace(time=major + minor / (minor.max() + 1)))
            return _smoothest(look, orders)
    return order


def _as_they_stand(look: Look) -> list[Order]:
    """The rows' own order, and the same within any units that take turns."""
    return [Order()] + [
        Order(None, look.whole(k), None, look.names[k])
        for k, (column, count) in enumerate(zip(look.numbers, look.n_values, strict=True))
        if 1 < count <= len(column) / _SHORTEST and np.mean(column[count:] == column[:-count]) > 0.9
    ]


def _smoothest(look: Look, orders: list[Order]) -> Order:
    """The one in which neighbours are most alike, in the columns that order none of them."""
    if len(orders) == 1:
        return orders[0]
    keys = {name for order in orders for name in (order.time_name, order.within)}
    others = [k for k in look.features if look.names[k] not in keys]
    values = standardised(np.vstack([look.numbers[others], look.truth]))
    likeness = [
        _likeness(values[:, rows], run) for rows, run in (o.of(look, look.rows) for o in orders)
    ]
    return orders[int(np.sum(likeness, axis=1).argmax())]


def _if_alike(look: Look, order: Order, level: float) -> Series | None:
    """The series, if its errors are alike: at 5% where a feature drifts, otherwise at `level`."""
    rows, sequence = order.of(look, look.rows)
    keys = [k for k in look.features if look.names[k] in (order.time_name, order.within)]
    drifting = _drifting(look, rows, sequence, keys)
    if order.time is None and (drifting or level):
        if (sorting := _sorting(look, rows, sequence)) is None:
            return None
        keys, sequence = [*keys, *sorting[0]], sorting[1]
        drifting = _drifting(look, rows, sequence, keys)
    if not (level := 0.05 if drifting else level):
        return None
    # Drifting features are left out, since they would soak up a drift that is not theirs.
    steady = look.leading(k for k in look.features if k not in drifting)
    errors = look.errors({*keys, *steady}, rows, look.truth)
    return as_series(look, order, keys) if _are_alike(errors, sequence, level)[0] else None


def _drifting(look: Look, rows: Ints, run: Ints, keys: list[int]) -> list[int]:
    """The features whose neighbouring values are more alike than the keys of the order explain."""
    values, level = standardised(look.numbers[look.features]), 0.01 / len(look.features)
    alike = np.flatnonzero(_are_alike(values[:, rows], run, level)).tolist()
    found = [k for k in alike if k not in keys]
    if keys and found:
        left = look.errors(keys, rows, values[found])
        return np.compress(_are_alike(left, run, level), found).tolist()
    return found


def _are_alike(values: Floats, run: Ints, level: float) -> Bools:
    """Whether the correlation between neighbours is beyond chance, and not slight."""
    n_pairs = max(1, len(run) - run[-1] - 1)
    return _likeness(values, run) > max(_SLIGHT, -ndtri(level) / n_pairs**0.5)


def _likeness(values: Floats, run: Ints) -> Floats:
    """The correlation between neighbours within the runs."""
    sizes = np.bincount(run)
    values = values - unit_means(values, run, sizes)[:, run]
    products = values[:, 1:] * values[:, :-1] * (np.diff(run) == 0)
    power = np.einsum("ij,ij->i", values, values)
    # Without the largest product, lest one pair of outliers decide, and with what centring takes.
    total = products.sum(axis=1) - products.max(axis=1) + power * len(sizes) / len(run)
    return total / np.where(power > 1e-12, power, np.inf)


def _sorting(look: Look, rows: Ints, run: Ints) -> tuple[list[int], Ints] | None:
    """The features that the rows are sorted by, and their groups; None if the target is a key."""
    y = pd.factorize(look.y[rows])[0] if look.is_classifier else look.y[rows]
    values, keys = np.vstack([look.numbers[look.features][:, rows], y]), list[int]()
    steps, starts = np.diff(values), np.diff(run) != 0
    differs = (np.abs(steps) > 0) | np.diff(np.isnan(values))
    # Bands of the target that follow each other, as claims and then rows without one.
    ends = [np.maximum.accumulate(v)[:-1] < np.minimum.accumulate(v[::-1])[-2::-1] for v in (y, -y)]
    starts |= np.any(ends, axis=0) if np.sum(ends) < _BLOCKS / 2 else False
    has_no_order = np.append(
        np.equal(look.kinds[: len(look.features)], "level"), look.is_classifier
    )
    while True:
        group = np.cumsum(np.append(False, starts))
        rises, falls = ((side * steps[:, ~starts] > 0).any(axis=1) for side in (1, -1))
        is_key = rises != falls
        n_stays = 1 + np.count_nonzero(differs | starts, axis=1)
        # Levels are sorted if each has all its rows together.
        for k in np.flatnonzero(has_no_order & rises & falls & (n_stays < len(y) / _SHORTEST)):
            is_key[k] = n_stays[k] == len(pd.unique(group + 1j * np.nan_to_num(values[k], nan=-1)))
        if is_key[-1] or not differs[-1, ~starts].any():
            return None
        keys += np.flatnonzero(is_key).tolist()
        finer = starts | differs[is_key].any(axis=0)
        if not is_key.any() or finer.mean() > 1 / _SHORTEST:
            return keys, group
        starts = finer


def as_series(look: Look, order: Order, keys: list[int] | None = None) -> Series:
    """The rows in that order, whatever they show."""
    rows, sequence = order.of(look, look.rows)
    if keys is None:
        keys = [k for k in look.features if look.names[k] in (order.time_name, order.within)]
    drifting = _drifting(look, rows, sequence, keys)
    # A plain fit would pass a drift off as an effect. So the first guess at the errors is the
    # target itself, and only what the features explain of its changes is taken from it.
    gaps = np.append(False, np.abs(np.diff(look.rows[rows])) > 1) & (len(rows) < len(look.table))
    run = sequence + np.cumsum(gaps & (order.time is None and order.sequence is None))
    noise, features = SerialNoise.of(look.truth[:, rows], run), look.leading(look.features)
    for _ in range(4):  # Cochrane and Orcutt (1949)
        noise = SerialNoise.of(look.errors(features, rows, look.truth, noise.on(run)), run)

    rows, sequence = order.of(look, np.arange(len(look.table)))
    block = _blocks(order, rows, sequence)
    step, names = np.argsort(rows), [look.names[k] for k in drifting]
    steady = frozenset(look.names[k] for k in look.features).difference([*names, order.within])
    return Series(
        step, sequence[step], block[step], noise, order.time_name, order.within, (*names,), steady
    )


def _blocks(order: Order, rows: Ints, sequence: Ints) -> Ints:
    """Stretches of time that cut across the sequences, which may share their shocks.

    Sequences that are too short for that are each cut on their own. If a feature tells them apart,
    every fold must be able to learn of each.
    """
    places, sizes = places_in_runs(sequence), np.bincount(sequence)[sequence]
    count = max(_BLOCKS, len(rows) // _LONGEST_BLOCK)
    if order.sequence is None or sizes.max() >= _SHORTEST_BLOCK * _BLOCKS:
        if order.sequence is not None and order.time is not None:
            places = ranks_of(order.time[rows])
        return (
            places * min(count, max(2, (places.max() + 1) // _SHORTEST_BLOCK)) // (places.max() + 1)
        )
    each = np.rint(sizes / max(_SHORTEST_BLOCK, len(rows) / count)).clip(1).astype(int)
    each = each if order.within is None else np.maximum(each, sizes // _SHORTEST_BLOCK).clip(2)
    block = places * each // sizes
    return np.cumsum(np.append(False, (np.diff(sequence) != 0) | (np.diff(block) != 0)))
