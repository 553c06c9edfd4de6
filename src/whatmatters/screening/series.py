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
from whatmatters.screening.excerpt import Excerpt, is_evenly_spaced, standardised
from whatmatters.statistics.noise import SerialNoise, places_in_runs, unit_means
from whatmatters.statistics.smoother import Smoother

_SHORTEST = 4  # rows of a sequence, or of a group of a sorted table, on average
_BANDS = 10  # of a sorted target; more runs that do not overlap are a trend

_BLOCKS, _SHORTEST_BLOCK, _LONGEST_BLOCK = 20, 3, 20_000
_SLIGHT = 0.1  # a correlation between neighbours that hardly changes a standard error
_SEARCHED = 3  # columns tried as the time


class Order(NamedTuple):
    """Rows by sequence, and then by time or as they stand. Each has one value for every row."""

    time: Floats | None = None
    sequence: Floats | None = None
    time_name: str | None = None
    within: str | None = None

    def keys(self, excerpt: Excerpt) -> list[int]:
        """The features that give this order."""
        return [k for k in excerpt.features if excerpt.names[k] in (self.time_name, self.within)]

    def of(self, excerpt: Excerpt, rows: Ints) -> tuple[Ints, Ints]:
        """The places of some rows in this order, and the sequence at each step."""
        keys = [key[rows] for key in (self.time, self.sequence) if key is not None]
        if self.time is not None and len(np.unique(keys[0] + 1j * keys[-1])) < len(rows):
            keys = [*_scrambled(excerpt, rows), *keys]
        order = np.lexsort(keys) if keys else np.arange(len(rows))
        if self.sequence is None:
            return order, np.zeros(len(rows), np.intp)
        return order, np.cumsum(np.append(False, np.diff(keys[-1][order]) > 0))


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


def dated_series(excerpt: Excerpt, unit: Ints | None = None) -> Series | None:
    """By a column of dates or years, within the given units or any that the dates imply."""
    times = [k for k in np.argsort(-excerpt.n_values, kind="stable") if excerpt.is_time(k)]
    for k in times[:_SEARCHED]:
        time = excerpt.whole(k)
        order = Order(time, None, excerpt.names[k])
        if excerpt.n_values[k] < len(excerpt.rows) or unit is not None:
            order = in_sequences(excerpt, order, unit)
            # Many things share a year, such as that of their making, without being a series.
            if order.sequence is None and (excerpt.kinds[k] != "date" or unit is not None):
                continue
        # A short series cannot show that its errors drift, so a regular one need not.
        is_regular = excerpt.n_values[k] == len(excerpt.rows) and is_evenly_spaced(
            excerpt.values(k)
        )
        if is_regular and set(_drifting(excerpt, *order.of(excerpt, excerpt.rows), [])) - {k}:
            return as_series(excerpt, order)
        if found := _if_autocorrelated(excerpt, order, 0.001):
            return found
    return None


def suspected_series(excerpt: Excerpt) -> Series | None:
    """In the rows' own order or that of a counter, if both a feature and the errors drift in it."""
    return _if_autocorrelated(excerpt, _undated_order(excerpt), 0)


def drifting_with_the_target(excerpt: Excerpt) -> list[str]:
    """If the target goes only one way, the features that wander as a sorted table's would not."""
    steps, rows = np.diff(excerpt.y), np.arange(len(excerpt.y))
    if excerpt.is_classifier or ((steps > 0).any() and (steps < 0).any()):
        return []
    values = standardised(excerpt.numbers[excerpt.features])
    left = values - Smoother(1.0 * rows[None], [], values).fitted
    # Only across changes, since rows that tie on the target keep whatever order they had.
    left = left[:, np.append(True, steps != 0)]
    wanders = _are_correlated(left, 0 * rows[: left.shape[1]], 0.001 / len(left))
    return [excerpt.names[k] for k in np.flatnonzero(wanders & (left.std(axis=1) > 1e-9))]


def _if_autocorrelated(excerpt: Excerpt, order: Order, level: float) -> Series | None:
    """The series, if its errors are autocorrelated: at 5% if a feature is too, else at `level`."""
    rows, sequence = order.of(excerpt, excerpt.rows)
    keys = order.keys(excerpt)
    drifting = _drifting(excerpt, rows, sequence, keys)
    if order.time is None and (drifting or level):
        if (sorting := _sort_keys(excerpt, rows, sequence)) is None:
            return None
        keys, sequence = [*keys, *sorting[0]], sorting[1]
        drifting = _drifting(excerpt, rows, sequence, keys)
    if not (level := 0.05 if drifting else level):
        return None
    # Drifting features are left out, since they would soak up a drift that is not theirs.
    steady = excerpt.leading(k for k in excerpt.features if k not in drifting)
    errors = excerpt.errors({*keys, *steady}, rows, excerpt.truth)
    return as_series(excerpt, order, keys) if _are_correlated(errors, sequence, level)[0] else None


def _drifting(excerpt: Excerpt, rows: Ints, run: Ints, keys: list[int]) -> list[int]:
    """The features that are autocorrelated beyond what the keys of the order explain."""
    values, level = standardised(excerpt.numbers[excerpt.features]), 0.01 / len(excerpt.features)
    alike = np.flatnonzero(_are_correlated(values[:, rows], run, level)).tolist()
    found = [k for k in alike if k not in keys]
    if keys and found:
        left = excerpt.errors(keys, rows, values[found])
        return np.compress(_are_correlated(left, run, level), found).tolist()
    return found


def _are_correlated(values: Floats, run: Ints, level: float) -> Bools:
    """Whether the correlation between neighbours is beyond chance, and not slight."""
    n_pairs = max(1, len(run) - run[-1] - 1)
    return _neighbour_correlation(values, run) > max(_SLIGHT, -ndtri(level) / n_pairs**0.5)


def as_series(excerpt: Excerpt, order: Order, keys: list[int] | None = None) -> Series:
    """The rows as a series in that order, with its errors' autocorrelation, however weak."""
    rows, sequence = order.of(excerpt, excerpt.rows)
    keys = order.keys(excerpt) if keys is None else keys
    drifting = _drifting(excerpt, rows, sequence, keys)
    # A plain fit would pass a drift off as an effect. So the first guess at the errors is the
    # target itself, and only what the features explain of its changes is taken from it.
    gaps = np.append(False, np.abs(np.diff(excerpt.rows[rows])) > 1)
    run = sequence + np.cumsum(gaps & (order.time is None and order.sequence is None))
    noise, features = SerialNoise.of(excerpt.truth[:, rows], run), excerpt.leading(excerpt.features)
    for _ in range(4):  # Cochrane and Orcutt (1949)
        noise = SerialNoise.of(excerpt.errors(features, rows, excerpt.truth, noise.on(run)), run)

    rows, sequence = order.of(excerpt, np.arange(len(excerpt.table)))
    block = _blocks(order, rows, sequence)
    step, names = np.argsort(rows), [excerpt.names[k] for k in drifting]
    steady = frozenset(excerpt.names[k] for k in excerpt.features).difference(
        [*names, order.within]
    )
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
        length = places.max() + 1
        return places * min(count, max(2, length // _SHORTEST_BLOCK)) // length
    each = np.rint(sizes / max(_SHORTEST_BLOCK, len(rows) / count)).clip(1).astype(int)
    each = each if order.within is None else np.maximum(each, sizes // _SHORTEST_BLOCK).clip(2)
    block = places * each // sizes
    return np.cumsum(np.append(False, (np.diff(sequence) != 0) | (np.diff(block) != 0)))


def _scrambled(excerpt: Excerpt, rows: Ints) -> list[Floats]:
    """Keys that break ties in time at random, in a way that the rows' order cannot affect."""
    numbers = [k for k in excerpt.features if excerpt.kinds[k] == "number"]
    finest = [k for k in numbers if excerpt.n_values[k] == excerpt.n_values[numbers].max()]
    ranks = sum((ranks_of(excerpt.whole(k)[rows]) for k in finest), 0 * rows)
    keys = ranks_of(np.abs(excerpt.whole_y - excerpt.whole_y.mean())[rows]), ranks
    return [pd.util.hash_array(key).astype(float) for key in keys]


def in_sequences(excerpt: Excerpt, order: Order, unit: Ints | None) -> Order:
    """The order as a panel's: within the units, or a column whose values have each time once."""
    if order.time is None:
        return _smoothest(excerpt, _as_they_stand(excerpt))
    n_rows, time = len(excerpt.rows), order.time[excerpt.rows]

    def is_key(other: Floats | Ints) -> bool:
        return len(pd.unique(time + 1j * other)) == n_rows

    if unit is not None:
        return order._replace(sequence=unit.astype(float)) if is_key(unit[excerpt.rows]) else order
    most = np.bincount(ranks_of(time)).max()  # rows at one time
    for k in np.argsort(excerpt.n_values).tolist():
        if not 1 < most <= excerpt.n_values[k] <= n_rows / _SHORTEST:
            continue
        if is_key(excerpt.numbers[k]):
            other = excerpt.whole(k)
            orders = [order._replace(sequence=other, within=excerpt.names[k])]
            if excerpt.kinds[k] == "number":  # which may be a finer time, as an hour is
                major, minor = (ranks_of(key) for key in (order.time, other))
                orders.append(order._replace(time=major + minor / (minor.max() + 1)))
            return _smoothest(excerpt, orders)
    return order


def _undated_order(excerpt: Excerpt) -> Order:
    """That of a counter, or the rows' own."""
    unique = np.flatnonzero(excerpt.n_values == len(excerpt.rows)).tolist()
    counters = [
        k for k in unique if excerpt.kinds[k] == "number" and is_evenly_spaced(excerpt.sorted[k])
    ]
    orders = [Order(excerpt.whole(k), None, excerpt.names[k]) for k in counters]
    return _smoothest(excerpt, [*orders, *_as_they_stand(excerpt)])


def _as_they_stand(excerpt: Excerpt) -> list[Order]:
    """The rows' own order, and the same within any units that take turns."""

    def repeats(k: int, lag: int) -> bool:
        return bool(np.mean(excerpt.numbers[k, lag:] == excerpt.numbers[k, :-lag]) > 0.9)

    few = np.flatnonzero(
        (excerpt.n_values > 1) & (excerpt.n_values <= len(excerpt.rows) / _SHORTEST)
    )
    turns = [k for k in few.tolist() if repeats(k, excerpt.n_values[k]) and not repeats(k, 1)]
    return [Order(), *(Order(None, excerpt.whole(k), None, excerpt.names[k]) for k in turns)]


def _smoothest(excerpt: Excerpt, orders: list[Order]) -> Order:
    """The one in which neighbours are most alike, in the columns that order none of them."""
    if len(orders) == 1:
        return orders[0]
    keys = {name for order in orders for name in (order.time_name, order.within)}
    others = [k for k in excerpt.features if excerpt.names[k] not in keys]
    values = standardised(np.vstack([excerpt.numbers[others], excerpt.truth]))
    placed = (order.of(excerpt, excerpt.rows) for order in orders)
    return orders[
        np.argmax([_neighbour_correlation(values[:, rows], run).sum() for rows, run in placed])
    ]


def _neighbour_correlation(values: Floats, run: Ints) -> Floats:
    """The correlation between neighbours within the runs."""
    sizes = np.bincount(run)
    values = values - unit_means(values, run, sizes)[:, run]
    products = values[:, 1:] * values[:, :-1] * (np.diff(run) == 0)
    power = np.einsum("ij,ij->i", values, values)
    # Without the largest product, lest one pair of outliers decide, and corrected for the negative
    # bias that centring each run brings.
    total = products.sum(axis=1) - products.max(axis=1) + power * len(sizes) / len(run)
    return total / np.where(power > 1e-12, power, np.inf)


def _sort_keys(excerpt: Excerpt, rows: Ints, run: Ints) -> tuple[list[int], Ints] | None:
    """The features that the rows are sorted by, and their groups; None if the target is a key."""
    y = pd.factorize(excerpt.y[rows])[0] if excerpt.is_classifier else excerpt.y[rows]
    values, keys = np.vstack([excerpt.numbers[excerpt.features][:, rows], y]), list[int]()
    steps, starts = np.diff(values), np.diff(run) != 0
    differs = (np.abs(steps) > 0) | np.diff(np.isnan(values))
    # The table may be sorted into bands of the target, such as claims and then rows without one.
    ends = [np.maximum.accumulate(v)[:-1] < np.minimum.accumulate(v[::-1])[-2::-1] for v in (y, -y)]
    starts |= np.any(ends, axis=0) if np.sum(ends) < _BANDS else False
    is_level = np.array(
        [*(excerpt.kinds[k] == "level" for k in excerpt.features), excerpt.is_classifier]
    )
    while True:
        group = np.cumsum(np.append(False, starts))
        rises, falls = ((side * steps[:, ~starts] > 0).any(axis=1) for side in (1, -1))
        is_key = rises != falls
        n_stays = 1 + np.count_nonzero(differs | starts, axis=1)
        # Levels are sorted if each has all its rows together.
        for k in np.flatnonzero(is_level & rises & falls & (n_stays < len(y) / _SHORTEST)):
            is_key[k] = n_stays[k] == len(pd.unique(group + 1j * np.nan_to_num(values[k], nan=-1)))
        if is_key[-1] or not differs[-1, ~starts].any():
            return None
        keys += np.flatnonzero(is_key).tolist()
        finer = starts | differs[is_key].any(axis=0)
        if not is_key.any() or finer.mean() > 1 / _SHORTEST:
            return keys, group
        starts = finer
