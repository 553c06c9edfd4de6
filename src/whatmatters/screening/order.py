"""The orders that rows can be put in, and which of them a table is sorted by."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import ranks_of
from whatmatters.screening.excerpt import Excerpt, is_evenly_spaced, standardised
from whatmatters.statistics.noise import unit_means

_SHORTEST = 4  # rows of a sequence, or of a group of a sorted table, on average
_BANDS = 10  # of a target; with more, it is a trend that parts them


class Order(NamedTuple):
    """Rows by sequence, and then by time or as they stand. Each has one value for every row."""

    time: Floats | None = None
    sequence: Floats | None = None
    time_name: str | None = None
    within: str | None = None

    def of(self, look: Excerpt, rows: Ints) -> tuple[Ints, Ints]:
        """The places of some rows in this order, and the sequence at each step."""
        keys = [key[rows] for key in (self.time, self.sequence) if key is not None]
        if self.time is not None and len(np.unique(keys[0] + 1j * keys[-1])) < len(rows):
            keys = [*_scrambled(look, rows), *keys]
        order = np.lexsort(keys) if keys else np.arange(len(rows))
        if self.sequence is None:
            return order, np.zeros(len(rows), np.intp)
        return order, np.cumsum(np.append(False, np.diff(keys[-1][order]) > 0))


def _scrambled(look: Excerpt, rows: Ints) -> list[Floats]:
    """An order for the rows of one date that says nothing, and is the same however they stood."""
    numbers = [k for k in look.features if look.kinds[k] == "number"]
    finest = [k for k in numbers if look.n_values[k] == look.n_values[numbers].max()]
    ranks = sum((ranks_of(look.whole(k)[rows]) for k in finest), 0 * rows)
    keys = ranks_of(np.abs(look.whole_y - look.whole_y.mean())[rows]), ranks
    return [pd.util.hash_array(key).astype(float) for key in keys]


def in_sequences(look: Excerpt, order: Order, unit: Ints | None) -> Order:
    """The order within the units, or within the column that has each time once for each value."""
    if order.time is None:
        return _smoothest(look, _as_they_stand(look))
    n_rows, time = len(look.rows), order.time[look.rows]

    def is_key(other: Floats | Ints) -> bool:
        return len(pd.unique(time + 1j * other)) == n_rows

    if unit is not None:
        return order._replace(sequence=unit.astype(float)) if is_key(unit[look.rows]) else order
    most = np.bincount(ranks_of(time)).max()  # rows at one time
    for k in np.argsort(look.n_values).tolist():
        if not 1 < most <= look.n_values[k] <= n_rows / _SHORTEST:
            continue
        if is_key(look.numbers[k]):
            other = look.whole(k)
            orders = [order._replace(sequence=other, within=look.names[k])]
            if look.kinds[k] == "number":  # which may be a finer time, as an hour is
                major, minor = (ranks_of(key) for key in (order.time, other))
                orders.append(order._replace(time=major + minor / (minor.max() + 1)))
            return _smoothest(look, orders)
    return order


def undated_order(look: Excerpt) -> Order:
    """That of a counter, or the rows' own."""
    unique = np.flatnonzero(look.n_values == len(look.rows)).tolist()
    counters = [k for k in unique if look.kinds[k] == "number" and is_evenly_spaced(look.sorted[k])]
    orders = [Order(look.whole(k), None, look.names[k]) for k in counters]
    return _smoothest(look, [*orders, *_as_they_stand(look)])


def _as_they_stand(look: Excerpt) -> list[Order]:
    """The rows' own order, and the same within any units that take turns."""

    def repeats(k: int, lag: int) -> bool:
        return bool(np.mean(look.numbers[k, lag:] == look.numbers[k, :-lag]) > 0.9)

    few = np.flatnonzero((look.n_values > 1) & (look.n_values <= len(look.rows) / _SHORTEST))
    turns = [k for k in few.tolist() if repeats(k, look.n_values[k]) and not repeats(k, 1)]
    return [Order(), *(Order(None, look.whole(k), None, look.names[k]) for k in turns)]


def _smoothest(look: Excerpt, orders: list[Order]) -> Order:
    """The one in which neighbours are most alike, in the columns that order none of them."""
    if len(orders) == 1:
        return orders[0]
    keys = {name for order in orders for name in (order.time_name, order.within)}
    others = [k for k in look.features if look.names[k] not in keys]
    values = standardised(np.vstack([look.numbers[others], look.truth]))
    placed = (order.of(look, look.rows) for order in orders)
    return orders[np.argmax([likeness(values[:, rows], run).sum() for rows, run in placed])]


def likeness(values: Floats, run: Ints) -> Floats:
    """The correlation between neighbours within the runs."""
    sizes = np.bincount(run)
    values = values - unit_means(values, run, sizes)[:, run]
    products = values[:, 1:] * values[:, :-1] * (np.diff(run) == 0)
    power = np.einsum("ij,ij->i", values, values)
    # Without the largest product, lest one pair of outliers decide, and with what centring takes.
    total = products.sum(axis=1) - products.max(axis=1) + power * len(sizes) / len(run)
    return total / np.where(power > 1e-12, power, np.inf)


def sort_keys(look: Excerpt, rows: Ints, run: Ints) -> tuple[list[int], Ints] | None:
    """The features that the rows are sorted by, and their groups; None if the target is a key."""
    y = pd.factorize(look.y[rows])[0] if look.is_classifier else look.y[rows]
    values, keys = np.vstack([look.numbers[look.features][:, rows], y]), list[int]()
    steps, starts = np.diff(values), np.diff(run) != 0
    differs = (np.abs(steps) > 0) | np.diff(np.isnan(values))
    # Bands of the target that follow each other, as claims and then rows without one.
    ends = [np.maximum.accumulate(v)[:-1] < np.minimum.accumulate(v[::-1])[-2::-1] for v in (y, -y)]
    starts |= np.any(ends, axis=0) if np.sum(ends) < _BANDS else False
    is_level = np.array([*(look.kinds[k] == "level" for k in look.features), look.is_classifier])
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
