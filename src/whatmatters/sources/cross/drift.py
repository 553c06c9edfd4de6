"""Telling a driver of a series from a feature that only drifts beside it.

A model fitted to the levels of two drifting series leans on their chance agreement, and on
held-out blocks between those that it has seen, that pays. Their changes do not agree by chance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from whatmatters.arrays import Floats
from whatmatters.data.columns import common_codes, is_ordered, quantiles
from whatmatters.data.sample import Sample
from whatmatters.dependence.noise import Noise, unit_means
from whatmatters.dependence.series import standardised
from whatmatters.sources.dependent import changes_of
from whatmatters.statistics.association import orthonormal

_LEVEL = 0.01
_SLOW = 3  # times the share of its variance that would lie between the blocks by chance


@dataclass(frozen=True, eq=False)
class Series:
    rows: Sample  # in order, with the blocks as their clusters
    noise: Noise
    is_classifier: bool

    def may_be_drift(self, group: Sequence[int]) -> bool:
        """Whether all the columns move slowly, and none changes together with the target."""
        return all(j < len(self.rows.names) and self._only_drifts(j) for j in group)

    def _only_drifts(self, j: int) -> bool:
        assert self.rows.cluster is not None
        basis = _basis(self.rows.column(j))
        _, block, sizes = np.unique(self.rows.cluster, return_inverse=True, return_counts=True)
        between = np.square(unit_means(basis, block, sizes)) @ sizes
        if between.max() < min(0.5, _SLOW * len(sizes) / len(block)):
            return False
        changes = changes_of(basis[:1], self.noise, self.rows.cluster)
        own, truth = (orthonormal(len(block) * changes(v).T) for v in (basis, self._truth()))
        chi2 = len(block) * np.square(own.T @ truth).sum()
        return not chdtrc(own.shape[1] * truth.shape[1], chi2) < _LEVEL

    def _truth(self) -> Floats:
        y = self.rows.target
        return standardised(1.0 * (y == np.unique(y)[:, None]) if self.is_classifier else y[None])


def _basis(column: pd.Series) -> Floats:
    """(few, rows): a line and a bend in the column's ranks, or its levels."""
    codes = common_codes(column)
    if not is_ordered(column):
        return standardised(1.0 * (codes == np.unique(codes)[:, None]))
    ranks = quantiles(codes) - 0.5
    return standardised(np.array([ranks, ranks**2]))
