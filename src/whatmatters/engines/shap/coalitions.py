"""Interventional SHAP values of any model, from its predictions for coalitions of features."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.shap.protocol import ShapRequest, ShapValues

if TYPE_CHECKING:
    from whatmatters.engines.base import Block, Engine, Groups

MAX_ENUMERATED = 16  # features
_FEW_COALITIONS, _FEW_PREDICTIONS = 1 << 8, 1 << 23
_HANDS = 4  # parts of the background that get orders of their own in a repeat


class CoalitionShap:
    """All coalitions where that is affordable; otherwise random orders of the features."""

    def __init__(self, engine: Engine, request: ShapRequest, n_features: int) -> None:
        assert request.background is not None
        self.engine, self.background, self.scale = engine, request.background, request.scale
        self.pairs, self.seed = request.pairs, request.seed
        leaders = np.arange(n_features) if request.leaders is None else request.leaders
        self.members: dict[int, list[int]] = {}  # of each player, under its first column
        for column, leader in enumerate(leaders.tolist()):
            self.members.setdefault(leader, []).append(column)
        n_features = len(self.members)
        if request.pairs and n_features > MAX_ENUMERATED:
            raise ValueError(
                f"Where the scale is not a sum of trees, interactions=True tries every coalition, "
                f"which allows {MAX_ENUMERATED} features; X has {n_features:,}. "
                "ex.interactions() works with any number."
            )
        within_means = _FEW_PREDICTIONS // (request.n_rows * len(self.background))
        most = max(_FEW_COALITIONS, within_means, 2 * n_features * request.n_repeats)
        exact = request.pairs or (n_features <= MAX_ENUMERATED and 1 << n_features <= most)
        self.n_repeats = None if exact else request.n_repeats

    @property
    def base(self) -> Floats:
        return self.engine.predict(self.background, self.scale).mean(axis=1)

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        """Values for consecutive runs of the rows."""
        n_features, n_outputs = len(self.members), len(self.engine.predictor.outputs(self.scale))
        held = 1 << n_features if self.n_repeats is None else (self.n_repeats + 2) * n_features
        for piece in table.runs(max(1, PIECE_CELLS // (held * n_outputs))):
            exact = self.n_repeats is None
            found = self._enumerate(piece) if exact else self._sample(piece, self.n_repeats or 0)
            yield found if n_features == len(table.names) else self._spread(found, len(table.names))

    def _spread(self, found: ShapValues, n_columns: int) -> ShapValues:
        """From the players to all the columns, of which a group's first gets its value."""
        place = np.eye(n_columns)[:, list(self.members)]
        values, pairs, errors = found
        return ShapValues(
            place @ values,
            None
            if pairs is None
            else np.einsum("aj,ijkl,bk->iabl", place, pairs, place, optimize=True),
            None if errors is None else place @ errors,
        )

    def _worth(self, table: Table, hand: Ints, unknown: Groups) -> Floats:
        """Sums over a hand of the background with each group unknown, less the row's own answer.

        The shape is (groups, rows, outputs).
        """

        def fold(block: Block) -> tuple[slice, slice, Floats]:
            sums = (block.values - block.base[:, None, :, None]).sum(axis=3)
            return block.groups, block.rows, sums.transpose(1, 2, 0)

        worth = np.empty((len(unknown), len(table), len(self.engine.predictor.outputs(self.scale))))
        donors, index, members = self.background, hand[None, None], list(self.members.values())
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
        """Each repeat uses the whole background once, so each adds up and they are independent."""
        rng, p, m = np.random.default_rng(self.seed), len(self.members), len(self.background)
        own = self.engine.predict(table, self.scale).T
        others = self.engine.predict(self.background, self.scale).T
        repeats = np.zeros((n_repeats, p, *own.shape))
        for repeat in repeats:
            for hand in np.array_split(rng.permutation(m), min(_HANDS, m)):
                # An order and its reverse together are exact up to interactions of two features.
                order = rng.permutation(p)
                orders = order.tolist(), order[::-1].tolist()
                unknown = [chain[k:] for chain in orders for k in range(1, p)]
                worth = self._worth(table, hand, unknown)
                start = others[hand].sum(axis=0) - len(hand) * own
                for chain, path in zip(orders, np.split(worth, 2), strict=True):
                    repeat[chain] += np.diff(path, axis=0, prepend=start[None], append=0) / (2 * m)
        errors = repeats.std(axis=0, ddof=1) / math.sqrt(n_repeats)
        return ShapValues(repeats.mean(axis=0).swapaxes(0, 1), errors=errors.swapaxes(0, 1))
