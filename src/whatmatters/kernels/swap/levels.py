"""Symmetric trees, where a swap moves many inputs: only their bits of each leaf are redone."""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.simd.scalar import choose, pointer, shifted
from whatmatters.kernels.simd.shorts import (
    LANES,
    add_bits,
    add_pairs,
    each,
    lane,
    pick,
    picks_quickly,
    where_above,
)
from whatmatters.kernels.simd.vectors import load, store

MARGIN = 64  # that the kernels may read past the last row, pair or leaf
VALUE_BITS = 48
RUN = 512  # rows or pairs whose inputs stay in the cache
STRIDE = RUN + 16 * 3  # between inputs; the odd number of cache lines keeps them apart
MAX_TREES = (1 << 16) - 1  # whose 16-bit parts fit in 32-bit sums

_TREES = 48  # whose leaves stay in the first cache


class Levels(NamedTuple):
    """A tree's d-th level sets bit d of its leaf's number where the input is above the border."""

    first: Ints  # (trees + 1,)
    input: Ints  # (levels,)
    border: Floats  # (levels,) float32
    first_leaf: Ints  # (trees + 1,); each tree starts on a cache line
    value: Ints  # (outputs, leaves + MARGIN) int64: in fixed point, plus half its range
    parts: Array  # (outputs, 3, leaves + MARGIN) uint16: the same, 16 bits at a time


@kernel
def find_leaves(trees: Levels, inputs: Floats, first: int, n_rows: int, leaves: Array) -> None:
    """The leaves of a run of rows, into (trees, rows + MARGIN) uint16 that are 0 at first."""
    for t in range(len(leaves)):
        leaf = shifted(pointer(leaves), t * leaves.shape[1] + first)
        for level in range(trees.first[t], trees.first[t + 1]):
            x, border = shifted(pointer(inputs), trees.input[level] * STRIDE), trees.border[level]
            bit = 1 << (level - trees.first[t])
            for i in range(0, n_rows, LANES):
                add_bits(leaf, i, where_above(x, i, border, bit))


@kernel
def choose_trees(trees: Levels, reached: Bools, moved: Bools) -> tuple[Ints, Ints]:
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
    trees: Levels,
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
                    both, odd = (
                        np.int64(longs[s, 2 + 2 * p, i >> 1]),
                        np.int64(longs[s, 3 + 2 * p, i >> 1]),
                    )
                    whole += choose(i & 1, odd, (both - (odd << 16)) & 0xFFFFFFFF) << 16 * p
                total[starts[s] + i] += whole
            room[s, 2:] = 0


@inline
def _add_tile(
    trees: Levels,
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
    tree, test, border, spare = (
        pointer(chosen),
        pointer(tests),
        pointer(trees.border),
        pointer(room),
    )
    x, own, stride = shifted(pointer(inputs), start), pointer(leaves), trees.parts.shape[2]
    parts, done = shifted(pointer(trees.parts), 3 * k * stride), tree[4 * some - 2]
    places, window = load(spare, 0), takers[start]
    low, low_odd, middle = load(spare, 2), load(spare, 3), load(spare, 4)
    middle_odd, high, high_odd = load(spare, 5), load(spare, 6), load(spare, 7)
    for c in range(some, last):
        t, kept, leaf, at = tree[4 * c], tree[4 * c + 1], each(0), tree[4 * c + 3]
        while done < tree[4 * c + 2]:
            leaf = leaf | where_above(
                x, test[3 * done], border[test[3 * done + 1]], test[3 * done + 2]
            )
            done += 1
        row = t * leaves.shape[1]
        if not picks_quickly() or pointer(trees.first_leaf)[t + 1] - at > 64:
            store(spare, 1, leaf)
            value = shifted(pointer(trees.value), k * trees.value.shape[1] + at)
            for i in range(start, stop):
                total[i] += value[
                    own[row + pointer(takers)[i]] & kept | lane(spare, LANES + i - start)
                ]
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
