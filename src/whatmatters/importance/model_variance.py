"""How much a fitted effect owes to the choice of the training rows."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.engines.base import Groups
from whatmatters.source import Source
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.verdicts import ModelVariance

_PREDICTIONS = 10_000  # for each group, over all the models
_CELLS = 1 << 22  # held at once


def model_variance(source: Source, groups: Groups, loss: Loss) -> ModelVariance:
    """By the jackknife. A model that is taken as given has none."""
    if (replicates := source.replicates) is None:
        return ModelVariance()
    sizes, spread = effect_sizes(source, groups, loss)
    noise = spread * (replicates.factor / replicates.quantile) ** 2
    return ModelVariance(replicates.error(sizes), noise.clip(max=1))


def effect_sizes(source: Source, groups: Groups, loss: Loss) -> tuple[Floats, Floats]:
    """From how each replicate's predictions move under one shuffle of the same rows.

    First each one's effect along their mean one, over the usual size: (replicates, groups).
    Held-out importance grows in step with that. Then the part of the moves in which they differ.
    """
    assert source.replicates is not None
    engines, scale = source.replicates.engines, "response" if loss.scale == "label" else loss.scale
    size = engines[0].affordable_rows(_PREDICTIONS // max(5, len(engines)))
    pool = source.folds[0].data if source.origin.is_surrogate else source.data
    rows = pool.draw(size, source.seed).table
    index = np.random.default_rng(source.seed).permutation(len(rows))[None, :, None]
    bases = np.array([engine.predict(rows, scale) for engine in engines])
    sizes, spread = np.ones((len(engines), len(groups))), np.ones(len(groups))
    for first in range(0, len(groups), width := max(1, _CELLS // bases.size)):
        some = slice(first, first + width)
        moves = np.array([e.swapped(rows, rows, index, groups[some], scale) for e in engines])
        moves = moves[..., 0] - bases[:, :, None]
        moves /= np.abs(moves).max() or 1.0
        shared = np.einsum("kogi,ogi->kg", moves, moves.mean(axis=0))
        common, power = shared.mean(axis=0).clip(0), np.square(moves).sum(axis=(1, 3)).mean(axis=0)
        # Against the mean effect alone, models that cancel out would each seem huge.
        np.divide(shared, np.sqrt(common * power), out=sizes[:, some], where=common > 0)
        np.divide(power - common, power, out=spread[some], where=power > 0)
    return sizes, spread
