"""How well a model predicts: in each segment of the rows, and from fewer features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatmatters.plots.losses import plot_path, plot_segments
from whatmatters.results.base import Ranking, Result
from whatmatters.statistics.losses import words
from whatmatters.text import with_range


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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Ranking):
    """The features to keep. `to_frame()` has feature, kept and rank, where 1 would go last.

    Attributes
    ----------
    kept : their names, by rank.
    path : n_features, loss, low and high: the model refitted on the features up to a rank, and
        judged on rows that had no say in the ranks.
    loss : the name of that loss.
    """

    kept: list[str]
    path: pd.DataFrame
    loss: str

    @property
    def title(self) -> str:
        return f"Keep {len(self.kept):,} of {self.path['n_features'].max():,} features"

    def plot(self, ax: Any = None) -> Any:
        """Draw the loss against the number of features, and return the axes."""
        return plot_path(self.path, len(self.kept), self.title, words(self.loss), ax)

    def _footnotes(self) -> list[str]:
        path = self.path.set_index("n_features")
        kept, every = (with_range(*path.loc[n]) for n in (len(self.kept), path.index.max()))
        loss = f"The loss ({words(self.loss)}) is {kept} with those, and {every} with all."
        return [*super()._footnotes(), loss]
