"""Simple measures to hold the others against."""

from dataclasses import dataclass
from typing import Any

from whatmatters.plots.variance import plot_bars
from whatmatters.results.base import Ranking

_MEASURES = {"spearman": "Spearman", "ridge": "ridge", "relevance": "length-scale relevance"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossChecks(Ranking):
    """Columns feature, output, spearman, ridge and relevance, by the size of `ridge`."""

    @property
    def title(self) -> str:
        return "Cross-checks on the standardised scale"

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the three measures of the `top` features side by side, and return the axes."""
        return plot_bars(self.table, _MEASURES, self.title, ax, top)
