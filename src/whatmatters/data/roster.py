"""The user's rows as they were given, before any were dropped, drawn or dealt into folds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from whatmatters.data.sample import Dataset, Sample


@dataclass(frozen=True, eq=False)
class Roster:
    """What `Sample.positions` point into."""

    labels: pd.Index
    beside: Mapping[str, Any] = field(default_factory=dict)  # columns that are no features
    rows: Dataset | None = None  # all of them, with those of weight 0, where they came with a model

    @classmethod
    def of(cls, data: Dataset, beside: Mapping[str, Any] | None = None) -> Roster:
        """A pandas frame's rows go by its index, and all others by their positions."""
        if not isinstance(data, Sample):
            labels = pd.RangeIndex(len(data), name="position")
        elif data.position is None and isinstance(data.table.native, pd.DataFrame):
            labels = data.table.native.index
        else:
            labels = pd.RangeIndex(len(data) if data.position is None else data.position.max() + 1)
        return cls(labels, beside or {})

    @classmethod
    def keeping(cls, rows: Dataset, beside: Mapping[str, Any]) -> Roster:
        return replace(cls.of(rows, beside), rows=rows)
