"""A surrogate of rows that follow each other.

Where the errors drift, shuffling a feature that drifts too says little: their slow parts agree or
disagree by luck. So the same importance is estimated from the changes between rows. With g a
feature's part in the prediction, shuffling raises the squared error by twice the covariance of g
with what the rest of the model leaves unexplained. That is the variance of g times a slope, and the
slope can be had by generalised least squares.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.dependence.noise import SerialNoise, unit_means
from whatmatters.engines.base import Block, Engine, Groups
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.permutation.doubt import model_doubt
from whatmatters.importance.permutation.shuffles import batches
from whatmatters.results.importance import Importance
from whatmatters.sources.surrogate import SurrogateSource
from whatmatters.statistics.moments import of_rises, pooled
from whatmatters.statistics.smoother import Filter
from whatmatters.statistics.verdicts import Doubt, Estimate

_DONORS = 32
_DRIFTING = 0.7  # errors drift if their filter lets less than this of a constant through
_ENOUGH = 0.25  # of a feature's changes, if they lie within blocks


@dataclass(eq=False, repr=False, kw_only=True)
class SeriesSource(SurrogateSource):
    """Its folds are blocks of rows, each in its own order."""


@permutation_importance.register(SeriesSource)
def _from_changes(
    source: SeriesSource, *, features: Features = None, groups: Grouping = None, **options: Any
) -> Importance:
    loss = choose_loss(source, options.get("loss"))
    if options.get("conditional") or not loss.is_squared:
        usual = permutation_importance.dispatch(SurrogateSource)
        return usual(source, features=features, groups=groups, **options)
    chosen, problem = choose_groups(source, features, groups), source.models.problem
    columns, samples = list(chosen.values()), [fold.data.in_memory() for fold in source.folds]
    y, _, cluster = pooled(samples)
    assert isinstance(problem.noise, SerialNoise) and cluster is not None
    whiten, rows = problem.noise.on(cluster), source.models.sample
    within = _within(whiten, cluster) if problem.noise.taps[-1].sum() < _DRIFTING else whiten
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
                is_quick = _power(within(part)) > _ENOUGH * _power(whiten(part))
                changes = within if is_quick else whiten
                rises[g], sizes[g] = _rises(changes(part), changes(errors + part), part)
    base, constant = np.square(errors).sum(axis=0).mean(), truth.var(axis=1).sum()
    moments = of_rises(rises, cluster, base, constant, changed=sizes.max(axis=1) > 0)
    # The test is of the slope alone, but the variance of g is an estimate too.
    low, high = Estimate.of(
        of_rises(sizes, cluster, base, constant, moments.changed), True
    ).interval()
    size = np.where(sizes.any(axis=1), sizes.mean(axis=1), np.inf)
    own = model_doubt(source, columns, loss, moments.mean)
    doubt = Doubt(own.down * (low / size).clip(0.2, 1), own.up * (high / size).clip(1))
    skilled = _power(whiten(errors)) < _power(whiten(truth - truth.mean(axis=1)[:, None]))
    note = "As the rows follow each other, it is estimated from the changes between them."
    return with_verdicts(
        source,
        "Permutation importance",
        loss,
        chosen,
        moments,
        notes=[note],
        doubt=doubt,
        skilled=skilled,
        std=np.full(len(columns), np.nan),
    )


def _power(values: Floats) -> float:
    return float(np.square(values).sum())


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


def _rises(change: Floats, unexplained: Floats, part: Floats) -> tuple[Floats, Floats]:
    """Values that average to the importance, and vary as the slope's error; and the part's size."""
    size, power = np.square(part).sum(axis=0), max(_power(change), 1e-300)
    slope = (change * unexplained).sum() / power
    pulls = (change * (unexplained - slope * change)).sum(axis=0) * len(size) / power
    return 2 * size.mean() * (slope + pulls), size
