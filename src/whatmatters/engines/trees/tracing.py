"""Swapping columns by tracing each row's curves, for small trees on processors with masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.trees.packing import Forest, KeyedRows, sets
from whatmatters.engines.trees.spots import Spots, by_splits
from whatmatters.engines.trees.swappers import BLOCK_VALUES, Swapper
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.simd.registers import STRIP
from whatmatters.kernels.swap import sweep, trace

_CHUNK_NODES = 1 << 16  # of one program, whose sets should stay near the processor
_MAX_KEYS = 1 << 22  # outputs x groups x spots
_JOINT_SPOTS = 256  # of several inputs, along which a rule breaks into ever more runs

Tracing = tuple[Spots, list[trace.Program]]


def prepare(
    forest: Forest, rows: KeyedRows, donors: KeyedRows, group_of: Ints, budget: float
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
    forest: Forest, plan: sweep.SweepPlan, spots: Spots, room: int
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
    """A group's work is done only when its sums are collected, so it needs little room."""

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
