"""Rows that belong to one unit, such as a patient, or that nearly repeat each other.

A *trait* is a feature that is constant within the levels of another column, and so has only as
many independent values as there are levels. A column marks units if it has traits, and if the
target differs between its levels in a way that neither they nor any smooth curve explain. A plain
category has no traits, a rounded measurement acts smoothly, and a design's replicates differ only
in the target.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.screening.excerpt import Excerpt, is_evenly_spaced, standardised
from whatmatters.statistics.noise import unit_means

MIN_UNITS = 8
_CHANCE = 0.001  # of taking independent rows for units
_LEAST_SHARE = 0.04  # of the errors' variance; under it, holding units out costs more than it buys
_LEVELS = 32  # of a trait whose levels are each allowed for
_SEARCHED, _PAIRS = 12, 400  # columns tried, and pairs of rows compared for each
_MIXER = np.uint64(0x9E3779B97F4A7C15)

_MAX_ROWS, _COLUMNS = 500_000, 8
_PROBES, _NEIGHBOURS = 32, 12
_APART = 4  # times as far to the next row as to the last repeat


class FoundUnits(NamedTuple):
    cluster: Ints
    share: float  # of the errors' variance that the rows of a unit have in common
    label: str | None  # the column that only names them
    traits: tuple[str, ...]  # the features that are constant within them
    are_copies: bool  # whether the target is, too


def find_units(excerpt: Excerpt) -> FoundUnits | None:
    """Of the columns that may mark units, the one whose rows have most error in common."""
    n_ties = len(excerpt.rows) - excerpt.n_values - np.isnan(excerpt.numbers).sum(axis=1)
    repeats = n_ties >= max(10, 0.05 * len(excerpt.rows) ** 2 / len(excerpt.table))
    columns = np.flatnonzero(repeats & (excerpt.n_values >= MIN_UNITS))
    if not len(columns):
        return None
    found, excerpt = [], excerpt.scrambled()
    for keys in {frozenset(keys): keys for keys in [*_candidates(excerpt, columns)][::-1]}.values():
        unit = _joined(excerpt.numbers[keys])
        traits, sizes = fixed_within(excerpt, unit), np.bincount(unit)
        is_label = len(keys) == 1 and _is_label(excerpt, keys[0])
        are_copies = not excerpt.is_classifier and _are_fixed(excerpt.y[None], unit)[0]
        are_replicates = len(traits) == len(excerpt.features) and not (is_label or are_copies)
        if np.count_nonzero(sizes > 1) >= MIN_UNITS and not are_replicates:
            share = round(intraclass_correlation(excerpt, unit, traits, keys[0]), 6)
            found.append((share, is_label, keys, traits, are_copies))
    if not found or max(found)[0] < _LEAST_SHARE:
        return None
    # A trait that happens to be the same in two units is as good a key as their label.
    best = max(found)[0]
    share, is_label, keys, traits, are_copies = max(found, key=lambda f: f[0] + f[1] * 0.05 * best)
    label = excerpt.names[keys[0]] if is_label else None
    names = tuple(excerpt.names[k] for k in traits if excerpt.names[k] != label)
    return FoundUnits(
        _joined(map(excerpt.whole, keys)), share, label, names, are_copies and not is_label
    )


def intraclass_correlation(
    excerpt: Excerpt, unit: Ints, traits: list[int], key: int | None = None
) -> float:
    """The share of the errors' variance that a unit's rows share; 0 if that may be chance."""
    # A row that stands alone says nothing of this, and may be noisier than the others.
    if len(rows := np.flatnonzero(np.bincount(unit)[unit] > 1)) < 2:
        return 0.0
    _, first, unit, sizes = np.unique(unit[rows], True, True, True)
    varying = excerpt.leading(k for k in excerpt.features if k not in traits)
    errors, n_within = excerpt.errors(varying, rows, excerpt.truth), len(rows) - len(sizes)
    means = unit_means(errors, unit, sizes)[0]
    within = np.square(errors[0] - means[unit]).sum() / n_within
    values = excerpt.numbers[:, rows[first]]  # one for each unit
    terms: list[Floats] = [np.zeros((0, len(sizes)))]
    for k in traits:
        if excerpt.kinds[k] != "level":
            terms.append(values[k, None])
        elif excerpt.n_values[k] <= min(len(sizes) / 3, _LEVELS):
            terms.append(1.0 * (values[k] == excerpt.values(k)[:, None]))
    lines = standardised(np.vstack(terms))
    lines = lines[np.argsort(-np.abs(lines * sizes @ means))[: len(sizes) // 3]]
    design = (np.vstack([np.ones(len(sizes)), lines]) * np.sqrt(sizes)).T
    weights, _, rank, _ = np.linalg.lstsq(design, means * np.sqrt(sizes))
    if rank >= len(sizes):
        return 0.0
    left = means - design @ weights / np.sqrt(sizes)
    between = sizes @ left**2 / (len(sizes) - rank)
    if key in traits and excerpt.kinds[key] != "level":
        # Differences between neighbouring values cancel a smooth effect (von Neumann 1941).
        order = np.argsort(values[key])
        spread = 1 / sizes[order[1:]] + 1 / sizes[order[:-1]]
        rough = np.mean(np.diff(left[order]) ** 2 / spread) * len(sizes) / (len(sizes) - rank)
        between = min(between, rough) if rough > between / 2 else 0
    if not fdtrc(len(sizes) - rank, n_within, between / (within or 1e-300)) < _CHANCE:
        return 0.0
    common = (between - within) / sizes.mean()
    return float(common / (common + within))


def fixed_within(excerpt: Excerpt, unit: Ints) -> list[int]:
    """The features that do not vary within the units."""
    return np.flatnonzero(_are_fixed(excerpt.numbers[excerpt.features], unit)).tolist()


def _are_fixed(values: Floats, unit: Ints) -> Bools:
    """Constant but for errors: rows of a unit differ at most 5% as often as any two rows."""
    first = np.unique(unit, return_index=True)[1]
    within = np.count_nonzero(~_equal(values, values[:, first[unit]]), axis=1)
    strangers = values[:, np.random.default_rng(0).permutation(len(unit))]
    return within <= 0.05 * (len(unit) - len(first)) * (~_equal(values, strangers)).mean(axis=1)


def _equal(one: Floats, other: Floats) -> Bools:
    return (one == other) | ((one != one) & (other != other))


def _candidates(excerpt: Excerpt, columns: Ints) -> Iterator[list[int]]:
    """Columns whose values together may tell the units apart."""
    n_rows, numbers = len(excerpt.rows), excerpt.numbers[excerpt.features]
    for k in columns[np.argsort(-excerpt.n_values[columns], kind="stable")][:_SEARCHED].tolist():
        ties = excerpt.sorted[k, 1:] == excerpt.sorted[k, :-1]
        sizes = np.diff(np.flatnonzero(np.r_[True, ~ties, True]))
        if sizes.max() > n_rows / 3 or excerpt.is_time(k):  # a usual value, such as 0, is no unit
            continue
        order = np.argsort(excerpt.numbers[k], kind="stable")
        pairs = np.flatnonzero(ties)[:: 1 + ties.sum() // _PAIRS]
        one, other = numbers[:, order[pairs]], numbers[:, order[pairs + 1]]
        strangers = numbers[:, : len(pairs)]
        agree, chance = (_equal(one, second).mean(axis=1) for second in (other, strangers))
        # Cohen's kappa, where so much agreement would be no accident.
        kappa = np.where(chance ** len(pairs) < _CHANCE, agree - chance, 0) / (1 - chance + 1e-9)
        kappa[k : k + 1] = 0
        if k not in excerpt.features or kappa.max() > 0.95:
            yield [k]
        elif excerpt.kinds[k] == "number" and (kappa > 0.5).any():  # some units share its values
            yield [k, *np.flatnonzero(kappa > 0.5).tolist()]
        elif (
            excerpt.kinds[k] == "number"
            and np.median(sizes) > 1
            and not is_evenly_spaced(excerpt.values(k), 0.5)
        ):
            yield [k]  # its values repeat, and not by rounding, so it is a unit's own


def _joined(columns: Iterable[Floats]) -> Ints:
    """A code for each combination. A row that lacks the first column is a unit of its own."""
    first, *others = columns
    codes = pd.factorize(first)[0]
    codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes).view(np.uint64)
    for column in others:  # two of a million combinations meet once in 30 million tables
        bits = np.where(column == column, column + 0.0, np.nan).view(np.uint64)
        codes = (codes ^ codes >> np.uint64(32)) * _MIXER + (bits ^ bits >> np.uint64(32))
    return pd.factorize(codes)[0]


def _is_label(excerpt: Excerpt, k: int) -> bool:
    """Whether it is text, a counter, or no feature at all."""
    if excerpt.kinds[k] == "level" or k not in excerpt.features:
        return True
    values = excerpt.values(k)
    return is_evenly_spaced(values) and np.median(np.diff(values)) == 1 and values[0] in (0, 1)


def find_repeats(excerpt: Excerpt) -> FoundUnits | None:
    """Groups of rows that are far closer to each other than to any of the rest."""
    fine = [
        k for k in excerpt.features if excerpt.kinds[k] == "number" and excerpt.n_values[k] >= 30
    ]
    fine = [k for k in fine if not excerpt.is_time(k)][:_COLUMNS]
    cluster = _by_distance(excerpt, fine) if fine[1:] and len(excerpt.table) <= _MAX_ROWS else None
    if cluster is None or not MIN_UNITS <= cluster.max() + 1 < 0.95 * len(cluster):
        return None
    unit = pd.factorize(cluster[excerpt.rows])[0]
    share = intraclass_correlation(excerpt, unit, excerpt.features)
    return FoundUnits(cluster, share, None, (), True) if share > 0.7 else None


def _by_distance(excerpt: Excerpt, fine: list[int]) -> Ints | None:
    low, high = excerpt.sorted[fine][:, len(excerpt.rows) * np.array([1, 6]) // 10].T[..., None]
    if not (high > low).all():
        return None
    whole = (
        excerpt.numbers[fine]
        if len(excerpt.rows) == len(excerpt.table)
        else map(excerpt.whole, fine)
    )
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
