"""The scale on which a target is fitted and judged, and the way back to its units.

On a long-tailed target, squared error sees only the few largest rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from whatmatters.arrays import Floats
from whatmatters.data.target import Target
from whatmatters.models.links import Link
from whatmatters.statistics.losses import RowLoss, mean, squared_error
from whatmatters.text import number


class Standardised(NamedTuple):
    """Values with mean 0 and variance 1, and the mean and standard deviation that they had."""

    values: Floats
    centre: float
    spread: float

    @classmethod
    def of(cls, y: Floats) -> Standardised:
        span = np.ptp(y) or 1.0  # lest the squares of a tiny target vanish
        centre, spread = float(y.mean()), float(span * ((y / span).std() or 1.0))
        # Rounded, so that the target's offset and unit leave no trace in the last digits.
        return cls(((y - centre) / spread).round(7), centre, spread)


class TargetScale(ABC):
    name: ClassVar[str]

    @abstractmethod
    def __call__(self, y: Floats) -> Floats:
        """It rises with y."""

    @abstractmethod
    def inverse(self, values: Floats) -> Floats: ...

    @abstractmethod
    def link(self, fitted: Floats, y: Floats) -> Link:
        """From a model's values on this scale to the mean of y among the rows that have them."""

    @abstractmethod
    def describe(self, target: str) -> str: ...

    def loss(self, target: Target) -> RowLoss:
        scaled = self.describe(target.name)
        return _ScaledLoss(
            "squared_error",
            f"rise in squared error of {scaled}",
            "raw",
            (target,),
            partial(_squared_error, self),
            self,
            is_squared=True,
            skill_name=f"R² of {scaled}",
        )


@dataclass(frozen=True)
class Logarithm(TargetScale):
    """Of the distance from `origin`, which lies below the values or, if `sign` is -1, above."""

    name = "log"
    origin: float = 0.0
    sign: float = 1.0

    def __call__(self, y: Floats) -> Floats:
        return self.sign * np.log(self.sign * (y - self.origin))

    def inverse(self, values: Floats) -> Floats:
        return self._back(0, 1, values)

    def log_slope(self, y: Floats) -> Floats:
        """The log Jacobian, which makes a likelihood on this scale comparable with one on y's."""
        return -self.sign * self(y)

    def link(self, fitted: Floats, y: Floats) -> Link:
        # A gamma regression, since the exponential alone would give the median.
        centre = self.sign * fitted.mean()
        x, size = self.sign * fitted - centre, self.sign * (y - self.origin) / np.exp(centre)
        slope = 1.0
        for _ in range(5):
            ratio = size / np.exp(slope * x)
            ratio /= ratio.mean()
            slope += np.clip(
                (ratio @ x) / (x @ x + 5 * len(x) ** 0.5 * ratio.var() + 1e-12), -0.2, 0.2
            )
        level = np.log(np.mean(size / np.exp(slope * x))) + centre * (1 - slope)
        return partial(self._back, level, slope)

    def _back(self, level: float, slope: float, fitted: Floats) -> Floats:
        return self.origin + self.sign * np.exp(level + slope * self.sign * fitted)

    def describe(self, target: str) -> str:
        if self.sign < 0:
            return f"-log({number(self.origin)} - {target})"
        shift = f" {'-' if self.origin > 0 else '+'} {number(abs(self.origin))}"
        return f"log({target}{shift * bool(self.origin)})"


@dataclass(frozen=True, eq=False)
class Ranks(TargetScale):
    """Ranks as normal scores."""

    name = "rank"
    values: Floats
    scores: Floats

    @classmethod
    def of(cls, y: Floats) -> Ranks:
        values, counts = np.unique(y, return_counts=True)
        kept = np.unique(np.linspace(0, len(values) - 1, 4096).astype(int))
        return cls(values[kept], ndtri((counts.cumsum() - counts / 2) / len(y))[kept])

    def __call__(self, y: Floats) -> Floats:
        return np.interp(y, self.values, self.scores)

    def inverse(self, values: Floats) -> Floats:
        return np.interp(values, self.scores, self.values)

    def link(self, fitted: Floats, y: Floats) -> Link:
        from scipy.optimize import isotonic_regression

        order = np.argsort(fitted)
        typical = self.inverse(fitted[order])
        errors = y[order] - typical  # whose tails may be too long to have a mean
        steps = isotonic_regression(typical + errors.clip(*np.quantile(errors, [0.01, 0.99])))
        middles = np.add.reduceat(fitted[order], steps.blocks[:-1]) / steps.weights
        return partial(self._back, middles, steps.x[steps.blocks[:-1]])

    def _back(self, middles: Floats, means: Floats, fitted: Floats) -> Floats:
        return np.interp(fitted, middles, means)

    def describe(self, target: str) -> str:
        return f"the ranks of {target}"


@dataclass(frozen=True, eq=False)
class _ScaledLoss(RowLoss):
    onto: TargetScale = field()

    def ideal(self, y: Floats) -> Floats:
        return self.onto(y)

    def _guess(self, k: int, y: Floats, weight: Floats) -> Floats:
        return np.array([mean(self.onto(y), weight)])


def _squared_error(scale: TargetScale, y: Floats, prediction: Floats) -> Floats:
    return squared_error(scale(y[0]), prediction)
