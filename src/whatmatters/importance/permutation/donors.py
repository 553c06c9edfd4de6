"""Donors for conditional importance: rows that are alike in the other features.

Rows can only be near in a few directions, so "alike" has to mean alike in what bears on the
shuffled columns. The features that do are found by testing, the columns are predicted from them,
and donors are a row's nearest neighbours in that prediction. A column that nothing predicts gets
random donors, and so keeps its plain importance. Where a feature bears on it too finely for a
regression, as one of many shops or the day of a year does, donors share its level or bin.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, common_codes, is_ordered, quantiles
from whatmatters.data.sample import Sample
from whatmatters.statistics.association import beyond_chance, orthonormal

_POOL = 10_000  # rows among which neighbours are sought
_NEIGHBOURS = 4  # with 10, null features were called twice as often
_KNOTS = np.array([-1.0, 0.0, 1.0])
_BINS, _BIN_ROWS = 200, 12  # of a number, for ties too fine for the knots
_CLOSEST = 3  # related features that are multiplied in pairs, and matched on directly


def alike(piece: Sample, groups: Sequence[Sequence[int]], n_repeats: int, seed: int) -> Ints:
    """Each row's donors for each group, (groups, rows, repeats); never the row itself."""
    from scipy.spatial import KDTree

    rng = np.random.default_rng(seed)
    index = np.empty((len(groups), len(piece), n_repeats), np.int32)
    for rows in np.array_split(rng.permutation(len(piece)), -(-len(piece) // _POOL)):
        pool, n = _Pool(piece.take(rows)), len(rows)
        k = min(n - 1, _NEIGHBOURS)
        for g, group in enumerate(groups):
            places = pool.places(group)
            if places.shape[1]:
                places += rng.normal(0, 1e-9, places.shape)  # equal rows are met in random order
                near = KDTree(places).query(places, k + 1, eps=0.5)[1]
                donors = near[:, 1 + np.arange(n_repeats) % k]
            else:
                donors = (np.arange(n)[:, None] + 1 + np.arange(n_repeats) % (n - 1)) % n
            index[g, rows] = rows[donors]
    return index


def _describe(column: pd.Series) -> tuple[Floats, Floats]:
    """A column's normal scores (0 if it has no order), and a basis for functions of it."""
    codes = common_codes(column)
    if not is_ordered(column):
        return np.zeros(len(codes)), orthonormal(np.eye(codes.max() + 2)[codes])
    score = ndtri(quantiles(codes))
    bends = np.abs(score[:, None] - _KNOTS)
    return score, orthonormal(np.column_stack([score, bends, codes < 0]))


def _fine_codes(column: pd.Series) -> Ints:
    codes = as_codes(column, sort=is_ordered(column))[0]
    n_bins = min(_BINS, len(codes) // _BIN_ROWS)
    if is_ordered(column) and codes.max() >= n_bins:
        codes = np.where(codes < 0, -1, (quantiles(codes) * n_bins).astype(int))
    return np.unique_inverse(codes)[1]


class _Pool:
    """Rows, described once for all the groups."""

    def __init__(self, rows: Sample) -> None:
        scores, bases = zip(
            *(_describe(rows.column(j)) for j in range(len(rows.names))), strict=True
        )
        self.scores = np.column_stack(scores)
        self.basis = np.concatenate(bases, axis=1, dtype=np.float32)
        self.width = np.array([basis.shape[1] for basis in bases])
        self.owner = np.repeat(np.arange(len(bases)), self.width)
        self.fine = np.array([_fine_codes(rows.column(j)) for j in range(len(bases))])
        self.n_cells = self.fine.max(axis=1) + 1
        cell = (self.fine + (self.n_cells.cumsum() - self.n_cells)[:, None]).T.ravel()
        weight = (np.bincount(cell) ** -0.5).astype(np.float32)[cell]
        self.cells = sparse.csc_array((weight, cell, np.arange(len(rows) + 1) * len(bases)))

    def places(self, group: Sequence[int]) -> Floats:
        """(rows, few): rows that are near here expect the same values in `group`."""
        shape = self.basis[:, np.isin(self.owner, group)]
        n = len(shape)
        # The values themselves count most; their shape brings in spread, gaps and levels.
        target = np.column_stack([self.scores[:, group], 0.3 * n**0.5 * shape])
        related: list[int] = []
        fitted = np.zeros_like(target)
        # Some features bear on the group only given others, as a part does given the total.
        for _ in range(3):
            found = self._bearing_on(target - fitted, [*group, *related])
            if not (found := found[: int(np.clip(n // 25, 2, 30)) - len(related)]):
                break
            related += found
            closest = self.scores[:, related[:_CLOSEST]]
            products = [a * b for a, b in combinations(closest.T, 2)]
            terms = np.column_stack(
                [self.basis[:, np.isin(self.owner, related)] * n**0.5, *products]
            )
            terms = orthonormal(terms.astype(float))
            fitted = terms @ (terms.T @ target)
        places = self._same_cell(target - fitted, group)
        if related:
            main = np.linalg.eigh(fitted.T @ fitted)[1][:, -4:]
            places = np.column_stack([places, fitted @ main, 0.05 * closest])
        return places

    def _same_cell(self, rest: Floats, group: Sequence[int]) -> Floats:
        """(rows, 0 or 1): far apart for the cells of the feature that best predicts `rest`."""
        rest = rest[:, np.square(rest).sum(axis=0).argmax()]
        if not rest @ rest > 1e-9:
            return np.empty((len(rest), 0))
        sums = np.square(self.cells @ (rest / np.linalg.norm(rest)).astype(np.float32))
        n, degrees = len(rest), self.n_cells - 1
        chi2 = n * np.add.reduceat(sums, self.n_cells.cumsum() - self.n_cells)
        explained = (chi2 - degrees) / (n - degrees) * beyond_chance(chi2, degrees, len(chi2))
        explained[list(group)] = 0
        if explained.max() < 0.05:
            return np.empty((n, 0))
        # Cells go by their means, so that a row without company in its own finds a like one.
        cell = self.fine[explained.argmax()]
        return 100.0 * (np.bincount(cell, rest) / np.bincount(cell)).argsort().argsort()[cell, None]

    def _bearing_on(self, rest: Floats, known: list[int]) -> list[int]:
        """The other features that predict `rest` beyond chance, the strongest first."""
        rest = orthonormal(rest).astype(np.float32)
        shared = ((self.basis.T @ rest) ** 2).sum(axis=1)
        chi2 = float(len(rest)) * np.bincount(self.owner, shared, len(self.width))
        chi2[known] = 0
        degrees = self.width * rest.shape[1]
        found = np.flatnonzero(beyond_chance(chi2, degrees, len(chi2)))
        return found[np.argsort((degrees - chi2)[found])].tolist()
