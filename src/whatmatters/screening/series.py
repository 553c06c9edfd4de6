"""Rows that follow each other in time.

Only a column of times, or the user, makes rows a series. A table sorted by something that follows
the target can be the very same numbers as a series with a trend, so any other order only raises a
suspicion, and an order that the table's own columns explain raises none.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import ranks_of
from whatmatters.screening.excerpt import Excerpt, is_evenly_spaced, standardised
from whatmatters.screening.order import Order, in_sequences, likeness, sort_keys, undated_order
from whatmatters.statistics.noise import SerialNoise, places_in_runs

_BLOCKS, _SHORTEST_BLOCK, _LONGEST_BLOCK = 20, 3, 20_000
_SLIGHT = 0.1  # a correlation between neighbours that hardly changes a standard error
_SEARCHED = 3  # columns tried as the time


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


def dated_series(look: Excerpt, unit: Ints | None = None) -> Series | None:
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


def suspected_series(look: Excerpt) -> Series | None:
    """In the rows' own order or that of a counter, if both a feature and the errors drift in it."""
    return _if_alike(look, undated_order(look), 0)


def _if_alike(look: Excerpt, order: Order, level: float) -> Series | None:
    """The series, if its errors are alike: at 5% where a feature drifts, otherwise at `level`."""
    rows, sequence = order.of(look, look.rows)
    keys = [k for k in look.features if look.names[k] in (order.time_name, order.within)]
    drifting = _drifting(look, rows, sequence, keys)
    if order.time is None and (drifting or level):
        if (sorting := sort_keys(look, rows, sequence)) is None:
            return None
        keys, sequence = [*keys, *sorting[0]], sorting[1]
        drifting = _drifting(look, rows, sequence, keys)
    if not (level := 0.05 if drifting else level):
        return None
    # Drifting features are left out, since they would soak up a drift that is not theirs.
    steady = look.leading(k for k in look.features if k not in drifting)
    errors = look.errors({*keys, *steady}, rows, look.truth)
    return as_series(look, order, keys) if _are_alike(errors, sequence, level)[0] else None


def _drifting(look: Excerpt, rows: Ints, run: Ints, keys: list[int]) -> list[int]:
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
    return likeness(values, run) > max(_SLIGHT, -ndtri(level) / n_pairs**0.5)


def as_series(look: Excerpt, order: Order, keys: list[int] | None = None) -> Series:
    """The rows in that order, whatever they show."""
    rows, sequence = order.of(look, look.rows)
    if keys is None:
        keys = [k for k in look.features if look.names[k] in (order.time_name, order.within)]
    drifting = _drifting(look, rows, sequence, keys)
    # A plain fit would pass a drift off as an effect. So the first guess at the errors is the
    # target itself, and only what the features explain of its changes is taken from it.
    gaps = np.append(False, np.abs(np.diff(look.rows[rows])) > 1)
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
        length = places.max() + 1
        return places * min(count, max(2, length // _SHORTEST_BLOCK)) // length
    each = np.rint(sizes / max(_SHORTEST_BLOCK, len(rows) / count)).clip(1).astype(int)
    each = each if order.within is None else np.maximum(each, sizes // _SHORTEST_BLOCK).clip(2)
    block = places * each // sizes
    return np.cumsum(np.append(False, (np.diff(sequence) != 0) | (np.diff(block) != 0)))
