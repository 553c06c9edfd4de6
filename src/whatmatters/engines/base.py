"""The engine protocol. An engine supplies `predict` and `swap`, and may speed up the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECES_AT_ONCE
from whatmatters.data.table import Table
from whatmatters.engines.shap.coalitions import CoalitionShap
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.shap.trees import TreeShap
from whatmatters.engines.threads import run
from whatmatters.errors import Unavailable
from whatmatters.models import kinds
from whatmatters.models.adapters.columns import match_columns, reorder
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel

S = TypeVar("S")
T = TypeVar("T")

Groups = Sequence[Sequence[int]]
Transform = Callable[[Floats], Floats] | None


@dataclass(frozen=True, eq=False)
class Block:
    """Predictions for some rows and some groups, with all of their donors."""

    rows: slice
    groups: slice
    base: Floats  # (outputs, rows), as the rows are
    values: Floats  # (outputs, groups, rows, donors); the fold may overwrite it


def check_donors(index: Ints, donors: Table) -> None:
    if index.min() < 0 or index.max() >= len(donors):  # the kernels do not check
        raise IndexError("A donor lies outside the table.")


class Engine(ABC):
    """Answers for one model. `scale` is always one of the predictor's scales."""

    name: str
    calls_model: bool  # whether each altered row costs a prediction by the model itself
    takes_pieces_together = False  # whether several threads may ask it about their own rows

    def __init__(self, predictor: Predictor, reason: str, n_threads: int) -> None:
        self.predictor = predictor
        self.reason = self.why_no_trees = reason
        self.n_threads = n_threads

    @property
    def trees(self) -> TreeModel | None:
        """The model's trees, for the methods that are defined on them."""
        return None

    def inputs(self, table: Table) -> Floats:
        """The rows as the trees read them."""
        return self.need_trees("This").encode(table.native)

    def prepared(self, table: Table) -> Any:
        """The rows as a Pipeline's last stage gets them; or the first few, if they are wide."""
        model, rows = self.predictor.model, table.take(np.arange(len(table))).native  # a copy
        order = match_columns(model, table)
        return kinds.transform(
            kinds.stages(model)[:-1], rows if order is None else reorder(order, rows)
        )

    def need_trees(self, what: str) -> TreeModel:
        if self.trees is None:
            raise Unavailable(
                f"{what} needs the model's trees. {self.why_no_trees} "
                "Permutation importance and the effects work with any model."
            )
        return self.trees

    def in_pieces(self, work: Callable[[S], T], pieces: Sequence[S]) -> Iterator[T]:
        """`work` on each, a few at once, so that what comes between the kernels is shared too."""
        most = PIECES_AT_ONCE if self.takes_pieces_together else 1
        return run(work, pieces, self.n_threads, "Going through the pieces", most)

    @abstractmethod
    def predict(self, table: Table, scale: str) -> Floats:
        """Predictions, (outputs, rows)."""

    @abstractmethod
    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        """Predict with one group of columns at a time taken from donors; fold each block.

        `index` has the shape (groups, rows, donors), where either of the first two may be 1:
        row i's r-th donor for group g is the row `index[g, i, r]` of `donors`. Groups may
        overlap. A prediction that the swap cannot affect equals `base` exactly.

        Blocks are small, cover every row and group once, and do not depend on the number of
        threads. `fold` may run on several threads at once; its results come in a fixed order.
        """

    def swapped(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        out: Floats | None = None,
    ) -> Floats:
        """All of `swap` at once, (outputs, groups, rows, donors), where that is known to fit."""
        for block in self.swap(table, donors, index, groups, scale, lambda block: block):
            if out is None:
                out = np.empty((len(block.base), len(groups), len(table), index.shape[2]))
            out[:, block.groups, block.rows] = block.values
        return np.empty(0) if out is None else out

    def totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        groups: Groups,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        """Weighted sums over the rows with each group set to each point, (outputs, groups, points).

        `transform` is applied to the predictions (outputs, ...) before they are summed.
        """
        weights = np.ones(len(table)) if weight is None else weight

        def fold(block: Block) -> tuple[slice, Floats]:
            values = block.values if transform is None else transform(block.values)
            return block.groups, weights[block.rows] @ values

        index = np.arange(len(points))[None, None]
        sums = np.empty(0)
        for chosen, part in self.swap(table, points, index, groups, scale, fold):
            if not sums.size:
                sums = np.zeros((len(part), len(groups), len(points)))
            sums[:, chosen] += part
        return sums

    def pair_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        pairs: Sequence[tuple[int, int]],
        at: Ints,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        """As `totals` for pairs of columns, (outputs, pairs, places).

        At place q, a pair's first column comes from the point `at[0, q]` and its second from
        `at[1, q]`.
        """
        sums = [
            self.totals(table, weight, points.take(at[0], {k: at[1]}), [(j, k)], scale, transform)
            for j, k in pairs
        ]
        return np.concatenate(sums, axis=1)

    def rest_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        columns: Sequence[int],
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        """As `totals`, with everything but one column set to each point."""
        groups = [[k for k in range(len(table.names)) if k != j] for j in columns]
        return self.totals(table, weight, points, groups, scale, transform)

    def has_paths(self, scale: str) -> bool:
        """Whether SHAP values on this scale can do without a background."""
        return self.trees is not None and self.trees.links[scale] is None

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        if self.has_paths(request.scale):
            return TreeShap(self, request)
        if request.background is None:
            self.need_trees("Path-dependent SHAP")
            raise ValueError(
                f'method="path" needs a sum of trees, and this model\'s {request.scale} scale is '
                'not one. Use method="interventional".'
            )
        return CoalitionShap(self, request, n_features)

    def affordable_rows(self, n_rows: int) -> int:
        """How many rows a passing look can take, where a quick engine would allow `n_rows`."""
        return n_rows // 6 if self.calls_model else n_rows

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        """How many rows, each also a point, `pair_totals` can do for all pairs in seconds."""
        n_pairs = max(1, n_features * (n_features + 1) // 2)
        return int(np.clip((1e7 / n_pairs) ** 0.5, 50, 1000))
