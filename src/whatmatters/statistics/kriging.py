"""A Gaussian process with a length scale for each column, on bare arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.special import fdtrc

from whatmatters.arrays import Bools, Floats, Ints

TUNING_ROWS = 200  # that are enough to tune the settings on
EVALUATIONS = 40  # of the likelihood, in one tuning
FIRST_LENGTHS = 0.4, 1.5  # to tune from, since a likelihood of few rows has several peaks

_LOG_LENGTH = (np.log(0.02), np.log(1000))  # in units of a column's range
_FIRST_NOISE, _MOST_NOISE = 0.01, 100
_PRIOR_WIDTH = 3.0  # of the log length scales, about 0
_CHUNK_CELLS = 1 << 15  # kernel values that stay in the cache
_MARGIN = 1.25  # widens the draws, since the settings are uncertain too
_MISFIT = 2.5  # widens a promise about a new value, since no kernel suits a real function

Kernel = Callable[[Floats], tuple[Floats, Floats]]


def matern(distance: Floats) -> tuple[Floats, Floats]:
    """Matérn 5/2: the correlation, and -6 times its slope in the squared distance."""
    decay = np.exp(-distance)
    slope = decay * (1 + distance)
    return slope + decay * distance * distance / 3, slope


def gaussian(distance: Floats) -> tuple[Floats, Floats]:
    """The same for the squared exponential, which suits very smooth functions."""
    correlation = np.exp(distance * distance / -6)
    return correlation, correlation.copy()


def first_settings(length: float, n_columns: int) -> Floats:
    return np.log([length] * n_columns + [_FIRST_NOISE])


@dataclass(frozen=True, eq=False)
class Process:
    """A process, given its values `y` at `inputs`. The signal's variance is the likeliest one.

    `settings` are each column's log length scale, which is infinite for a column that is not used,
    and then the log of the noise's variance over the signal's.
    """

    inputs: Floats
    source: Ints  # each input's column, since a column of categories is several inputs
    y: Floats
    settings: Floats
    kernel: Kernel = matern
    least_noise: float = 1e-8
    own_mean: bool = False  # whether the mean is estimated, or else 0

    @property
    def used(self) -> Bools:
        return np.isfinite(self.settings[:-1])

    def with_length(self, columns: Ints | Bools | int, log_length: float) -> Self:
        settings = self.settings.copy()
        settings[:-1][columns] = log_length
        return replace(self, settings=settings)

    def without(self, columns: Ints | Bools | int) -> Self:
        return self.with_length(columns, np.inf)

    def stretched(self, inputs: Floats) -> Floats:
        """The inputs in the units in which the kernel takes their distances."""
        return inputs * (np.sqrt(5) * np.exp(-self.settings[self.source]))

    @cached_property
    def points(self) -> Floats:
        return self.stretched(self.inputs)

    def tuned(self, starts: Sequence[Floats] = (), budget: int = EVALUATIONS) -> Process:
        """With the likeliest settings found from its own, or from each of `starts`."""
        from scipy.optimize import minimize

        if not self.used.any():
            return self
        free = np.isfinite(self.settings)

        def at(values: Floats) -> Process:
            settings = self.settings.copy()
            settings[free] = values
            return replace(self, settings=settings)

        def scaled(values: Floats) -> tuple[float, Floats]:
            # The first step is the gradient itself, and would leap to the bounds.
            value, gradient = at(values).objective()
            return 4 * value / len(self.y), 4 * gradient[free] / len(self.y)

        bounds = [_LOG_LENGTH] * self.used.sum() + [np.log([self.least_noise, _MOST_NOISE])]
        options = {"maxfun": budget, "ftol": 3e-4}
        ends = [
            minimize(scaled, start[free], (), "L-BFGS-B", True, bounds=bounds, options=options)
            for start in starts or [self.settings]
        ]
        return at(min(ends, key=lambda end: end.fun).x)

    def objective(self) -> tuple[float, Floats]:
        """The settings' negative log posterior, and its gradient."""
        points, y = self.points, self.y
        log_lengths = np.where(self.used, self.settings[:-1], 0)
        factor, slope = self._factorise()
        half = lapack.dpotri(factor, lower=True)[0]
        inverse = half + half.T
        inverse.flat[:: len(y) + 1] /= 2
        if self.own_mean:
            y = y - (sums := inverse.sum(axis=0)) @ y / sums.sum()
        weights = inverse @ y
        variance = max(y @ weights / len(y), np.finfo(float).tiny)
        value = len(y) / 2 * np.log(variance) + np.log(factor.diagonal()).sum()
        inverse -= np.outer(weights / variance, weights)  # now twice the slope in the covariance
        slope *= inverse
        by_input = slope.sum(axis=1) @ points**2 - np.einsum("ij,ij->j", points, slope @ points)
        gradient = np.bincount(self.source, by_input / 3) + log_lengths / _PRIOR_WIDTH**2
        return (
            value + (log_lengths**2).sum() / (2 * _PRIOR_WIDTH**2),
            np.append(gradient, np.exp(self.settings[-1]) * inverse.trace() / 2),
        )

    @cached_property
    def neg_log_likelihood(self) -> float:
        """Up to a constant, and with the prior on the length scales."""
        return self.objective()[0] if self.used.any() else len(self.y) / 2 * np.log(self.y.var())

    @cached_property
    def coefficients(self) -> tuple[float, Floats]:
        """A prediction is this mean, plus these weights times its correlations with the rows."""
        # The factor is large, and a surrogate has no other use for it, so it is not kept.
        solve = partial(cho_solve, (self._factorise()[0], True), check_finite=False)
        mean = np.average(self.y, weights=solve(np.ones(len(self.y)))) if self.own_mean else 0.0
        return float(mean), solve(self.y - mean)

    def predict(self, inputs: Floats) -> Floats:
        """The posterior mean."""
        mean, weights = self.coefficients
        n_chunks = 1 + len(inputs) * len(weights) // _CHUNK_CELLS
        chunks = _distances(self.stretched(inputs), self.points, n_chunks)
        return mean + np.concatenate([self.kernel(chunk)[0] @ weights for chunk in chunks])

    def draw(
        self, inputs: Floats, count: int, rng: np.random.Generator, noisy: bool = False
    ) -> Floats:
        """(count, points): functions from the posterior or, if `noisy`, new values of them."""
        points, rest = self.stretched(inputs), self._residuals
        cross = self._whiten(self.kernel(*_distances(self.points, points))[0])
        covariance = self.kernel(*_distances(points, points))[0] - cross.T @ cross
        if noisy:
            covariance *= _MISFIT**2
            covariance.flat[:: len(points) + 1] += np.exp(self.settings[-1])
        # Pivoted, since points that nearly coincide leave the covariance singular.
        factor, order, rank, _ = lapack.dpstrf(covariance, lower=True)
        spread = np.empty((len(inputs), rank))
        spread[order - 1] = np.tril(factor[:, :rank])
        size = _MARGIN * np.sqrt(rest @ rest / rng.chisquare(len(rest) - 1, (count, 1)))
        mean = self.coefficients[0] + rest @ cross
        return mean + size * (rng.standard_normal((count, rank)) @ spread.T)

    @cached_property
    def errors(self) -> Floats:
        """The leave-one-out errors."""
        inverse = lapack.dtrtri(self._factor, lower=True)[0]
        return self._residuals @ inverse / (inverse**2).sum(axis=0)

    def test(self, terms: Floats) -> tuple[float, float]:
        """For extra linear terms: an F test's p-value, and an upper bound on their effect."""
        ones, rest, terms = self._whiten(np.ones(len(self.y))), self._residuals, self._whiten(terms)
        terms -= np.outer(ones, ones @ terms) / (ones @ ones)
        basis, sizes, _ = np.linalg.svd(terms, full_matrices=False)
        freedom = len(rest) - len(sizes) - self.used.sum() - 1
        if freedom < 2 or sizes.min() < 1e-9 * sizes.max(initial=1):
            return 1.0, np.inf
        along = rest @ basis
        variance = max(rest @ rest - along @ along, 1e-12 * (rest @ rest)) / freedom
        largest = np.linalg.norm(along / sizes) + 2 * np.sqrt(variance) / sizes.min()
        return fdtrc(len(sizes), freedom, (along**2).mean() / variance), largest

    def _factorise(self) -> tuple[Floats, Floats]:
        """The covariance's lower Cholesky factor, and the kernel's slope."""
        points, noise = self.points, np.exp(self.settings[-1])
        (distance,) = _distances(points, points)
        while True:
            covariance, slope = self.kernel(distance)
            covariance.flat[:: len(points) + 1] += noise
            factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            if not failed or noise > _MOST_NOISE:
                return factor, slope
            noise *= 10  # it was lost in the rounding

    @cached_property
    def _factor(self) -> Floats:
        return self._factorise()[0]

    def _whiten(self, columns: Floats) -> Floats:
        return solve_triangular(self._factor, columns, lower=True, check_finite=False)

    @cached_property
    def _residuals(self) -> Floats:
        """`y` less its mean, whitened."""
        return self._whiten(self.y - self.coefficients[0])


def _distances(rows: Floats, points: Floats, n_chunks: int = 1) -> Iterator[Floats]:
    """From each of the rows to each of the points, by one matrix product for each chunk of rows."""
    left = np.column_stack([rows, np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))])
    right = np.vstack([-2 * points.T, np.ones(len(points)), np.einsum("ij,ij->i", points, points)])
    return (np.sqrt(np.abs(chunk @ right)) for chunk in np.array_split(left, n_chunks))
