"""A feature's grid, and the effects over it: what methods compute and charts draw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import Kind


@dataclass(frozen=True, eq=False)
class Axis:
    """The points at which a feature is set."""

    name: str
    kind: Kind
    values: Any  # a NumPy or pandas array of the feature's own type
    keys: Floats  # the values as numbers (a date's seconds, a level's rank); NaN where missing
    missing: Bools
    n_rows: Ints  # how many rows are nearest each point
    spread: Floats | None = None  # quantiles of the rows' keys, unless all lie on the points
    ordered: bool = True
    log: bool = False

    def __len__(self) -> int:
        return len(self.keys)

    def at(self, points: Ints) -> Axis:
        """With only these points."""
        fields = ("values", "keys", "missing", "n_rows")
        return replace(self, **{name: getattr(self, name)[points] for name in fields})

    def commonest(self, count: int) -> Ints:
        """The points with the most rows, in their own order."""
        return np.sort(np.argsort(-self.n_rows, kind="stable")[:count])


@dataclass(frozen=True, eq=False)
class Curve:
    """One feature's effect."""

    axis: Axis
    effect: Floats  # (subgroups, outputs, points)
    n_rows: Ints  # (subgroups, points)
    lines: Floats | None = None  # (outputs, rows, points), before averaging
    margin: Floats | None = None  # half the width of a 95% band, like `effect`
    # Each replicate's scaled deviation from their centre: (replicates, *effect.shape). The 95%
    # margin of a difference between two points is the norm of these deviations' differences.
    moves: Floats | None = None
    offset: Floats | None = None  # like `effect`: how far it lies from the centre of the `moves`

    def at(self, points: Ints) -> Curve:
        """The means and their band, at only these points."""
        margin = None if self.margin is None else self.margin[..., points]
        return Curve(
            self.axis.at(points), self.effect[..., points], self.n_rows[:, points], margin=margin
        )


def band(effect: Floats, margin: Floats, bounds: tuple[float, float]) -> Floats:
    """Its two ends. They stop at `bounds`, or at an effect that has itself passed one."""
    low, high = np.clip([effect - margin, effect + margin], *bounds)
    return np.array([np.minimum(low, effect), np.maximum(high, effect)])


@dataclass(frozen=True, eq=False)
class Surface:
    """Two features' effect."""

    axis: Axis
    other: Axis
    effect: Floats  # (outputs, points, other's points)
    n_rows: Ints  # (points, other's points)
