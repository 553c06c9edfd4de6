"""Shares of the prediction's variance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.plots.variance import plot_shares
from whatmatters.results.base import Ranking
from whatmatters.results.fit import Fit

_REGIONS = {
    "space": "the declared space",
    "data": "each feature's own values",
    "best": "the best rows' values",
    "ranges": "the observed ranges",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VarianceImportance(Ranking):
    """Shares of variance with their 95% intervals, largest first.

    Attributes
    ----------
    over : where the features varied: ``"space"``, ``"data"``, ``"best"``, or ``"ranges"`` under
        Tunny's recipe.
    scale : what varied, always ``"response"``: the prediction or the probability.
    """

    over: str
    scale: str = "response"

    @classmethod
    def of(
        cls,
        features: Sequence[str],
        outputs: Sequence[Any],
        shares: Floats,
        margin: Floats,
        pairs: bool,
        *,
        over: str,
        fit: Fit | None,
        notes: Sequence[str],
    ) -> VarianceImportance:
        """From main and total, (2, outputs, features), or from (1, outputs, pairs)."""
        names = np.array(features, object)
        keys = {"feature": names}
        if pairs:
            first, second = np.triu_indices(len(names), 1)
            keys = {"feature": names[first], "other": names[second]}
        columns = {key: np.tile(values, len(outputs)) for key, values in keys.items()}
        columns["output"] = pd.Series(outputs).repeat(shares.shape[2]).to_numpy()
        measures = ["share"] if pairs else ["main", "total"]
        ends = np.clip([shares, shares - margin, shares + margin], 0, 1)
        for k, measure in enumerate(measures):
            for suffix, values in zip(("", "_low", "_high"), ends[:, k], strict=True):
                columns[measure + suffix] = values.ravel()
        table = pd.DataFrame(columns).sort_values(measures, ascending=False, ignore_index=True)
        return cls(table=table, over=over, fit=fit, notes=tuple(notes))

    @property
    def title(self) -> str:
        return f"Share of the response's variance over {_REGIONS[self.over]}"

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` shares as bars with their intervals, and return the axes."""
        return plot_shares(self.table, self.title, ax, top)
