"""Running the heads of a chain: what is asked of each, and the plain ways to answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Groups, TotalsRequest
from whatmatters.engines.predict import ask_where_changed, call_rows, value_codes
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.threads import spans
from whatmatters.engines.wrapped import mapped_shap
from whatmatters.models.chain import Affine, Called, Feed, Linked
from whatmatters.models.feeding import DENSE_WIDTH, Inputs, take

_KEPT_CELLS = 1 << 22
SUMS = "sums"  # the scale on which a runner asks an engine that it holds


class RowPool(Inputs):
    """The rows, and then any donors, in one table: both go through a model's steps once."""

    def __init__(self, rows: Table, donors: Table | None = None) -> None:
        # A pool is kept for as long as its rows are, so it must not hold on to them.
        super().__init__(copy(rows) if donors is None else rows.stack(donors))
        self.n_rows = len(rows)
        self.sums: dict[Any, Floats] = {}  # of the rows, for each runner
        self._kept: dict[Hashable, Array] = {}
        self._room = _KEPT_CELLS
        self._tables: dict[Feed, Table] = {}

    def kept(self, key: Hashable, make: Callable[[], Array]) -> Array:
        """A cache, of limited size, for arrays that every job on this pool needs."""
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
class SwapJob:
    """Some rows of a pool, to be swapped as in `Engine.swap`. `index` points into the pool."""

    pool: RowPool
    rows: slice
    index: Ints
    groups: Groups

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.groups), self.rows.stop - self.rows.start, self.index.shape[2]

    def only(self, groups: Any = slice(None), rows: slice | None = None) -> SwapJob:
        """Some of the groups, and some of the rows, counted from the job's first."""
        index = self.index if len(self.index) == 1 else self.index[groups]
        chosen = (
            self.groups[groups] if isinstance(groups, slice) else [self.groups[g] for g in groups]
        )
        if rows is None:
            return SwapJob(self.pool, self.rows, index, chosen)
        span = range(self.rows.start, self.rows.stop)[rows]
        index = index if index.shape[1] == 1 else index[:, rows]
        return SwapJob(self.pool, slice(span.start, span.stop), index, chosen)

    def donors(self, g: int) -> Ints:
        """(rows or 1, donors) for one group."""
        return self.index[min(g, len(self.index) - 1)]


def in_parts(
    table: Table, donors: Table, index: Ints, groups: Groups, room: int
) -> Iterator[tuple[int, SwapJob]]:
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
        pool = RowPool(table.take(own), donors.take(others) if len(others) else None)
        yield rows.start, SwapJob(pool, slice(0, len(own)), places, groups)


class Runner(ABC):
    """Runs one head."""

    width: int  # its number of sums
    members: tuple[Runner, ...] = ()
    has_totals = False  # in closed form
    has_shap = False  # exact, given a background

    def sums(self, pool: RowPool) -> Floats:
        """(sums, rows), which are not to be changed."""
        if self not in pool.sums:
            pool.sums[self] = self._sums(pool)
        return pool.sums[self]

    @abstractmethod
    def _sums(self, pool: RowPool) -> Floats: ...

    @abstractmethod
    def swapped(self, job: SwapJob) -> Floats:
        """(sums, groups, rows, donors). Those that a swap cannot affect are exactly the row's."""

    def totals(self, request: TotalsRequest) -> Floats:
        raise NotImplementedError

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        raise NotImplementedError

    def all(self) -> Iterator[Runner]:
        yield self
        for member in self.members:
            yield from member.all()


class FedRunner(Runner):
    """A head that reads a feed. It can always be evaluated anew, and may know a shorter way."""

    def __init__(self, head: Any, n_threads: int) -> None:
        self.head, self.width, self.n_threads = head, head.width, n_threads
        self.feed: Feed = head.feed

    @abstractmethod
    def evaluate(self, rows: Any) -> Floats:
        """(sums, rows) for some of the feed's rows, which it may overwrite."""

    def _sums(self, pool: RowPool) -> Floats:
        rows, runs = pool.native(self.feed), spans(pool.n_rows, call_rows(breadth(self.feed)))
        return np.hstack([self.evaluate(take(rows, np.arange(r.start, r.stop))) for r in runs])

    def swapped(self, job: SwapJob) -> Floats:
        job = replace(job, groups=[self.feed.reads(group) for group in job.groups])
        inputs = [self.feed.inputs(group) for group in job.groups]
        whole = {g: each for g, each in enumerate(inputs) if each is not None and len(each)}
        if len(whole) == len(inputs):
            return self.moved(job, list(whole.values()))
        split = [g for g, each in enumerate(inputs) if each is None]
        if len(split) == len(inputs):
            return self.asked(job)
        out = self.unchanged(job)
        if whole:
            out[:, list(whole)] = self.moved(job.only(list(whole)), list(whole.values()))
        if split:
            out[:, split] = self.asked(job.only(split))
        return out

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
        """As `swapped`, where each group moves these inputs whole, so no step is called again."""
        return self.asked(job)

    def asked(self, job: SwapJob) -> Floats:
        """As `swapped`, by evaluating every row that differs."""
        return self.where_changed(
            job,
            lambda swaps: self.evaluate(job.pool.altered(self.feed, swaps)),
            call_rows(breadth(self.feed)),
        )

    def where_changed(self, job: SwapJob, ask: Callable[[Any], Floats], size: int) -> Floats:
        base = self.sums(job.pool)[:, job.rows]
        given = job.pool.codes, base, job.index, job.groups, size, job.rows.start
        out = np.empty((len(base), *job.shape))
        for block in ask_where_changed(ask, *given):
            out[:, block.groups, block.rows] = block.values
        return out

    def unchanged(self, job: SwapJob) -> Floats:
        n_groups, n_rows, n_donors = job.shape
        base = self.sums(job.pool)[:, None, job.rows].repeat(n_donors, axis=2)
        return base.repeat(n_groups, axis=1).reshape(-1, n_groups, n_rows, n_donors)


def feeds(feed: Feed | None) -> Iterator[Feed]:
    """A feed and those before it."""
    while feed is not None:
        yield feed
        feed = feed.before


def breadth(last: Feed) -> int:
    """About the most cells that a row has on its way to this feed."""
    return max(
        min(len(f.source), DENSE_WIDTH) if f.is_sparse else len(f.source) for f in feeds(last)
    )


class CalledRunner(FedRunner):
    """Calls the head's own code, from one thread as the predict engine does."""

    head: Called

    def evaluate(self, rows: Any) -> Floats:
        return self.head.ask(rows)


class JoinedRunner(Runner):
    """Several heads side by side."""

    def __init__(self, members: Sequence[Runner]) -> None:
        self.members, self.width = tuple(members), sum(member.width for member in members)
        self.has_totals = all(member.has_totals for member in members)
        self.has_shap = all(member.has_shap for member in members)

    def _sums(self, pool: RowPool) -> Floats:
        return np.concatenate([member.sums(pool) for member in self.members])

    def swapped(self, job: SwapJob) -> Floats:
        return np.concatenate([member.swapped(job) for member in self.members])

    def totals(self, request: TotalsRequest) -> Floats:
        return np.concatenate([member.totals(request) for member in self.members])

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return _JoinedShap([m.shap(request, n_features) for m in self.members], request.pairs)


class LinkedRunner(Runner):
    """A head through a link. Totals and SHAP values pass through one that is affine."""

    def __init__(self, head: Linked, inner: Runner) -> None:
        self.members, self.inner, self.width = (inner,), inner, head.width
        self.link: Any = head.link
        is_linear = isinstance(head.link, Affine)
        self.has_totals = is_linear and inner.has_totals
        self.has_shap = is_linear and inner.has_shap

    def _sums(self, pool: RowPool) -> Floats:
        return self.link(self.inner.sums(pool))

    def swapped(self, job: SwapJob) -> Floats:
        return self.linked(self.inner.swapped(job), job.pool, job.rows)

    def linked(self, values: Floats, pool: RowPool, rows: slice) -> Floats:
        """The link of swapped sums. Unchanged ones keep the row's own value, despite rounding."""
        linked = np.ascontiguousarray(self.link(values))
        if len(values) > 1:
            flat, n_donors = (*values.shape[:2], -1), values.shape[3]
            own = self.inner.sums(pool)[:, None, rows].repeat(n_donors, axis=2)
            base = self.sums(pool)[:, None, rows].repeat(n_donors, axis=2)
            same = (values.reshape(flat) == own).all(axis=0)
            kept = np.where(same, base, linked.reshape(len(linked), *flat[1:]))
            return kept.reshape(linked.shape)
        return linked

    def totals(self, request: TotalsRequest) -> Floats:
        return self.link.of_totals(self.inner.totals(request), request.weights.sum())

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return mapped_shap(self.inner.shap(request, n_features), self.link)


class _JoinedShap:
    def __init__(self, members: list[Explainer], pairs: bool) -> None:
        self.members, self.pairs = members, pairs
        self.base = np.concatenate([member.base for member in members])

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        cells = len(self.base) * len(table.names) ** (1 + self.pairs)
        for piece in table.runs(max(1, PIECE_CELLS // cells)):
            yield ShapValues.joined([ShapValues.joined(each(piece)) for each in self.members], -1)
