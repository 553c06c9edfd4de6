"""A ranking of features, by any measure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.plots.importance import plot_importance
from whatmatters.results.segments import Segmented


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Importance(Segmented):
    """Features, the most important first.

    Attributes
    ----------
    measure : what kind of importance it is, such as ``"Permutation importance"``.
    unit : what the numbers count, such as ``"rise in squared error"``.
    loss : the name of the loss or scorer, where the measure has one.
    groups : the columns of each row of the table that stands for several.
    """

    measure: str
    unit: str
    loss: str | None = None
    groups: dict[str, list[str]] | None = None

    @property
    def title(self) -> str:
        return f"{self.measure}{self._by()} ({self.unit})"

    def plot(self, ax: Any = None, *, top: int = 20, relative: bool | None = None) -> Any:
        """Draw the `top` features as bars, with their intervals, and return the axes.

        `relative` draws the square root of the importance, with the largest at 100. That is the
        default for impurity importance, whose own units say little.
        """
        if self.breakdown is not None:
            if relative:
                raise ValueError("relative=True is not for segments. Leave it out.")
            return self._plot_segments(self.measure, self.unit, top, ax)
        if relative is None:
            relative = "relative" in self.table
        return plot_importance(self.table, self.measure, self.unit, top, ax, relative)


def shares(importance: Floats) -> Floats:
    """The positive part, scaled to sum to 1 along the last axis; all 0 if nothing is positive."""
    positive = np.maximum(importance, 0)
    total = positive.sum(axis=-1, keepdims=True)
    return positive / np.where(total > 0, total, 1)


def ranking(features: Sequence[str], importance: Floats, **columns: Any) -> pd.DataFrame:
    """The table of an `Importance`, sorted. `share` is added unless it is among the columns."""
    columns = {"feature": np.array(features, object), "importance": importance, **columns}
    columns.setdefault("share", shares(importance))
    order = np.argsort(-importance, kind="stable")
    return pd.DataFrame({name: np.asarray(c)[order] for name, c in columns.items()}, copy=False)
