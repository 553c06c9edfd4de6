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
    weighed: tuple[Dataset, Dataset] | None = None  # the rows without, and with, those of weight 0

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
    def keeping(cls, every: Dataset, kept: Dataset, beside: Mapping[str, Any]) -> Roster:
        return replace(cls.of(every, beside), weighed=None if kept is every else (kept, every))

    def with_weightless(self, data: Dataset) -> Dataset:
        """`data` with its rows of weight 0 again, unless it is only a draw from the rows."""
        return self.weighed[1] if self.weighed and data is self.weighed[0] else data
