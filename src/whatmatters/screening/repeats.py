"""Rows that nearly repeat others: far closer to those than to any of the rest."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Floats, Ints
from whatmatters.screening.excerpt import Excerpt
from whatmatters.screening.units import MIN_UNITS, FoundUnits, shared

_MAX_ROWS, _COLUMNS = 500_000, 8
_PROBES, _NEIGHBOURS = 32, 12
_APART = 4  # times as far to the next row as to the last repeat


def find_repeats(look: Excerpt) -> FoundUnits | None:
    fine = [k for k in look.features if look.kinds[k] == "number" and look.n_values[k] >= 30]
    fine = [k for k in fine if not look.is_time(k)][:_COLUMNS]
    cluster = _by_distance(look, fine) if fine[1:] and len(look.table) <= _MAX_ROWS else None
    if cluster is None or not MIN_UNITS <= cluster.max() + 1 < 0.95 * len(cluster):
        return None
    share = shared(look, pd.factorize(cluster[look.rows])[0], look.features)
    return FoundUnits(cluster, share, None, (), True) if share > 0.7 else None


def _by_distance(look: Excerpt, fine: list[int]) -> Ints | None:
    low, high = look.sorted[fine][:, len(look.rows) * np.array([1, 6]) // 10].T[..., None]
    if not (high > low).all():
        return None
    whole = look.numbers[fine] if len(look.rows) == len(look.table) else map(look.whole, fine)
    points = np.array(list(whole))
    points -= low
    points /= high - low
    np.copyto(points.clip(-50, 50, out=points), 0, where=np.isnan(points))
    nearest = _nearest(points, points[:, np.linspace(0, points.shape[1] - 1, _PROBES).astype(int)])
    distance = np.sqrt(nearest[:, 1:] - nearest[:, :1] + 1e-12)
    leap = distance[:, 1:] / distance[:, :-1]
    last = leap.argmax(axis=1)
    inside = distance[np.arange(_PROBES), last][leap.max(axis=1) > _APART]
    if len(inside) < _PROBES / 4 or np.median(inside) < 1e-5:  # exact repeats are units
        return None
    return _linked(points.T, 2.5 * float(np.median(inside)))


def _nearest(points: Floats, probes: Floats) -> Floats:
    """Each probe's least squared distances, less its own squared length."""
    best, first, turned = np.full((_PROBES, _NEIGHBOURS + 1), np.inf), 0, -2 * probes.T
    while first < points.shape[1]:  # after the first few rows, hardly any is nearer
        some = points[:, first : (first := first + min(256 + 3 * first, 4096))]
        squares = turned @ some
        squares += np.einsum("ij,ij->j", some, some)
        nearer = squares.compress((squares < best[:, -1:]).any(axis=0), axis=1)
        best = np.sort(np.hstack([best, nearer]))[:, : _NEIGHBOURS + 1]
    return best


def _linked(points: Floats, radius: float) -> Ints:
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    distance, other = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=radius)
    row, near = np.nonzero(np.isfinite(distance))
    links = sparse.coo_array((np.ones(len(row)), (row, other[row, near])), (len(points),) * 2)
    return connected_components(links, directed=False)[1]
