"""The values of its training rows that a model carries: in its cuts, or in points that it kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from whatmatters.arrays import Floats, Ints
from whatmatters.models.kinds import kind, stages
from whatmatters.models.trees import Trees

_KEPT = "support_vectors_", "X_fit_", "X_train_", "_fit_X"
_NETWORKS = "sklearn.MLPRegressor", "sklearn.MLPClassifier"
_TREES, _DEPTH = 100, 4  # a deep cut lies between neighbours in its node, not in the column
_COLUMNS, _POINTS = 6, 1000
_VALUES, _COUNTS = 20, 6  # more than a design gives a factor: of uneven steps; of unlike counts
_SURE, _ODD = 16, 8  # -log of a chance
_MANY = 0.02  # of the marks, beyond those that chance meets
_ROUNDING = 2.0**-23


@dataclass(frozen=True, eq=False)
class Column:
    marks: Floats  # distinct; each is a training value, or midway between two that are neighbours
    values: Floats  # the distinct ones of the rows given, in order
    counts: Ints  # the rows that have each

    @classmethod
    def of(cls, marks: Floats, given: Floats) -> Column:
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


def are_left(columns: Sequence[Column]) -> bool:
    """Whether the rows meet far more of the marks than new rows would."""
    counts = np.array([column.met() for column in columns], float).reshape(-1, 3)
    n, met, expected = counts.sum(axis=0)
    if met - expected <= _MANY * n:
        return False
    # New rows of the same shops share their fixed traits, and nothing else.
    if ((counts[:, 1] == 0) & (counts[:, 0] * met / n > _ODD)).any():
        return False
    return bool(rel_entr(met, expected) + rel_entr(n - met, n - expected) > _SURE)


def cut_columns(trees: Trees, inputs: Floats) -> list[Column]:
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
    return [Column.of(cuts.imag[cuts.real == j], inputs[:, int(j)]) for j in chosen]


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
        return any(Column.of(x[:0], x).is_irregular for x in rows.T[is_scaled][:_COLUMNS])
    points = points[:: 1 + len(points) // _POINTS]
    n_values = np.count_nonzero(np.diff(np.sort(points, axis=0), axis=0), axis=0)
    chosen = np.argsort(-n_values, kind="stable")[:_COLUMNS]
    return are_left([Column.of(points[:, j], rows[:, j]) for j in chosen])
