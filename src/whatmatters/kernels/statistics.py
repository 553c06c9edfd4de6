"""Statistics of combined columns, as CatBoost's trees take them.

A row's cells are each made from one column. An input of the trees is a cell, or a statistic that
is looked up by a hash of several cells. A swap redoes only the inputs that it moves.
"""

from typing import NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.lifetime import keep_until_here
from whatmatters.kernels.simd.scalar import pointer, shifted
from whatmatters.kernels.swap.levels import (
    RUN,
    STRIDE,
    Levels,
    add_trees,
    choose_trees,
    find_leaves,
)

EMPTY = np.uint64(2**64 - 1)  # the hash in a free slot


class Lookups(NamedTuple):
    """Hash tables, end to end. A key is the sum of some cells, each times its factor."""

    n_plain: int  # the first inputs are the first cells, and the others are statistics
    first_part: Ints  # (tables + 1,)
    cell: Ints  # (parts,)
    factor: Array  # (parts,) uint64
    first_slot: Ints  # (tables + 1,); a power of two each, searched from the key's upper half on
    key: Array  # (slots,) uint64
    entry: Ints  # (slots,) int32; a free slot has the entry for unknown keys
    first_statistic: Ints  # (tables + 1,)
    first_value: Ints  # (statistics,)
    value: Floats  # float32, one for each statistic and entry


@kernel
def fill_tables(model: Lookups, first_key: Ints, keys: Array, entries: Ints) -> None:
    """Put each table's keys and their entries into its slots, which are all free at first."""
    for t in range(len(first_key) - 1):
        first, last = model.first_slot[t], model.first_slot[t + 1] - model.first_slot[t] - 1
        for k in range(first_key[t], first_key[t + 1]):
            slot = np.int64(keys[k]) >> 32 & last
            while model.key[first + slot] != EMPTY:
                slot = (slot + 1) & last
            model.key[first + slot], model.entry[first + slot] = keys[k], entries[k]


@kernel
def make_inputs(
    model: Lookups,
    cells: Floats,  # (cells, rows and donors)
    moves: Bools,  # (cells,): those that come from the givers
    takers: Ints,
    givers: Ints,
    inputs: Floats,  # out (inputs, pairs or more) float32; only those that move are written
    moved: Bools,  # out (inputs,)
    gathered: Array,  # scratch (cells, pairs or more) uint64
) -> None:
    n = len(takers)
    keys, entries = np.empty(n, np.uint64), np.empty(n, np.int32)
    is_gathered = np.zeros(len(cells), np.bool_)
    key, entry, giver = pointer(keys), pointer(entries), pointer(givers)
    for j in range(model.n_plain):
        moved[j] = moves[j]
        if moves[j]:
            cell, out = pointer(cells[j]), pointer(inputs[j])
            for i in range(n):
                out[i] = cell[giver[i]]
    for t in range(len(model.first_part) - 1):
        parts = range(model.first_part[t], model.first_part[t + 1])
        statistics, is_moved = range(model.first_statistic[t], model.first_statistic[t + 1]), False
        for p in parts:
            is_moved |= moves[model.cell[p]]
        for s in statistics:
            moved[model.n_plain + s] = is_moved
        if not is_moved:
            continue
        for i in range(n):
            key[i] = 0
        for p in parts:
            j, factor = model.cell[p], model.factor[p]
            part = pointer(gathered[j])
            if not is_gathered[j]:
                cell, row = pointer(cells[j]), pointer(givers if moves[j] else takers)
                for i in range(n):
                    part[i] = np.int64(cell[row[i]])
                is_gathered[j] = True
            for i in range(n):
                key[i] += factor * part[i]
        first, last = model.first_slot[t], model.first_slot[t + 1] - model.first_slot[t] - 1
        known, found = shifted(pointer(model.key), first), shifted(pointer(model.entry), first)
        for i in range(n):
            slot = np.int64(key[i]) >> 32 & last
            while (known[slot] != key[i]) & (known[slot] != EMPTY):
                slot = (slot + 1) & last
            entry[i] = found[slot]
        for s in statistics:
            value = shifted(pointer(model.value), model.first_value[s])
            out = pointer(inputs[model.n_plain + s])
            for i in range(n):
                out[i] = value[entry[i]]
    keep_until_here(keys, entries)


@kernel
def place_rows(
    model: Lookups,
    trees: Levels,
    cells: Floats,
    rows: Ints,
    inputs: Floats,
    leaves: Array,
    sums: Ints,
) -> None:
    """Fill in some rows' `leaves`, and add those to `sums`. `inputs` is scratch."""
    every, moved = np.ones(len(cells), np.bool_), np.ones(len(inputs), np.bool_)
    gathered, own = np.empty((len(cells), STRIDE), np.uint64), np.arange(len(rows))
    chosen, tests = choose_trees(trees, moved, ~moved)
    for first in range(0, len(rows), RUN):
        run = rows[first : first + RUN]
        make_inputs(model, cells, every, run, run, inputs, moved, gathered)
        find_leaves(trees, inputs, first, len(run), leaves)
        add_trees(trees, chosen, tests, leaves, inputs, own[first : first + RUN], sums, first)


@kernel
def swap_cells(
    model: Lookups,
    trees: Levels,
    cells: Floats,
    moves: Bools,
    takers: Ints,  # in order, among the placed rows
    givers: Ints,
    first_row: int,  # of those that were placed
    inputs: Floats,  # scratch (inputs, STRIDE)
    leaves: Array,
    changes: Ints,  # (outputs, pairs), 0 at first
) -> None:
    """How each pair's sums differ from its taker's."""
    moved, gathered = np.empty(len(inputs), np.bool_), np.empty((len(cells), STRIDE), np.uint64)
    make_inputs(model, cells, moves, takers[:0], givers[:0], inputs, moved, gathered)
    own, rows = takers - first_row, np.arange(takers[0] - first_row, takers[-1] + 1 - first_row)
    before = np.zeros((len(changes), len(rows)), np.int64)
    chosen, tests = choose_trees(trees, moved, np.zeros_like(moved))
    for first in range(0, len(rows), RUN):
        add_trees(trees, chosen, tests, leaves, inputs, rows[first : first + RUN], before, first)
    chosen, tests = choose_trees(trees, moved, moved)
    for first in range(0, len(takers), RUN):
        run = slice(first, first + RUN)
        make_inputs(model, cells, moves, takers[run], givers[run], inputs, moved, gathered)
        add_trees(trees, chosen, tests, leaves, inputs, own[run], changes, first)
    for k in range(len(changes)):
        for i in range(len(own)):
            changes[k, i] -= before[k, own[i] - own[0]]
