"""A surrogate of rows that are no independent draws: a series, units, or an optimiser's trials.

Shuffling says little there. A feature and the shared errors agree or disagree by luck, or the few
trials far from the crowd carry all of it. So the same importance is estimated in another way.
With g a feature's part in the prediction, shuffling raises the squared error by twice the
covariance of g with what the rest of the model leaves unexplained. That is the variance of g times
a slope, and the slope can be had by generalised least squares.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.dependence.noise import Noise, SerialNoise, unit_means
from whatmatters.engines.base import Block, Engine, Groups
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.importance.permutation import count_repeats, permutation_importance
from whatmatters.importance.permutation.doubt import model_doubt
from whatmatters.importance.permutation.shuffles import batches
from whatmatters.results.importance import Importance
from whatmatters.sources.surrogate import SurrogateSource
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.metrics import Metric
from whatmatters.statistics.moments import of_rises, pooled
from whatmatters.statistics.replicates import Replicates
from whatmatters.statistics.smoother import Filter
from whatmatters.statistics.verdicts import Estimate

_DONORS = 32
NEIGHBOURLY = 1.25  # a series' folds take turns, so their errors are more alike than by chance
_DRIFTING = 0.7  # errors drift if their filter lets less than this of a constant through
_ENOUGH = 0.25  # of a feature's changes, if they lie within clusters


@dataclass(eq=False, repr=False, kw_only=True)
class DependentSource(SurrogateSource):
    """Its folds hold whole units, or blocks of a series, each in its own order."""

    @property
    def replicates(self) -> Replicates:
        usual = super().replicates
        is_series = isinstance(self.models.problem.noise, SerialNoise)
        return replace(usual, factor=usual.factor * NEIGHBOURLY) if is_series else usual


@permutation_importance.register(DependentSource)
def _from_changes(
    source: DependentSource, *, features: Features = None, groups: Grouping = None, **options: Any
) -> Importance:
    loss = choose_loss(source, options.get("loss"))
    squared = loss.ratio_of if isinstance(loss, Metric) else loss  # R² is it over a constant's
    is_plain = not options.get("conditional") and options.get("by") is None
    if not (is_plain and isinstance(squared, RowLoss) and squared.is_squared):
        usual = permutation_importance.dispatch(SurrogateSource)
        return usual(source, features=features, groups=groups, **options)
    chosen, problem = choose_groups(source, features, groups), source.models.problem
    columns, samples = list(chosen.values()), [fold.data.in_memory() for fold in source.folds]
    y, _, cluster = pooled(samples)
    count_repeats(options.get("n_repeats", 1), y.shape[1], False)  # checked, though not needed
    cluster = np.arange(y.shape[1]) if cluster is None else cluster
    (quick, slow), rows = _filters(problem.noise, cluster), source.models.sample
    truth = problem.target_values(y[0], scaled=loss.scale == "raw")
    engines = [fold.engine for fold in source.folds]
    errors = truth - np.hstack(
        [e.predict(s.table, loss.scale) for e, s in zip(engines, samples, strict=True)]
    )
    errors -= errors.mean(axis=1, keepdims=True)
    donors = rows.table.take(np.linspace(0, len(rows) - 1, min(_DONORS, len(rows))).astype(int))
    rises, sizes = np.zeros((2, len(columns), len(cluster)))
    for some, _ in batches(len(columns), 1, errors.size):
        ask = partial(_parts, donors, columns[some], loss.scale)
        parts = np.concatenate([ask(e, s) for e, s in zip(engines, samples, strict=True)], axis=2)
        for g, part in enumerate(parts.swapaxes(0, 1), some.start):
            if part.any():
                part -= part.mean(axis=1, keepdims=True)
                sizes[g] = np.square(part).sum(axis=0)
                is_quick = _power(quick(part)) > _ENOUGH * _power(slow(part))
                if is_quick or isinstance(problem.noise, SerialNoise):
                    changes = quick if is_quick else slow
                    rises[g] = 2 * sizes[g].mean() * _slopes(changes(part), changes(errors + part))
                else:  # a trait of the units, of which the differences within them say nothing
                    rises[g], sizes[g] = 2 * (part * (errors + part)).sum(axis=0), sizes[g].mean()
    base, constant = _power(errors) / len(cluster), float(truth.var(axis=1).sum())
    unit, changed = 1.0 if squared is loss else constant, sizes.max(axis=1) > 0
    moments = of_rises(rises / unit, cluster, base / unit, constant / unit, changed)
    # The test is of the slope alone, but the variance of g is an estimate too.
    low, high = Estimate.of(
        of_rises(sizes, cluster, base, constant, moments.changed), True
    ).interval()
    size = np.where(sizes.any(axis=1), sizes.mean(axis=1), np.inf)
    own = model_doubt(source, columns, squared, moments.mean * unit)
    margin = np.hypot(own.margin, np.sqrt((high / size).clip(1)) - 1)
    doubt = own._replace(down=own.down * (low / size).clip(0.2, 1), margin=margin)
    centred = truth - truth.mean(axis=1)[:, None]
    skilled = any(_power(each(errors)) < _power(each(centred)) for each in (quick, slow))
    note = "The rows are not independent, so importance is estimated from changes between them."
    return with_verdicts(
        source,
        "Permutation importance",
        loss,
        chosen,
        moments,
        notes=[note] * (problem.noise is not None),
        doubt=doubt,
        skilled=skilled,
        std=np.zeros(len(columns)),
    )


def _power(values: Floats) -> float:
    return float(np.square(values).sum())


def _filters(noise: Noise | None, cluster: Ints) -> tuple[Filter, Filter]:
    """For a feature that changes within the clusters, and for one that hardly does."""
    whiten: Filter = np.asarray if noise is None else noise.on(cluster)
    if not isinstance(noise, SerialNoise):
        return whiten, np.asarray
    return _within(whiten, cluster) if noise.taps[-1].sum() < _DRIFTING else whiten, whiten


def changes_of(values: Floats, noise: Noise, cluster: Ints) -> Filter:
    """The filter by which to judge these values of a series."""
    quick, slow = _filters(noise, cluster)
    return quick if _power(quick(values)) > _ENOUGH * _power(slow(values)) else slow


def _within(whiten: Filter, cluster: Ints) -> Filter:
    """The filter less each block's level, by which a trend shared with the target would get in."""
    level, block = whiten(np.ones((1, len(cluster))))[0], np.unique(cluster, return_inverse=True)[1]
    sizes = np.bincount(block, level**2)

    def within(values: Floats) -> Floats:
        values = whiten(values)
        return values - level * unit_means(values * level, block, sizes)[:, block]

    return within


def _parts(donors: Table, groups: Groups, scale: str, engine: Engine, rows: Sample) -> Floats:
    """Each prediction less its mean over the donors, (outputs, groups, rows).

    All rows have the same donors, so that the choice of them adds nothing to the changes.
    """

    def fold(block: Block) -> tuple[slice, slice, Floats]:
        return block.groups, block.rows, (block.base[:, None, :, None] - block.values).mean(axis=3)

    parts = np.empty((len(engine.predictor.outputs(scale)), len(groups), len(rows)))
    index = np.arange(len(donors))[None, None]
    for some, own, values in engine.swap(rows.table, donors, index, groups, scale, fold):
        parts[:, some, own] = values
    return parts


def _slopes(change: Floats, unexplained: Floats) -> Floats:
    """A value for each row. They average to the slope, and vary as its error."""
    power = max(_power(change), 1e-300)
    slope = (change * unexplained).sum() / power
    return slope + (change * (unexplained - slope * change)).sum(axis=0) * change.shape[1] / power
