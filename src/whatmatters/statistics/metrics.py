"""Losses that are not means over rows, by family.

Each gives its value for every column and, when asked, adds every row's influence to it. Those
pseudo-values average to the value, and get an interval as if they were the rows' losses.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels import ranking
from whatmatters.kernels.jit import plain
from whatmatters.kernels.ranking import count_wins, rank_scores, rising_order
from whatmatters.statistics.losses import Loss, RowLoss, as_labels, class_rates, mean, quantile
from whatmatters.text import option

# (y, prediction, weight, by_row) -> (columns, rows) if by_row, else (columns, 1)
MetricFunction = Callable[[Floats, Floats, Floats, bool], Floats]
# The shares of all rows that are hits, are called and truly are, each (classes, ...) -> score
Margins = Callable[[Array, Array, Array], Array]

_STEP = 1e-30  # a step along the imaginary axis gives a derivative with no rounding
MAX_LEVERAGE = 0.8
N_BLOCKS = 20  # of rows, each left out in turn
_PAIRS = 50_000  # of row and donor in the jackknife, unless one repeat has more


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


def discordance(
    y: Floats, prediction: Floats, weight: Floats, by_row: bool, *, censored: bool, sign: int
) -> Floats:
    """1 - Harrell's C: of the pairs whose order is known, the share that the scores get wrong.

    With `censored`, a negative y is a time that the row outlived. `sign` is -1 for a risk.
    """
    event = ~np.signbit(y) if censored else np.ones(len(y), bool)
    # A row that is censored at the time of an event has outlived it.
    key = np.unique_inverse(2 * np.unique_inverse(np.abs(y) if censored else y)[1] + ~event)[1]
    events, rows = np.bincount(key, weight * event), np.bincount(key, weight)
    later = np.append(rows[:0:-1].cumsum()[::-1], 0)[key]
    pairs = (events.cumsum() - events)[key] + event * later
    if not (total := mean(pairs, weight)) > 0:
        raise ValueError(
            "Concordance needs two rows whose order is known: y is constant, or all censored."
        )
    scores = plain(sign * prediction[0], float)
    wins = np.empty(scores.shape)
    given = plain(key, np.int64), 1.0 * event, plain(weight, float), later
    ranking.concordant(scores, np.argsort(scores), *given, wins)
    value = mean(wins, weight)[:, None] / total
    if not by_row:
        return 1 - value
    leverage = 2 * weight * pairs / (total * weight.sum())  # each pair has two ends
    return 1 - pseudo_values(value, 2 * (wins - value * pairs) / total, weight, leverage)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ndcg(Metric):
    """1 - the mean over the clusters of their normalised discounted cumulative gain."""

    gains: tuple[float, ...] = ()  # of the grades 0, 1, 2, ...; by default the grade itself

    def within(self, cluster: Ints | None) -> Loss:
        if cluster is None:
            raise ValueError(
                f"{option('loss', 'ndcg')} ranks the rows of each query. "
                f"Name them with {option('cluster')}."
            )
        query = plain(np.unique_inverse(cluster)[1], np.int64)
        return replace(self, measure=partial(_lost_gain, query, self.gains))


def _lost_gain(
    query: Ints,
    gains: tuple[float, ...],
    y: Floats,
    prediction: Floats,
    weight: Floats,
    by_row: bool,
) -> Floats:
    """A query weighs the mean of its rows' weights, and loses nothing if none is relevant."""
    gain = _gain(y[0], gains)
    size = np.bincount(query)
    summed = np.append(0, 1 / np.log2(np.arange(size.max()) + 2)).cumsum()
    scores = plain(-np.concatenate([gain[None], prediction[0]]), float)  # the ideal order first
    found = np.empty(scores.shape)
    ranking.discounts(scores, np.argsort(scores), query, summed, found)
    ideal, *reached = (np.bincount(query, gain * column) for column in found)
    lost = (ideal - np.array(reached)) / np.where(ideal > 0, ideal, np.inf)
    share = weight / size[query]
    value = mean(lost, 1.0 * np.bincount(query, share))[:, None]
    if not by_row:
        return value
    return value + (lost - value)[:, query] * (weight.sum() / share.sum() / size[query])


def _gain(grade: Floats, gains: tuple[float, ...]) -> Floats:
    if grade.min() < 0:
        raise ValueError(
            f"{option('loss', 'ndcg')} needs grades of relevance from 0 up as the target."
        )
    if gains and (grade.max() >= len(gains) or (grade % 1).any()):
        raise ValueError(
            f"The model knows the whole grades 0 to {len(gains) - 1}, and the target holds others. "
            f"Pass its own grades, or {option('loss', 'concordance')}."
        )
    return np.array(gains)[grade.astype(np.intp)] if gains else grade


@dataclass(frozen=True, eq=False)
class Scorer(Loss):
    """The metric inside what `make_scorer` returns."""

    scorer: Any

    def value(self, y: Floats, weight: Floats, prediction: Floats) -> Floats:
        truth, options = as_labels(y, self.targets), dict(self.scorer._kwargs)
        if (weight != 1).any():
            if not self.scorer._accept_sample_weight():
                raise ValueError(f"{self.name!r} takes no sample_weight. Choose another loss.")
            options["sample_weight"] = weight
        columns = map(self._answer, prediction.transpose(1, 0, 2))
        scores = np.array([self.scorer._score_func(truth, c, **options) for c in columns], float)
        return 1 - scores if self.scorer._sign > 0 else scores

    def _answer(self, column: Floats) -> Array:
        """One column as the model's own method would have given it to the scorer."""
        classes = self.targets[0].classes
        if classes is None or self.scale == "label":
            return as_labels(column, self.targets)
        if len(column) > 1:  # the metrics take the classes in sorted order
            return column[np.argsort(classes) if len(self.targets) == 1 else slice(None)].T
        positive = self.scorer._get_pos_label()
        if (positive if positive in classes else max(classes)) == classes[0]:
            return 1 - column[0] if self.scale == "response" else -column[0]
        return column[0]

    def rises(
        self, y: Floats, weight: Floats, block: Ints, base: Floats, values: Floats, index: Ints
    ) -> Floats:
        """Pseudo-values of the rise, (rows, repeats), for one group's (outputs, rows, repeats).

        A block is left out as recipients and as donors at once, so its pseudo-values hold both.
        """
        rise = self.value(y, weight, values.transpose(0, 2, 1))
        rise -= self.value(y, weight, base[:, None])
        if not rise.any():
            return np.zeros(index.shape)
        donor_block = block[index[:, : max(1, _PAIRS // len(block))]]
        n_blocks = block.max() + 1
        without = np.zeros(n_blocks)
        for b in range(n_blocks if n_blocks > 2 else 0):
            i, r = np.nonzero((block[:, None] != b) & (donor_block != b))
            before, after = self.value(
                y[:, i], weight[i], np.stack([base[:, i], values[:, i, r]], 1)
            )
            without[b] = after - before
        # Each pair leaves with two blocks, which makes the usual factor too large by two.
        donated = (donor_block != block[:, None]).any()
        influence = (without.mean() - without) * (n_blocks - 1 - donated) / n_blocks
        mass = np.bincount(block, weight) / weight.sum()
        return rise + (influence / np.where(mass > 0, mass, np.inf))[block, None]
