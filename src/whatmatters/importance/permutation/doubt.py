"""How far a surrogate's importance may lie from that of the function which it stands for."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.engines.base import Groups
from whatmatters.source import Source, method
from whatmatters.statistics.losses import Loss, RowLoss
from whatmatters.statistics.replicates import Replicates
from whatmatters.statistics.verdicts import Doubt

_ROWS = 128
_OF_ROOT = 0.75  # a half in theory, which fell short in simulation where features act together


@method
def model_doubt(source: Source, groups: Groups, loss: Loss, importance: Floats) -> Doubt:
    """From how the replicates' predictions move under the same swaps of the same few rows.

    Held-out importance is the product of a model's effect with the true one. So it is off by as
    much as the effect's size is, and too low by the part of the effect that is the model's noise,
    and by any shrinkage.
    """
    if (replicates := source.replicates) is None or not source.origin.is_surrogate:
        return Doubt()
    rows = source.folds[0].data.draw(_ROWS, source.seed).table
    if len(rows) < _ROWS // 2:
        rows = source.data.draw(_ROWS, source.seed).table
    moves = moves_of(replicates, rows, groups, loss, source.seed)
    unit = np.abs(moves).max() or 1.0
    sizes = np.square(moves / unit).sum(axis=1).mean(axis=2)
    size = np.where(sizes.any(axis=0), sizes.mean(axis=0), np.inf)
    margin = np.minimum(replicates.factor * np.sqrt(sizes / size).std(axis=0), 2)
    noise = (len(moves) - 1) * (moves / unit).var(axis=0).sum(axis=0).mean(axis=1) / size
    is_size = loss.is_squared and isinstance(loss, RowLoss)  # in the same unit as `size`
    shrinkage = np.clip(importance / unit / unit / size, 1, 2) if is_size else 1
    return Doubt(np.exp(-margin), _OF_ROOT * margin, shrinkage - 1 + noise)


def moves_of(replicates: Replicates, rows: Table, groups: Groups, loss: Loss, seed: int) -> Floats:
    """How one shuffle moves each prediction, (replicates, outputs, groups, rows)."""
    index = np.random.default_rng(seed).permutation(len(rows))[None, :, None]
    scale = "response" if loss.scale == "label" else loss.scale
    return np.array(
        [
            engine.swapped(rows, rows, index, groups, scale)[..., 0]
            - engine.predict(rows, scale)[:, None]
            for engine in replicates.engines
        ]
    )
