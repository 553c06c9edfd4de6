"""Groups of related features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from whatmatters.arrays import Floats
from whatmatters.plots.dendrogram import plot_dendrogram
from whatmatters.results.base import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeatureGroups(Result):
    """The groups, and the tree that they were cut from.

    Attributes
    ----------
    features : the tree's leaves.
    linkage : the tree in SciPy's format; a distance is 1 - association.
    threshold : the association at which it was cut.
    """

    features: tuple[str, ...]
    linkage: Floats
    threshold: float

    @property
    def groups(self) -> dict[str, list[str]]:
        """The members of each group, as the importance methods take them."""
        members = self.table.groupby("group", sort=False)["feature"]
        return {name: list(features) for name, features in members}

    @property
    def title(self) -> str:
        return f"Groups of features with an association of {self.threshold:g} or more"

    def plot(self, ax: Any = None) -> Any:
        """Draw the dendrogram with the cut, and return the axes."""
        return plot_dendrogram(self.linkage, self.features, self.threshold, ax)
