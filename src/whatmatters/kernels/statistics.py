"""Symmetric trees over statistics of combined columns, as CatBoost grows them.

A row's cells are each made from one column. An input of the trees is a cell, or a statistic that
is looked up by a hash of several cells. A swap redoes only the inputs that it moves, and then only
those bits of each leaf's number.
"""

from typing import NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import pointer, shifted

EMPTY = np.uint64(2**64 - 1)  # the hash in a free slot

_TILE = 512  # rows whose inputs stay in the cache while the trees go by


class Lookups(NamedTuple):
    """Hash tables, end to end. A key is the sum of some cells, each times its factor."""

    n_plain: int  # the first inputs are the first cells, and the others are statistics
    first_part: Ints  # (tables + 1,)
    cell: Ints  # (parts,)
    factor: Array  # (parts,) uint64
    first_slot: Ints  # (tables + 1,); a power of two each, searched from the key's last bits on
    key: Array  # (slots,) uint64
    entry: Ints  # (slots,) int32; a free slot has the entry for unknown keys
    first_statistic: Ints  # (tables + 1,)
    first_value: Ints  # (statistics,)
    value: Floats  # float32, one for each statistic and entry


class Levels(NamedTuple):
    """A tree's d-th level sets bit d of its leaf's number where the input is above the border."""

    first: Ints  # (trees + 1,)
    input: Ints  # (levels,)
    border: Floats  # (levels,) float32
    first_leaf: Ints  # (trees,)
    value: Floats  # (outputs, leaves)


@kernel
def make_inputs(
    model: Lookups,
    cells: Floats,  # (cells, rows and donors)
    moves: Bools,  # (cells,): those that come from the givers
    takers: Ints,
    givers: Ints,
    inputs: Floats,  # out (inputs, pairs) float32; only those that move are written
    moved: Bools,  # out (inputs,)
) -> None:
    n = len(takers)
    keys, entries = np.empty(n, np.uint64), np.empty(n, np.int32)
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
            cell, factor = pointer(cells[model.cell[p]]), model.factor[p]
            row = pointer(givers if moves[model.cell[p]] else takers)
            for i in range(n):
                key[i] += factor * np.uint64(np.int64(cell[row[i]]))
        first, last = model.first_slot[t], model.first_slot[t + 1] - model.first_slot[t] - 1
        known, found = shifted(pointer(model.key), first), shifted(pointer(model.entry), first)
        for i in range(n):
            slot = np.int64(key[i]) & last
            while (known[slot] != key[i]) & (known[slot] != EMPTY):
                slot = (slot + 1) & last
            entry[i] = found[slot]
        for s in statistics:
            value = shifted(pointer(model.value), model.first_value[s])
            out = pointer(inputs[model.n_plain + s])
            for i in range(n):
                out[i] = value[entry[i]]


@kernel
def find_leaves(trees: Levels, inputs: Floats, leaves: Array, sums: Floats) -> None:
    """Each row's leaves, (trees, rows) uint16 and 0 at first; they are added to `sums`."""
    n = leaves.shape[1]
    for t in range(len(leaves)):
        leaf = pointer(leaves[t])
        for level in range(trees.first[t], trees.first[t + 1]):
            x, border = pointer(inputs[trees.input[level]]), trees.border[level]
            bit = np.uint16(1 << (level - trees.first[t]))
            for i in range(n):
                leaf[i] |= bit if x[i] > border else np.uint16(0)
        for k in range(len(sums)):
            value, total = shifted(pointer(trees.value[k]), trees.first_leaf[t]), pointer(sums[k])
            for i in range(n):
                total[i] += value[leaf[i]]


@kernel
def add_changes(
    trees: Levels,
    inputs: Floats,  # (inputs, pairs), as `make_inputs` leaves them
    moved: Bools,
    leaves: Array,  # (trees, rows)
    takers: Ints,  # (pairs,) among those rows
    sums: Floats,  # (outputs, pairs), to which the changes are added
) -> None:
    masks, room = np.zeros(len(leaves), np.int64), np.empty(_TILE, np.uint32)
    for t in range(len(leaves)):
        for level in range(trees.first[t], trees.first[t + 1]):
            masks[t] |= moved[trees.input[level]] << (level - trees.first[t])
    bits = pointer(room)
    for first in range(0, len(takers), _TILE):
        n, taker = min(_TILE, len(takers) - first), shifted(pointer(takers), first)
        for t in range(len(leaves)):
            if not masks[t]:
                continue
            for i in range(n):
                bits[i] = 0
            for level in range(trees.first[t], trees.first[t + 1]):
                bit = np.uint32(1 << (level - trees.first[t]))
                if masks[t] & bit:
                    x = shifted(pointer(inputs), trees.input[level] * inputs.shape[1] + first)
                    border = trees.border[level]
                    for i in range(n):
                        bits[i] |= bit if x[i] > border else np.uint32(0)
            own, kept = shifted(pointer(leaves), t * leaves.shape[1]), ~masks[t]
            for k in range(len(sums)):
                value = shifted(
                    pointer(trees.value), k * trees.value.shape[1] + trees.first_leaf[t]
                )
                total = shifted(pointer(sums), k * sums.shape[1] + first)
                for i in range(n):
                    leaf = np.int64(own[taker[i]])
                    total[i] += value[leaf & kept | np.int64(bits[i])] - value[leaf]
