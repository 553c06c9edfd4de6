"""Rows with their truth, weights and clusters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table

T = TypeVar("T")

PIECE_CELLS = 1 << 22  # rows x features that are worked on at once
PIECE_ROWS = 1 << 12  # however wide the table
PIECES_AT_ONCE = 4  # which share those cells


def drawn(n_rows: int, size: int, seed: int) -> Ints:
    """At most `size` random rows, in their own order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False))


class Dataset(ABC):
    """Rows that may be too many for memory: what a method that must scale can ask of them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def like(self) -> Table:
        """Some of the rows, which stand for the columns' names and types."""

    @property
    @abstractmethod
    def has_truth(self) -> bool: ...

    @property
    @abstractmethod
    def n_pieces(self) -> int: ...

    @abstractmethod
    def column(self, j: int) -> pd.Series:
        """All the values of one feature."""

    @abstractmethod
    def take(self, rows: Ints) -> Sample: ...

    @abstractmethod
    def weighed(self) -> Dataset:
        """Without the rows of weight 0, whose values must not be permuted into other rows."""

    @abstractmethod
    def map(
        self, work: Callable[[Any, Sample], T], shared: Any, *, shuffle: int | None = None
    ) -> Iterator[T]:
        """`work(shared, piece)` for pieces of bounded size that hold every row once.

        `shared` is an engine, which decides how many pieces are done at once, or None.
        With a `shuffle` seed, each piece is a random draw of whole clusters, in random order.
        """

    @property
    def names(self) -> tuple[str, ...]:
        return self.like.names

    def draw(self, n_rows: int, seed: int) -> Sample:
        """At most `n_rows` random rows, in memory and in their own order."""
        return self.take(drawn(len(self), n_rows, seed))

    def in_memory(self) -> Sample:
        return self.draw(len(self), 0)


@dataclass(frozen=True, eq=False)
class Sample(Dataset):
    """Rows in memory."""

    table: Table
    y: Floats | None = None  # (targets, rows); a class is its position among the classes
    weight: Floats | None = None
    cluster: Ints | None = None
    position: Ints | None = None  # among the rows that the user gave, unless these are those

    def __len__(self) -> int:
        return len(self.table)

    @property
    def like(self) -> Table:
        return self.table

    @property
    def has_truth(self) -> bool:
        return self.y is not None

    @property
    def target(self) -> Floats:
        """The first target, which must be known."""
        assert self.y is not None
        return self.y[0]

    @property
    def weights(self) -> Floats:
        """`weight`, or ones."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def positions(self) -> Ints:
        """`position`, or 0, 1, 2, ..."""
        return np.arange(len(self)) if self.position is None else self.position

    @property
    def n_pieces(self) -> int:
        count = -(-len(self) // max(PIECE_ROWS, PIECE_CELLS // len(self.names)))
        return count if count == 1 else min(PIECES_AT_ONCE * count, -(-len(self) // PIECE_ROWS))

    def column(self, j: int) -> pd.Series:
        return self.table.column(j)

    def take(self, rows: Ints) -> Sample:
        return self._beside(self.table.take(rows), rows)

    def weighed(self) -> Sample:
        if self.weight is None or self.weight.all():
            return self
        kept = self.take(np.flatnonzero(self.weight))
        if kept.cluster is None:
            return kept
        return replace(kept, cluster=pd.factorize(kept.cluster)[0])

    def _beside(self, table: Table, rows: Ints) -> Sample:
        beside: list[Any] = [self.y, self.weight, self.cluster]
        y, weight, cluster = (v if v is None else v[..., rows] for v in beside)
        position = rows if self.position is None else self.position[rows]
        return Sample(table, y, weight, cluster, position)

    def draw(self, n_rows: int, seed: int) -> Sample:
        return self if n_rows >= len(self) else super().draw(n_rows, seed)

    def map(
        self, work: Callable[[Any, Sample], T], shared: Any, *, shuffle: int | None = None
    ) -> Iterator[T]:
        count = self.n_pieces
        if count == 1:
            yield work(shared, self if shuffle is None else self._shuffled(shuffle))
            return
        each = map if shared is None else shared.in_pieces
        yield from each(lambda rows: work(shared, self.take(rows)), self._split(count, shuffle))

    def _shuffled(self, seed: int) -> Sample:
        """The same table each time, so that an engine can remember its work on it."""
        order, table = self.table.shuffled(seed)
        return self._beside(table, order)

    def _split(self, count: int, shuffle: int | None) -> list[Ints]:
        if shuffle is None:
            return list(np.array_split(np.arange(len(self)), count))
        rng = np.random.default_rng(shuffle)
        order = rng.permutation(len(self))
        if self.cluster is None:
            return list(np.array_split(order, count))
        # Donors come from the same piece, so each needs plenty of clusters.
        clusters, cluster = np.unique(self.cluster, return_inverse=True)
        count = max(1, min(count, len(clusters) // 100))
        home = (rng.permutation(len(clusters)) % count)[cluster[order]]
        return [order[home == piece] for piece in range(count)]


@dataclass(frozen=True, eq=False)
class OriginalRows:
    """The rows as the user gave them, before any were dropped, drawn or dealt into folds.

    `Sample.positions` point into these.
    """

    labels: pd.Index
    beside: Mapping[str, Any] = field(default_factory=dict)  # columns that are no features
    weighed: tuple[Dataset, Dataset] | None = None  # the rows without, and with, those of weight 0

    @classmethod
    def of(cls, data: Dataset, beside: Mapping[str, Any] | None = None) -> OriginalRows:
        """A pandas frame's rows go by its index, and all others by their positions."""
        if not isinstance(data, Sample):
            labels = pd.RangeIndex(len(data), name="position")
        elif data.position is None and isinstance(data.table.native, pd.DataFrame):
            labels = data.table.native.index
        else:
            labels = pd.RangeIndex(len(data) if data.position is None else data.position.max() + 1)
        return cls(labels, beside or {})

    @classmethod
    def keeping(cls, every: Dataset, kept: Dataset, beside: Mapping[str, Any]) -> OriginalRows:
        return replace(cls.of(every, beside), weighed=None if kept is every else (kept, every))

    def with_weightless(self, data: Dataset) -> Dataset:
        """`data` with its rows of weight 0 again, unless it is only a draw from the rows."""
        return self.weighed[1] if self.weighed and data is self.weighed[0] else data
