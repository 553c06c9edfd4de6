"""How closely columns of any type go together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import chdtri

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import common_codes, is_ordered, quantiles

_LEVELS = 32  # the commonest levels of a category that are told apart
_RARE = 3  # a level or a flag on fewer rows can agree with anything by chance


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
