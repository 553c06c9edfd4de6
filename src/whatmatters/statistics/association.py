"""How closely columns of any type go together, and which of them bear on a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from scipy.special import chdtri

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import common_codes, is_ordered, quantiles

_LEVELS = 32  # the commonest levels of a category that are told apart
_RARE = 3  # a level or a flag on fewer rows can agree with anything by chance
_BINS = 10
_LEADERS = 10  # columns that are allowed for, and that are tried as partners
_PAIRED_LEVELS = 6  # of a category in a pair
_ROWS_PER_TERM = 10


def orthonormal(columns: Floats) -> Floats:
    """Uncorrelated columns with mean 0 and length 1 that say the same as the given ones."""
    centred = columns - columns.mean(axis=0)
    sizes, turn = np.linalg.eigh(centred.T @ centred)
    kept = sizes > 1e-9 * len(columns)
    return centred @ (turn[:, kept] / np.sqrt(sizes[kept]))


def beyond_chance(chi2: Floats, degrees: Ints, n_tests: int) -> Bools:
    """Which chi-squared statistics pass at 5%, with Bonferroni's correction."""
    return chi2 > _limits(int(degrees.max()), max(1, n_tests))[degrees]


@lru_cache(64)
def _limits(most: int, n_tests: int) -> Floats:
    return chdtri(np.arange(most + 1).clip(1), 0.05 / n_tests)


def association(columns: Sequence[pd.Series]) -> Floats:
    """From 0 to 1 for every pair; 0 where chance could explain it.

    It is |Spearman| for two ordered columns, the correlation ratio of the ranks for one, and
    Cramér's V for none. All three are sums of squared correlations between the columns' bases,
    so one matrix product gives them all. A column stands in for another only where it has a value,
    so a missing number tells nothing, and a missing category is a level.
    """
    levels = int(np.clip(4000 // len(columns), 4, _LEVELS))
    coded = [(common_codes(column, levels, _RARE), is_ordered(column)) for column in columns]
    bases = [as_basis(codes + (not ordered), ordered) for codes, ordered in coded]
    width = np.array([len(basis) for basis in bases], np.int16)
    stacked = np.concatenate(bases)
    shared, n = (stacked @ stacked.T) ** 2, stacked.shape[1]
    if width.max() > 1:
        starts = width.cumsum() - width
        shared = np.add.reduceat(np.add.reduceat(shared, starts), starts, axis=1)
    degrees = np.outer(width, width)
    real = beyond_chance(shared * n, degrees, len(columns) * (len(columns) - 1) // 2)
    # Every further level adds 1/n by chance, which is what makes many levels look related.
    squared = (shared - (degrees - 1) / n) / np.minimum.outer(width, width)
    return np.sqrt(squared.clip(0, 1) * real)


def as_basis(codes: Ints, ordered: bool) -> Floats:
    """(width, rows), with zeros at the gaps: the ranks, or the levels' contrasts."""
    known = codes[codes >= 0]
    if len(known) - np.bincount(known, minlength=1).max() < _RARE:
        return np.zeros((1, len(codes)), np.float32)
    if ordered:
        ranks = quantiles(codes) - 0.5
        return (ranks / np.linalg.norm(ranks))[None].astype(np.float32)
    contrasts = orthonormal(np.eye(known.max() + 1)[known]).T
    basis = np.zeros((len(contrasts), len(codes)), np.float32)
    basis[:, codes >= 0] = contrasts
    return basis


@dataclass(frozen=True, eq=False)
class _Coded:
    codes: Ints
    ordered: bool

    @classmethod
    def of(cls, column: pd.Series) -> _Coded:
        return cls(common_codes(column), is_ordered(column))

    @cached_property
    def shapes(self) -> list[Floats]:
        """Orthonormal bases, (terms, rows): for a trend, and for any shape."""
        if not self.ordered:
            return [as_basis(self.codes + 1, False)]
        cells = np.where(self.codes < 0, 0, 1 + (quantiles(self.codes) * _BINS).astype(int))
        return [as_basis(self.codes, True), as_basis(cells, False)]

    @cached_property
    def outline(self) -> Floats:
        """A few centred terms: the trend, the bend and the missing values, or common levels."""
        if self.ordered:
            ranks = quantiles(self.codes) - 0.5
            terms = np.array([ranks, ranks**2, self.codes < 0], np.float32)
        else:
            terms = (self.codes == np.arange(_PAIRED_LEVELS)[:, None]).astype(np.float32)
        terms = terms[np.ptp(terms, axis=1) > 0]
        return terms - terms.mean(axis=1, keepdims=True)


def related(columns: Mapping[int, pd.Series], targets: Sequence[pd.Series], n_all: int) -> set[int]:
    """Those that go with a target: alone, beside the strongest, or in a pair with a leading one.

    `columns` come strongest first, and were picked from `n_all`.
    """
    coded = {j: _Coded.of(column) for j, column in columns.items()}
    found, n_tests = set[int](), n_all * len(targets)
    for target in targets:
        truth = as_basis(common_codes(target), is_ordered(target))
        alone = {j: c for j, c in coded.items() if _tells_alone(c, truth, n_tests)}
        found.update(alone)
        if others := [j for j in coded if j not in found]:
            rest = _left_by(list(alone.values())[:_LEADERS], truth)
            leaders = [column.outline for column in list(coded.values())[:_LEADERS]]
            partners = np.vstack([np.ones_like(truth[0]), *leaders])
            found.update(j for j in others if _tells_with(coded[j], partners, rest, n_tests))
    return found


def _tells_alone(column: _Coded, truth: Floats, n_tests: int) -> bool:
    chi2 = np.array([truth.shape[1] * np.sum((basis @ truth.T) ** 2) for basis in column.shapes])
    degrees = np.array([len(basis) * len(truth) for basis in column.shapes])
    return bool(beyond_chance(chi2, degrees, len(chi2) * n_tests).any())


def _left_by(columns: Sequence[_Coded], truth: Floats) -> Floats:
    """The truth without the columns' own effects, which hide a weak one."""
    shapes = [basis for column in columns for basis in column.shapes]
    terms = np.vstack([truth[:0], *shapes])[: truth.shape[1] // _ROWS_PER_TERM]
    gram = (terms @ terms.T).astype(float) + 1e-4 * np.eye(len(terms))  # columns may be equal
    return truth - np.linalg.solve(gram, terms @ truth.T).T.astype(np.float32) @ terms


def _tells_with(column: _Coded, partners: Floats, rest: Floats, n_tests: int) -> bool:
    """Each product is set against its own spread, since the noise may differ from row to row."""
    own = (column.outline[:, None] * rest).reshape(-1, rest.shape[1])
    chi2 = (own @ partners.T) ** 2 / (own**2 @ partners.T**2).clip(1e-30)
    return bool(beyond_chance(chi2, np.array(1), chi2.size * n_tests).any())
