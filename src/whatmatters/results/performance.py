"""How well a model predicts: in each segment of the rows, and from fewer features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from whatmatters.plots.losses import plot_segments
from whatmatters.results.base import Result
from whatmatters.statistics.losses import words


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Performance(Result):
    """The loss in each segment. `to_frame()` has by, n_rows, loss, low, high and score.

    Attributes
    ----------
    loss : the name of the loss. Lower is better, so a score such as ROC AUC is taken from 1.
    by : what parts the rows, if anything does.
    """

    loss: str
    by: str | None = None

    @property
    def title(self) -> str:
        return f"Loss ({words(self.loss)})" + ("" if self.by is None else f" by {self.by}")

    def plot(self, ax: Any = None) -> Any:
        """Draw each segment's loss with its interval, and return the axes."""
        return plot_segments(self.table, self.title, ax)
