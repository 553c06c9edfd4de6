"""Several measures of importance in one table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatmatters.plots.comparison import plot_comparison
from whatmatters.results.base import Ranking
from whatmatters.results.fit import Fit
from whatmatters.stored import Stored


@dataclass(frozen=True)
class Measure(Stored):
    """What one column of a comparison says, and the fit of the model behind it."""

    title: str
    question: str
    unit: str
    is_share: bool
    fit: Fit | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Ranking):
    """One row a feature, and one column for each of `measures`."""

    measures: dict[str, Measure]

    @property
    def title(self) -> str:
        units = dict.fromkeys(measure.unit for measure in self.measures.values())
        return f"The measures side by side ({', '.join(units)})"

    def relative(self) -> pd.DataFrame:
        """Each value as a part of the largest in the same unit, by feature."""
        values = self.table.set_index("feature")
        units = [measure.unit for measure in self.measures.values()]
        largest = values.max().groupby(units).transform("max")
        return (values / largest.where(largest > 0)).fillna(0)

    def plot(self, ax: Any = None, *, top: int = 15) -> Any:
        """Draw a column of bars for each measure, and return the axes."""
        titles = [measure.title for measure in self.measures.values()]
        values = self.table.set_index("feature")
        return plot_comparison(values.head(top), self.relative().head(top), titles, ax)
