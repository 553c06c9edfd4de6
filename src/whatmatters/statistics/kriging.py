"""The algebra of a Gaussian process with a length scale for each column, on bare arrays.

`settings` are the log length scales, then the log of the noise's variance over the signal's.
`source` gives each input's column, since a column of categories is several inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from whatmatters.arrays import Floats, Ints

_LOG_LENGTH = (np.log(0.02), np.log(1000))  # in units of a column's range
_MOST_NOISE = 100
_PRIOR_WIDTH = 3.0  # of the log length scales, about 0


def matern(distance: Floats) -> tuple[Floats, Floats]:
    """Matérn 5/2: the correlation, and -6 times its slope in the squared distance."""
    decay = np.exp(-distance)
    slope = decay * (1 + distance)
    return slope + decay * distance * distance / 3, slope


def gaussian(distance: Floats) -> tuple[Floats, Floats]:
    """The same for the squared exponential, which suits very smooth functions."""
    correlation = np.exp(distance * distance / -6)
    return correlation, correlation.copy()


def stretch(settings: Floats, source: Ints) -> Floats:
    """What to multiply the inputs by before taking `distances`."""
    return np.sqrt(5) * np.exp(-settings[source])


def lifted(rows: Floats) -> Floats:
    """With `lowered`, makes squared distances one matrix product."""
    return np.column_stack([rows, np.einsum("ij,ij->i", rows, rows), np.ones(len(rows))])


def lowered(points: Floats) -> Floats:
    return np.vstack([-2 * points.T, np.ones(len(points)), np.einsum("ij,ij->i", points, points)])


def distances(rows: Floats, points: Floats) -> Floats:
    return np.sqrt(np.abs(lifted(rows) @ lowered(points)))


@dataclass(frozen=True)
class Kriging:
    """A kind of process. Its mean is 0, or with `own_mean` the constant that fits best."""

    shape: Callable[[Floats], tuple[Floats, Floats]] = matern
    least_noise: float = 1e-8
    own_mean: bool = False

    def factor(self, points: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """The covariance's lower Cholesky factor, and the shape's slope, for stretched points."""
        distance, noise = distances(points, points), np.exp(settings[-1])
        while True:
            covariance, slope = self.shape(distance)
            covariance.flat[:: len(points) + 1] += noise
            factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
            if not failed or noise > _MOST_NOISE:
                return factor, slope
            noise *= 10  # it was lost in the rounding

    def neg_log_likelihood(
        self, settings: Floats, inputs: Floats, y: Floats, source: Ints
    ) -> tuple[float, Floats]:
        """The negative log posterior, with the signal's variance at its best, and its gradient."""
        points, log_lengths = inputs * stretch(settings, source), settings[:-1]
        factor, slope = self.factor(points, settings)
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
        gradient = np.bincount(source, by_input / 3) + log_lengths / _PRIOR_WIDTH**2
        return (
            value + (log_lengths**2).sum() / (2 * _PRIOR_WIDTH**2),
            np.append(gradient, np.exp(settings[-1]) * inverse.trace() / 2),
        )

    def tune(
        self, inputs: Floats, y: Floats, source: Ints, starts: Sequence[Floats], budget: int
    ) -> Floats:
        """The least surprising settings that `budget` evaluations find from each start."""
        from scipy.optimize import minimize

        def scaled(settings: Floats) -> tuple[float, Floats]:
            # The first step is the gradient itself, and would leap to the bounds.
            value, gradient = self.neg_log_likelihood(settings, inputs, y, source)
            return 4 * value / len(y), 4 * gradient / len(y)

        bounds = [_LOG_LENGTH] * (len(starts[0]) - 1) + [np.log([self.least_noise, _MOST_NOISE])]
        options = {"maxfun": budget, "ftol": 3e-4}
        ends = [
            minimize(scaled, x, (), "L-BFGS-B", True, bounds=bounds, options=options)
            for x in starts
        ]
        return min(ends, key=lambda end: end.fun).x
