"""Signed effects, as an analysis of variance gives them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatmatters.plots.anova import plot_anova
from whatmatters.results.base import Ranking

COLUMNS = ["term", "effect", "low", "high", "df", "p_value", "aliases", "from_level", "to_level"]
BLOCKS, LACK_OF_FIT = "blocks", "lack of fit"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anova(Ranking):
    """Terms, the best established first; then the blocks and the lack of fit, where there are any.

    Attributes
    ----------
    target : the name of what the effects change.
    sigma : the standard deviation of one run's error.
    error_df : the degrees of freedom of that estimate.
    by_lenth : whether it comes from the smaller effects (Lenth's method), not from residuals.
    """

    target: str
    sigma: float
    error_df: float
    by_lenth: bool

    @property
    def title(self) -> str:
        return f"Effects on {self.target}, from the low level to the high"

    def _named(self) -> pd.DataFrame:
        return self.table[["term"]]

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` effects as signed bars, with their intervals, and return the axes."""
        return plot_anova(self.table, self.target, top, ax)
