"""The one tree format, which every library's reader produces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.models.links import compose

_BY_NODE = ("left", "right", "feature", "threshold", "missing_left", "value", "level_set")


class Unreadable(Exception):
    """The model is not one that we can read. The message is a sentence that says why."""


@dataclass(frozen=True, eq=False)
class Growth:
    """Each node's statistics from training. Most methods do not need them."""

    cover: Floats  # (nodes,) the weight that the library's own SHAP gives the node
    # (nodes,) a split's term of impurity importance; 0 at leaves. It is computed on demand.
    gain: Callable[[], Floats]
    rows: Callable[[], Floats] | None = None  # (nodes,) distinct rows, if kept beside the cover

    def fewest_rows(self) -> Floats:
        """A lower bound on each node's training rows. Covers that are whole numbers are counts."""
        if self.rows is not None:
            return self.rows()
        return self.cover if (self.cover % 1 == 0).all() else np.sign(self.cover)


@dataclass(frozen=True, eq=False)
class Trees:
    """Flat arrays over the nodes of all trees.

    Tree t holds the nodes `start[t]:start[t + 1]`, root first, and `left` and `right` count
    from its root. Nodes that the root cannot reach may be present, and mean nothing.

    A row goes left where its input is NaN and `missing_left`; else, in a numeric split, where
    `input <= threshold`; else, in a categorical split, where `levels[level_set, int(input)]`.
    An input has only numeric splits or only categorical ones.

    Output k's sum is `base[k] + (sum of its leaves) / divisor`.
    """

    start: Ints  # (trees + 1,) int64
    output: Ints  # (trees,) int32; a leaf adds to outputs `output[t] : output[t] + width`
    left: Ints  # (nodes,) int32; -1 at a leaf
    right: Ints  # (nodes,) int32
    feature: Ints  # (nodes,) int32; a column of the encoded input; anything at a leaf
    threshold: Floats  # (nodes,) float64
    missing_left: Bools  # (nodes,)
    value: Floats  # (nodes, width) float64; anything at an inner node
    base: Floats  # (outputs,) float64
    growth: Callable[[], Growth]  # read on demand, since most methods never ask
    divisor: float = 1.0  # a forest divides last, so that tied votes stay tied
    level_set: Ints | None = None  # (nodes,) int32; -1 unless the split is categorical
    levels: Bools | None = None  # (sets, codes); `encode` gives only these codes, or NaN

    def first(self, n_trees: int) -> Trees:
        """The first trees alone, whose `growth` is still that of them all."""
        start = self.start[: n_trees + 1]
        arrays = {name: getattr(self, name) for name in _BY_NODE}
        cut = {name: array[: start[-1]] for name, array in arrays.items() if array is not None}
        return replace(self, start=start, output=self.output[:n_trees], **cut)


@dataclass(frozen=True, eq=False)
class Credit:
    """For each input, the columns that share its gain, and its SHAP value, equally."""

    by_gain: Sequence[tuple[int, ...]]
    by_shap: Sequence[tuple[int, ...]]

    def through(self, source: Ints) -> Credit:
        """With each column in turn traced to its own `source`."""
        both = self.by_gain, self.by_shap
        return Credit(*([tuple(source[list(own)].tolist()) for own in each] for each in both))


def equal_shares(owners: Sequence[tuple[int, ...]], n_columns: int) -> Floats:
    """(owners, columns), whose rows sum to 1."""
    return np.array([np.bincount(own, minlength=n_columns) / len(own) for own in owners])


@dataclass(frozen=True, eq=False)
class TreeModel:
    """A model as: encode each column on its own, add up the trees, apply a link."""

    trees: Trees
    # The user's kind of rows -> (rows, inputs), after the library's own cast: float32 where it
    # compares in float32, otherwise float64. It may leave out inputs that no tree uses.
    encode: Callable[[Any], Floats]
    source: Ints  # (inputs,) the user's column that each input is made from
    # For each of the predictor's scales, sums (outputs, ...) -> that scale (outputs, ...), of any
    # trailing shape and without changing the sums. None where the scale is the sums themselves.
    links: Mapping[str, Callable[[Floats], Floats] | None]
    credit: Credit | None = None  # if given, `source` has only the first of an input's columns
    # As `encode`, for a float64 array of moderate numbers, whatever kind of rows the model takes.
    # It skips the library's checks, which on one row cost more than all else.
    from_numbers: Callable[[Floats], Floats] | None = None

    @property
    def width(self) -> int:
        """The number of sums."""
        return len(self.trees.base)

    def after(self, prepare: Callable[[Any], Any], source: Ints) -> TreeModel:
        """The same model, for rows that must first go through `prepare`."""
        return TreeModel(self.trees, compose(prepare, self.encode), source, self.links)

    def through(self, prepare: Callable[[Any], Any], origin: Ints) -> TreeModel:
        """As `after`, where `prepare` makes the model's column j from the rows' `origin[j]`."""
        credit = self.credit and self.credit.through(origin)
        return replace(self.after(prepare, origin[self.source]), credit=credit)
