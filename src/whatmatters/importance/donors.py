"""Donors that a shuffle would not pick: rows that are alike, and rows of other folds.

Conditional importance needs the first. Rows can only be near in a few directions, so "alike" has to
mean alike in what bears on the shuffled columns. The features that do are found by testing, the
columns are predicted from them, and donors are a row's nearest neighbours in that prediction. A
column that nothing predicts gets random donors, and so keeps its plain importance. Where a feature
bears on it too finely for a regression, as one of many shops or the day of a year does, donors
share its level or bin.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.special import ndtri

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, common_codes, is_ordered, quantiles
from whatmatters.data.sample import Sample, drawn
from whatmatters.engines.threads import run
from whatmatters.importance.shuffles import POOLED_ROWS
from whatmatters.kernels.neighbours import DIMENSIONS, MAX_POINTS, NEIGHBOURS, find_nearest
from whatmatters.refits import Fold
from whatmatters.source import Source
from whatmatters.statistics.association import beyond_chance

_DONORS_A_ROW, _LEAST_DONORS = 10, 30
_POOL = 10_000  # rows among which neighbours are sought
_KNOTS = np.array([-1.0, 0.0, 1.0])
_BINS, _BIN_ROWS = 200, 12  # of a number, for ties too fine for the knots
_CLOSEST = 3  # related features that are multiplied in pairs, and matched on directly
_NOISE = 1e-5  # of the products of single-precision rows of length 1


def alike(
    piece: Sample, groups: Sequence[Sequence[int]], n_repeats: int, seed: int, n_threads: int = 1
) -> Ints:
    """Each row's donors for each group, (groups, rows, repeats); never the row itself."""
    index, turns = np.empty((len(groups), len(piece), n_repeats), np.intp), np.arange(n_repeats)

    def fill(rows: Ints) -> None:
        pool, n = _Neighbourhood(piece.take(rows)), len(rows)
        following = rows[(np.arange(n)[:, None] + 1 + turns % (n - 1)) % n]
        for g, group in enumerate(groups):
            if len(places := pool.places(group)):
                index[g, rows] = rows[nearest(places)].take(turns % min(n - 1, NEIGHBOURS), axis=1)
            else:
                index[g, rows] = following

    order = np.random.default_rng(seed).permutation(len(piece))
    list(
        run(fill, np.array_split(order, -(-len(piece) // _POOL)), n_threads, "Finding similar rows")
    )
    return index


def nearest(places: Floats) -> Ints:
    """(rows, NEIGHBOURS): the nearest other rows in each one's box."""
    points = np.zeros((DIMENSIONS, places.shape[1]), np.float32)
    points[: len(places)] = places
    near = np.empty((places.shape[1], NEIGHBOURS), np.intp)
    room = np.empty((DIMENSIONS, 2 * MAX_POINTS), np.float32)
    best = np.empty((NEIGHBOURS, MAX_POINTS), np.int32)
    for rows in _boxes(points[: len(places)], np.arange(len(near))):
        find_nearest(points, rows, room, best, near)
    return near


def _boxes(points: Floats, rows: Ints) -> Iterator[Ints]:
    """Halve the rows across their widest direction, keeping equal values together if possible."""
    if len(rows) <= MAX_POINTS:
        yield rows
        return
    values = points[np.ptp(points.take(rows[:128], axis=1), axis=1).argmax()].take(rows)
    middle = np.sort(values)[len(rows) // 2]
    for lower in values < middle, values <= middle:
        if MAX_POINTS // 8 <= np.count_nonzero(lower) <= len(rows) - MAX_POINTS // 8:
            halves = [rows.compress(lower), rows.compress(~lower)]
            break
    else:
        halves = np.array_split(rows[values.argsort(kind="stable")], 2)
    for half in halves:
        yield from _boxes(points, half)


def _whitening(products: Floats) -> Floats:
    """Weights that turn rows with these products into uncorrelated ones of length 1."""
    sizes, turn = np.linalg.eigh(products)
    return (turn[:, sizes > _NOISE] / np.sqrt(sizes[sizes > _NOISE])).T


def _orthonormal(rows: Floats) -> Floats:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return (_whitening(rows @ rows.T) @ rows).astype(np.float32)


def _ranks(column: pd.Series) -> Ints:
    if column.dtype not in (np.float32, np.float64):
        return as_codes(column)[0]
    values = column.to_numpy()  # of which most differ, so that sorting beats hashing
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])


def _describe(column: pd.Series) -> tuple[Floats, Floats, Ints]:
    """A column's normal scores (0 if it has no order), a basis for functions of it, its cells."""
    if not is_ordered(column):
        common, codes = common_codes(column), as_codes(column, sort=False)[0]
        basis = _orthonormal(np.eye(common.max() + 2)[:, common])
        return np.zeros(len(codes)), basis, codes + 1
    codes, n_bins = _ranks(column), min(_BINS, len(column) // _BIN_ROWS)
    score = ndtri(ranks := quantiles(codes))
    basis = _orthonormal(np.vstack([score, np.abs(score - _KNOTS[:, None]), codes < 0]))
    if codes.max() >= n_bins:
        codes = np.where(codes < 0, -1, (ranks * n_bins).astype(int))
    return score, basis, codes + 1


class _Neighbourhood:
    """Rows, described once for all the groups. Regressions need only the bases' products."""

    def __init__(self, rows: Sample) -> None:
        described = (_describe(rows.column(j)) for j in range(len(rows.names)))
        scores, bases, cells = zip(*described, strict=True)
        self.scores, self.basis = np.array(scores, np.float32), np.concatenate(bases)
        self.width = np.array([len(basis) for basis in bases])
        self.owner = np.repeat(np.arange(len(bases)), self.width)
        self.spans = np.split(np.arange(len(self.basis)), self.width.cumsum()[:-1])
        self.fine = np.array([(np.cumsum(np.bincount(c) > 0) - 1)[c] for c in cells], np.int32)
        self.n_cells = self.fine.max(axis=1) + 1
        cell = (self.fine + (self.n_cells.cumsum() - self.n_cells)[:, None]).T.ravel()
        weight = (np.bincount(cell) ** -0.5).astype(np.float32)[cell]
        self.cells = sparse.csc_array((weight, cell, np.arange(len(rows) + 1) * len(bases)))
        self._products: dict[int, Floats] = {}
        self._last_pairs: tuple[Any, Any] = None, None

    def _products_of(self, features: Sequence[int]) -> Floats:
        """Of their bases with every basis. Neighbours are worked out together, which is quicker."""
        for j in features:
            if j not in self._products:
                some = range(j - j % 8, min(j - j % 8 + 8, len(self.spans)))
                products = self.basis[np.isin(self.owner, some)] @ self.basis.T
                parts = np.split(products, self.width[some].cumsum()[:-1])
                self._products.update(zip(some, parts, strict=True))
        return np.concatenate([self._products[j] for j in features], dtype=float)

    def places(self, group: Sequence[int]) -> Floats:
        """(few, rows): rows that are near here expect the same values in `group`."""
        n, n_own = self.basis.shape[1], self.width[list(group)].sum()
        if not n_own:
            return np.empty((0, n))
        # Rows are weights on the terms: the group's bases, the related ones', and some products.
        # The values themselves count most; their shape brings in spread, gaps and levels.
        values = linalg.block_diag(*(self.basis[self.spans[j]] @ self.scores[j] for j in group))
        target = np.vstack([values / n**0.5, 0.3 * np.eye(n_own)])
        related: list[int] = []
        used, with_all, among, pairs = self._terms(group, related)
        fitted, rest = 0 * target, target
        # Some features bear on the group only given others, as a part does given the total.
        for _ in range(3):
            whitened = _whitening(rest @ among @ rest.T) @ rest
            found = self._bearing_on(whitened @ with_all, [*group, *related])
            if not (found := found[: int(np.clip(n // 25, 2, 30)) - len(related)]):
                break
            related += found
            used, with_all, among, pairs = self._terms(group, related)
            white = _whitening(among[n_own:, n_own:])
            weights = target @ among[:n_own, n_own:] @ white.T @ white
            fitted, rest = np.hstack([0 * target, weights]), np.hstack([target, -weights])
        main = np.linalg.eigh(fitted @ among @ fitted.T)[1][:, -4:].T[: 4 * bool(related)]
        wanted = np.vstack([rest[np.diag(rest @ among @ rest.T).argmax()], main @ fitted]) * n**0.5
        wanted = wanted.astype(np.float32)
        rows = wanted[:, : len(used)] @ self.basis[used] + wanted[:, len(used) :] @ pairs
        closest = 0.05 * self.scores[related[:_CLOSEST]]
        return np.vstack([self._same_cell(rows[0], group), rows[1:], closest])

    def _terms(
        self, group: Sequence[int], related: list[int]
    ) -> tuple[Ints, Floats, Floats, Floats]:
        """The bases used; the terms' products with all bases, and with each other; the pairs."""
        used = np.concatenate([self.spans[j] for j in (*group, *related)])
        pairs, theirs = self._pairs(tuple(sorted(related[:_CLOSEST])))
        with_all = np.vstack([self._products_of([*group, *related]), theirs])
        among = np.eye(len(with_all))
        among[:, : len(used)] = with_all[:, used]
        among[: len(used), len(used) :] = among[len(used) :, : len(used)].T
        return used, with_all, among, pairs

    def _pairs(self, features: tuple[int, ...]) -> tuple[Floats, Floats]:
        """A basis for the products of their scores, and its products with every other basis."""
        if features != self._last_pairs[0]:
            made = [self.scores[j] * self.scores[k] for j, k in combinations(features, 2)]
            pairs = _orthonormal(np.array(made, float)) if made else self.basis[:0]
            self._last_pairs = features, (pairs, (self.basis @ pairs.T).T)
        return self._last_pairs[1]

    def _same_cell(self, rest: Floats, group: Sequence[int]) -> Floats:
        """(0 or 1, rows): far apart for the cells of the feature that best predicts `rest`."""
        n, degrees = len(rest), self.n_cells - 1
        if not rest @ rest > _NOISE * n:
            return np.empty((0, n))
        sums = np.square(self.cells @ (rest / np.linalg.norm(rest)))
        chi2 = n * np.add.reduceat(sums, self.n_cells.cumsum() - self.n_cells)
        explained = (chi2 - degrees) / (n - degrees) * beyond_chance(chi2, degrees, len(chi2))
        explained[list(group)] = 0
        if explained.max() < 0.05:
            return np.empty((0, n))
        # Cells go by their means, so that a row without company in its own finds a like one.
        cell = self.fine[explained.argmax()]
        return 100.0 * (np.bincount(cell, rest) / np.bincount(cell)).argsort().argsort()[None, cell]

    def _bearing_on(self, products: Floats, known: list[int]) -> list[int]:
        """The other features that predict some uncorrelated rows beyond chance, strongest first."""
        shared = np.square(products).sum(axis=0)
        chi2 = float(self.basis.shape[1]) * np.bincount(self.owner, shared, len(self.width))
        chi2[known] = 0
        degrees = self.width * len(products)
        found = np.flatnonzero(beyond_chance(chi2, degrees, len(chi2)))
        return found[np.argsort((degrees - chi2)[found])].tolist()


def with_donors(source: Source) -> Source:
    """The same, where each fold also has other units' rows, of no weight, if it needs them."""
    if source.donor_units is None:
        return source
    rows, room = source.data.in_memory(), POOLED_ROWS // len(source.folds)
    rows = replace(rows, cluster=source.donor_units[rows.positions])
    folds = (_padded(fold, rows, room, source.seed + k) for k, fold in enumerate(source.folds))
    return source.with_folds(folds, donor_units=None)


def _padded(fold: Fold, rows: Sample, room: int, seed: int) -> Fold:
    own = fold.data.in_memory()
    assert rows.cluster is not None and own.cluster is not None
    others = np.flatnonzero(~np.isin(rows.cluster, own.cluster))
    count = min(max(_DONORS_A_ROW * len(own), _LEAST_DONORS), max(0, room - len(own)))
    donors = rows.take(others[drawn(len(others), count, seed)])
    return replace(fold, data=_joined(own, replace(donors, weight=np.zeros(len(donors)))))


def _joined(own: Sample, donors: Sample) -> Sample:
    own = replace(own, weight=own.weights, position=own.positions)
    beside: Any = {
        name: np.concatenate([values, getattr(donors, name)], axis=-1)
        for name, values in vars(own).items()
        if isinstance(values, np.ndarray)
    }
    return replace(own, table=own.table.stack(donors.table), **beside)
