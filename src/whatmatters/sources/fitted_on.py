"""Telling from a model's trees alone that it was fitted on these very rows.

A leaf of a forest, or of a booster's first tree, follows the mean target of the rows that made it.
New rows miss that by their noise, so only exact agreement counts.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.leaves import leaf_sums
from whatmatters.models.trees import Trees
from whatmatters.source import Fold
from whatmatters.statistics.survey import each_piece

_NODES = 600  # of a forest whose trees are small
_VALUES, _MIXED = 6, 3  # distinct leaves that must agree; of them, those with unlike rows
_LONE = 20  # or leaves with one row
_EXACT = 1e-6  # of a variance


def was_fitted_on(fold: Fold, seed: int) -> bool:
    # Inputs with several sources are statistics of the target, which differed in training.
    if (model := fold.engine.trees) is None or model.credit or not fold.data.has_truth:
        return False
    trees = model.trees
    n_trees = int(trees.start[:-1].searchsorted(_NODES)) if trees.divisor > 1 else 1
    trees = trees.first(n_trees)
    if (is_leaf := trees.left < 0).sum() < _VALUES:
        return False
    work = partial(
        _sums, replace(trees, output=0 * trees.output), fold.data.draw(1, seed).target[0]
    )
    with np.errstate(all="ignore"):
        sums = np.asarray(sum(each_piece([(fold.engine, fold.data)], work, seed)))[is_leaf]
        count, weight, total, squares = sums[(is_filled := sums[:, 1] > 0)].T
        mean, value = total / weight, trees.value[is_leaf, 0][is_filled]
        variance = squares / weight - mean**2
    if not np.isfinite(variance).all():
        return False
    is_mixed = variance > 1e-9 * mean**2
    if is_mixed.sum() >= _MIXED and len(np.unique(value)) >= _VALUES:
        chance = np.median(variance[is_mixed]) / count
        if (_misses(mean, value, weight) < _EXACT * np.minimum(chance, mean.var())).all():
            return True
    # A resample's leaves also take in the rows that it left out, but none is left empty.
    if not is_filled.all() or (is_lone := count == 1).sum() < _LONE:
        return False
    mean = mean[is_lone]
    return bool(_misses(mean, value[is_lone], count[is_lone]).max() < _EXACT * mean.var())


def _sums(trees: Trees, centre: float, engine: Engine, piece: Sample) -> Floats:
    """For each node: its rows, their weight, their weighted truth, and that of its square."""
    is_class = engine.predictor.targets[0].classes is not None
    y = piece.target == 0 if is_class else piece.target - centre
    powers = np.cumprod([piece.weights, y, y], axis=0)
    return leaf_sums(engine, trees, piece.table, powers, np.ones(len(piece)), 3)


def _misses(mean: Floats, value: Floats, weight: Floats) -> Floats:
    """The squares that leaves' values leave of their means, at any learning rate and penalty."""
    value = value / (np.abs(value).max() or 1)
    terms = np.column_stack([np.ones(len(value)), value, value / weight * weight.min()])
    return (mean - terms @ np.linalg.lstsq(terms, mean)[0]) ** 2
