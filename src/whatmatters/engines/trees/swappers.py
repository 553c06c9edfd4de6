"""Running the kernels that swap columns, one block of rows at a time."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.engines.base import Groups
from whatmatters.engines.trees.packing import (
    KeyedRows,
    PackedForest,
    Spots,
    Symmetric,
    by_splits,
    sets,
)
from whatmatters.kernels import sweep
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.simd.registers import STRIP
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.swap import crossing, landings, symmetric, trace, walk

BLOCK_VALUES = 1 << 18  # handed on at once: few calls, and links and losses stay in the cache
_CALL_TREES = 200  # the walk returns this often, for Ctrl-C

Sweeps = list[tuple[sweep.SweepPlan, landings.Routes]]
_CHUNK_NODES = 1 << 16  # of one program, whose sets should stay near the processor
_MAX_KEYS = 1 << 22  # outputs x groups x spots
_JOINT_SPOTS = 256  # of several inputs, along which a rule breaks into ever more runs

Tracing = tuple[Spots, list[trace.Program]]


def lanes_for(n_donors: int) -> tuple[int, int]:
    """How many passes the kernels take over the donors, and how many donors each holds."""
    return -(-n_donors // 32), 8 if n_donors <= 8 else 16 if n_donors <= 16 else 32


def _landings(forest: PackedForest, sweeps: Sweeps) -> landings.Landings:
    n_splits = max((len(plan.splits) for plan, _ in sweeps), default=0)
    room = ROWS * (forest.largest // 2 + 2)
    lists = (aligned(room, dtype, clear=False) for dtype in (np.int16, np.int16, np.int64))
    return landings.Landings(
        sets(3 * n_splits), sets(3 * forest.largest + 1), aligned(ROWS, np.int16), *lists
    )


class Swapper(ABC):
    """Sums of the trees with each group swapped, `height` rows at a time. Threads may share one."""

    def __init__(
        self,
        forest: PackedForest,
        rows: KeyedRows,
        donors: KeyedRows,
        index: Ints,
        group_of: Ints,
        numbers: Ints,
        height: int,
        prepared: Any = None,
    ) -> None:
        self.forest, self.rows, self.donors, self.height = forest, rows, donors, height
        self.group_of, self.numbers, self.n_groups = group_of, numbers, int(numbers.max()) + 1
        self.index = index if len(index) == 1 or numbers.all() else index[numbers > 0]
        self._local = threading.local()
        self._set_up(prepared)

    def block(self, first: int) -> tuple[Floats, Iterator[tuple[slice, Floats]]]:
        """The own sums of the rows from `first`, and the swapped sums a few groups at a time."""
        if not hasattr(self._local, "room"):
            self._local.room = self._make_room()
        room, n_rows = self._local.room, min(self.height, self.rows.size - first)
        own = np.zeros((len(self.forest.base), self.height), np.int64)
        self._add(first, n_rows, own, *room)
        return self.forest.sums(own[:, :n_rows]), self._parts(first, n_rows, own, room)

    def _parts(
        self, first: int, n_rows: int, own: Ints, room: Any
    ) -> Iterator[tuple[slice, Floats]]:
        n_donors = self.index.shape[2]
        size = len(own) * n_rows * n_donors
        step = max(1, BLOCK_VALUES // size)
        for g in range(0, len(self.numbers), step):
            numbers = self.numbers[g : g + step]
            out = np.empty(len(numbers) * size + 8)[:-8].reshape(len(own), -1, n_rows, n_donors)
            self._collect(first, own, numbers, out, *room)
            yield slice(g, g + len(numbers)), out

    @abstractmethod
    def _set_up(self, prepared: Any) -> None: ...

    @abstractmethod
    def _make_room(self) -> tuple[Any, ...]:
        """One thread's arrays. The first holds the changes, which `_collect` leaves cleared."""

    @abstractmethod
    def _add(self, first: int, n_rows: int, own: Ints, change: Ints, *scratch: Any) -> None: ...

    @abstractmethod
    def _collect(self, first: int, own: Ints, numbers: Ints, out: Floats, *room: Any) -> None: ...


class _ByLanes(Swapper):
    """Each row has its own donors, which go through the trees in passes of up to 32."""

    def _set_up(self, prepared: Any) -> None:
        self.passes, self.lanes = lanes_for(self.index.shape[2])
        swapped = self.group_of > 0
        self.slot = (np.cumsum(swapped) * swapped * self.height * self.lanes).astype(np.int32)
        self.n_slots = int(swapped.sum()) + 1

    def _make_room(self) -> tuple[Any, ...]:
        cells = self.height, self.lanes
        change = aligned((self.passes, len(self.forest.base), self.n_groups, *cells), np.int64)
        return change, aligned((self.n_slots, *cells), np.int32), *self._make_scratch()

    def _add(self, first: int, n_rows: int, own: Ints, change: Ints, *scratch: Any) -> None:
        index = self.index[:, first : first + n_rows] if self.index.shape[1] > 1 else self.index
        chosen = np.empty((len(index), n_rows, self.lanes), np.int64)
        for p in range(self.passes):
            swap = walk.Swap(
                self.rows.keys, first, n_rows, self.group_of, self.slot, scratch[0], own, change[p]
            )
            chosen[:] = index.take(np.arange(32 * p, 32 * p + self.lanes), axis=2, mode="clip")
            walk.fetch_donors(swap, self.donors.keys, chosen)
            own[:] = 0
            self._add_pass(swap, *scratch[1:])

    def _collect(self, first: int, own: Ints, numbers: Ints, out: Floats, *room: Any) -> None:
        walk.collect(own, room[0], numbers, self.forest.scaling, self.forest.base, out)

    @abstractmethod
    def _make_scratch(self) -> tuple[Any, Any]: ...

    @abstractmethod
    def _add_pass(self, swap: walk.Swap, first: Any, second: Any, /) -> None: ...


class Walker(_ByLanes):
    """For any trees."""

    def _make_scratch(self) -> tuple[Ints, Ints]:
        lists = aligned(
            (5, 3, self.n_groups * self.height * self.lanes + 16), np.int32, clear=False
        )
        return lists, np.zeros((self.n_groups + 1, self.height), np.int32)

    def _add_pass(self, swap: walk.Swap, lists: Ints, state: Ints) -> None:
        trees, n_trees = self.forest.trees, len(self.forest.trees.start) - 1
        given = swap, lists, state, self._judges(swap.first), len(trees.levels) > 0 or None
        for first in range(0, n_trees, _CALL_TREES):
            walk.walk(trees, first, min(first + _CALL_TREES, n_trees), *given)

    def _judges(self, first: int) -> Bools:
        return np.empty((0, 0), bool)


class OutOfBagWalker(Walker):
    """Each row gets the mean of its own trees, which are prepared as flags, (rows, trees)."""

    def _set_up(self, prepared: Bools) -> None:
        super()._set_up(prepared)
        self.judges = prepared

    def _judges(self, first: int) -> Bools:
        return plain(self.judges[first : first + self.height].T, bool)

    def block(self, first: int) -> tuple[Floats, Iterator[tuple[slice, Floats]]]:
        own, parts = super().block(first)
        count = self.judges[first : first + self.height].sum(axis=1)
        return own / count, ((some, np.divide(sums, count[:, None], sums)) for some, sums in parts)


class Sweeper(_ByLanes):
    """For small trees."""

    def _set_up(self, prepared: Sweeps) -> None:
        super()._set_up(prepared)
        self.sweeps, self.rules, cells = prepared, [], self.height * self.lanes
        for plan, routes in self.sweeps:
            rules = np.empty((len(routes.group), 8), np.int32), np.zeros(len(plan.bounds), np.uint8)
            landings.make_rules(self.forest.trees, plan, self.group_of, self.slot, cells, *rules)
            self.rules.append(rules)

    def _make_scratch(self) -> tuple[Ints, landings.Landings]:
        return aligned((self.n_slots, 2, ROWS), np.int32), _landings(self.forest, self.sweeps)

    def _add_pass(self, swap: walk.Swap, extremes: Ints, found: landings.Landings) -> None:
        for (plan, routes), rules in zip(self.sweeps, self.rules, strict=True):
            landings.split_block(self.forest.trees, plan, swap, extremes, found.by_split)
            landings.sweep_swap(self.forest.trees, plan, routes, *rules, swap, found)


class NextSweeper(Sweeper):
    """For small trees, where each row's donors are the rows that follow it."""

    def _set_up(self, prepared: Sweeps) -> None:
        _ByLanes._set_up(self, prepared)
        keys, size = self.forest.new_keys(self.rows.size), self.rows.size
        keys[:] = self.rows.keys
        keys[:, size : size + 32] = keys[:, np.arange(32) % size]
        self.sweeps, self.rows = prepared, KeyedRows(keys, size)

    def _add_pass(self, swap: walk.Swap, extremes: Ints, found: landings.Landings) -> None:
        for plan, routes in self.sweeps:
            landings.split_block(self.forest.trees, plan, swap, extremes, found.by_split)
            landings.sweep_next(self.forest.trees, plan, routes, swap, found)


class Jumper(_ByLanes):
    """For symmetric trees."""

    def _set_up(self, prepared: Symmetric) -> None:
        super()._set_up(prepared)
        self.symmetric, same = prepared, self.donors.keys is self.rows.keys
        self.rows = KeyedRows(prepared.ranks(self.rows.keys, self.rows.size), self.rows.size)
        size = self.donors.size
        self.donors = self.rows if same else KeyedRows(prepared.ranks(self.donors.keys, size), size)

    def _make_scratch(self) -> tuple[Array, Ints]:
        leaves = np.empty((len(self.symmetric.levels.first_leaf), self.height), np.uint16)
        return leaves, aligned((self.symmetric.n_ranks, self.height + 8), np.int64)

    def _add_pass(self, swap: walk.Swap, leaves: Array, curves: Ints) -> None:
        jumps = np.empty(self.forest.largest, np.int64)
        symmetric.add_jumps(self.symmetric.levels, swap, leaves, curves, jumps)


class PointSweeper(Swapper):
    """For small trees, where all the rows have the same donors: one pass, however many."""

    def _set_up(self, prepared: Sweeps) -> None:
        self.sweeps = prepared
        self.spots = Spots(self.donors.keys.take(self.index[0, 0], axis=1), self.group_of)
        self.runs = [self.spots.runs(self.forest, plan) for plan, _ in self.sweeps]
        self.width = -(-self.spots.width // 8) * 8

    def _make_room(self) -> tuple[Any, ...]:
        steps = aligned((len(self.forest.base), self.n_groups, self.height, self.width), np.int64)
        return (
            steps,
            _landings(self.forest, self.sweeps),
            np.empty((self.forest.largest, 2), np.int64),
        )

    def _add(self, first: int, n_rows: int, own: Ints, change: Ints, *scratch: Any) -> None:
        trees, found = self.forest.trees, scratch[0]
        for (plan, routes), runs in zip(self.sweeps, self.runs, strict=True):
            sweep.split_all(trees, plan, self.group_of, self.rows.keys, first, found.by_split)
            landings.sweep_points(trees, plan, routes, runs, n_rows, own, change, *scratch)

    def _collect(self, first: int, own: Ints, numbers: Ints, out: Floats, *room: Any) -> None:
        forest, spots, line = self.forest, self.spots.of_point, np.empty(self.width)
        landings.collect_points(
            own, room[0], numbers, spots, forest.scaling, forest.base, out, line
        )


def prepare(
    forest: PackedForest, rows: KeyedRows, donors: KeyedRows, group_of: Ints, budget: float
) -> Tracing | None:
    """None if that takes more than `budget` events for each node."""
    plans = [forest.plan(*trees, group_of) for trees in forest.chunks(_CHUNK_NODES)]
    points = rows.cells if donors.keys is rows.keys else np.hstack([rows.cells, donors.cells])
    splits = np.concatenate([plan.splits for plan in plans])
    spots = Spots(points, group_of, by_splits(forest, splits))
    joint = spots.sizes[np.bincount(group_of) > 1].max(initial=0)
    if joint > _JOINT_SPOTS or len(forest.base) * len(spots.sizes) * spots.width > _MAX_KEYS:
        return None
    programs = []
    for plan in plans:
        n_nodes = len(plan.steps) + len(plan.leaves)
        # To leave the sums at a spot costs about as much as four events.
        room = int(budget * n_nodes) - 4 * len(forest.base) * int(spots.sizes.sum())
        if room <= 0 or (program := _program(forest, plan, spots, room)) is None:
            return None
        programs.append(program)
    return spots, programs


def _program(
    forest: PackedForest, plan: sweep.SweepPlan, spots: Spots, room: int
) -> trace.Program | None:
    n_nodes, n_groups = len(plan.steps) + len(plan.leaves), len(spots.sizes)
    most = 2 * len(plan.rules) + n_nodes + 1  # a split has no more groups above it than a leaf
    narrowings, events = np.empty((most, 4), np.int32), np.empty((room, 4), np.int32)
    program = trace.Program(
        plan.splits,
        np.empty((0, 3), np.int32),
        np.zeros(n_groups + 1, np.int32),
        np.empty((0, 3), np.int32),
        np.zeros(len(forest.base) * n_groups * spots.width + 1, np.int32),
        np.zeros(len(forest.base), np.int64),
        1 + len(plan.splits) + n_nodes,
        spots.width,
        forest.low_bits,
    )
    scratch = np.empty((forest.largest, 4), np.int64), np.empty((most, 3), np.int32)
    given = forest.trees, plan, spots.group_of, spots.sizes, spots.runs(forest, plan)
    n_narrowings, n_events = trace.list_steps(
        *given, program, narrowings, events, (*scratch, np.empty(n_groups, np.int64))
    )
    if n_events < 0:
        return None
    return program._replace(
        narrowings=_sorted(narrowings[:n_narrowings], program.first_narrowing),
        events=_sorted(events[:n_events], program.first_event),
    )


def _sorted(listed: Ints, first: Ints) -> Ints:
    trace.sort_steps(listed, first, out := np.empty((len(listed), 3), np.int32))
    return out


class Tracer(Swapper):
    """For small trees, with AVX-512. A group is traced only when collected, to save room."""

    def _set_up(self, prepared: Tracing) -> None:
        self.spots, self.programs = prepared
        same = self.donors.keys is self.rows.keys
        self.index, self.first_donor = plain(self.index, np.intp), 0 if same else self.rows.size

    def _make_room(self) -> tuple[Any, ...]:
        size = len(self.forest.base) * self.height * self.index.shape[2]
        change = aligned(min(size * len(self.numbers), max(size, BLOCK_VALUES)), np.int64)
        by_set = [sets(p.shared + int(np.diff(p.first_narrowing).max())) for p in self.programs]
        return change, by_set, aligned((self.spots.width, 2, STRIP), np.int32, clear=False)

    def _add(self, first: int, n_rows: int, own: Ints, change: Ints, *scratch: Any) -> None:
        trees, keys = self.forest.trees, self.rows.keys
        for program, by_set in zip(self.programs, scratch[0], strict=True):
            trace.add_own(trees, program, keys, first, n_rows, by_set, scratch[1], own)

    def _collect(self, first: int, own: Ints, numbers: Ints, out: Floats, *room: Any) -> None:
        spots, firsts, (change, sets_of, curves) = self.spots, (first, self.first_donor), room
        change = change[: out.size].reshape(out.shape)
        for program, by_set in zip(self.programs, sets_of, strict=True):
            given = numbers, spots.sizes, spots.of_point, firsts, self.index
            trace.add_changes(program, *given, by_set, curves, change)
        trace.settle(own, change, self.forest.scaling, self.forest.base, out)


class Crosser:
    """Swaps groups that overlap, where all the rows have the same donors. Threads may share one."""

    def __init__(
        self, forest: PackedForest, rows: KeyedRows, donors: KeyedRows, chosen: Ints
    ) -> None:
        self.forest, self.rows, self.n_donors = forest, rows, len(chosen)
        self.ungrouped = np.zeros(len(forest.used), np.int32)
        self.plan = forest.plan(0, len(forest.trees.start) - 1, self.ungrouped)
        self.hands = []  # a few donors at a time: where they are, and which go left at each split
        for first in range(0, len(chosen), crossing.DONORS):
            hand = chosen[first : first + crossing.DONORS]
            keys = forest.new_keys(len(hand))
            keys[:, : len(hand)] = donors.keys[:, hand]
            left = self._split(keys, 0)[sweep.LEFT :: 3, 0].copy()
            self.hands.append((slice(first, first + len(hand)), left))

    def _split(self, keys: Ints, first: int) -> Ints:
        by_split = sets(3 * len(self.plan.splits))
        sweep.split_all(self.forest.trees, self.plan, self.ungrouped, keys, first, by_split)
        return by_split

    def sums(self, rows: slice, groups: Groups) -> Floats:
        """(outputs, groups, rows, donors), for up to `ROWS` rows."""
        forest, n_rows = self.forest, rows.stop - rows.start
        trees = forest.trees, self.plan, forest.largest, self._split(self.rows.keys, rows.start)
        out = np.empty((len(forest.base), len(groups), n_rows, self.n_donors))
        for g, group in enumerate(groups):
            swapped = np.zeros(len(self.ungrouped), bool)
            if len(group):
                swapped[1:] = np.isin(forest.source, group)
            for hand, left in self.hands:
                fixed = aligned((len(forest.base), hand.stop - hand.start, ROWS), np.int64)
                crossing.cross(*trees, left, swapped, n_rows, fixed.shape[1], fixed.view(float))
                out[:, g, :, hand] = forest.sums(fixed[..., :n_rows]).swapaxes(1, 2)
        return out
