"""A Gaussian process from which parameters can be taken out, and whole functions drawn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.special import fdtrc

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.statistics.kriging import Kriging, distances, gaussian, matern, stretch

# The mean is estimated, since that of an optimiser's trials is far better than the space's.
ROUGH, SMOOTH = (Kriging(shape, 1e-11, own_mean=True) for shape in (matern, gaussian))

_EVALUATIONS = 40
_MARGIN = 1.25  # on the spread of the draws, for the doubt about the settings themselves
_SURE = 0.02  # the least chance that is ever given to an outcome


@dataclass(frozen=True, eq=False)
class Process:
    """`inputs` and `source` cover all the axes; only those with a finite length are used."""

    inputs: Floats
    source: Ints
    y: Floats
    lengths: Floats  # logarithms, as is the noise
    noise: float = np.log(0.01)
    kind: Kriging = ROUGH
    luck: ClassVar[float] = 0  # the share of the fit that an idle axis may add by chance

    @property
    def used(self) -> Bools:
        return np.isfinite(self.lengths)

    def with_length(self, axes: Ints | Bools | int, length: Floats | float) -> Self:
        lengths = self.lengths.copy()
        lengths[axes] = length
        return replace(self, lengths=lengths)

    def without(self, axes: Ints | Bools | int) -> Self:
        return self.with_length(axes, np.inf)

    def as_kind(self, kind: Kriging) -> Self:
        """With settings from which that kind can be tuned."""
        if kind is self.kind:
            return self
        lengths = np.where(self.used, np.minimum(self.lengths, 0.5), np.inf)
        return replace(self, kind=kind, lengths=lengths, noise=max(self.noise, -9))

    def tuned(self) -> Self:
        if not self.used.any():
            return self
        settings = self.kind.tune(*self._problem, [self._settings], _EVALUATIONS)
        return replace(self.with_length(self.used, settings[:-1]), noise=settings[-1])

    @cached_property
    def neg_log_likelihood(self) -> float:
        """The negative log of how likely the trials are. Only differences mean anything."""
        if not self.used.any():
            return len(self.y) / 2 * np.log(self.y.var())
        return self.kind.neg_log_likelihood(self._settings, *self._problem)[0]

    @cached_property
    def errors(self) -> Floats:
        """What is left of each trial's value when the others predict it."""
        inverse = lapack.dtrtri(self._factor, lower=True)[0]
        return self._fitted[2] @ inverse / (inverse**2).sum(axis=0)

    def predict(self, inputs: Floats) -> Floats:
        _, mean, rest = self._fitted
        weights = solve_triangular(self._factor, rest, lower=True, trans="T", check_finite=False)
        return mean + weights @ self._kernel(self.inputs, inputs)

    def draw(self, inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, points): functions that could have given the trials, without their noise."""
        _, mean, rest = self._fitted
        cross = self._whiten(self._kernel(self.inputs, inputs))
        covariance = self._kernel(inputs, inputs) - cross.T @ cross
        # Pivoted, since points that nearly coincide leave the covariance singular.
        factor, order, rank, _ = lapack.dpstrf(covariance, lower=True)
        spread = np.empty((len(inputs), rank))
        spread[order - 1] = np.tril(factor[:, :rank])
        size = _MARGIN * np.sqrt(rest @ rest / rng.chisquare(len(rest) - 1, (count, 1)))
        return mean + rest @ cross + size * (rng.standard_normal((count, rank)) @ spread.T)

    def test(self, terms: Floats) -> tuple[float, float]:
        """For extra linear terms: the chance of so large an effect by luck, and its upper limit."""
        ones, _, rest = self._fitted
        terms = self._whiten(terms)
        terms -= np.outer(ones, ones @ terms) / (ones @ ones)
        basis, sizes, _ = np.linalg.svd(terms, full_matrices=False)
        freedom = len(rest) - len(sizes) - self.used.sum() - 1
        if freedom < 2 or sizes.min() < 1e-9 * sizes.max(initial=1):
            return 1.0, np.inf
        along = rest @ basis
        variance = max(rest @ rest - along @ along, 1e-12 * (rest @ rest)) / freedom
        largest = np.linalg.norm(along / sizes) + 2 * np.sqrt(variance) / sizes.min()
        return fdtrc(len(sizes), freedom, (along**2).mean() / variance), largest

    @property
    def _settings(self) -> Floats:
        return np.append(self.lengths[self.used], self.noise)

    @cached_property
    def _problem(self) -> tuple[Floats, Floats, Ints]:
        columns = self.used[self.source]
        return self.inputs[:, columns], self.y, np.cumsum(self.used)[self.source[columns]] - 1

    def _stretched(self, inputs: Floats) -> Floats:
        return inputs[:, self.used[self.source]] * stretch(self._settings, self._problem[2])

    def _kernel(self, rows: Floats, columns: Floats) -> Floats:
        return self.kind.shape(distances(self._stretched(rows), self._stretched(columns)))[0]

    @cached_property
    def _factor(self) -> Floats:
        return self.kind.factor(self._stretched(self.inputs), self._settings)[0]

    def _whiten(self, columns: Floats) -> Floats:
        return solve_triangular(self._factor, columns, lower=True, check_finite=False)

    @cached_property
    def _fitted(self) -> tuple[Floats, float, Floats]:
        """The whitened constant, its coefficient, and the whitened rest of `y`."""
        ones, y = self._whiten(np.column_stack([np.ones(len(self.y)), self.y])).T
        mean = ones @ y / (ones @ ones)
        return ones, mean, y - mean * ones


class TwoOutcomes(Process):
    """For a `y` of two values, where a normal law would make too much of a few rare ones."""

    luck = 0.15  # it need only set apart a few trials on the border

    @cached_property
    def neg_log_likelihood(self) -> float:
        """By the chance that the other trials give to each one's outcome."""
        least = min(_SURE, np.mean(self.y == self.y.max()) / 2, np.mean(self.y == self.y.min()) / 2)
        return -np.log(np.clip(1 - np.abs(self.errors) / np.ptp(self.y), least, 1 - least)).sum()

    def test(self, terms: Floats) -> tuple[float, float]:
        return 1.0, np.inf
