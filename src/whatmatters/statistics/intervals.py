"""Intervals, tests and verdicts: for one estimate, and for the differences between several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.statistics.moments import Moments

LEVEL = 0.05
ESTABLISHED = ("matters", "provisional")
NEGLIGIBLE = 0.01  # of the loss that the model saves over a constant guess
FEW = 6.0  # units that carry an estimate
_STEEPEST = 4
_SECOND = 0.2  # of the level, for a second test: the first stays well below its own


@dataclass(frozen=True, eq=False)
class Estimate:
    """Means with what is known of their errors."""

    mean: Floats
    error: Floats  # the standard error
    skew: Floats  # of the mean
    freedom: Floats
    carriers: Floats  # how many units of equal influence would give such a variance

    @classmethod
    def of(cls, moments: Moments) -> Estimate:
        second, third, fourth, _ = moments.powers
        n = max(moments.n_units, 2)
        variance = np.clip(second - moments.twice, second / 2, second)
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

    def p_value(self, sign: int) -> Floats:
        """Against the claim that `sign` x the true mean is at most 0."""
        t, skew = sign * self.mean / np.where(self.error > 0, self.error, np.inf), sign * self.skew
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


class Inference(NamedTuple):
    """What a verdict rests on, for each group of features."""

    importance: Floats
    low: Floats
    high: Floats
    p_value: Floats  # against an importance of at most 0
    p_harm: Floats  # against one of at least 0


class ModelVariance(NamedTuple):
    """How the effect of each group differs between models of other training rows."""

    error: Floats | float = 0.0  # the standard error of its size, as a part of that size
    noise: Floats | float = 1.0  # the part of its mean square that is such noise


def of_model(moments: Moments) -> Inference:
    """For one given model."""
    estimate = Estimate.of(moments)
    (low, high), unseen = estimate.interval(), _unseen(moments, estimate)
    return Inference(moments.mean, low - unseen, high + unseen, *map(estimate.p_value, (1, -1)))


def of_learner(
    moments: Moments, variance: ModelVariance, p_other: Floats | float = 1.0
) -> Inference:
    """For the mean over models of the folds, whose rows both train and judge.

    `p_other` is that of a second test, which may show what this one does not.
    """
    estimate, mean = Estimate.of(moments), moments.mean
    # For an efficient learner, the two errors' covariance is the variance of the models' part.
    judging, training = estimate.error, np.abs(mean) * variance.error
    error = np.sqrt(judging**2 + training**2 + 2 * training * np.minimum(training, judging))
    root = np.sqrt(np.maximum(mean, error / 2))
    margin = stdtrit(estimate.freedom, 1 - LEVEL / 2) * error
    # The union of the intervals that are symmetric about the importance, and about its root.
    low, high = mean - margin, around_root(mean, margin / np.where(root > 0, 2 * root, 1))[1]
    # Where an effect is all noise, each pair of folds counts twice, as trainer and as judge.
    test = replace(estimate, error=judging * np.sqrt(1 + variance.noise))
    p_value, unseen = np.minimum(test.p_value(1), p_other), _unseen(moments, estimate)
    low = as_tested(low - unseen, mean, p_value)
    return Inference(mean, low, high + unseen, p_value, test.p_value(-1))


def p_by_fold(folds: Sequence[Moments]) -> Floats:
    """Student's test of each fold's rise, as a share of its loss with the feature shuffled.

    As a series grows or wanders, a few stretches carry the pooled rise and hide how steady it is.
    """
    shuffled = np.array([fold.base + fold.mean for fold in folds])
    shares = np.array([fold.mean for fold in folds]) / np.where(shuffled > 0, shuffled, np.inf)
    error = shares.std(axis=0, ddof=1) / len(folds) ** 0.5
    return (
        stdtr(len(folds) - 1, -shares.mean(axis=0) / np.where(error > 0, error, np.inf)) / _SECOND
    )


def around_root(importance: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """The interval for a fitted effect: its importance is a square, so the root's is symmetric."""
    root, below = np.sqrt(importance.clip(0)), importance.clip(max=0)
    return below + (root - margin) * np.abs(root - margin), below + (root + margin) ** 2


def as_tested(low: Floats, size: Floats, p_value: Floats) -> Floats:
    """Where a test shows an effect of some size, the lower end that the test itself gives."""
    z = -ndtri(p_value.clip(1e-30, LEVEL))
    shown = size * (1 + ndtri(LEVEL) / z) ** 2
    return np.where((low <= 0) & (shown > 0) & (p_value < LEVEL), shown, low)


def _unseen(moments: Moments, estimate: Estimate) -> Floats:
    """Where predictions moved and no loss did, the rule of three bounds what more rows may show."""
    return (moments.changed & (estimate.error == 0)) * 3 * abs(moments.constant) / moments.n_units


def judge(
    inference: Inference,
    moments: Moments,
    *,
    cross_fitted: bool = False,
    is_about_data: bool = False,
) -> dict[str, Array]:
    """The columns importance, low, high, p_value and verdict."""
    importance, low, high, p_value, p_harm = inference
    matters = holm(p_value) & (low > 0)
    harmful = holm(p_harm) & (high < 0) & (not is_about_data)
    if cross_fitted:  # an end leaves 0 only together with the verdict
        low, high = np.where(matters, low, low.clip(max=0)), np.where(harmful, high, high.clip(0))
    negligible = high < NEGLIGIBLE * max(moments.constant - moments.base, 0)
    unused = ~moments.changed & (negligible | (not is_about_data))
    verdict = np.select(
        [matters, unused, harmful, negligible],
        ["matters", "unused", "harmful", "negligible"],
        "unclear",
    )
    columns = {"importance": importance, "low": low, "high": high, "p_value": p_value}
    return columns | {"verdict": verdict.astype(object)}


def under_both(usual: dict[str, Array], serial: dict[str, Array]) -> dict[str, Array]:
    """The columns for independent rows, given those that the rows would get as a series.

    An interval holds under each reading under which its verdict does.
    """
    verdict = usual["verdict"].copy()
    lost = verdict != serial["verdict"]
    verdict[lost & np.isin(verdict, ["harmful", "negligible"])] = "unclear"
    verdict[provisional := lost & (verdict == "matters")] = "provisional"
    low = np.where(provisional, usual["low"], np.minimum(usual["low"], serial["low"]))
    high = np.where(provisional, usual["high"], np.maximum(usual["high"], serial["high"]))
    return usual | {"low": low, "high": high, "verdict": verdict}


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each array is (segments, features)."""

    mean: Floats
    low: Floats
    high: Floats
    freedom: Floats
    # (replicates, ...): further errors, which the segments share. Their norm is a 95% margin.
    shared: Floats | None = None

    def intervals(self) -> tuple[Floats, Floats]:
        """Each estimate's own 95% interval."""
        if self.shared is None:
            return self.low, self.high
        more = np.linalg.norm(self.shared, axis=0)
        below, above = np.hypot(self.mean - self.low, more), np.hypot(self.high - self.mean, more)
        return self.mean - below, self.mean + above

    def differences(self) -> tuple[Ints, Ints, Floats, Floats, Floats]:
        """Pairs of segments, and the first less the second with its interval, (pairs, features).

        Each end joins the two margins that face it (Zou and Donner 2008), which keeps their skew.
        Bonferroni's rule widens them for the number of differences that could be other than 0.
        """
        a, b = np.triu_indices(len(self.mean), 1)
        width = self.high - self.low
        count = max(1, int(np.sum((both := width[a] + width[b]) > 0)))
        usual, strict = 1 - LEVEL / 2, 1 - LEVEL / 2 / count
        wider = stdtrit(self.freedom, strict) / stdtrit(self.freedom, usual)
        below, above = wider * (self.mean - self.low), wider * (self.high - self.mean)
        # Few rows that miss a long tail give both too low a mean and too short a margin, so the
        # upper end of a size is widened as a factor.
        is_size = self.low > 0
        factor = np.divide(self.high, self.mean, out=np.ones(width.shape), where=is_size)
        above = np.where(is_size, self.mean * (factor ** wider.clip(max=_STEEPEST) - 1), 0).clip(
            above
        )
        more = np.zeros(both.shape)
        for errors in () if self.shared is None else self.shared:
            more = np.hypot(more, (errors[a] - errors[b]) * ndtri(strict) / ndtri(usual))
        difference = self.mean[a] - self.mean[b]
        down, up = (
            np.hypot(np.hypot(x[a], y[b]), more) for x, y in [(below, above), (above, below)]
        )
        return a, b, difference, difference - down, difference + up
