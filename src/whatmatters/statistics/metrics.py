"""Losses that are not means over rows, by family.

Each gives its value for every column and, when asked, adds every row's influence to it. Those
pseudo-values average to the value, and get an interval as if they were the rows' losses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from whatmatters.arrays import Array, Bools, Floats
from whatmatters.kernels.ranking import count_wins, rank_scores, rising_order
from whatmatters.statistics.losses import Loss, RowLoss, class_rates, mean, quantile

# (y, prediction, weight, by_row) -> (columns, rows) if by_row, else (columns, 1)
MetricFunction = Callable[[Floats, Floats, Floats, bool], Floats]
# The shares of all rows that are hits, are called and truly are, each (classes, ...) -> score
Margins = Callable[[Array, Array, Array], Array]

_STEP = 1e-30  # a step along the imaginary axis gives a derivative with no rounding
MAX_LEVERAGE = 0.8


@dataclass(frozen=True, eq=False)
class Metric(Loss):
    """A loss that needs all the rows at once."""

    measure: MetricFunction
    ratio_of: RowLoss | None = None  # set where it is that loss over a constant guess's

    def value(self, y: Floats, weight: Floats, prediction: Floats) -> Floats:
        return self.measure(y, prediction, weight, False)[:, 0]


def pseudo_values(value: Floats, influence: Floats, weight: Floats, leverage: Floats) -> Floats:
    """A row that holds much of a denominator hides its own influence; the jackknife shows it."""
    influence *= 1 / (1 - np.minimum(leverage, MAX_LEVERAGE))
    influence += value - mean(influence, weight)[:, None]
    return influence


def _share_of_class(y: Array, weight: Floats) -> Floats:
    truth = y.astype(np.intp)
    return _ratio(weight, np.bincount(truth, weight)[truth])


# Smooth functions of means


def root(each: Callable[[Floats, Floats], Floats]) -> MetricFunction:
    """The square root of a mean loss."""

    def measure(y: Floats, prediction: Floats, weight: Floats, by_row: bool) -> Floats:
        losses = each(y, prediction.copy())
        value = np.sqrt(mean(losses, weight))[:, None]
        return (value + losses * _ratio(1, value)) / 2 if by_row else value

    return measure


def unexplained(each: Callable[[Floats, Floats], Floats], guess: str) -> MetricFunction:
    """A mean loss over that of the best constant: 1 - R², and its kin.

    `guess` is "mean", "median", "rates", or "centred" for a mean that also forgives an offset.
    """

    def measure(y: Floats, prediction: Floats, weight: Floats, by_row: bool) -> Floats:
        if np.ptp(y[weight > 0]) == 0:
            raise ValueError("This score is undefined where y is constant. Choose another loss.")
        if guess == "rates":
            constant = class_rates(y, weight, max(2, len(prediction)))
        else:
            constant = np.array([(quantile if guess == "median" else mean)(y, weight)])
        null = each(y, np.repeat(constant[:, None, None], len(y), axis=2))
        offset = mean(prediction - y, weight)[..., None] if guess == "centred" else 0
        losses, total = each(y, prediction - offset), mean(null, weight)
        value = mean(losses, weight)[:, None] / total
        if not by_row:
            return value
        leverage = weight * null[0] / (total * weight.sum())
        return pseudo_values(value, (losses - value * null) / total, weight, leverage)

    return measure


# Functions of the confusion matrix


def confusion(score: Margins, n_classes: int) -> MetricFunction:
    """1 - a score of the confusion matrix's diagonal and margins."""

    def measure(y: Floats, prediction: Floats, weight: Floats, by_row: bool) -> Floats:
        n_columns, truth = prediction.shape[1], y.astype(np.intp)
        share, called = weight / weight.sum(), prediction[0].astype(np.intp)
        cell = called * n_classes + truth  # of the confusion matrix, by call and then by truth
        counts = np.array([np.bincount(c, share, n_classes**2) for c in cell])
        counts = counts.reshape(n_columns, n_classes, n_classes)
        hits = counts.diagonal(0, 1, 2).T
        real = np.broadcast_to(np.bincount(truth, share, n_classes)[:, None], hits.shape)
        margins = np.array([hits, counts.sum(axis=2).T, real])
        value = score(*margins)[:, None]
        if not by_row:
            return 1 - value
        slope = np.empty((n_columns, 3, n_classes))
        for margin, k in np.ndindex(3, n_classes):
            nudged = margins.astype(complex)
            nudged[margin, k] += _STEP * 1j
            slope[:, margin, k] = score(*nudged).imag / _STEP
        influences = (
            slope[:, 0, None] * np.eye(n_classes) + slope[:, 1, :, None] + slope[:, 2, None]
        )
        influences -= (influences * counts).sum(axis=(1, 2), keepdims=True)
        influence = np.array([table.take(c) for table, c in zip(influences, cell, strict=True)])
        return 1 - pseudo_values(value, influence, weight, _share_of_class(y, weight))

    return measure


def _ratio(top: Array | float, bottom: Array, otherwise: float = 0) -> Array:
    return np.where(bottom.real > 0, top / np.where(bottom.real > 0, bottom, 1), otherwise)


CLASS_SCORES: dict[str, Margins] = {
    "precision": lambda hits, called, real: _ratio(hits, called),
    "recall": lambda hits, called, real: _ratio(hits, real),
    "f1": lambda hits, called, real: _ratio(2 * hits, called + real),
    "jaccard": lambda hits, called, real: _ratio(hits, called + real - hits),
}


def averaged(score: Margins, average: str, positive: int) -> Margins:
    """One number from a score for each class, as scikit-learn's `average` makes it."""

    def over_classes(hits: Array, called: Array, real: Array) -> Array:
        if average == "micro":
            return score(hits.sum(axis=0), called.sum(axis=0), real.sum(axis=0))
        if not average:
            return score(hits, called, real)[positive]
        counted = {"macro": (called + real).real > 0, "weighted": real, "balanced": real.real > 0}
        weight = counted[average]
        return (score(hits, called, real) * weight).sum(axis=0) / weight.sum(axis=0)

    return over_classes


def matthews(hits: Array, called: Array, real: Array) -> Array:
    total = real.sum(axis=0)
    spreads = [(m * (m.sum(axis=0) - m)).sum(axis=0) for m in (called, real)]
    top = hits.sum(axis=0) * total - (called * real).sum(axis=0)
    return _ratio(top, np.sqrt(spreads[0] * spreads[1]))


# Functions of the order of the scores


def ranked(
    n_classes: int, average: str, positive: int = 1, precision: bool = False
) -> MetricFunction:
    """1 - ROC AUC or average precision. `average` is "ovr" or "ovo", perhaps with "_weighted"."""

    def measure(y: Floats, prediction: Floats, weight: Floats, by_row: bool) -> Floats:
        present = np.unique(y[weight > 0]).astype(int)
        if len(present) < 2:
            raise ValueError("A ranking metric needs two classes in y. Choose another loss.")
        if n_classes == 2:
            scores = prediction[0] if positive else -prediction[0]
            plus = y == positive
            return 1 - _contest(scores, weight, plus, ~plus, precision, by_row)[1]
        if average.startswith("ovo"):
            contests = [(k, y == other) for k, other in permutations(present, 2)]
        else:
            contests = [(k, y != k) for k in present]
        total, counts = np.zeros((prediction.shape[1], 1)), 0.0
        for k, minus in contests:
            rows = (y == k) | minus if average.startswith("ovo") else y == k
            count = float(mean(rows * 1.0, weight)) if average.endswith("weighted") else 1.0
            value, pseudo = _contest(prediction[k], weight, y == k, minus, precision, by_row)
            if by_row and average.endswith("weighted"):  # the classes' sizes are estimates too
                pseudo += value * (rows / count - 1)
            total, counts = total + count * pseudo, counts + count
        return 1 - total / counts

    return measure


def _contest(
    scores: Floats, weight: Floats, plus: Bools, minus: Bools, precision: bool, by_row: bool
) -> tuple[Floats, Floats]:
    """The value of each column, and its pseudo-values (the value again unless `by_row`)."""
    if not (precision or by_row or np.ptp(weight)):  # sorting values is quicker than sorting rows
        sides, wins = (
            [np.sort(scores.compress(side, 1)) for side in (plus, minus)],
            np.empty(len(scores)),
        )
        count_wins(*sides, wins)
        auc = wins[:, None] / (plus.sum() * minus.sum())
        return auc, auc
    rows = plus | minus
    kept = slice(None) if rows.all() else rows
    scores = np.ascontiguousarray(scores[:, kept], float)
    sizes = weight[plus].sum(), weight[plus if precision else minus].sum()
    value, slope = np.empty(len(scores)), np.empty((len(scores) * by_row, scores.shape[1]))
    weights = (weight * plus / sizes[0])[kept], (weight * minus / sizes[1])[kept]
    rank_scores(scores, rising_order(scores), *weights, precision, value, slope)
    if not by_row:
        return value[:, None], value[:, None]
    slope -= value[:, None] * (plus[kept] if precision else 1)
    slope *= weight.sum() / np.where(plus, *sizes)[kept]
    influence = slope
    if not rows.all():
        influence = np.zeros((len(value), len(weight)))
        influence[:, kept] = slope
    return value[:, None], pseudo_values(
        value[:, None], influence, weight, _share_of_class(plus, weight)
    )
