"""Intervals, tests and verdicts from moments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from whatmatters.arrays import Array, Bools, Floats
from whatmatters.statistics.moments import Moments

LEVEL = 0.05
NEGLIGIBLE = 0.01  # of the loss that the model saves over a constant guess
FLOOR, FLOOR_UNITS = 0.02, 500  # for folds: of a constant's loss, shrinking beyond so many rows
UNSEEN = 16  # times the loss over the rows: an importance that a surrogate may well have missed
UNLEARNT = 4  # the same for the user's own models, whose spread is counted apart
FEW = 6.0  # units that carry an estimate


@dataclass(frozen=True, eq=False)
class Estimate:
    """Means with what is known of their errors."""

    mean: Floats
    error: Floats  # the standard error
    skew: Floats  # of the mean
    freedom: Floats
    carriers: Floats  # how many units of equal pull would give such a variance

    @classmethod
    def of(cls, moments: Moments, cross_fitted: bool) -> Estimate:
        second, third, fourth, _ = moments.powers
        n = max(moments.n_units, 2)
        # Folds share their training rows, so there the double count stays in as a margin.
        variance = second if cross_fitted else np.clip(second - moments.twice, second / 2, second)
        error = np.sqrt(variance * n / (n - 1)) / moments.weight * moments.magnitude
        known = fourth > 0
        carriers = second**2 / np.where(known, fourth, np.inf)
        # A sample understates the skew of a long tail, and a variance that rests on few units is
        # itself uncertain (Satterthwaite). The two factors come from the calibration study.
        skew = 1.5 * third / np.where(known, second**1.5, np.inf)
        freedom = 1 / np.maximum((1 / np.maximum(carriers, 1) - 1 / n) / 2.5, 1 / (n - 1))
        return cls(moments.mean, error, skew, freedom, carriers)

    def interval(self) -> tuple[Floats, Floats]:
        """The union of Student's interval and Hall's, which corrects for skew."""
        t = stdtrit(self.freedom, 1 - LEVEL / 2)
        below, above = np.maximum(t, self._unbend(t)), np.minimum(-t, self._unbend(-t))
        return self.mean - below * self.error, self.mean - above * self.error

    def stretch(self, of_models: Floats) -> Floats:
        """The whole standard error over this one, given that which the training rows cause.

        The same rows train and judge, so the two go together. For an efficient learner their
        covariance is the variance of the models' part.
        """
        ratio = of_models / np.where(self.error > 0, self.error, np.inf)
        return np.sqrt(1 + ratio**2 + 2 * np.minimum(ratio**2, ratio))

    def p_value(self, sign: int, floor: Floats | float) -> Floats:
        """Against the claim that `sign` x the true mean is at most `floor`."""
        excess, skew = sign * self.mean - floor, sign * self.skew
        t = excess / np.where(self.error > 0, self.error, np.inf)
        hall = t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / 6
        return np.where(self.error > 0, stdtr(self.freedom, -np.minimum(t, hall)), 1.0)

    def _unbend(self, quantile: Floats) -> Floats:
        """The inverse of Hall's cubic, in a form that holds at no skew."""
        shifted = quantile - self.skew / 6
        root = np.cbrt(1 + self.skew * shifted)
        return 3 * shifted / (root**2 + root + 1)


def holm(p_values: Floats) -> Bools:
    """Which tests reject, with a chance of at most `LEVEL` that any does so falsely."""
    order = np.argsort(p_values, kind="stable")
    passed = p_values[order] * np.arange(len(order), 0, -1) <= LEVEL
    rejected = np.empty(len(order), bool)
    rejected[order] = np.logical_and.accumulate(passed)
    return rejected


class Doubt(NamedTuple):
    """What an interval must allow for the model's own uncertainty."""

    down: Floats | float = 1.0  # a factor for the lower end
    margin: Floats | float = 0.0  # of the importance's root, as a part of that root
    missed: Floats | float = 0.0  # what the estimate may lack, as a part of it
    error: Floats | None = None  # or the standard error that the training rows give the mean

    def beyond(self, mean: Floats, high: Floats) -> Floats:
        """What the upper end gains. The rows' error and the model's add up as independent ones."""
        root, end = np.sqrt(mean.clip(0)), np.sqrt(high.clip(0))
        more = np.hypot(end - root, self.margin * root) - (end - root)
        return more * (2 * end + more) + self.missed * root**2


def judge(
    moments: Moments,
    *,
    cross_fitted: bool,
    is_surrogate: bool = False,
    skilled: bool = True,
    doubt: Doubt | None = None,
    effective_rows: Floats | None = None,
    few: float = FEW,
) -> dict[str, Array]:
    """The columns low, high, p_value, verdict and few_rows.

    `skilled` says that cross-fitted models beat a constant guess; nothing matters otherwise.
    """
    estimate, doubt = Estimate.of(moments, cross_fitted), doubt or Doubt()
    n_rows = moments.n_units if effective_rows is None else effective_rows
    low, high = estimate.interval()
    if doubt.error is not None:
        # An importance is nearly a square, so an end above 0 is stretched as its root would be.
        mean, stretch = estimate.mean, estimate.stretch(doubt.error)
        ratio = np.divide(low, mean, out=np.zeros_like(low), where=low > 0)
        low = np.where(low > 0, mean * ratio**stretch, low * stretch)
        unlearnt = moments.changed * UNLEARNT * abs(moments.base) / n_rows
        high = mean + stretch * (high - mean) + unlearnt
    # Where predictions moved and no loss did, the rule of three bounds what more rows might show.
    unseen = (moments.changed & (estimate.error == 0)) * 3 * abs(moments.constant) / moments.n_units
    low = np.minimum(low, low * doubt.down) - unseen
    high = high + doubt.beyond(estimate.mean, high) + unseen
    if is_surrogate and cross_fitted:  # its claims are about the data, and not about itself
        high = np.maximum(high, 0) + UNSEEN * abs(moments.base) / n_rows
    negligible = high < NEGLIGIBLE * max(moments.constant - moments.base, 0)
    reach = max(moments.constant, moments.constant - moments.base, 0)
    floor = cross_fitted * FLOOR * reach * np.minimum(1, FLOOR_UNITS / n_rows)
    p_value = estimate.p_value(1, floor) if skilled else np.ones(len(low))
    unused = ~moments.changed & (negligible | (not (is_surrogate and cross_fitted)))
    harmful = holm(estimate.p_value(-1, floor)) & (high < 0) & skilled
    verdict = np.select(
        [unused, holm(p_value) & (low > 0), harmful, negligible],
        ["unused", "matters", "harmful", "negligible"],
        "unclear",
    )
    return {
        "low": low,
        "high": high,
        "p_value": p_value,
        "verdict": verdict.astype(object),
        "few_rows": (estimate.carriers < few) & moments.changed,
    }
