"""The engine for any model: many altered rows stacked into few calls."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from whatmatters import progress
from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, check_donors
from whatmatters.engines.threads import tiles
from whatmatters.kernels.jit import plain
from whatmatters.kernels.swap.changes import list_changes
from whatmatters.models.feeding import Swaps
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_CALL_CELLS = 1 << 20  # rows x features in one call of the model
_FINGERPRINT_ROWS = 64
_CHANGED = (
    "The model has changed since explain() was called: it no longer predicts the same for the "
    "same rows. Call explain() again, or explain a copy of the model."
)


class PredictEngine(Engine):
    """Calls the model from one thread, since it may have its own or may not be thread-safe."""

    name, calls_model = "predict", True

    def __init__(
        self,
        predictor: Predictor,
        reason: str,
        n_threads: int,
        fingerprint: ModelFingerprint | None = None,
        trees: TreeModel | None = None,
    ) -> None:
        super().__init__(predictor, reason, n_threads)
        self._fingerprint, self.trees = fingerprint, trees

    def predict(self, table: Table, scale: str) -> Floats:
        if self._fingerprint is not None:
            self._fingerprint.check(scale)
        runs = table.runs(call_rows(len(table.names)))
        # Always a copy, in case the model writes to its input.
        copies = (run.take(np.arange(len(run))) if run is table else run for run in runs)
        return np.concatenate([self._ask(copy, scale) for copy in copies], axis=1)

    def _ask(self, table: Table, scale: str) -> Floats:
        return self.predictor.scales[scale](table.native)

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        check_donors(index, donors)
        base = self.predict(table, scale)
        pool, offset = (table, 0) if donors is table else (table.stack(donors), len(table))
        blocks = ask_where_changed(
            lambda swaps: self._ask(swaps.of_table(pool), scale),
            partial(value_codes, pool),
            base,
            index + offset,
            groups,
            call_rows(len(table.names)),
        )
        yield from map(fold, blocks)


def ask_where_changed(
    ask: Callable[[Swaps], Floats],
    codes_of: Callable[[Sequence[int]], Ints],
    base: Floats,
    index: Ints,
    groups: Groups,
    size: int,
    first: int = 0,
) -> Iterator[Block]:
    """Swap the rows from `first`, whose answers are `base`, asking only about changed ones.

    `ask` gets up to `size` rows at once.
    """
    n_rows, n_donors = base.shape[1], index.shape[2]
    index = np.broadcast_to(index, (len(groups), n_rows, n_donors))
    jobs = tiles(len(groups), n_rows, size // n_donors)
    codes: list[Ints] = []
    for chosen, rows in progress.track(jobs, len(jobs), "Asking the model"):
        if rows.start == 0:
            codes = [codes_of(group) for group in groups[chosen]]
        places = np.empty((len(codes), rows.stop - rows.start, n_donors), np.int64)
        pairs, stops = np.empty((2, places.size + 1), np.int64), [0]
        for code, own, place in zip(codes, index[chosen, rows], places, strict=True):
            givers = plain(own, np.int64)
            stops.append(list_changes(code, givers, first + rows.start, stops[-1], pairs, place))
        answers = base[:, rows]
        if stops[-1]:
            takers, givers = pairs[:, : stops[-1]]
            answers = np.hstack([answers, ask(Swaps(takers, givers, groups[chosen], stops))])
        yield Block(rows, chosen, base[:, rows], answers.take(places, axis=1))


def call_rows(n_columns: int) -> int:
    return max(1024, _CALL_CELLS // n_columns)


def value_codes(pool: Table, group: Sequence[int]) -> Ints:
    """Equal for rows that agree on all the group's columns, which need no new prediction."""
    if len(group) > 4:  # so many seldom agree
        return np.arange(len(pool))
    codes = np.zeros(len(pool), np.int64)
    for j in group:
        try:
            is_plain = isinstance(pool.dtype(j), np.dtype)  # categories need not be spelt out
            column = pd.factorize(pool.values(j) if is_plain else pool.column(j))[0] + 1
        except TypeError:  # cells that cannot be hashed, such as lists
            return np.arange(len(pool))
        codes = pd.factorize(codes * (len(pool) + 1) + column)[0] if codes.any() else column
    return codes


class ModelFingerprint:
    """A few rows and their predictions, which show if a model that we could not copy changes."""

    def __init__(self, predictor: Predictor, table: Table) -> None:
        self._scales = predictor.scales
        size = min(_FINGERPRINT_ROWS, len(table))
        self._rows = table.take(np.linspace(0, len(table) - 1, size, dtype=int))
        self._said: dict[str, Floats] = {}
        # A model that refuses the rows says so when a method needs them.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            self._said = predictor.answers(self._copy().native)

    def check(self, scale: str) -> None:
        """Raise if the model now predicts differently, unless its predictions are random."""
        if scale not in self._said:
            return
        try:
            now = self._ask(scale)
        except Exception as error:
            raise RuntimeError(f"{_CHANGED} It now fails with {error!r}.") from error
        if not _same(now, self._said[scale]) and all(
            _same(now, self._ask(scale)) for _ in range(3)
        ):
            raise RuntimeError(_CHANGED)

    def _copy(self) -> Table:
        return self._rows.take(np.arange(len(self._rows)))  # in case the model writes to its input

    def _ask(self, scale: str) -> Floats:
        return self._scales[scale](self._copy().native)


def _same(a: Floats, b: Floats) -> bool:
    """Equal, except for the rounding of a sum taken in another order."""
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
