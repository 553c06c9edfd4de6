"""Interventional SHAP values against many background rows.

At a leaf, a row's pattern is the set of players on the path whose conditions it fails. A mix of
a row and a background row lands there only if their patterns are disjoint, and then just when
the background row's k failures are known and the row's own m are not. The Shapley values of that
game depend on k and m alone. So each leaf matches distinct patterns, not rows, and each row looks
its pattern up.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import beta

from whatmatters.arrays import Floats
from whatmatters.kernels.jit import aligned, inline, kernel
from whatmatters.kernels.shap.plan import (
    ShapSums,
    ShapTrees,
    TiledRows,
    first_lanes,
    goes_left,
    place,
)
from whatmatters.kernels.simd.lanes import LINE, TILE, add_line, clear_line, disjoint, include
from whatmatters.kernels.simd.scalar import count_bits, lowest_bit, pointer, short_loop
from whatmatters.kernels.simd.vectors import add8

_MAX_BARS = 32  # with more, sifting the rows costs more than it saves
_MIXER = 0x5851F42D4C957F2D


class _Patterns(NamedTuple):
    """The rows, or the background, on their way through a tree. Arrays come as pointers."""

    n_rows: int
    size: int  # n_rows, rounded up to whole tiles
    lefts: Any  # (depth, tiles) the rows that go left at each split of the path
    patterns: Any  # (depth + 1, words, size) at each node of the path
    keys: Any  # (words, size) the distinct patterns at the leaf in hand
    tally: Any  # (size,) how many rows have each
    found: Any  # (size, 2) rows, each with the place of its pattern among the keys
    index: Any  # a hash table of those places
    shift: int  # from a 64-bit hash to that table


def cells_per_row(n_slots: int, pairs: bool) -> int:
    """A line-aligned run of values by slot, then, for pairs, one such run for each slot."""
    return -(-n_slots // LINE) * LINE * (n_slots + 1 if pairs else 1)


def add_background(
    plan: ShapTrees, rows: TiledRows, sums: ShapSums, *, background: TiledRows
) -> None:
    """Add the values of the plan's trees, summed over the background rows, to `sums`."""
    depth, n_slots = int(plan.depth.max()), max(1, int(plan.n_slots.max()))
    # A tuple's length is known when compiling, so the usual single word costs no loop.
    words = (0,) * (1 << ((n_slots - 1) // 64).bit_length())
    size = rows.n_rows * cells_per_row(n_slots, sums.pairs)
    sides = (_room(given, depth, len(words)) for given in (rows, background))
    room = aligned(size), aligned(size), np.empty((3, max(depth, _MAX_BARS) + 1), np.int64)
    _walk(plan, rows, background, sums, *sides, words, _weights(n_slots), room, sums.pairs or None)


def _room(rows: TiledRows, depth: int, n_words: int) -> _Patterns:
    size = len(rows.tiles) * TILE
    bits = (4 * size).bit_length()
    sizes = depth * len(rows.tiles), (depth + 1) * n_words * size, n_words * size, size, 2 * size
    lefts, patterns, keys, tally, found = (aligned(count, np.int64) for count in sizes)
    index = np.zeros(1 << bits, np.int64)
    return _Patterns(rows.n_rows, size, lefts, patterns, keys, tally, found, index, 64 - bits)


@functools.lru_cache(32)
def _weights(n_slots: int) -> Floats:
    """At [a + 2, b + 2], the integral of t ** a * (1 - t) ** b; 0 where either is negative."""
    counts = np.arange(1, n_slots + 2)
    return np.pad(beta(counts[:, None], counts), (2, 0))


@inline
def _open(s: _Patterns) -> _Patterns:
    lefts, patterns, keys = pointer(s.lefts), pointer(s.patterns), pointer(s.keys)
    tally, found, index = pointer(s.tally), pointer(s.found), pointer(s.index)
    return _Patterns(s.n_rows, s.size, lefts, patterns, keys, tally, found, index, s.shift)


@inline
def _route(s: _Patterns, rows: TiledRows, split: Any, levels: Any) -> None:
    for tile in range(len(rows.tiles)):
        left = goes_left(split, levels, rows.tiles, tile)
        s.lefts[(split.edge >> 1) * len(rows.tiles) + tile] = left


@inline
def _follow(s: _Patterns, edge: int, slot: int, words: Any) -> None:
    """Make the patterns below an edge."""
    depth, n_tiles = edge >> 1, s.size // TILE
    for word in range(len(words)):
        at, member = (depth * len(words) + word) * s.size, int(slot >> 6 == word) << (slot & 63)
        for tile in range(n_tiles):
            short_loop()
            failing = s.lefts[(depth - 1) * n_tiles + tile] ^ ((edge & 1) - 1)
            here = at + tile * TILE
            include(s.patterns, here, here - len(words) * s.size, failing, member)


@inline
def _common(s: _Patterns, depth: int, words: Any) -> int:
    """Those of the first 64 players that every row fails."""
    common = -1
    for row in range(s.n_rows):
        common &= s.patterns[depth * len(words) * s.size + row]
        if not common:
            break
    return common


@inline
def _any_avoids(s: _Patterns, depth: int, words: Any, players: int) -> bool:
    for row in range(0, s.n_rows, TILE):
        at = depth * len(words) * s.size + row
        if disjoint(s.patterns, at, players) & first_lanes(s.n_rows - row):
            return True
    return False


@inline
def _gather(
    s: _Patterns, depth: int, words: Any, bars: Any, n_bars: int, stamp: int
) -> tuple[int, int]:
    """Find the rows that avoid one of the bars, and their distinct patterns; count both.

    Entries of the hash table under `stamp` are left from other leaves, and count as empty.
    """
    n_found, n_keys, base, last = 0, 0, depth * len(words) * s.size, (1 << 64 - s.shift) - 1
    for first in range(0, s.n_rows, TILE):
        chosen = 0
        for bar in range(n_bars):
            short_loop()
            chosen |= disjoint(s.patterns, base + first, bars[bar])
        chosen &= first_lanes(s.n_rows - first)
        while chosen:
            row, chosen, spot = first + lowest_bit(chosen), chosen & (chosen - 1), 0
            for word in range(len(words)):
                spot = (spot + s.patterns[base + word * s.size + row]) * _MIXER
            spot = spot >> s.shift & last
            while True:
                key, differs = s.index[spot] - stamp, 0
                if key < 0:
                    key, s.index[spot], s.tally[n_keys] = n_keys, stamp + n_keys, 0
                    for word in range(len(words)):
                        s.keys[word * s.size + key] = s.patterns[base + word * s.size + row]
                    n_keys += 1
                    break
                for word in range(len(words)):
                    differs |= s.keys[word * s.size + key] ^ s.patterns[base + word * s.size + row]
                if not differs:
                    break
                spot = (spot + 1) & last
            s.tally[key] += 1
            s.found[2 * n_found], s.found[2 * n_found + 1] = row, key
            n_found += 1
    return n_found, n_keys


@inline
def _least(s: _Patterns, n_keys: int, words: Any, bars: Any) -> int:
    """Make bars of the keys that contain no other: a row that avoids none of them has no match."""
    n_bars = 0
    for key in range(n_keys):
        inside = 0
        for first in range(0, n_keys, TILE):
            subsets = disjoint(s.keys, first, ~s.keys[key]) & first_lanes(n_keys - first)
            inside += count_bits(subsets)
            if inside > 1:
                break
        bars[n_bars] = s.keys[key]
        n_bars += inside == 1
        if n_bars == _MAX_BARS or len(words) > 1:
            bars[0] = 0
            return 1
    return n_bars


@inline
def _size(s: _Patterns, key: int, words: Any) -> int:
    size = 0
    for word in range(len(words)):
        size += count_bits(s.keys[word * s.size + key])
    return size


@inline
def _credit(table: Any, at: int, s: _Patterns, key: int, n_slots: int, amount: float) -> None:
    """Add `amount` for each member of a key."""
    for slot in range(0, n_slots, LINE):
        short_loop()
        add8(table, at + slot, s.keys[(slot >> 6) * s.size + key] >> (slot & 63), amount)


@inline
def _credit_pairs(
    table: Any,
    at: int,
    width: int,
    a: _Patterns,
    i: int,
    b: _Patterns,
    j: int,
    words: Any,
    amount: float,
) -> None:
    """Add `amount` for each member of key i with each earlier slot that is in key j."""
    for word in range(len(words)):
        members = a.keys[word * a.size + i]
        while members:
            slot, members = 64 * word + lowest_bit(members), members & (members - 1)
            for first in range(0, slot, LINE):
                short_loop()
                others = b.keys[(first >> 6) * b.size + j] >> (first & 63)
                earlier = others & first_lanes(slot - first)
                add8(table, at + (slot + 1) * width + first, earlier, amount)


@inline
def _match(
    own: _Patterns,
    key: int,
    other: _Patterns,
    n_others: int,
    words: Any,
    leaf: Any,
    pairs: bool | None,
) -> None:
    """Fill in the table's entry for one of the rows' patterns."""
    table, weights, stride, value, n_slots, width, used = leaf
    at, m, alone, together = key * used, _size(own, key, words) + 2, 0.0, 0.0
    for cell in range(0, used, LINE):
        short_loop()
        clear_line(table, at + cell)
    for first in range(0, n_others, TILE):
        matches = first_lanes(n_others - first)
        for word in range(len(words)):
            pattern = own.keys[word * own.size + key]
            matches &= disjoint(other.keys, word * other.size + first, pattern)
        while matches:
            j, matches = first + lowest_bit(matches), matches & (matches - 1)
            w, amount = (_size(other, j, words) + 2) * stride + m, value * other.tally[j]
            _credit(table, at, other, j, n_slots, amount * weights[w - stride])
            alone -= amount * weights[w - 1]
            if pairs is not None:
                both, mixed = amount * weights[w - 2 * stride], -amount * weights[w - stride - 1]
                _credit_pairs(table, at, width, other, j, other, j, words, both)
                _credit_pairs(table, at, width, other, j, own, key, words, mixed)
                _credit_pairs(table, at, width, own, key, other, j, words, mixed)
                together += amount * weights[w - 2]
    _credit(table, at, own, key, n_slots, alone)
    if pairs is not None:
        _credit_pairs(table, at, width, own, key, own, key, words, together)


@inline
def _hand_over(
    totals: Any, shape: Any, players: Any, slot: int, n_rows: int, sums: ShapSums, output: int
) -> None:
    """Move the totals of a slot, and of its pairs with earlier slots, to their players."""
    (width, cells), flat = shape, pointer(sums.flat)
    for other in range(0 if sums.pairs else slot, slot + 1):
        cell = slot if other == slot else (slot + 1) * width + other
        for first in range(0, n_rows, TILE):
            at = place(sums, first // TILE, output, players[slot], players[other])
            for lane in range(min(TILE, n_rows - first)):
                flat[at + lane] += totals[(first + lane) * cells + cell]
                totals[(first + lane) * cells + cell] = 0.0


@kernel
def _walk(
    plan: ShapTrees,
    rows: TiledRows,
    background: TiledRows,
    sums: ShapSums,
    own_room: _Patterns,
    other_room: _Patterns,
    words: Any,
    weights: Floats,
    room: Any,
    pairs: bool | None,
) -> None:
    own, other = _open(own_room), _open(other_room)
    table, totals = pointer(room[0]), pointer(room[1])
    path, players, bars = pointer(room[2][0]), pointer(room[2][1]), pointer(room[2][2])
    stamp = 1
    for tree in range(len(plan.output)):
        if not plan.depth[tree]:
            continue
        width = -(-plan.n_slots[tree] // LINE) * LINE
        cells = width if pairs is None else width * (plan.n_slots[tree] + 1)
        held, barren = 0, plan.depth[tree]  # slots with totals; the depth below which nothing mixes
        for i in range(plan.start[tree], plan.start[tree + 1] + 1):
            done = i == plan.start[tree + 1]
            split = plan.splits[i - done]
            depth = split.edge >> 1
            if not done and depth > barren:
                continue
            if not done and depth:
                _follow(own, split.edge, path[depth - 1], words)
                _follow(other, split.edge, path[depth - 1], words)
            barren, path[depth] = plan.depth[tree], split.slot
            if done or not split.previous:
                while held > (0 if done else split.slot):
                    held -= 1
                    _hand_over(
                        totals, (width, cells), players, held, own.n_rows, sums, plan.output[tree]
                    )
                players[split.slot] = split.player
            if done or not _any_avoids(other, depth, words, _common(own, depth, words)):
                barren = depth
                continue
            _route(own, rows, split, plan.levels)
            _route(other, background, split, plan.levels)
            for side in range(2):
                value = split.right if side else split.left
                if value != value or value == 0:
                    continue
                _follow(own, 2 * depth + 2 + side, split.slot, words)
                _follow(other, 2 * depth + 2 + side, split.slot, words)
                bars[0] = _common(own, depth + 1, words)
                n_others = _gather(other, depth + 1, words, bars, 1, stamp)[1]
                n_bars = _least(other, n_others, words, bars)
                n_found, n_keys = _gather(own, depth + 1, words, bars, n_bars, stamp)
                stamp += n_others + n_keys
                held = max(held, split.n_slots)
                used = -(-split.n_slots // LINE) * LINE
                used += 0 if pairs is None else width * split.n_slots
                leaf = table, pointer(weights), len(weights), value, split.n_slots, width, used
                for key in range(n_keys):
                    _match(own, key, other, n_others, words, leaf, pairs)
                for cell in range(0, used, LINE):
                    short_loop()
                    for r in range(n_found):
                        row, key = own.found[2 * r], own.found[2 * r + 1]
                        add_line(totals, row * cells + cell, table, key * used + cell)
