"""The searches, in the order in which they are tried."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.dependence.look import Dependence, Look
from whatmatters.dependence.noise import Noise, SharedNoise
from whatmatters.dependence.repeats import find_repeats
from whatmatters.dependence.series import MIN_ROWS, find_series
from whatmatters.dependence.units import find_units, fixed_within, shared
from whatmatters.results.findings import Finding


def find_dependence(
    table: Table, y: Floats, is_classifier: bool, n_features: int | None = None
) -> Dependence | None:
    """What ties the rows together, if anything. Columns after `n_features` only label the rows."""
    if len(table) < MIN_ROWS or y.min() == y.max():
        return None
    look = Look(table, n_features or len(table.names), y, is_classifier)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty columns
        return find_units(look) or find_repeats(look) or find_series(look)


def with_clusters(data: Dataset, targets: Sequence[Target]) -> tuple[Dataset, tuple[Finding, ...]]:
    """Rows in memory with the clusters that are found in them, and the finding that says so."""
    if not isinstance(data, Sample) or data.y is None:
        return data, ()
    found = find_dependence(data.table, data.y[0], targets[0].classes is not None)
    return (data, ()) if found is None else (replace(data, cluster=found.cluster), (found.finding,))


def noise_of(table: Table, y: Floats, cluster: Ints) -> Noise | None:
    """What the rows of given clusters have in common."""
    look = Look(table, len(table.names), y, False)
    unit, fixed = fixed_within(look, cluster[look.rows])
    return SharedNoise(share) if (share := shared(look, unit, fixed)) else None
