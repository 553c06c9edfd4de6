"""The scale on which a target is fitted and judged, and the way back to its units.

On a long-tailed target, squared error sees only the few largest rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from whatmatters.arguments import Transform
from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.dependence.look import Look
from whatmatters.models.links import Link
from whatmatters.statistics.losses import RowLoss, mean, squared_error
from whatmatters.text import number

_SKEWED, _HEAVY = 2.0, 9.0  # skewness and kurtosis from which the usual scale is in doubt
_BETTER = 0.1  # in log-likelihood a row
_ADDS_UP = 0.15  # what a sum of curves leaves of the target's spread, if that is its true form


class TargetScale(ABC):
    name: ClassVar[str]

    @abstractmethod
    def __call__(self, y: Floats) -> Floats:
        """It rises with y."""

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

    def link(self, fitted: Floats, y: Floats) -> Link:
        from scipy.optimize import isotonic_regression

        order = np.argsort(fitted)
        typical = np.interp(fitted[order], self.scores, self.values)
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

    def _guess(self, k: int, y: Floats, weight: Floats) -> Floats:
        return np.array([mean(self.onto(y), weight)])


def _squared_error(scale: TargetScale, y: Floats, prediction: Floats) -> Floats:
    return squared_error(scale(y[0]), prediction)


def choose_scale(wanted: Transform, y: Floats, table: Table, is_table: bool) -> TargetScale | None:
    """For a study, unlike a table, the answer does not change with the target's offset."""
    if wanted == "log":
        return Logarithm() if y.min() > 0 else _symmetrising(y, 1)
    if wanted != "auto":
        return Ranks.of(y) if wanted else None
    skew, kurtosis = _shape(y)
    if (abs(skew) < _SKEWED and kurtosis < _HEAVY) or len(np.unique(y)) < 15:
        return None
    look = Look(table, len(table.names), y, False)
    some = look.rows

    def errors(values: Floats) -> Floats:
        values = (values[None, some] - values.mean()) / (size := np.ptp(values))
        return size * look.errors(look.features, np.arange(len(some)), values)[0]

    def surprise(scale: Logarithm) -> float:
        return np.log(_size(errors(scale(y)))) + scale.sign * scale(y[some]).mean()

    plain = errors(y)
    if not is_table and _size(plain) < _ADDS_UP * _size(y):  # only the crowding makes it skewed
        return None
    best: TargetScale | None = None
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95])
    if abs(low + high - 2 * middle) > 0.25 * (high - low) or low == high:
        lopsided = np.sign(low + high - 2 * middle or skew)
        scales = [_symmetrising(y, lopsided)]
        if is_table and lopsided > 0 and y.min() > 0:
            scales.insert(0, Logarithm())
        surprises = [surprise(scale) + _BETTER * k for k, scale in enumerate(scales)]
        if min(surprises) < np.log(_size(plain)) - _BETTER:
            best = scales[int(np.argmin(surprises))]
    left = plain if best is None else errors(best(y))
    # Errors that are small beside the signal do no harm, however long their tails.
    troubled = _shape(left)[1] > _HEAVY and _size(left) > 0.5 * _size(
        y if best is None else best(y)
    )
    return Ranks.of(y) if troubled else best


def _size(values: Floats) -> float:
    """The standard deviation, of any magnitude."""
    span = float(np.ptp(values)) or 1e-300
    return span * max(float(np.std(values / span)), 1e-15)


def _shape(values: Floats) -> tuple[float, float]:
    score = (values - values.mean()) / _size(values)
    return float(np.mean(score**3)), float(np.mean(score**4))


def _symmetrising(y: Floats, sign: float) -> Logarithm:
    """The logarithm that makes the tails equally long, as far as the nearest value allows."""
    edge = (sign * y).min()
    beyond = sign * y - edge
    low, middle, high = np.quantile(beyond, [0.05, 0.5, 0.95])
    least = np.quantile(beyond[beyond > 0], 0.1)
    lean = low + high - 2 * middle
    shift = (middle**2 - low * high) / lean if lean > 0 else beyond.max()
    return Logarithm(sign * (edge - max(shift, least)), sign)
