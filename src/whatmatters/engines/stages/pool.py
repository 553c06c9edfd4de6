"""Rows and their donors in one table, so that both go through a model's steps once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Groups
from whatmatters.engines.predict import value_codes
from whatmatters.engines.threads import spans
from whatmatters.models.chain import Feed
from whatmatters.models.feeding import Inputs

_KEPT_CELLS = 1 << 22


class Pool(Inputs):
    """The first `n_rows` are the rows. Any others only donate."""

    def __init__(self, rows: Table, donors: Table | None = None) -> None:
        # A pool is kept for as long as its rows are, so it must not hold on to them.
        super().__init__(copy(rows) if donors is None else rows.stack(donors))
        self.n_rows = len(rows)
        self.sums: dict[Any, Floats] = {}  # of the rows, for each runner
        self._kept: dict[Hashable, Array] = {}
        self._room = _KEPT_CELLS
        self._tables: dict[Feed, Table] = {}

    def kept(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """An array that every job on this pool needs, made once while there is room."""
        if key in self._kept:
            return self._kept[key]
        if (made := make()).size <= self._room:
            self._kept[key], self._room = made, self._room - made.size
        return made

    def codes(self, group: Sequence[int]) -> Ints:
        """Equal for rows that agree on the group's columns."""
        return self.kept(tuple(group), lambda: value_codes(self.table, group))

    def fed(self, feed: Feed, rows: slice = slice(None)) -> Table:
        """The feed's rows as a table."""
        if feed not in self._tables:
            self._tables[feed] = as_table(self.native(feed))
        whole = self._tables[feed]
        chosen = np.arange(len(whole))[rows]
        return whole if len(chosen) == len(whole) else whole.take(chosen)


@dataclass(frozen=True, eq=False)
class Job:
    """Some rows of a pool, to be swapped as in `Engine.swap`. `index` points into the pool."""

    pool: Pool
    rows: slice
    index: Ints
    groups: Groups

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.groups), self.rows.stop - self.rows.start, self.index.shape[2]

    def only(self, groups: Any = slice(None), rows: slice | None = None) -> Job:
        """Some of the groups, and some of the rows, counted from the job's first."""
        index = self.index if len(self.index) == 1 else self.index[groups]
        chosen = (
            self.groups[groups] if isinstance(groups, slice) else [self.groups[g] for g in groups]
        )
        if rows is None:
            return Job(self.pool, self.rows, index, chosen)
        span = range(self.rows.start, self.rows.stop)[rows]
        index = index if index.shape[1] == 1 else index[:, rows]
        return Job(self.pool, slice(span.start, span.stop), index, chosen)

    def donors(self, g: int) -> Ints:
        """(rows or 1, donors) for one group."""
        return self.index[min(g, len(self.index) - 1)]


def in_parts(
    table: Table, donors: Table, index: Ints, groups: Groups, room: int
) -> Iterator[tuple[int, Job]]:
    """For more rows than one pool has `room` for: runs of them, each with its first's position."""
    is_shared = index.shape[1] == 1
    for rows in spans(len(table), room if is_shared else room // (1 + index[:, 0].size)):
        own, wanted = np.arange(rows.start, rows.stop), index if is_shared else index[:, rows]
        needed = np.unique(wanted)
        others = np.setdiff1d(needed, own, assume_unique=True) if donors is table else needed
        places = len(own) + np.searchsorted(others, wanted)
        if donors is table:
            places = np.where(
                (rows.start <= wanted) & (wanted < rows.stop), wanted - rows.start, places
            )
        pool = Pool(table.take(own), donors.take(others) if len(others) else None)
        yield rows.start, Job(pool, slice(0, len(own)), places, groups)
