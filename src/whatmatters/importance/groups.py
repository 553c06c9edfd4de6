"""Features that go together so closely that they stand in for each other."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.arguments import Features
from whatmatters.errors import Unavailable
from whatmatters.results.importance import FeatureGroups
from whatmatters.source import Source, remembered
from whatmatters.statistics.association import association

MAX_FEATURES = 10_000  # every pair is measured
_CELLS = 1 << 22  # rows x features that are read


def feature_groups(
    source: Source, *, features: Features = None, threshold: float = 0.7
) -> FeatureGroups:
    """Cluster the features by how closely they go together.

    The measure is |Spearman| for numbers, dates and ordered categories, and the correlation ratio
    or Cramér's V where a category is involved. Missing values weaken it, and what chance
    could explain counts as 0. Linkage is complete: every pair in a group reaches `threshold`.

    Parameters
    ----------
    features : a name or a list; None means all.
    threshold : where the tree is cut. ``groups="auto"`` uses the default.

    Returns
    -------
    FeatureGroups
        One row for each feature in a group of two or more: `group`, `feature`, and the
        `association` of the group's loosest pair. `groups` can be passed to the importance
        methods, and `plot()` draws the dendrogram.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    sample = source.data
    columns = sorted(source.select(features))
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold must be above 0 and at most 1; got {threshold!r}.")
    if len(columns) > MAX_FEATURES:
        raise Unavailable(
            f"Grouping measures every pair, so it takes at most {MAX_FEATURES:,} features; got "
            f"{len(columns):,}. Use feature_groups(features=...).groups on a selection."
        )
    drawn = sample.draw(int(np.clip(_CELLS // len(columns), 1000, 10_000)), source.seed)
    names = [source.features[j] for j in columns]
    close = association([drawn.column(j) for j in columns])
    tree, rows = np.empty((0, 4)), []
    if len(columns) > 1:
        tree = linkage(1 - squareform(close, checks=False), "complete")
        labels = fcluster(tree, 1 - threshold + 1e-6, "distance")
        for label in pd.unique(labels[np.bincount(labels)[labels] > 1]):
            members = np.flatnonzero(labels == label)
            name = " + ".join(names[j] for j in members)
            loosest = float(squareform(close[np.ix_(members, members)], checks=False).min())
            rows += [(name, names[j], loosest) for j in members]
    sampled = f"Measured on {len(drawn):,} random rows of {len(sample):,}."
    return FeatureGroups(
        table=pd.DataFrame(rows, columns=["group", "feature", "association"]),
        fit=source.fit,
        notes=(sampled,) * (len(drawn) < len(sample)),
        features=tuple(names),
        linkage=tree,
        threshold=threshold,
    )


@remembered
def all_groups(source: Source) -> FeatureGroups:
    """What ``groups="auto"`` stands for."""
    return feature_groups(source)
