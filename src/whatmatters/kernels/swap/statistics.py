"""CatBoost's symmetric trees over target statistics of several columns.

A row's cells are each made from one column. An input of the trees is a cell, or a statistic that
is looked up by a hash of several cells. A swap redoes only the inputs that it moves, and only
their bits of each leaf's number.
"""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.simd.scalar import choose, keep_until_here, pointer, shifted
from whatmatters.kernels.simd.vectors import (
    LANES,
    add_bits,
    add_pairs,
    each,
    lane,
    load,
    pick,
    picks_quickly,
    store,
    where_above,
)

MARGIN = 64  # that the kernels may read past the last row, pair or leaf
VALUE_BITS = 48
RUN = 512  # rows or pairs whose inputs stay in the cache
STRIDE = RUN + 16 * 3  # between inputs; the odd number of cache lines keeps them apart
MAX_TREES = (1 << 16) - 1  # whose 16-bit parts fit in 32-bit sums

_TREES = 48  # whose leaves stay in the first cache
EMPTY = np.uint64(2**64 - 1)  # the hash in a free slot


class LevelTrees(NamedTuple):
    """A tree's d-th level sets bit d of its leaf's number where the input is above the border."""

    first: Ints  # (trees + 1,)
    input: Ints  # (levels,)
    border: Floats  # (levels,) float32
    first_leaf: Ints  # (trees + 1,); each tree starts on a cache line
    value: Ints  # (outputs, leaves + MARGIN) int64: in fixed point, plus half its range
    parts: Array  # (outputs, 3, leaves + MARGIN) uint16: the same, 16 bits at a time


@kernel
def find_leaves(trees: LevelTrees, inputs: Floats, first: int, n_rows: int, leaves: Array) -> None:
    """The leaves of a run of rows, into (trees, rows + MARGIN) uint16 that are 0 at first."""
    for t in range(len(leaves)):
        leaf = shifted(pointer(leaves), t * leaves.shape[1] + first)
        for level in range(trees.first[t], trees.first[t + 1]):
            x, border = shifted(pointer(inputs), trees.input[level] * STRIDE), trees.border[level]
            bit = 1 << (level - trees.first[t])
            for i in range(0, n_rows, LANES):
                add_bits(leaf, i, where_above(x, i, border, bit))


@kernel
def choose_trees(trees: LevelTrees, reached: Bools, moved: Bools) -> tuple[Ints, Ints]:
    """The trees that read any `reached` input, and their tests of the inputs that are `moved`.

    A tree has its number, its bits that stay, the end of its tests, and its first leaf. A test has
    where its input lies, its level, and its bit.
    """
    chosen = np.zeros((len(trees.first), 4), np.int64)  # the first is where the tests start
    tests, n_chosen, n_tests = np.empty((len(trees.input) + 1, 3), np.int64), 1, 0
    for t in range(len(trees.first) - 1):
        kept, counts = -1, trees.first[t] == trees.first[t + 1]
        for level in range(trees.first[t], trees.first[t + 1]):
            j, bit = trees.input[level], 1 << (level - trees.first[t])
            tests[n_tests, 0], tests[n_tests, 1], tests[n_tests, 2] = j * STRIDE, level, bit
            n_tests, kept, counts = n_tests + moved[j], kept ^ bit * moved[j], counts | reached[j]
        chosen[n_chosen, 0], chosen[n_chosen, 1] = t, kept
        chosen[n_chosen, 2], chosen[n_chosen, 3] = n_tests, trees.first_leaf[t]
        n_chosen += counts
    return chosen[:n_chosen], tests


@kernel
def add_trees(
    trees: LevelTrees,
    chosen: Ints,
    tests: Ints,
    leaves: Array,  # of the rows
    inputs: Floats,  # (inputs, STRIDE) float32, of the pairs
    takers: Ints,  # up to RUN pairs' rows, in order
    sums: Ints,  # (outputs, pairs) int64, added to from `first` on
    first: int,
) -> None:
    # Tiles of pairs, whose takers are near enough for one `pick`.
    starts, n_tiles = np.zeros(len(takers) + 1, np.int64), 0
    for i in range(len(takers)):
        if i - starts[n_tiles] == LANES or takers[i] >= takers[starts[n_tiles]] + MARGIN:
            n_tiles += 1
            starts[n_tiles] = i
    n_tiles += 1
    starts[n_tiles] = len(takers)
    room = np.zeros((n_tiles, 8, 8), np.int64)  # a vector for the takers, new bits and six sums
    shorts, longs = room.view(np.uint16), room.view(np.uint32)
    for s in range(n_tiles):
        for i in range(starts[s], starts[s + 1]):
            shorts[s, 0, i - starts[s]] = takers[i] - takers[starts[s]]
    for k in range(len(sums)):
        total = shifted(pointer(sums[k]), first)
        for some in range(1, len(chosen), _TREES):
            for s in range(n_tiles):
                span = some, min(some + _TREES, len(chosen)), starts[s], starts[s + 1]
                _add_tile(trees, k, chosen, tests, leaves, inputs, takers, span, room[s], total)
        for s in range(n_tiles):
            for i in range(starts[s + 1] - starts[s]):
                whole = -(len(chosen) - 1) << (VALUE_BITS - 1)
                for p in range(3):  # an even lane's sum is that of the pairs less the odd lane's
                    both = np.int64(longs[s, 2 + 2 * p, i >> 1])
                    odd = np.int64(longs[s, 3 + 2 * p, i >> 1])
                    whole += choose(i & 1, odd, (both - (odd << 16)) & 0xFFFFFFFF) << 16 * p
                total[starts[s] + i] += whole
            room[s, 2:] = 0


@inline
def _add_tile(
    trees: LevelTrees,
    k: int,
    chosen: Ints,
    tests: Ints,
    leaves: Array,
    inputs: Floats,
    takers: Ints,
    span: Any,
    room: Ints,
    total: Any,
) -> None:
    """Small trees look their leaves' parts up in registers, and others go one pair at a time."""
    some, last, start, stop = span
    tree, test = pointer(chosen), pointer(tests)
    border, spare = pointer(trees.border), pointer(room)
    x, own, stride = shifted(pointer(inputs), start), pointer(leaves), trees.parts.shape[2]
    parts, done = shifted(pointer(trees.parts), 3 * k * stride), tree[4 * some - 2]
    places, window = load(spare, 0), takers[start]
    low, low_odd, middle = load(spare, 2), load(spare, 3), load(spare, 4)
    middle_odd, high, high_odd = load(spare, 5), load(spare, 6), load(spare, 7)
    for c in range(some, last):
        t, kept, leaf, at = tree[4 * c], tree[4 * c + 1], each(0), tree[4 * c + 3]
        while done < tree[4 * c + 2]:
            where, level, bit = test[3 * done], test[3 * done + 1], test[3 * done + 2]
            leaf = leaf | where_above(x, where, border[level], bit)
            done += 1
        row = t * leaves.shape[1]
        if not picks_quickly() or pointer(trees.first_leaf)[t + 1] - at > 64:
            store(spare, 1, leaf)
            value = shifted(pointer(trees.value), k * trees.value.shape[1] + at)
            for i in range(start, stop):
                old = own[row + pointer(takers)[i]] & kept
                total[i] += value[old | lane(spare, LANES + i - start)]
            continue
        leaf = leaf | pick(own, row + window, places) & each(kept)
        part = pick(parts, at, leaf)
        low, low_odd = add_pairs(low, part, 0), add_pairs(low_odd, part, 16)
        part = pick(parts, stride + at, leaf)
        middle, middle_odd = add_pairs(middle, part, 0), add_pairs(middle_odd, part, 16)
        part = pick(parts, 2 * stride + at, leaf)
        high, high_odd = add_pairs(high, part, 0), add_pairs(high_odd, part, 16)
    for place, vector in enumerate((low, low_odd, middle, middle_odd, high, high_odd)):
        store(spare, 2 + place, vector)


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
    trees: LevelTrees,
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
    trees: LevelTrees,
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
