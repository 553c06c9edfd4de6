"""How rows' errors go together, and the filters that make them independent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from whatmatters.arrays import Floats, Ints

_MAX_LAGS = 10
_MAX_SHARED = 0.9  # beyond, differences within a unit would count for everything


class Whitening(Protocol):
    """A linear map of (..., rows), after which the errors are independent and equal in size."""

    def __call__(self, values: Floats) -> Floats: ...

    def transposed(self, values: Floats) -> Floats: ...


class Noise(Protocol):
    def on(self, cluster: Ints) -> Whitening:
        """For some rows. Those of one cluster of a series must be together, and in order."""


def unit_means(values: Floats, unit: Ints, sizes: Ints | Floats) -> Floats:
    """(k, rows) to (k, units)."""
    sums = [np.bincount(unit, row, len(sizes)) for row in values]
    return np.reshape(sums, (len(values), len(sizes))) / sizes


@dataclass(frozen=True)
class SharedNoise:
    """The rows of a unit have this share of their errors' variance in common."""

    share: float

    def on(self, cluster: Ints) -> Whitening:
        return _LessMean(min(self.share, _MAX_SHARED), cluster)


class _LessMean:
    def __init__(self, share: float, cluster: Ints) -> None:
        _, self.unit, self.sizes = np.unique(cluster, return_inverse=True, return_counts=True)
        self.part = 1 - np.sqrt((1 - share) / (1 - share + share * self.sizes))

    def __call__(self, values: Floats) -> Floats:
        return values - (self.part * unit_means(values, self.unit, self.sizes))[:, self.unit]

    transposed = __call__


def places_in_runs(run: Ints) -> Ints:
    """How many rows come before each in its run of equal labels."""
    rows = np.arange(len(run))
    return rows - np.maximum.accumulate(rows * np.append(True, run[1:] != run[:-1]))


@dataclass(frozen=True, eq=False)
class SerialNoise:
    """An autoregression. Line k of `taps` is the filter for a row that has k rows before it."""

    taps: Floats

    @classmethod
    def of(cls, errors: Floats, run: Ints) -> SerialNoise:
        """From (outputs, rows), with the number of lags that Akaike's criterion picks."""
        before = places_in_runs(run)
        most = int(np.clip(np.median(before) // 4, 1, min(_MAX_LAGS, max(1, len(run) // 25))))
        rows = np.flatnonzero(before >= most)
        centred = errors - errors.mean(axis=1, keepdims=True)
        lags = centred[:, rows - np.arange(most + 1)[:, None]]
        gram = np.einsum("kai,kbi->ab", lags, lags)
        gram += np.eye(most + 1) * (1e-6 * gram[0, 0] or 1)
        taps, left = np.zeros((most + 1, most + 1)), np.zeros(most + 1)
        for k in range(most + 1):
            taps[k, : k + 1] = np.linalg.inv(gram[: k + 1, : k + 1])[0]
            left[k] = 1 / taps[k, 0]
        order = int(np.argmin(len(rows) * np.log(left) + 2 * np.arange(most + 1)))
        return cls((taps * np.sqrt(left * left[order])[:, None])[: order + 1, : order + 1])

    def on(self, cluster: Ints) -> Whitening:
        taps = self.taps[np.minimum(places_in_runs(cluster), len(self.taps) - 1)]
        rows, lags = np.nonzero(taps)
        return _Banded(sparse.csr_array((taps[rows, lags], (rows, rows - lags)), (len(taps),) * 2))


@dataclass(frozen=True, eq=False)
class _Banded:
    matrix: sparse.csr_array

    def __call__(self, values: Floats) -> Floats:
        return (self.matrix @ values.T).T

    def transposed(self, values: Floats) -> Floats:
        return (self.matrix.T @ values.T).T
