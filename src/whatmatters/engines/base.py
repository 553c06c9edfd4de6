"""What is asked of an engine. It supplies `predict` and `swap`, and may speed up the rest.

Totals and SHAP values follow from those two for any model, in the plain ways that are here.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.sample import PIECE_CELLS, PIECES_AT_ONCE
from whatmatters.data.table import Table
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.shap.trees import TreeShap
from whatmatters.engines.threads import run
from whatmatters.errors import Unavailable
from whatmatters.models import kinds
from whatmatters.models.adapters.columns import match_columns, reorder
from whatmatters.models.links import apply
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel

S = TypeVar("S")
T = TypeVar("T")

Groups = Sequence[Sequence[int]]
Transform = Callable[[Floats], Floats] | None

_MAX_ENUMERATED = 16  # features
_FEW_COALITIONS, _FEW_PREDICTIONS = 1 << 8, 1 << 23  # up to either, all are tried
_PARTS = 4  # of the background that get orders of their own in a repeat


@dataclass(frozen=True, eq=False)
class Block:
    """Predictions for some rows and some groups, with all of their donors."""

    rows: slice
    groups: slice
    base: Floats  # (outputs, rows), as the rows are
    values: Floats  # (outputs, groups, rows, donors); the fold may overwrite it


@dataclass(frozen=True, eq=False)
class TotalsRequest:
    """Weighted sums of predictions over the rows, with each group of columns set to each point.

    The answer is (outputs, groups, points); for pairs, it is (outputs, pairs, places).
    """

    table: Table
    weight: Floats | None
    points: Table
    scale: str
    transform: Transform = None  # of the predictions (outputs, ...), before they are summed
    groups: Groups = ()
    rest: bool = False  # everything but the group is set to the point
    pairs: Sequence[Sequence[int]] = ()  # positions of two groups that are set together
    at: Any = None  # (2, places): the points that a pair's first and second groups are set to

    def of(self, groups: Groups, *, rest: bool = False) -> TotalsRequest:
        return replace(self, groups=groups, rest=rest, pairs=())

    def of_pairs(self, pairs: Sequence[tuple[int, int]], at: Ints) -> TotalsRequest:
        """For pairs of single columns."""
        columns, positions = np.unique(pairs, return_inverse=True)
        groups = columns[:, None].tolist()
        return replace(self, groups=groups, pairs=positions.reshape(-1, 2).tolist(), at=at)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.table)) if self.weight is None else self.weight


class ByTable(WeakKeyDictionary[Table, T]):
    """What an engine remembers of a table while the table lives. A copy starts empty."""

    __deepcopy__ = None  # type: ignore[assignment]

    def __reduce__(self) -> Any:
        return ByTable, ()


def check_donors(index: Ints, donors: Table) -> None:
    if index.min() < 0 or index.max() >= len(donors):  # the kernels do not check
        raise IndexError("A donor lies outside the table.")


class Engine(ABC):
    """Answers for one model. `scale` is always one of the predictor's scales."""

    name: str
    calls_model: bool  # whether each altered row costs a prediction by the model itself
    takes_pieces_together = False  # whether several threads may ask it about their own rows
    trees: TreeModel | None = None  # the model's own, for the methods that are defined on them

    def __init__(self, predictor: Predictor, reason: str, n_threads: int) -> None:
        self.predictor = predictor
        self.reason = self.why_no_trees = reason
        self.n_threads = n_threads

    def inputs(self, table: Table) -> Floats:
        """The rows as the trees read them."""
        return self.need_trees("This").encode(table.native)

    def prepared(self, table: Table) -> Any:
        """The rows as a Pipeline's last stage gets them; or the first few, if they are wide."""
        model, rows = self.predictor.model, table.take(np.arange(len(table))).native  # a copy
        order = match_columns(model, table)
        rows = rows if order is None else reorder(order, rows)
        return kinds.transform(kinds.stages(model)[:-1], rows)

    def judges(self, table: Table) -> Bools | None:
        """(rows, members), if each row is answered by only some members of an ensemble."""
        return None

    def need_trees(self, what: str) -> TreeModel:
        if self.trees is None:
            raise Unavailable(
                f"{what} needs the model's trees. {self.why_no_trees} "
                "Permutation importance and the effects work with any model."
            )
        return self.trees

    def in_pieces(self, work: Callable[[S], T], pieces: Sequence[S]) -> Iterator[T]:
        """`work` on each piece, a few at once, so that the code between kernels is parallel too."""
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

        A donor is a row that lends its values, and `fold` reduces a block to what is needed of it.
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

    def totals(self, request: TotalsRequest) -> Floats:
        table, points, groups, at = request.table, request.points, request.groups, request.at
        if request.pairs:
            each = []
            for g, h in request.pairs:
                places = points.take(at[0], dict.fromkeys(groups[h], at[1]))
                both = replace(request, points=places).of([[*groups[g], *groups[h]]])
                each.append(self.totals(both))
            return np.concatenate(each, axis=1)
        weights = request.weights

        def fold(block: Block) -> tuple[slice, slice, Floats]:
            values = apply(request.transform, block.values)
            if request.rest:
                return block.groups, block.rows, values @ weights
            return block.groups, slice(None), weights[block.rows] @ values

        # A row with all but a group from a point is that point with the group from the row.
        takers, donors = (points, table) if request.rest else (table, points)
        index, sums = np.arange(len(donors))[None, None], np.empty(0)
        for chosen, some, part in self.swap(takers, donors, index, groups, request.scale, fold):
            if not sums.size:
                sums = np.zeros((len(part), len(groups), len(points)))
            sums[:, chosen, some] += part
        return sums

    def has_paths(self, scale: str) -> bool:
        """Whether SHAP values on this scale can do without a background."""
        return self.trees is not None and self.trees.links[scale] is None

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        if self.has_paths(request.scale):
            rows = request.background
            mean = None if rows is None else self.predict(rows, request.scale).mean(axis=1)
            return TreeShap(self.need_trees("SHAP"), request, mean, self.n_threads)
        if request.background is None:
            self.need_trees("Path-dependent SHAP")
            raise ValueError(
                f'method="path" needs a sum of trees, and this model\'s {request.scale} scale is '
                'not one. Use method="interventional".'
            )
        return CoalitionShap(self, request, n_features)

    def affordable_rows(self, n_rows: int) -> int:
        """How many rows an optional analysis may use, where a fast engine would get `n_rows`."""
        return n_rows // 6 if self.calls_model else n_rows

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        """How many rows, each also a point, the totals of all pairs can take in seconds."""
        n_pairs = max(1, n_features * (n_features + 1) // 2)
        return int(np.clip((1e7 / n_pairs) ** 0.5, 50, 1000))


class CoalitionShap:
    """Interventional SHAP values from all coalitions of features or, if many, random orders."""

    def __init__(self, engine: Engine, request: ShapRequest, n_features: int) -> None:
        assert request.background is not None
        self.engine, self.background, self.scale = engine, request.background, request.scale
        self.pairs, self.seed = request.pairs, request.seed
        leaders = np.arange(n_features) if request.leaders is None else request.leaders
        self.members: dict[int, list[int]] = {}  # of each player, under its first column
        for column, leader in enumerate(leaders.tolist()):
            self.members.setdefault(leader, []).append(column)
        n_features = len(self.members)
        if request.pairs and n_features > _MAX_ENUMERATED:
            raise ValueError(
                f"Where the scale is not a sum of trees, interactions=True tries every coalition, "
                f"which allows {_MAX_ENUMERATED} features; X has {n_features:,}. "
                "ex.interactions() works with any number."
            )
        affordable = _FEW_PREDICTIONS // (request.n_rows * len(self.background))
        most = max(_FEW_COALITIONS, affordable, 2 * n_features * request.n_repeats)
        exact = request.pairs or (n_features <= _MAX_ENUMERATED and 1 << n_features <= most)
        self.n_repeats = None if exact else request.n_repeats

    @property
    def base(self) -> Floats:
        return self.engine.predict(self.background, self.scale).mean(axis=1)

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        """Values for consecutive runs of the rows."""
        n_features, n_outputs = len(self.members), len(self.engine.predictor.outputs(self.scale))
        held = 1 << n_features if self.n_repeats is None else (self.n_repeats + 2) * n_features
        for piece in table.runs(max(1, PIECE_CELLS // (held * n_outputs))):
            found = (
                self._sample(piece, self.n_repeats) if self.n_repeats else self._enumerate(piece)
            )
            if n_features < len(table.names):  # a group's first column gets its value
                found = found.shared_out(np.eye(len(table.names))[list(self.members)])
            yield found

    def _worth(self, table: Table, part: Ints, unknown: Groups) -> Floats:
        """Sums over a part of the background with each group unknown, less the row's own answer.

        The shape is (groups, rows, outputs).
        """

        def fold(block: Block) -> tuple[slice, slice, Floats]:
            sums = (block.values - block.base[:, None, :, None]).sum(axis=3)
            return block.groups, block.rows, sums.transpose(1, 2, 0)

        worth = np.empty((len(unknown), len(table), len(self.engine.predictor.outputs(self.scale))))
        donors, index, members = self.background, part[None, None], list(self.members.values())
        if len(members) < len(table.names):
            unknown = [[j for player in players for j in members[player]] for players in unknown]
        for groups, rows, sums in self.engine.swap(table, donors, index, unknown, self.scale, fold):
            worth[groups, rows] = sums
        return worth

    def _enumerate(self, table: Table) -> ShapValues:
        p, m = len(self.members), len(self.background)
        unknown = [[j for j in range(p) if not known >> j & 1] for known in range((1 << p) - 1)]
        worth = self._worth(table, np.arange(m), unknown) / m
        shape = worth.shape[1:]
        # Axis j says whether feature j is known.
        cube = np.concatenate([worth, np.zeros((1, *shape))]).reshape((2,) * p + shape, order="F")

        def index(*players: int) -> Floats:
            steps, others = cube, p - len(players)
            for j in players:
                steps = np.diff(steps, axis=j)
            by_size = np.array([1 / math.comb(others, k) for k in range(others + 1)]) / (others + 1)
            weights = by_size[np.bitwise_count(np.arange(1 << others))]
            return np.tensordot(weights, steps.reshape(-1, *shape), 1)

        values = np.stack([index(j) for j in range(p)], axis=1)
        if not self.pairs:
            return ShapValues(values)
        pairs = np.zeros((len(table), p, p, shape[1]))
        for j, k in combinations(range(p), 2):
            pairs[:, j, k] = pairs[:, k, j] = index(j, k)
        return ShapValues.with_pairs(values, pairs)

    def _sample(self, table: Table, n_repeats: int) -> ShapValues:
        """Each repeat uses the whole background, so its values add up to the row's prediction."""
        rng, p, m = np.random.default_rng(self.seed), len(self.members), len(self.background)
        own = self.engine.predict(table, self.scale).T
        others = self.engine.predict(self.background, self.scale).T
        repeats = np.zeros((n_repeats, p, *own.shape))
        for repeat in repeats:
            for part in np.array_split(rng.permutation(m), min(_PARTS, m)):
                # An order and its reverse together are exact up to interactions of two features.
                order = rng.permutation(p)
                orders = order.tolist(), order[::-1].tolist()
                unknown = [chain[k:] for chain in orders for k in range(1, p)]
                worth = self._worth(table, part, unknown)
                start = others[part].sum(axis=0) - len(part) * own
                for chain, path in zip(orders, np.split(worth, 2), strict=True):
                    repeat[chain] += np.diff(path, axis=0, prepend=start[None], append=0) / (2 * m)
        errors = repeats.std(axis=0, ddof=1) / math.sqrt(n_repeats)
        return ShapValues(repeats.mean(axis=0).swapaxes(0, 1), errors=errors.swapaxes(0, 1))
