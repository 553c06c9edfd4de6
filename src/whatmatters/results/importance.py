"""Rankings of features: by any measure, in segments of the rows, and side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.plots.rankings import (
    plot_bars,
    plot_comparison,
    plot_dendrogram,
    plot_dots,
    plot_importance,
)
from whatmatters.results.base import Fit, Ranking, Result
from whatmatters.statistics.intervals import Estimates
from whatmatters.stored import Stored
from whatmatters.text import listed, printable, value_texts, with_range

_TOLD = 3  # differences that get a sentence
_MAX_SEGMENTS = 12  # in a chart
_REGIONS = {
    "space": "the declared space",
    "data": "each feature's own values",
    "best": "the best rows' values",
    "ranges": "the observed ranges",
}
_SHARES = {
    "main": "alone (main)",
    "total": "with its interactions (total)",
    "share": "together, beyond their main effects",
}
_CROSS_CHECKS = {"spearman": "Spearman", "ridge": "ridge", "relevance": "length-scale relevance"}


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
        columns = {"importance": mean, "low": low.clip(max=mean), "high": high, **columns}
        columns["share"] = shares(mean)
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
        """Each feature's largest established difference, except for the column in `by`."""
        assert self.breakdown is not None
        found = self.differences
        found = found[found["differs"] & (found["feature"] != self.breakdown.name)]
        return found.drop_duplicates("feature")

    def _footnotes(self) -> list[str]:
        answer = () if self.breakdown is None else self._answer()
        return [*answer, *super()._footnotes()]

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
        """Of many segments, only those with the most rows."""
        assert self.breakdown is not None
        by, sizes, names = (
            self.breakdown.name,
            self.breakdown.n_rows,
            value_texts(self.breakdown.labels),
        )
        drawn = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_SEGMENTS])
        tables = [
            (f"{printable(names[k], 24)} ({sizes[k]:,} rows)", self.table[k :: len(sizes)])
            for k in drawn
        ]
        few = f" ({len(drawn)} largest of {len(sizes)})" * (len(drawn) < len(sizes))
        words = measure, unit, "segments", printable(by, 24) + few
        return plot_dots(tables, list(self), set(self._differing()["feature"]), words, top, ax)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Importance(Segmented):
    """Features, the most important first.

    Attributes
    ----------
    measure : what kind of importance it is, such as ``"Permutation importance"``.
    unit : what the numbers count, such as ``"rise in squared error"``.
    loss : the name of the loss or scorer, where the measure has one.
    groups : the columns of each row of the table that stands for several.
    """

    measure: str
    unit: str
    loss: str | None = None
    groups: dict[str, list[str]] | None = None

    @property
    def title(self) -> str:
        return f"{self.measure}{self._by()} ({self.unit})"

    def plot(self, ax: Any = None, *, top: int = 20, relative: bool | None = None) -> Any:
        """Draw the `top` features as bars, with their intervals, and return the axes.

        `relative` draws the square root of the importance, with the largest at 100. That is the
        default for impurity importance, whose own units say little.
        """
        if self.breakdown is not None:
            if relative:
                raise ValueError("relative=True is not for segments. Leave it out.")
            return self._plot_segments(self.measure, self.unit, top, ax)
        if relative is None:
            relative = "relative" in self.table
        return plot_importance(self.table, self.measure, self.unit, top, ax, relative)


def shares(importance: Floats) -> Floats:
    """The positive part, scaled to sum to 1 along the last axis; all 0 if nothing is positive."""
    positive = np.maximum(importance, 0)
    total = positive.sum(axis=-1, keepdims=True)
    return positive / np.where(total > 0, total, 1)


def ranking(features: Sequence[str], importance: Floats, **columns: Any) -> pd.DataFrame:
    """The table of an `Importance`, sorted. `share` is added unless it is among the columns."""
    columns = {"feature": np.array(features, object), "importance": importance, **columns}
    columns.setdefault("share", shares(importance))
    order = np.argsort(-importance, kind="stable")
    return pd.DataFrame({name: np.asarray(c)[order] for name, c in columns.items()}, copy=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VarianceImportance(Ranking):
    """Shares of variance with their 95% intervals, largest first.

    Attributes
    ----------
    over : where the features varied: ``"space"``, ``"data"``, ``"best"``, or ``"ranges"`` under
        Tunny's recipe.
    scale : what varied, always ``"response"``: the prediction or the probability.
    """

    over: str
    scale: str = "response"

    @classmethod
    def of(
        cls,
        features: Sequence[str],
        outputs: Sequence[Any],
        shares: Floats,
        margin: Floats,
        pairs: bool,
        *,
        over: str,
        fit: Fit | None,
        notes: Sequence[str],
    ) -> VarianceImportance:
        """From main and total, (2, outputs, features), or from (1, outputs, pairs)."""
        names = np.array(features, object)
        keys = {"feature": names}
        if pairs:
            first, second = np.triu_indices(len(names), 1)
            keys = {"feature": names[first], "other": names[second]}
        columns = {key: np.tile(values, len(outputs)) for key, values in keys.items()}
        columns["output"] = pd.Series(outputs).repeat(shares.shape[2]).to_numpy()
        measures = ["share"] if pairs else ["main", "total"]
        ends = np.clip([shares, shares - margin, shares + margin], 0, 1)
        for k, measure in enumerate(measures):
            for suffix, values in zip(("", "_low", "_high"), ends[:, k], strict=True):
                columns[measure + suffix] = values.ravel()
        table = pd.DataFrame(columns).sort_values(measures, ascending=False, ignore_index=True)
        return cls(table=table, over=over, fit=fit, notes=tuple(notes))

    @property
    def title(self) -> str:
        return f"Share of the response's variance over {_REGIONS[self.over]}"

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the `top` shares as bars with their intervals, and return the axes."""
        ax = plot_bars(self.table, _SHARES, self.title, top, ax)
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
        ax.set_xlim(0, max(0.05, ax.get_xlim()[1]))
        return ax


@dataclass(frozen=True)
class Measure(Stored):
    """What one column of a comparison says, and the fit of the model behind it."""

    title: str
    question: str
    unit: str
    is_share: bool
    fit: Fit | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Ranking):
    """One row a feature, and one column for each of `measures`."""

    measures: dict[str, Measure]

    @property
    def title(self) -> str:
        units = dict.fromkeys(measure.unit for measure in self.measures.values())
        return f"The measures side by side ({', '.join(units)})"

    def relative(self) -> pd.DataFrame:
        """Each value as a part of the largest in the same unit, by feature."""
        values = self.table.set_index("feature")
        units = [measure.unit for measure in self.measures.values()]
        largest = values.max().groupby(units).transform("max")
        return (values / largest.where(largest > 0)).fillna(0)

    def plot(self, ax: Any = None, *, top: int = 15) -> Any:
        """Draw a column of bars for each measure, and return the axes."""
        titles = [measure.title for measure in self.measures.values()]
        values = self.table.set_index("feature")
        return plot_comparison(values, self.relative(), titles, top, ax)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossChecks(Ranking):
    """Columns feature, output, spearman, ridge and relevance, by the size of `ridge`."""

    @property
    def title(self) -> str:
        return "Cross-checks on the standardised scale"

    def plot(self, ax: Any = None, *, top: int = 20) -> Any:
        """Draw the three measures of the `top` features side by side, and return the axes."""
        return plot_bars(self.table, _CROSS_CHECKS, self.title, top, ax)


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
