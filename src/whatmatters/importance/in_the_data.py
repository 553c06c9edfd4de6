"""The permutation importance of the function behind a table, for which a surrogate only stands.

Shuffling a surrogate on held-out rows gives the product of its effect with the true one, which is
off by as much as the surrogate is. So the surrogate gives only the shape of each effect. Its size
is the slope of the target on that shape, which is off by the square of the shape's error, and
the verdict is that of a regression on the rows themselves.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import rel_entr, stdtrit

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.columns import as_numbers
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.engines.base import Groups
from whatmatters.importance.judging import as_independent, model_variance, rests_on_few
from whatmatters.importance.of_trials import with_process
from whatmatters.importance.shuffles import Shuffle, batches
from whatmatters.importance.tested_rows import as_series, may_drift, regression_on, tested_rows
from whatmatters.refits import Fold
from whatmatters.screening.dependence import Dependence
from whatmatters.source import Source
from whatmatters.statistics.intervals import (
    LEVEL,
    Estimate,
    Inference,
    around_root,
    as_tested,
    judge,
    under_both,
)
from whatmatters.statistics.losses import EPSILON, Loss, RowLoss
from whatmatters.statistics.metrics import Metric
from whatmatters.statistics.moments import Moments, pooled
from whatmatters.statistics.noise import places_in_runs
from whatmatters.statistics.regression import Test

_DONORS = 8
_MISSED = 1.25  # times the variance of a fitted effect: its whole squared error, with the bias
_EXTREMES = 200  # rows at each end of the predictions, where rare and large effects lie


def suits(source: Source, loss: Loss) -> bool:
    """Whether the rise in the loss is a distance between the predictions."""
    inner = loss.ratio_of if isinstance(loss, Metric) else loss
    if not (
        source.origin.is_surrogate and source.origin.cross_fitted and isinstance(inner, RowLoss)
    ):
        return False
    return inner.is_squared or (inner.name == "log_loss" and len(source.targets[0].outputs) == 1)


def in_the_data(source: Source, shuffle: Shuffle) -> dict[str, Array]:
    """The columns of the result, in the unit of the shuffle's loss."""
    loss = shuffle.loss.ratio_of if isinstance(shuffle.loss, Metric) else shuffle.loss
    assert loss is not None
    held, groups = PooledFolds(source.folds, loss), shuffle.groups
    own = _own_importance(source, replace(shuffle, loss=loss), held)
    missed = _MISSED * model_variance(source, groups, loss).noise * own.mean.clip(0)

    def reading(moments: Moments, slopes: Floats, test: Test) -> dict[str, Array]:
        inference = _inference(moments, slopes, test, missed)
        return judge(inference, moments, cross_fitted=True, is_about_data=True)

    dependence, drifts = source.dependence.of(held.rows), [may_drift(source, g) for g in groups]
    slopes, test = _tested(held, groups, dependence, drifts if dependence.series else ())
    sizes = np.square(slopes.clip(0)) * own.mean
    test = with_process(source, groups, test, sizes, own.constant - own.base)
    found = reading(
        own if dependence.suspected is None else as_independent(source, own), slopes, test
    )
    if dependence.suspected is not None:
        # The models have seen each row's neighbours, so their evidence for a clock is void.
        slopes, serial = _tested(held, groups, as_series(dependence), by_blocks=False)
        serial = serial._replace(p_value=np.where(drifts, serial.p_additive, test.p_value))
        found = under_both(found, reading(own, slopes, serial))
    spread = (own.repeats / np.where(own.mean > 0, own.mean, np.inf)[:, None]).std(axis=1)
    found["std"] = spread * np.abs(found["importance"])
    for name in ("importance", "low", "high", "std"):
        found[name] = found[name] / (1 if loss is shuffle.loss else own.constant)
    return found | {"few_rows": rests_on_few(source, own)}


class PooledFolds:
    """The folds' rows end to end, each with the prediction of the model that has not seen it."""

    def __init__(self, folds: Sequence[Fold], loss: Loss) -> None:
        self.engines, self.loss = [fold.engine for fold in folds], loss
        samples = [fold.data.in_memory() for fold in folds]
        self.fold = np.repeat(np.arange(len(samples)), [*map(len, samples)])
        table = reduce(Table.stack, [sample.table for sample in samples])
        self.rows = Sample(table, *pooled(samples), np.hstack([s.positions for s in samples]))
        pairs = zip(self.engines, samples, strict=True)
        self.predicted = np.hstack([engine.predict(s.table, loss.scale) for engine, s in pairs])
        self.truth = loss.ideal(self.rows.target[None])

    def effects(self, rows: Ints, groups: Groups) -> Iterator[Floats]:
        """For each group, the predictions less their mean over its values: (outputs, rows).

        All rows have the same donors, so that the choice of them adds nothing to their differences.
        """
        table, places = self.rows.table.take(rows), (np.arange(_DONORS) + 0.5) / _DONORS * len(rows)
        for some, _ in batches(len(groups), 1, _DONORS * len(self.truth) * len(rows)):
            orders = [np.argsort(_ranked(table, group[0]), kind="stable") for group in groups[some]]
            donors = np.array(orders)[:, None, places.astype(int)]
            yield from self._moves(rows, groups[some], donors)

    def effect_among_alike(self, rows: Ints, group: Sequence[int], expected: Floats) -> Floats:
        """The same, with donors from the rows whose `expected` values lie nearest."""
        order, steps = np.argsort(expected), np.arange(_DONORS + 1) - _DONORS // 2
        places = np.argsort(order)[:, None] + steps[steps != 0]
        return self._moves(rows, [group], order[places.clip(0, len(rows) - 1)][None])[0]

    def _moves(self, rows: Ints, groups: Groups, donors: Ints) -> Floats:
        """`donors` are (groups, rows or 1, donors), as places among the rows."""
        used, index = np.unique(donors, return_inverse=True)
        given, index = self.rows.table.take(rows[used]), index.reshape(donors.shape)
        moves = np.zeros((len(groups), len(self.truth), len(rows)))
        for k in np.unique(self.fold[rows]):
            part, engine = np.flatnonzero(self.fold[rows] == k), self.engines[k]
            table = self.rows.table.take(rows[part])
            own = index[:, part] if donors.shape[1] > 1 else index
            values = engine.swapped(table, given, own, groups, self.loss.scale)
            base = engine.predict(table, self.loss.scale)[:, None, :, None]
            moves[..., part] = (base - values).mean(axis=3).swapaxes(0, 1)
        return moves - moves.mean(axis=2, keepdims=True)


def _ranked(table: Table, j: int) -> Floats:
    """Levels go by their first rows, which their labels do not affect."""
    column = table.column(j)
    return column.factorize()[0] if column.dtype == "category" else as_numbers(column)


def _own_importance(source: Source, shuffle: Shuffle, held: PooledFolds) -> Moments:
    """What shuffling would cost if the surrogate were the truth."""
    loss, weight, y = held.loss, held.rows.weights, held.rows.target[None]
    outputs = tuple(Target(str(k)) for k in range(len(held.truth)))
    each = _squared_distance if loss.is_squared else _divergence
    distance = RowLoss(loss.name, loss.unit, loss.scale, outputs, each, is_squared=True)
    folds = [
        Fold(fold.engine, replace(fold.data.in_memory(), y=held.predicted[:, held.fold == k]))
        for k, fold in enumerate(source.folds)
    ]
    moments = replace(shuffle, loss=distance).measure(folds, source.seed)
    base, constant = loss.value(y, weight, held.predicted[:, None])[0], loss.constant(y, weight)
    by_rows = moments.by_rows and replace(moments.by_rows, base=base, constant=constant)
    return replace(moments, base=base, constant=constant, by_rows=by_rows)


def _squared_distance(own: Floats, other: Floats) -> Floats:
    return np.square(other - own[:, None]).sum(axis=0)


def _divergence(own: Floats, other: Floats) -> Floats:
    """Kullback and Leibler's, between two chances."""
    p, q = own[0].clip(EPSILON, 1 - EPSILON), other[0].clip(EPSILON, 1 - EPSILON)
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def _tested(
    held: PooledFolds,
    groups: Groups,
    dependence: Dependence,
    drifts: Sequence[bool] = (),
    by_blocks: bool = True,
) -> tuple[Floats, Test]:
    """For each group, the target's slope on its effect, and its test in the unit of the loss."""
    ranks = np.argsort(held.predicted[0], kind="stable")
    rows = tested_rows(held.rows, dependence, np.r_[ranks[:_EXTREMES], ranks[-_EXTREMES:]])
    dependence, unit = dependence.take(rows), np.ptp(held.truth)  # lest a square overflow
    truth, predicted = held.truth[:, rows] / unit, held.predicted[:, rows] / unit
    regression = regression_on(held.rows.take(rows), truth, dependence)
    # Where a series passes to the next fold, it is the model that changes, and not the features.
    is_within = np.ones(len(rows), bool)
    if dependence.series is not None and by_blocks:
        is_within = places_in_runs(held.fold[rows]) >= min(len(dependence.series.noise.taps) - 1, 2)
    errors = regression.centred(truth - predicted) * is_within
    slopes, tests = [], []
    for g, (group, whole) in enumerate(zip(groups, held.effects(rows, groups), strict=True)):
        change = regression.centred(effect := whole / unit) * is_within
        slopes.append(1 + np.vdot(change, errors) / (np.vdot(change, change) or np.inf))
        test, is_clock = regression.test(group, effect, predicted - effect), any(drifts[g : g + 1])
        if test.p_value < LEVEL < test.p_additive * len(held.rows.names):
            # A model also leans on a mere proxy, and uses a drifting feature as a clock. Neither
            # gains it anything among rows that are alike in the other features, or in time.
            keys = [regression.expected(group), _within_blocks(dependence) if is_clock else None]
            for key in (key for key in keys if key is not None):
                effect = held.effect_among_alike(rows, group, key) / unit
                p_value = regression.test(group, effect, predicted - effect).p_value
                test = test._replace(p_value=max(test.p_value, p_value))
        elif is_clock:
            test = test._replace(p_value=test.p_additive)
        tests.append(test)
    test = Test(*np.transpose(tests))
    # A shuffle costs twice what an effect explains, and the log loss weighs that by the noise.
    noise = np.square(held.truth - held.predicted).sum(axis=0).mean()
    cost = 2 * unit**2 / (1 if held.loss.is_squared else 2 * noise or 1)
    size = cost * test.size * len(rows) / len(held.rows)
    return np.array(slopes), test._replace(size=size, error=test.error * cost**0.5)


def _within_blocks(dependence: Dependence) -> Floats:
    """A key by which a row's neighbours are random rows of its own block."""
    assert dependence.series is not None
    block = dependence.series.block
    return block + np.random.default_rng(0).random(len(block))


def _inference(own: Moments, slopes: Floats, test: Test, missed: Floats) -> Inference:
    """`missed` is how much of each effect the surrogate may not have learnt."""
    size, estimate = own.mean.clip(0), Estimate.of(own)
    importance = slopes * np.abs(slopes) * size
    importance = np.where(test.size > 0, np.maximum(importance, test.size), importance)
    is_used = (test.slope_error > 0) & (size > 0)
    of_noise = np.where(is_used, test.slope_error * np.sqrt(size + ~is_used), test.error)
    of_rows = estimate.error / np.where(size > 0, 2 * size, np.inf) * np.sqrt(np.abs(importance))
    of_noise, of_rows = (
        stdtrit(freedom, 1 - LEVEL / 2) * error
        for freedom, error in [(test.freedom, of_noise), (estimate.freedom, of_rows)]
    )
    # What the other features determine could have any size, so all of the loss is the limit.
    margin = np.minimum(np.hypot(of_noise, of_rows), np.sqrt(2 * own.constant))
    low, high = (
        around_root(importance, margin)[0],
        around_root(importance.clip(0) + missed, margin)[1],
    )
    low = as_tested(low.clip(0), test.size, test.p_value)
    return Inference(importance, low, high, test.p_value, np.ones(len(low)))
