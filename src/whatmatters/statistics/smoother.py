"""Regression on one piecewise-linear curve for each column, with penalties that the data choose.

Each column's slope, its bends and its levels are groups of coefficients with a prior variance each.
Those are set by MacKay's (1992) rule, which switches off what does not help.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from whatmatters.arrays import Floats, Ints
from whatmatters.models.links import sigmoid, softmax

MAX_WIDTH = 800  # coefficients
_KNOTS, _LEVELS = 9, 100
_ROUNDS = 8
_OFF = 0.02  # degrees of freedom under which a group is switched off

Filter = Callable[[Floats], Floats]


def probabilities(sums: Floats) -> Floats:
    """Of the second class from one output, or of every class from several."""
    return sigmoid(sums) if len(sums) == 1 else softmax(sums)


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one column, as their values at some points and where it is missing."""

    points: Floats
    values: Floats  # (functions, points + 1); the last is for a missing value
    group: Ints
    is_nominal: bool

    @classmethod
    def of(cls, column: Floats, is_nominal: bool, n_knots: int) -> Basis:
        known = np.sort(column[column == column])
        if is_nominal:
            counts = np.bincount(known.astype(np.intp), minlength=1)
            common = np.argsort(-counts, kind="stable")[: min(_LEVELS, np.count_nonzero(counts))]
            points, group = np.arange(len(counts), dtype=float), [0] * len(common)
            values = 1.0 * (common[:, None] == np.append(points, np.nan))
        elif len(known) and known[-1] > known[0]:
            # Knots by rows and by values in turn, lest one common value take them all.
            distinct = known[np.append(True, known[1:] > known[:-1])]
            at = np.arange(1, n_knots + 1) / (n_knots + 1)
            by_rows = known[(at[::2] * len(known)).astype(int)]
            knots = np.union1d(by_rows, distinct[(at[1::2] * len(distinct)).astype(int)])
            knots = (distinct if len(distinct) <= n_knots + 2 else knots)[:, None]
            low, high = known[0], known[-1]
            knots = knots[(knots[:, 0] > low) & (knots[:, 0] < high)]
            points = np.r_[1.25 * low - high / 4, knots[:, 0], 1.25 * high - low / 4]
            some = known[:: 1 + len(known) // 200] if len(distinct) > 20 else known
            centre, bends = some.mean(), np.abs(some - knots)
            line, own, bent = points - centre, some - centre, bends.mean(axis=1, keepdims=True)
            unit = own / (high - low)  # so that no product overflows
            slopes = (bends - bent) @ unit / (own @ unit or 1)
            curved = np.abs(points - knots) - bent - slopes[:, None] * line
            values, group = np.zeros((1 + len(knots), len(points) + 1)), [0] + [1] * len(knots)
            values[0, :-1], values[1:, :-1] = line / (high - low), curved / (high - low)
            values /= np.std(known / (high - low))
        else:
            points, values, group = np.zeros(1), np.zeros((0, 2)), []
        if len(known) < len(column):
            values, group = (
                np.vstack([values, np.arange(len(points) + 1) == len(points)]),
                [*group, 2],
            )
        return cls(points, values, np.array(group, int), is_nominal)

    def at(self, column: Floats, values: Floats) -> Floats:
        """Functions like `values` for each row. They are flat beyond the points."""
        missing = column != column
        if self.is_nominal:
            place = np.where(missing, -1, np.minimum(column, len(self.points))).astype(np.intp)
            return np.insert(values, -1, 0, axis=1)[:, place]
        found: Floats
        if len(values) == 1:
            found = np.interp(column, self.points, values[0, :-1])[None]
        else:  # one search serves them all
            steps = np.arange(len(self.points))
            hats: Floats = np.abs(np.interp(column, self.points, steps) - steps[:, None])
            found = values[:, :-1] @ np.maximum(np.subtract(1, hats, out=hats), 0, out=hats)
        if missing.any():
            found[:, missing] = values[:, -1:]
        return found


class Smoother:
    """Fitted as it is made. `numbers` are (columns, rows) and `truth` is (outputs, rows).

    `whiten` makes the rows' errors independent. For classes, `truth` is 0 or 1, and the curves add
    up to the log-odds.
    """

    def __init__(
        self,
        numbers: Floats,
        nominal: Collection[int],
        truth: Floats,
        *,
        is_classifier: bool = False,
        whiten: Filter | None = None,
    ) -> None:
        n_knots = min(_KNOTS, numbers.shape[1] // 8, MAX_WIDTH // (2 * max(1, len(numbers))))
        self.bases = [Basis.of(column, j in nominal, n_knots) for j, column in enumerate(numbers)]
        blocks = [b.at(column, b.values) for b, column in zip(self.bases, numbers, strict=True)]
        design = np.vstack([np.ones(truth.shape[1]), *blocks])
        means = design[1:].mean(axis=1)
        design[1:] -= means[:, None]
        group = np.concatenate([[-1], *(3 * j + b.group for j, b in enumerate(self.bases))])
        group = np.unique(group, return_inverse=True)[1]
        if is_classifier:
            weights = _logistic(design, group, truth)
        else:
            weights = np.array([_linear(design, group, y, whiten) for y in truth])
            weights[:, 0] = truth.mean(axis=1)
        self.base, self.fitted = weights[:, 0], weights @ design
        ends = np.cumsum([len(block) for block in blocks], dtype=int)[:-1]
        parts = zip(np.split(weights[:, 1:], ends, axis=1), np.split(means, ends), strict=True)
        self._curves = [
            (own @ basis.values, own @ mean[:, None])
            for basis, (own, mean) in zip(self.bases, parts, strict=False)
        ]

    def terms(self, numbers: Floats) -> Floats:
        """(outputs, columns, rows), each averaging 0 on the rows that it was fitted to."""
        terms = np.empty((len(self.base), *numbers.shape))
        for j, (basis, (curve, mean)) in enumerate(zip(self.bases, self._curves, strict=True)):
            terms[:, j] = basis.at(numbers[j], curve) - mean if curve.any() else 0
        return terms


def _step(
    gram: Floats, moment: Floats, penalty: Floats, group: Ints
) -> tuple[Floats, Floats, Floats]:
    """The coefficients, and each group's degrees of freedom and sum of their squares."""
    inverse = lapack.dtrtri(lapack.dpotrf(gram + np.diag(penalty[group]))[0])[0]
    weights = inverse @ (moment @ inverse)
    freedom = np.bincount(group, 1 - penalty[group] * np.einsum("ij,ij->i", inverse, inverse))
    return weights, freedom.clip(1e-12), np.bincount(group, weights**2).astype(float)


def _next_penalty(freedom: Floats, size: Floats, noise: float, n_rows: int) -> Floats:
    penalty = np.clip(noise * freedom / np.maximum(size, 1e-300), 1e-7, 1e6 * n_rows)
    penalty[0] = 1e-7  # the intercept's
    return penalty


def _linear(design: Floats, group: Ints, y: Floats, whiten: Filter | None) -> Floats:
    if whiten is not None:
        design, y = whiten(design), whiten(y[None])[0]
    gram, moment = design @ design.T, design @ y
    penalty: Floats = np.ones(group.max() + 1)
    for _ in range(_ROUNDS):
        weights, freedom, size = _step(gram, moment, penalty, group)
        error = float(max(y @ y - weights @ (2 * moment - gram @ weights), 1e-12 * (y @ y)))
        left = max(len(y) - float(freedom.sum()), 1)
        penalty = _next_penalty(freedom, size, error / left, len(y))
    return weights * (freedom > _OFF)[group]


def _logistic(design: Floats, group: Ints, truth: Floats) -> Floats:
    """Newton's steps for one output at a time, each followed by new penalties."""
    n_rows = truth.shape[1]
    share = (truth.sum(axis=1) + 0.5) / (n_rows + 1)
    weights = np.zeros((len(truth), len(design)))
    weights[:, 0] = np.log(share if len(truth) > 1 else share / (1 - share))
    sums, penalties = weights @ design, np.full((len(truth), group.max() + 1), 10.0)
    penalties[:, 0] = 1e-7
    for turn, k in np.ndindex(_ROUNDS, len(truth)):
        chance = probabilities(sums)[k]
        curvature = np.maximum(chance * (1 - chance), 1e-5)
        rooted = design * np.sqrt(curvature)
        moment = design @ (curvature * sums[k] + truth[k] - chance)
        aim, freedom, size = _step(rooted @ rooted.T, moment, penalties[k], group)
        change = aim @ design - sums[k]
        # From a rare class's flat start, a whole step overshoots.
        length = min(1, 3 / (np.quantile(np.abs(change), 0.99) + 1e-9))
        weights[k] += length * (aim - weights[k])
        sums[k] += length * change
        penalties[k] = np.maximum(
            _next_penalty(freedom, size, 1, n_rows), 0.02 * (penalties[k] > 1e-6)
        )
        if turn == _ROUNDS - 1:
            weights[k] *= (freedom > _OFF)[group]
    return weights
