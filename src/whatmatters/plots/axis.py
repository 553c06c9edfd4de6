"""A feature's grid and the curve over it, as results hold them and charts draw them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Axis:
    """The points at which a feature is set."""

    name: str
    kind: str  # "number", "date" or "level"
    values: Any  # a NumPy or pandas array of the feature's own type
    keys: Floats  # the values as numbers (a date's seconds, a level's rank); NaN where missing
    missing: Bools
    n_rows: Ints  # how many rows are nearest each point
    spread: Floats | None = None  # quantiles of the rows' keys, unless all lie on the points
    ordered: bool = True
    log: bool = False

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True, eq=False)
class Curve:
    """One feature's effect."""

    axis: Axis
    effect: Floats  # (subgroups, outputs, points)
    n_rows: Ints  # (subgroups, points)
    lines: Floats | None = None  # (outputs, rows, points), before averaging


@dataclass(frozen=True, eq=False)
class Surface:
    """Two features' effect."""

    axis: Axis
    other: Axis
    effect: Floats  # (outputs, points, other's points)
    n_rows: Ints  # (points, other's points)


def show(values: Iterable[Any]) -> list[str]:
    """Values as short texts, with enough digits to tell them apart."""
    values = list(values)
    for digits in (4, 7, 17):
        texts = [_text(value, digits) for value in values]
        if len(set(texts)) == len(texts):
            break
    return texts


def _text(value: Any, digits: int) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return (
            f"{value:.0f}"
            if 1e4 <= abs(float(value)) < 1e9 and digits == 4
            else f"{value:.{digits}g}"
        )
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
