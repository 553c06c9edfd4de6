"""What the feeds of a chain make of some rows, as they are and with columns from donors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.models.chain import Affine, Feed

DENSE_WIDTH = 256  # up to which sparse inputs are quicker as an array
CANCELLATION = 1e5  # subtracting a term this many times the rest of its sum loses digits


class Swaps(NamedTuple):
    """Altered rows, in a run for each group: `takers`, with the group's columns from `givers`."""

    takers: Ints
    givers: Ints
    groups: Sequence[Sequence[int]]
    stops: Sequence[int]  # 0, then where each run ends

    def runs(self) -> list[tuple[Sequence[int], slice]]:
        return list(zip(self.groups, (slice(*ends) for ends in pairwise(self.stops)), strict=True))

    def only(self, chosen: Ints) -> Swaps:
        """Some of the altered rows, in order."""
        stops = np.searchsorted(chosen, self.stops).tolist()
        return Swaps(self.takers[chosen], self.givers[chosen], self.groups, stops)

    def of_table(self, table: Table) -> Table:
        if len(self.groups) == 1:
            return table.take(self.takers, dict.fromkeys(self.groups[0], self.givers))
        swaps: dict[int, Ints] = {}
        for group, run in self.runs():
            for j in group:
                if j not in swaps:
                    swaps[j] = self.takers.copy()
                swaps[j][run] = self.givers[run]
        return table.take(self.takers, swaps)

    def of(self, rows: Any) -> Any:
        """As `of_table`. An array or a sparse matrix may have thousands of columns in a group."""
        if isinstance(rows, np.ndarray):
            taken = rows.take(self.takers, axis=0)
            for group, run in self.runs():
                taken[run, group] = rows[:, group].take(self.givers[run], axis=0)
            return taken
        if not sparse.issparse(rows):
            return self.of_table(as_table(rows)).native
        # Stored zeros stay stored, since XGBoost reads only the others as missing.
        moves = np.zeros((len(self.groups), rows.shape[1]), bool)
        for flags, group in zip(moves, self.groups, strict=True):
            flags[group] = True
        run_of, parts = np.repeat(np.arange(len(moves)), np.diff(self.stops)), []
        for given, chosen in enumerate((self.takers, self.givers)):
            cells = rows[chosen].tocoo()
            kept = moves[run_of[cells.row], cells.col] == given
            parts.append((cells.data[kept], cells.row[kept], cells.col[kept]))
        data, row, column = map(np.concatenate, zip(*parts, strict=True))
        return type(rows)((data, (row, column)), (len(run_of), rows.shape[1]))


class Inputs:
    """Some rows, which go through each feed once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._natives: dict[Feed, Any] = {}
        self._numbers: dict[Feed, Any] = {}

    def keep(self, feed: Feed, made: Any) -> None:
        self._natives[feed] = made.tocsr() if sparse.issparse(made) else made

    def native(self, feed: Feed) -> Any:
        """The feed's rows, in the kind of object that the next stage expects."""
        if feed not in self._natives:
            given = self.table.native if feed.before is None else self.copied(feed.before)
            self.keep(feed, _made(feed, given))
        return self._natives[feed]

    def copied(self, feed: Feed) -> Any:
        """The feed's rows, for a step that may write to them."""
        return take(self.native(feed), np.arange(len(self.table)))

    def numbers(self, feed: Feed) -> Any:
        """The feed's rows as floats."""
        if feed not in self._numbers:
            self._numbers[feed] = as_floats(self.native(feed))
        return self._numbers[feed]

    def altered(self, feed: Feed, swaps: Swaps) -> Any:
        """The feed's rows after swaps. Its steps are called only if a group splits an input."""
        if feed.before is None:
            return _made(feed, swaps.of_table(self.table).native)
        if (inputs := _inputs(feed, swaps)) is not None:
            return swaps._replace(groups=inputs).of(self.native(feed))
        if feed.transform is None and (made := self.updated(feed, swaps)) is not None:
            return made
        return _made(feed, self.altered(feed.before, swaps))

    def updated(self, feed: Feed, swaps: Swaps) -> Floats | None:
        """As `altered` but for rounding, by replacing the terms of a linear feed; or None."""
        terms, before = feed.terms, feed.before
        if terms is None or before is None or (inputs := _inputs(before, swaps)) is None:
            return None
        x, sums = self.numbers(before), self.numbers(feed)
        made = np.empty((len(swaps.takers), sums.shape[1]))
        for moved, (_, run) in zip(inputs, swaps.runs(), strict=True):
            if run.stop > run.start:
                takers, givers = swaps.takers[run], swaps.givers[run]
                rows = slice(takers[0], takers[-1] + 1)  # they are in order
                rest = without(terms, x[rows], sums[rows], moved)
                rest.take(takers - rows.start, axis=0, out=made[run], mode="clip")
                made[run] += terms.of(take(x, givers, moved), moved)
        return made


def _made(feed: Feed, rows: Any) -> Any:
    """The feed's rows, from those before it."""
    if feed.transform is None:
        return rows if feed.terms is None else feed.terms.sums(as_floats(rows))
    made = feed.transform(rows)
    return made.tocsr() if sparse.issparse(made) else made


def _inputs(feed: Feed, swaps: Swaps) -> list[Any] | None:
    inputs = [feed.inputs(group) for group in swaps.groups]
    return None if any(each is None for each in inputs) else inputs


def take(rows: Any, chosen: Ints, inputs: Ints | None = None) -> Any:
    """A copy of some rows; of only some `inputs`, for an array or a sparse matrix."""
    if inputs is not None:  # through the smaller of the two copies on the way
        by_row = len(chosen) * rows.shape[1] < rows.shape[0] * len(inputs) * 8
        return take(rows, chosen)[:, inputs] if by_row else take(rows[:, inputs], chosen)
    if isinstance(rows, np.ndarray):
        return rows.take(chosen, axis=0) if rows.flags.c_contiguous else rows[chosen]
    return rows[chosen] if sparse.issparse(rows) else as_table(rows).take(chosen).native


def as_floats(rows: Any, dense_width: int = DENSE_WIDTH) -> Any:
    """An array, or a sparse matrix if it is wide. It refuses what scikit-learn's models refuse."""
    from sklearn.utils import check_array

    x = check_array(rows, accept_sparse="csr", dtype=float, input_name="X")
    return x.toarray() if sparse.issparse(x) and x.shape[1] <= dense_width else x


def without(terms: Affine, x: Any, sums: Floats, inputs: Ints, own: Floats | None = None) -> Floats:
    """The `sums` of the rows `x`, less the terms of some inputs: `own`, if those are at hand."""
    rest = terms.of(x[:, inputs], inputs) if own is None else own
    np.subtract(sums, rest, out=rest)
    watched = slice(None) if sums.shape[1] <= 32 else slice(4)  # an outlier shows in every unit
    lost = np.abs(sums[:, watched]) > CANCELLATION * np.abs(rest[:, watched])
    if lost.any():
        rows, others = np.flatnonzero(lost.any(axis=1)), np.ones(x.shape[1], bool)
        others[inputs] = False
        kept = np.flatnonzero(others)
        rest[rows] = terms.of(x[rows][:, kept], kept) + terms.bias
    return rest
