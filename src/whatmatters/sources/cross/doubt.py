"""What the training rows add to the doubt about an importance."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.engines.base import Groups
from whatmatters.importance.permutation.doubt import model_doubt, moves_of
from whatmatters.importance.permutation.shuffles import batches
from whatmatters.source import Source
from whatmatters.sources.cross.source import CrossSource
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.verdicts import Doubt

_PREDICTIONS = 30_000  # for each group, over all the models


@model_doubt.register(CrossSource)
def _doubt(source: CrossSource, groups: Groups, loss: Loss, importance: Floats) -> Doubt:
    """Held-out importance grows in step with the size of the model's effect."""
    if source.spread is None:
        return Doubt()
    error = source.spread.error(importance * effect_sizes(source, groups, loss))
    if source.series is None:
        return Doubt(error=error)
    drifts = [
        rise > 0 and source.series.may_be_drift(g)
        for g, rise in zip(groups, importance, strict=True)
    ]
    return Doubt(down=np.where(drifts, 0.0, 1.0), error=error)


def effect_sizes(source: Source, groups: Groups, loss: Loss) -> Floats:
    """Each replicate's effect along their mean one, over the usual size: (replicates, groups)."""
    replicates = source.replicates
    assert replicates is not None
    count = len(replicates.engines)
    size = source.engine.affordable_rows(_PREDICTIONS // max(5, count))
    rows, sizes = source.data.draw(size, source.seed).table, np.ones((count, len(groups)))
    cells = count * len(rows) * len(source.engine.predictor.outputs("response"))
    for some, _ in batches(len(groups), 1, cells):
        moves = moves_of(replicates, rows, groups[some], loss, source.seed)
        moves /= np.abs(moves).max() or 1.0
        shared = np.einsum("kogi,ogi->kg", moves, moves.mean(axis=0))
        # Against the mean effect alone, models that cancel out would each seem huge.
        size = np.sqrt(shared.mean(axis=0).clip(0) * np.square(moves).sum(axis=(1, 3)).mean(axis=0))
        np.divide(shared, size, out=sizes[:, some], where=size > 0)
    return sizes
