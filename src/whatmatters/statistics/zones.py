"""Parts of one parameter's range in which trials end badly more often than chance allows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, logsumexp, xlogy

from whatmatters.arrays import Array, Bools, Floats

_LEVEL = 0.01  # of finding any zone where there is none
_MAX_ZONES = 8
_FIRST = 10  # trials


@dataclass(frozen=True, eq=False)
class Zone:
    """Some `choices` of a column, or else its values from `edge` on, away from `safe`."""

    column: int
    n_bad: int
    n_trials: int
    edge: float = np.nan  # the last value inside
    safe: float = np.nan  # the first value outside
    choices: Floats | None = None

    @property
    def is_certain(self) -> bool:
        return self.n_bad == self.n_trials

    @property
    def is_low(self) -> bool:
        return self.edge < self.safe

    def holds(self, points: Floats) -> Bools:
        return self.covers(points[:, self.column])

    def covers(self, values: Floats) -> Bools:
        if self.choices is not None:
            return np.isin(values, self.choices)
        return values <= self.edge if self.is_low else values >= self.edge


def find_zones(points: Floats, is_choice: Bools, bad: Bools) -> list[Zone]:
    """The clearest zone, then the clearest among the trials outside it, and so on.

    `points` is (trials, columns), with choices as numbers, and NaN where a column is not in use.
    """
    zones: list[Zone] = []
    # An optimiser's first trials differ from the rest in every parameter, so they compete too.
    width = len(is_choice)
    points = np.column_stack([points, np.arange(len(points)) < _FIRST])
    while len(zones) < _MAX_ZONES and 0 < bad.sum() < len(bad):
        found = [_clearest(j, x, j < width and is_choice[j], bad) for j, x in enumerate(points.T)]
        log_chance, zone = min(found, key=lambda pair: pair[0])
        if zone is None or log_chance > np.log(_LEVEL / len(found)):
            break
        zones.append(zone)
        outside = ~zone.holds(points)
        points, bad = points[outside], bad[outside]
    return [zone for zone in zones if zone.column < width]


def _clearest(j: int, column: Floats, is_choice: bool, bad: Bools) -> tuple[float, Zone | None]:
    """A column's zone, and the log of the chance that some cut would do as well by luck."""
    used = ~np.isnan(column)
    values, codes, counts = np.unique(column[used], return_inverse=True, return_counts=True)
    if len(values) < 2:
        return 0, None
    n_bad = np.bincount(codes, bad[used])
    steps = np.arange(len(values))
    orders = np.array(
        [np.argsort(-n_bad / counts, kind="stable")] if is_choice else [steps, steps[::-1]]
    )
    inside, hits = counts[orders].cumsum(axis=1)[:, :-1], n_bad[orders].cumsum(axis=1)[:, :-1]
    outside, rest = counts.sum() - inside, n_bad.sum() - hits
    fit = np.where(
        hits * outside > rest * inside, _fit(hits, inside) + _fit(rest, outside), -np.inf
    )
    side, cut = np.unravel_index(fit.argmax(), fit.shape)
    ordered, size, hit = values[orders[side]], int(inside[side, cut]), int(hits[side, cut])
    # Fisher's exact test, allowing for the cuts that were tried. Near cuts are nearly one test.
    more = np.arange(hit, min(size, n_bad.sum()) + 1)
    ways = _log_ways(n_bad.sum(), more) + _log_ways(counts.sum() - n_bad.sum(), size - more)
    log_chance = float(logsumexp(ways) - _log_ways(int(counts.sum()), size))
    if is_choice:
        tried = _log_ways(len(values), int(cut) + 1) + np.log(len(values) - 1)
        return log_chance + tried, Zone(j, hit, size, choices=ordered[: cut + 1])
    tried = np.log(2 * min(len(values) - 1, n_bad.sum() or 1, 10))
    return log_chance + tried, Zone(j, hit, size, ordered[cut], ordered[cut + 1])


def _fit(hits: Array, size: Array) -> Floats:
    return xlogy(hits, hits / size) + xlogy(size - hits, 1 - hits / size)


def _log_ways(n: float, k: Array | float) -> Floats:
    return -np.log(n + 1) - betaln(n - k + 1, k + 1)
