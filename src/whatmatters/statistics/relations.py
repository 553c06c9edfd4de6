"""Which columns the rows themselves show to bear on a target, without any model of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import common_codes, is_ordered, quantiles
from whatmatters.statistics.association import as_basis, beyond_chance

_BINS = 10
_LEADERS = 10  # columns that are allowed for, and that are tried as partners
_LEVELS = 6  # of a category in a pair
_ROWS_PER_TERM = 10


@dataclass(frozen=True, eq=False)
class _Column:
    codes: Ints
    ordered: bool

    @classmethod
    def of(cls, column: pd.Series) -> _Column:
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
            terms = (self.codes == np.arange(_LEVELS)[:, None]).astype(np.float32)
        terms = terms[np.ptp(terms, axis=1) > 0]
        return terms - terms.mean(axis=1, keepdims=True)


def related(columns: Mapping[int, pd.Series], targets: Sequence[pd.Series], n_all: int) -> set[int]:
    """Those that go with a target: alone, beside the strongest, or in a pair with a leading one.

    `columns` come strongest first, and were picked from `n_all`.
    """
    coded = {j: _Column.of(column) for j, column in columns.items()}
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


def _tells_alone(column: _Column, truth: Floats, n_tests: int) -> bool:
    chi2 = np.array([truth.shape[1] * np.sum((basis @ truth.T) ** 2) for basis in column.shapes])
    degrees = np.array([len(basis) * len(truth) for basis in column.shapes])
    return bool(beyond_chance(chi2, degrees, len(chi2) * n_tests).any())


def _left_by(columns: Sequence[_Column], truth: Floats) -> Floats:
    """The truth without the columns' own effects, which hide a weak one."""
    shapes = [basis for column in columns for basis in column.shapes]
    terms = np.vstack([truth[:0], *shapes])[: truth.shape[1] // _ROWS_PER_TERM]
    gram = (terms @ terms.T).astype(float) + 1e-4 * np.eye(len(terms))  # columns may be equal
    return truth - np.linalg.solve(gram, terms @ truth.T).T.astype(np.float32) @ terms


def _tells_with(column: _Column, partners: Floats, rest: Floats, n_tests: int) -> bool:
    """Each product is set against its own spread, since the noise may differ from row to row."""
    own = (column.outline[:, None] * rest).reshape(-1, rest.shape[1])
    chi2 = (own @ partners.T) ** 2 / (own**2 @ partners.T**2).clip(1e-30)
    return bool(beyond_chance(chi2, np.array(1), chi2.size * n_tests).any())
