"""What a model's leaves show of the rows that they were grown on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammainc

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.leaves import leaf_sums
from whatmatters.models.trees import Trees
from whatmatters.source import Fold
from whatmatters.statistics.held_out import each_piece

_NODES = 600  # of a forest whose trees are small
_VALUES, _MIXED = 6, 3  # distinct leaves that must agree; of them, those with unlike rows
_LONE = 20  # or leaves with one row
_EXACT = 1e-6  # of a variance
_WALKS = 1 << 19  # rows x trees
_SURE = 20  # -log of a chance


@dataclass(frozen=True, eq=False)
class Leaves:
    """Those of a forest's first trees, or of a booster's first, with the rows given in them."""

    fold: Fold
    trees: Trees  # all of the model's
    seed: int
    n_trees: int
    sums: Floats  # (leaves, 5), as in `_sums`

    @classmethod
    def of(cls, fold: Fold, trees: Trees, seed: int, n_trees: int = 0) -> Leaves:
        n_trees = n_trees or (
            int(trees.start[:-1].searchsorted(_NODES)) if trees.divisor > 1 else 1
        )
        first = trees.first(n_trees)
        first, centre = replace(first, output=0 * first.output), fold.data.draw(1, seed).target[0]
        with np.errstate(all="ignore"):
            sums = sum(each_piece([(fold.engine, fold.data)], partial(_sums, first, centre), seed))
        return cls(fold, trees, seed, n_trees, np.asarray(sums)[first.left < 0])

    def _own(self, by_node: Floats) -> Floats:
        end = self.trees.start[self.n_trees]
        return by_node[:end][self.trees.left[:end] < 0]

    def follow_the_truth(self) -> bool:
        """Such a leaf follows the mean target of the rows that made it; new rows miss by noise."""
        count, weight, total, squares, _ = self.sums[(is_filled := self.sums[:, 1] > 0)].T
        with np.errstate(all="ignore"):
            mean, value = total / weight, self._own(self.trees.value)[is_filled, 0]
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

    def hold_their_rows(self) -> bool:
        """Whether no leaf has fewer rows than it was grown on, where new rows would leave many."""
        if self._own(self.trees.value)[self.sums[:, 0] == 0].any():  # without reading the growth
            return False
        fewest, leaves = self.trees.growth().fewest_rows(), self
        most = min(len(self.trees.output), _WALKS // len(self.fold.data))
        while ((count := leaves.sums[:, 0]) >= (grown := leaves._own(fewest))).all():
            # Many trees may set the same few rows apart, which is one piece of luck.
            distinct = np.unique(leaves.sums[:, -1], return_index=True)[1]
            distinct = distinct[grown[distinct] > 0]
            if -np.log(gammainc(grown[distinct], count[distinct])).sum() > _SURE:
                return True
            if leaves.n_trees >= most:
                break
            leaves = self.of(self.fold, self.trees, self.seed, min(most, 12 * leaves.n_trees))
        return False


def _sums(trees: Trees, centre: float, engine: Engine, piece: Sample) -> Floats:
    """For each node: its rows, their weight, their weighted truth and its square, and a hash."""
    is_class = engine.predictor.targets[0].classes is not None
    y = piece.target == 0 if is_class else piece.target - centre
    powers = np.cumprod([piece.weights, y, y], axis=0)
    terms = np.vstack([powers, np.random.default_rng(0).random(len(piece))])
    return leaf_sums(engine, trees, piece.table, terms, np.ones(len(piece)), 4)


def _misses(mean: Floats, value: Floats, weight: Floats) -> Floats:
    """The squares that leaves' values leave of their means, at any learning rate and penalty."""
    value = value / (np.abs(value).max() or 1)
    terms = np.column_stack([np.ones(len(value)), value, value / weight * weight.min()])
    return (mean - terms @ np.linalg.lstsq(terms, mean)[0]) ** 2
