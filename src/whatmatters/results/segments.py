"""A ranking in each segment of the rows, and how the segments differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Ints
from whatmatters.results.base import Ranking
from whatmatters.statistics.differences import Estimates
from whatmatters.text import listed, value_texts, with_range

_TOLD = 3  # differences that get a sentence


@dataclass(frozen=True, eq=False)
class Breakdown:
    """Each feature's importance in each segment."""

    name: str
    labels: tuple[Any, ...]
    features: tuple[str, ...]
    n_rows: Ints
    estimates: Estimates

    def table(self, **columns: Array) -> pd.DataFrame:
        """The features by their mean importance, each with its segments in turn."""
        mean, (low, high) = self.estimates.mean, self.estimates.intervals()
        positive = mean.clip(min=0)
        total = positive.sum(axis=1, keepdims=True)
        columns = {"importance": mean, "low": low.clip(max=mean), "high": high, **columns}
        columns["share"] = positive / np.where(total == 0, 1, total)
        order = np.argsort(-(self.n_rows @ np.nan_to_num(mean)), kind="stable")
        feature, segment = order.repeat(len(mean)), np.tile(np.arange(len(mean)), len(order))
        named = {"feature": np.array(self.features, object)[feature], "by": self._named(segment)}
        numbers = {name: column[segment, feature] for name, column in columns.items()}
        return pd.DataFrame({**named, **numbers, "n_rows": self.n_rows[segment]}, copy=False)

    def _named(self, segments: Ints) -> pd.Index:
        return pd.Index(list(self.labels), tupleize_cols=False).take(segments)

    @cached_property
    def differences(self) -> pd.DataFrame:
        a, b, *numbers = self.estimates.differences()
        # The segment that leans more comes first, so that every difference reads the same way.
        turned = numbers[0] < 0
        first, second = np.where(turned, [b[:, None], a[:, None]], [a[:, None], b[:, None]])
        size, low, high = np.where(turned, np.negative(numbers)[[0, 2, 1]], numbers)
        order = np.lexsort((-size.ravel(), ~(low > 0).ravel()))
        columns = {
            "feature": np.array(self.features, object)[order % len(self.features)],
            "by": self._named(first.ravel()[order]),
            "other": self._named(second.ravel()[order]),
        }
        rest = {"difference": size, "low": low, "high": high, "differs": low > 0}
        return pd.DataFrame(columns | {name: c.ravel()[order] for name, c in rest.items()})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Segmented(Ranking):
    """A ranking that ``by=`` may have broken down."""

    breakdown: Breakdown | None = None

    @property
    def differences(self) -> pd.DataFrame:
        """Given ``by``: feature, by, other, difference, low, high and differs, the largest first.

        `difference` is the importance in the segment `by` less that in `other`. The intervals all
        hold together 95 times in 100, and `differs` says that one is clear of 0.
        """
        if self.breakdown is None:
            raise ValueError("This result has no segments to compare. Ask for it with by=.")
        table = self.breakdown.differences
        return table[table["feature"].isin(list(self))].reset_index(drop=True)

    def _by(self) -> str:
        return "" if self.breakdown is None else f" by {self.breakdown.name}"

    def _differing(self) -> pd.DataFrame:
        """Each feature's largest established difference. That of the segments' own says nothing."""
        assert self.breakdown is not None
        found = self.differences
        found = found[found["differs"] & (found["feature"] != self.breakdown.name)]
        return found.drop_duplicates("feature")

    def _footnotes(self) -> list[str]:
        return (
            super()._footnotes()
            if self.breakdown is None
            else [*self._answer(), *super()._footnotes()]
        )

    def _answer(self) -> Sequence[str]:
        assert self.breakdown is not None
        if len(self.breakdown.labels) < 2:
            return ["All the rows are in one segment, so there is nothing to compare."]
        name, found = self.breakdown.name, self._differing()
        if found.empty:
            return [
                "No difference between the segments is established, allowing for the number of "
                "comparisons. The intervals in .differences say how large one could still be."
            ]
        labels = self.breakdown._named(np.arange(len(self.breakdown.labels)))
        texts = pd.Series(value_texts(labels), labels)
        told, rest = found.head(_TOLD), found["feature"][_TOLD:].tolist()
        sides = (texts.reindex(told[side]) for side in ("by", "other"))
        return [
            f"The model leans on {row.feature} more where {name} is {more} than where it is {less}"
            f", by {with_range(row.difference, row.low, row.high)}."
            for row, more, less in zip(told.itertuples(), *sides, strict=True)
        ] + [f"The segments also differ in {listed(rest, say=str)}; see .differences."] * bool(rest)

    def _plot_segments(self, measure: str, unit: str, top: int, ax: Any) -> Any:
        from whatmatters.plots.segments import plot_segments

        assert self.breakdown is not None
        marked = set(self._differing()["feature"])
        return plot_segments(self.table, self.breakdown.name, marked, measure, unit, top, ax)
