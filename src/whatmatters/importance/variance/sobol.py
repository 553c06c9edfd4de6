"""Sobol indices of a model over a region: exact on a small grid, or by quasi-random points.

Shares are main and total, (2, outputs, features), or those of pairs, (1, outputs, pairs).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.importance.variance.region import DiscreteInput, Region

_BLOCKS = 8  # of points; their spread gives the error of integration
_ROUNDING = 1e-14  # predictions that differ by less, relative to their size, are the same


def on_grid(
    engine: Engine, like: Table, region: Region, grid: Sequence[DiscreteInput], pairs: bool
) -> Floats:
    """The analysis of variance of the predictions at every combination of levels."""
    varying = [j for j, levels in enumerate(grid) if len(levels.mass) > 1]
    masses = [grid[j].mass / grid[j].mass.sum() for j in varying]
    weight = reduce(np.multiply.outer, masses, np.ones(()))
    places = np.zeros((len(grid), weight.size), np.intp)
    places[varying] = np.indices(weight.shape).reshape(len(varying), weight.size)
    columns = {n: levels.at(at) for n, levels, at in zip(like.names, grid, places, strict=True)}
    f = _scaled(engine.predict(like.points(region.in_use(columns)), "response"))
    f = f.reshape(len(f), *weight.shape)

    def mean(values: Floats, over: Sequence[int]) -> Floats:
        axes = tuple(-len(varying) + varying.index(j) for j in over if j in varying)
        return (values * weight).sum(axes, keepdims=True) / weight.sum(axes, keepdims=True)

    def square(values: Floats) -> Floats:
        return mean(_cleaned(values) ** 2, varying).ravel()

    def given(*known: int) -> Floats:
        return mean(f, [j for j in varying if j not in known])

    centre, alone = given(), [given(j) for j in range(len(grid))]
    if pairs:
        both = combinations(range(len(grid)), 2)
        sums = [[square(given(j, k) - alone[j] - alone[k] + centre) for j, k in both]]
    else:
        sums = [[square(effect - centre) for effect in alone]]
        sums.append([square(f - mean(f, [j])) for j in range(len(grid))])
    return _ratio(np.swapaxes(sums, 1, 2), square(f - centre)[:, None])


def uniform(n_features: int, n_points: int, seed: int) -> Floats:
    """Two independent draws of every feature, (features, 2, points). The first are the evenest."""
    from scipy.stats import qmc

    points = qmc.Sobol(2 * n_features, seed=seed).random(n_points)
    # Half a step off the lattice, no point falls on the border between two values.
    return points.T.reshape(n_features, 2, n_points) + 2.0**-31


@dataclass(frozen=True, eq=False)
class Changes:
    """How the prediction falls as a feature goes from its first draw to its second.

    All are (outputs, features, points). The others stay at their `first` or `second` draws.
    """

    first: Floats
    second: Floats
    spread: Floats  # its mean is four times the variance of the prediction

    @classmethod
    def of(cls, engine: Engine, like: Table, region: Region, u: Floats) -> Changes:
        """Predict at both draws, and with each feature in turn taken from the other draw."""
        n_features, _, n_points = u.shape
        columns, linked = region.draw(u.reshape(n_features, -1)), region.linked
        table = like.points(region.in_use(columns))
        other = np.roll(np.arange(2 * n_points), n_points)
        base = engine.predict(table, "response")
        f = np.repeat(base[:, None], n_features + 1, axis=1)
        if free := [j for j, name in enumerate(like.names) if name not in linked]:
            index, groups = other[None, :, None], [[j] for j in free]
            f[:, free] = engine.swapped(table, table, index, groups, "response")[..., 0]
        for name in linked:  # a new value may switch other features on or off
            mixed = {**columns, name: columns[name].take(other).reset_index(drop=True)}
            rows = like.points(region.in_use(mixed))
            f[:, like.names.index(name)] = engine.predict(rows, "response")
        f = _scaled(f)
        (a, b), (ab, ba) = np.split(f[:, -1:], 2, axis=2), np.split(f[:, :-1], 2, axis=2)
        spread = _cleaned(a - b) ** 2 + _cleaned(ab - ba) ** 2
        return cls(_cleaned(a - ab), _cleaned(ba - b), spread)

    def shares(self, pairs: bool) -> Floats:
        spread = self.spread.sum(axis=2)
        if not pairs:
            main = 2 * (self.first * self.second).sum(axis=2)
            return _ratio(np.array([main, (self.first**2 + self.second**2).sum(axis=2)]), spread)
        # E[first_j * second_k] is minus the variance of the interaction of j and k.
        products = self.first @ self.second.swapaxes(1, 2)
        j, k = np.triu_indices(products.shape[1], 1)
        sums = 0 - 4 * (products[None, :, j, k] + products[None, :, k, j])
        return _ratio(sums, spread[:, j] + spread[:, k])

    def without_each_block(self, pairs: bool) -> list[Floats]:
        """The shares, with each run of points left out in turn."""
        blocks = np.split(np.arange(self.first.shape[2]), _BLOCKS)
        parts = self.first, self.second, self.spread
        rests = (Changes(*(np.delete(part, block, axis=2) for part in parts)) for block in blocks)
        return [rest.shares(pairs) for rest in rests]


def _scaled(f: Floats) -> Floats:
    """Each output's predictions at a size near 1, so that their squares stay in range."""
    if not np.isfinite(f).all():
        raise ValueError(
            "The model predicts NaN or infinity for some combinations of its features' values, "
            "so its variance is not defined. Make it return a number for all of them."
        )
    size = np.abs(f).max(axis=tuple(range(1, f.ndim)), keepdims=True)
    return np.ldexp(f, -np.frexp(size)[1])


def _cleaned(differences: Floats) -> Floats:
    return np.where(np.abs(differences) > _ROUNDING, differences, 0)


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
