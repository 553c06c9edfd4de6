"""Telling that a model was fitted on the rows given, from its training rows or from itself.

A model carries values of its training rows, in its cuts or in points that it kept, and its leaves
follow their targets. New rows from a regular design can come far closer to those than chance
allows, so every sign rests on exact agreement, never on closeness.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammainc, rel_entr

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.columns import is_number
from whatmatters.data.sample import PIECE_CELLS, Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.leaves import leaf_sums
from whatmatters.models.kinds import kind, stages
from whatmatters.models.trees import Trees
from whatmatters.refits import Fold
from whatmatters.statistics.held_out import each_piece

_ROWS = 20_000
_KEPT = "support_vectors_", "X_fit_", "X_train_", "_fit_X"
_NETWORKS = "sklearn.MLPRegressor", "sklearn.MLPClassifier"
_TREES, _DEPTH = 100, 4  # a deep cut lies between neighbours in its node, not in the column
_COLUMNS, _POINTS = 6, 1000
_VALUES, _COUNTS = 20, 6  # more than a design gives a factor: of uneven steps; of unlike counts
_SURE, _ODD = 16, 8  # -log of a chance
_MANY = 0.02  # of the marks, beyond those that chance meets
_ROUNDING = 2.0**-23
_NODES = 600  # of a forest whose trees are small
_LEAVES, _MIXED = 6, 3  # distinct leaves that must agree; of them, those with unlike rows
_LONE = 20  # or leaves with one row
_EXACT = 1e-6  # of a variance
_WALKS = 1 << 19  # rows x trees
_SURE_OF_LEAVES = 20  # -log of a chance

_REPEATED = 0.05  # of the rows, beyond those that chance repeats
_ERRORS = 4
_HUGE = float(np.finfo(np.float32).max)


def was_fitted_on(fold: Fold, seed: int) -> bool:
    engine, model = fold.engine, fold.engine.trees
    if not fold.data.has_truth or (model is not None and not len(model.source)):
        return False

    def some_rows(width: int) -> Table:
        """In permutation importance's order, so that the engine can reuse its work."""
        return fold.data.draw(min(_ROWS, 1 + PIECE_CELLS // width), seed).table.shuffled(seed)[1]

    if model is None:
        kept = kept_points(engine.predictor.model)
        return kept is not None and are_kept(kept, engine.prepared(some_rows(kept.shape[1])))
    inputs = engine.inputs(some_rows(len(model.source)))  # held, for the leaves to share
    if are_left(columns := cut_columns(model.trees, inputs)):
        return True
    if model.credit:  # statistics of the target, which sent the rows to other leaves in training
        return False
    first = Leaves.of(fold, model.trees, seed)
    return first.follow_the_truth() or (
        any(column.is_irregular for column in columns) and first.hold_their_rows()
    )


@dataclass(frozen=True, eq=False)
class Marks:
    marks: Floats  # distinct; each is a training value, or midway between two that are neighbours
    values: Floats  # the distinct ones of the rows given, in order
    counts: Ints  # the rows that have each

    @classmethod
    def of(cls, marks: Floats, given: Floats) -> Marks:
        values, counts = np.unique(given[np.isfinite(given)], return_counts=True)
        return cls(np.unique(marks), values.astype(float), counts)

    @property
    def is_irregular(self) -> bool:
        """In its steps or in its counts, unlike a grid or a calendar, which new rows may repeat."""
        if (
            len(self.values) >= _VALUES
            and (steps := np.diff(self.values)).max() > 1.5 * steps.min()
        ):
            return True
        if len(np.unique(self.counts)) < _COUNTS:
            return False
        low, high = np.quantile(self.counts, [0.25, 0.75])
        return bool(high > 3 * low)

    def met(self) -> tuple[int, int, float]:
        """The marks that can tell, those that the rows meet, and those that new rows would.

        New rows meet an old value as often as they meet each other (Good 1953), and any point
        between two of theirs as often as their rounding makes likely.
        """
        above = self.values.searchsorted(self.marks)
        is_inside = (above > 0) & (above < len(self.values))
        if not is_inside.any():
            return 0, 0, 0.0
        marks, above = self.marks[is_inside], above[is_inside]
        low, high = self.values[above - 1], self.values[above]
        slack = _ROUNDING * np.maximum(-low, high)
        is_met = np.abs([low - marks, high - marks, (low + high) / 2 - marks]).min(axis=0) <= slack
        again = self.counts[self.counts > 1].sum()
        repeated = (again + 3 * again**0.5) / self.counts.sum()  # at the most
        chance = repeated + (2 * np.diff(self.values).min() + 4 * slack) / (high - low)
        tells = chance < 0.7
        return int(tells.sum()), int(is_met[tells].sum()), float(chance[tells].sum())


def are_left(columns: Sequence[Marks]) -> bool:
    """Whether the rows meet far more of the marks than new rows would."""
    counts = np.array([column.met() for column in columns], float).reshape(-1, 3)
    n, met, expected = counts.sum(axis=0)
    if met - expected <= _MANY * n:
        return False
    # New rows of the same shops share their fixed traits, and nothing else.
    if ((counts[:, 1] == 0) & (counts[:, 0] * met / n > _ODD)).any():
        return False
    return bool(rel_entr(met, expected) + rel_entr(n - met, n - expected) > _SURE)


def cut_columns(trees: Trees, inputs: Floats) -> list[Marks]:
    """The inputs that are cut in the most places."""
    roots = nodes = trees.start[:-1][:_TREES]
    splits = []
    for _ in range(_DEPTH):
        is_split = trees.left[nodes] >= 0
        splits.append(nodes := nodes[is_split])
        roots = np.tile(roots[is_split], 2)
        nodes = roots + np.concatenate([trees.left[nodes], trees.right[nodes]])
    nodes = np.concatenate(splits)
    if trees.level_set is not None:
        nodes = nodes[trees.level_set[nodes] < 0]
    nodes = nodes[np.isfinite(trees.threshold[nodes])]
    cuts = np.unique(trees.feature[nodes] + 1j * trees.threshold[nodes])  # distinct pairs
    used, counts = np.unique(cuts.real, return_counts=True)
    chosen = used[np.argsort(-counts, kind="stable")[:_COLUMNS]]
    return [Marks.of(cuts.imag[cuts.real == j], inputs[:, int(j)]) for j in chosen]


def kept_points(model: Any) -> Floats | None:
    """Those of a kernel machine or of neighbours. A network behind a scaler gets an empty set."""
    *steps, last = stages(model)
    if steps and kind(last) in _NETWORKS:
        return np.empty((0, last.n_features_in_))
    found = [vars(last).get(name) for name in _KEPT if kind(last).startswith("sklearn.")]
    arrays = (p for p in found if isinstance(p, np.ndarray) and p.dtype.kind in "fiu")
    return next((points for points in arrays if points.ndim == 2 and points.size), None)


def are_kept(points: Floats, prepared: Any) -> bool:
    """Whether the rows meet the points or, without any, are those that a scaler was fitted to."""
    from sklearn.utils import check_array

    if sparse.issparse(prepared) or np.shape(prepared)[1:] != points.shape[1:]:
        return False
    rows = check_array(prepared, dtype=float, ensure_all_finite=False)
    if not len(points):
        is_scaled = np.abs([rows.mean(axis=0), rows.std(axis=0) - 1]).max(axis=0) < 1e-6
        return any(Marks.of(x[:0], x).is_irregular for x in rows.T[is_scaled][:_COLUMNS])
    points = points[:: 1 + len(points) // _POINTS]
    n_values = np.count_nonzero(np.diff(np.sort(points, axis=0), axis=0), axis=0)
    chosen = np.argsort(-n_values, kind="stable")[:_COLUMNS]
    return are_left([Marks.of(points[:, j], rows[:, j]) for j in chosen])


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
        if is_mixed.sum() >= _MIXED and len(np.unique(value)) >= _LEAVES:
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
            if -np.log(gammainc(grown[distinct], count[distinct])).sum() > _SURE_OF_LEAVES:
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


def share_seen(rows: Sample, train: Sample, n_rows: int) -> float:
    """The share of `rows`, a draw from `n_rows`, that are training rows; 0 if chance explains it.

    Where columns have few values, new rows repeat old ones as often as old ones repeat each other.
    """
    n = len(rows)
    for code in _codes(rows, train):
        counts = np.bincount(code[n:], minlength=code.max() + 1)
        if (seen := np.mean(counts[code[:n]] > 0)) < _REPEATED:
            return 0.0
    if n_rows == n > 30 and np.array_equal(np.bincount(code[:n], minlength=len(counts)), counts):
        return 1.0
    repeated = np.mean(counts[code[n:]] > 1)
    error = np.sqrt(repeated * (1 - repeated) * (1 / n + 2 / len(train)))
    return float(seen) if seen - repeated > max(_REPEATED, _ERRORS * error, 2 / n) else 0.0


def places_in(rows: Sample, train: Sample) -> Ints:
    """Where each row is among the training rows, or -1. Equal ones take turns."""
    new, old = np.split(deque(_codes(rows, train), 1)[0], [len(rows)])
    counts = np.bincount(old, minlength=new.max() + 1)
    turn = pd.Series(new).groupby(new).cumcount().to_numpy() % counts[new].clip(1)
    places = np.argsort(old, kind="stable").take(
        (counts.cumsum() - counts)[new] + turn, mode="clip"
    )
    return np.where(counts[new] > 0, places, -1)


def _codes(rows: Sample, train: Sample) -> Iterator[Ints]:
    """For both end to end: equal for rows that agree on the first column, the first two, ..."""
    code = np.zeros(len(rows) + len(train), np.int64)
    for new, old in zip(_columns(rows), _columns(train), strict=True):
        try:
            values = pd.factorize(np.concatenate([new, old]))[0] + 1
        except TypeError:  # cells that cannot be hashed, such as lists
            continue
        yield (code := pd.factorize(code * (len(code) + 1) + values)[0])


def _columns(sample: Sample) -> Iterator[Array]:
    assert sample.y is not None
    for column in chain(map(pd.Series, sample.y), map(sample.column, range(len(sample.names)))):
        if is_number(column):  # a copy in single precision is the same row
            yield column.to_numpy(float, na_value=np.nan).clip(-_HUGE, _HUGE).astype(np.float32)
        else:
            yield column.to_numpy(object)
