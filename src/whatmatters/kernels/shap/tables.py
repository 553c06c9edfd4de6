"""Path-dependent values for many rows, from tables.

What a split's leaves add to a player depends only on which of the players above it the row fails,
and on the way it goes there. That *pattern* has few bits unless the tree is deep, so the values are
worked out once for each pattern, by the quadrature of `path`, and the rows look them up. Values are
linear in the leaves, so whatever lies too deep is left to that walk.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import aligned, inline, kernel
from whatmatters.kernels.shap.path import add_path, gauss_legendre
from whatmatters.kernels.shap.plan import ShapSums, ShapTrees, TiledRows, place, split_tiles
from whatmatters.kernels.simd import registers
from whatmatters.kernels.simd.lanes import TILE, fill, load, store, where
from whatmatters.kernels.simd.registers import MAX_ADDS, PARTS, TILES
from whatmatters.kernels.simd.scalar import pointer, shifted, short_loop

MAX_BITS = 7  # of a pattern; with more, the walk is as quick
MAX_SPLITS = 255  # of a tree
MIN_ROWS = 384  # that repay the tables
_MIN_VISITS = 1 << 22  # of rows to splits; fewer are walked in milliseconds, with less to compile
_POINTS = (MAX_BITS + 1) // 2
_SPAN = 512 // TILE  # tiles that use a few tables while those are at hand
_STRIP = _SPAN * TILE
_HELD = PARTS << 15  # items of the tables that are filled before the rows go through them
# The patterns, 32 at a time, in which each of the lowest bits is set.
_WITH_BIT = (0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000)


class _Room(NamedTuple):
    tables: Array
    lookups: Ints  # (n, 4): the table, the step between its parts, its patterns, the next lookup
    last: Ints  # (outputs x players,) each one's last lookup, or -1
    patterns: Ints  # (edges, and then one for each table of 64; _STRIP) int16
    covers: Floats  # (edges, MAX_BITS): each slot's part of the cover
    players: Ints  # (MAX_BITS,)
    left: Ints  # (_SPAN,) the rows of each tile that go left at the split in hand
    products: Floats  # (_POINTS, TILE)
    rule: Floats  # (2, _POINTS): the points and their weights


def tables_pay(plan: ShapTrees, n_rows: int) -> bool:
    small = np.median(np.diff(plan.start)) <= MAX_SPLITS
    enough = n_rows >= MIN_ROWS and n_rows * len(plan.splits) >= _MIN_VISITS
    return bool(enough and small)


def add_tabled(plan: ShapTrees, rows: TiledRows, sums: ShapSums) -> None:
    """Add the values of the plan's trees to `sums`, which has no pairs."""
    if rows.n_rows < MIN_ROWS:
        return add_path(plan, rows, sums)
    tabled, level = np.empty(len(plan.splits), bool), np.zeros(len(plan.output))
    deep = plan._replace(splits=np.empty_like(plan.splits), start=np.zeros_like(plan.start))
    n_edges = 2 * int(plan.depth.max()) + 2
    largest = _share_out(plan, tabled, level, deep, np.empty(n_edges, bool))
    if deep.start[-1]:
        add_path(deep._replace(n_slots=plan.n_slots * (np.diff(deep.start) > 0)), rows, sums)
    if largest:
        n_lookups = 2 * MAX_BITS * MAX_SPLITS + _HELD // (PARTS * TILE)
        room = _Room(
            aligned(
                _HELD + 2 * MAX_BITS * (MAX_SPLITS + 1) * PARTS * 64, registers.PART, clear=False
            ),
            np.empty((n_lookups, 4), np.int32),
            np.full(sums.n_outputs * sums.n_cells, -1, np.int32),
            aligned((n_edges + n_lookups, _STRIP), np.int16, clear=False),
            np.ones((n_edges, MAX_BITS)),
            np.empty(MAX_BITS, np.int64),
            np.empty(_SPAN, np.int64),
            aligned((_POINTS, TILE)),
            np.array(gauss_legendre(_POINTS)),
        )
        unit = math.ldexp(2.0, max(math.frexp(largest)[1] - registers.BITS, -1000))
        _add(plan, tabled, level, unit, rows, sums, room)
    return None


@inline
def _n_above(split: Any) -> int:
    """The distinct players on the path to a split."""
    return split.n_slots - (split.previous == 0)


@kernel
def _share_out(
    plan: ShapTrees, tabled: Bools, level: Floats, deep: ShapTrees, kept: Bools
) -> float:
    """Mark the splits with nothing too deep at or below them, and copy the others to `deep`.

    There a marked subtree is a leaf at the tree's `level`, from which its own leaves then count.
    Gives the farthest that one of them lies from it.
    """
    size, largest = 0, 0.0
    for tree in range(len(plan.output)):
        first, stop = plan.start[tree], plan.start[tree + 1]
        level[tree] = plan.splits[stop - 1].left if stop > first else 0.0
        for i in range(stop - 1, first - 1, -1):  # so that a split's children come just before it
            split, below = deep.splits[i], (plan.splits[i].edge | 1) + 1
            deep.splits[i] = plan.splits[i]
            left_kept = split.left != split.left and kept[below]
            right_kept = split.right != split.right and kept[below + 1]
            too_deep = _n_above(split) >= MAX_BITS or stop - first > MAX_SPLITS
            kept[split.edge] = left_kept or right_kept or too_deep
            tabled[i] = not kept[split.edge]
            if split.left != split.left and not left_kept:
                split.left = level[tree]
            if split.right != split.right and not right_kept:
                split.right = level[tree]
            if tabled[i]:
                farther = max(abs(split.left - level[tree]), abs(split.right - level[tree]))
                largest = max(largest, farther)
        for i in range(first, stop):
            if not tabled[i]:
                deep.splits[size] = deep.splits[i]
                size += 1
        deep.start[tree + 1] = size
    return largest


@inline
def _has_table(split: Any, tabled: bool) -> bool:
    return tabled and (split.left == split.left or split.right == split.right)


@inline
def _failing(bit: int, first: int) -> int:
    """Of a tile of patterns from `first`, those that have a bit."""
    return _WITH_BIT[bit] >> first % 32 if bit < 5 else -(first >> bit & 1)


@inline
def _tabulate(split: Any, left: float, right: float, room: _Room, at: int, step: int) -> None:
    """Write a table for each slot and each 64 patterns. The top bit is for going right."""
    covers, products = pointer(room.covers[split.edge]), pointer(room.products)
    top, own = _n_above(split), split.slot
    mean = split.cover * (right + split.share * (left - right))
    for first in range(0, 2 << top, TILE):
        known = where(_failing(top, first), right, left)
        if own < top:
            known = where(_failing(own, first), 0.0, known)
        others = fill(0.0)
        for q in range(_POINTS):
            short_loop()
            t, product = room.rule[0, q], fill(room.rule[1, q])
            for slot in range(top):
                if slot != own:
                    unknown = covers[slot] * (1 - t)
                    product = product * where(_failing(slot, first), unknown, unknown + t)
            others = others + product
            store(products, q * TILE, product * (known * t + mean * (1 - t)))
        for slot in range(split.n_slots):
            values = others * (known - mean)
            if slot != own:
                values = fill(0.0)
                for q in range(_POINTS):
                    short_loop()
                    t, cover = room.rule[0, q], covers[slot]
                    rates = 1 / (t - 1), (1 - cover) / (t + cover * (1 - t))
                    rate = where(_failing(slot, first), rates[0], rates[1])
                    values = values + load(products, q * TILE) * rate
            table = at + (first // 64 * split.n_slots + slot) * PARTS * step + first % 64
            registers.write_parts(pointer(room.tables), table, step, values)


@inline
def _list_tree(
    plan: ShapTrees,
    tree: int,
    tabled: Bools,
    level: float,
    unit: float,
    cell: int,
    room: _Room,
    counts: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Add a tree's tables and lookups. `counts` are those of items, lookups and patterns."""
    n_items, n_lookups, n_patterns = counts
    for i in range(plan.start[tree], plan.start[tree + 1]):
        split = plan.splits[i]
        if _n_above(split) >= MAX_BITS:
            continue
        room.players[split.slot], below = split.player, (split.edge | 1) + 1
        for slot in range(MAX_BITS):
            room.covers[below, slot] = room.covers[below + 1, slot] = room.covers[split.edge, slot]
        room.covers[below, split.slot] = split.cover * split.share
        room.covers[below + 1, split.slot] = split.cover * (1 - split.share)
        if not _has_table(split, tabled[i]):
            continue
        left = (split.left - level) / unit if split.left == split.left else 0.0
        right = (split.right - level) / unit if split.right == split.right else 0.0
        step = min(64, max(TILE, 2 << _n_above(split)))
        _tabulate(split, left, right, room, n_items, step)
        for _ in range(1 + _n_above(split) // 6):
            for slot in range(split.n_slots):
                key, lookup = cell + room.players[slot], pointer(room.lookups[n_lookups])
                lookup[0], lookup[1] = n_items, step
                lookup[2], lookup[3] = n_patterns, room.last[key]
                room.last[key], n_lookups = n_lookups, n_lookups + 1
                n_items = n_items + PARTS * step
            n_patterns += 1
    return n_items, n_lookups, n_patterns


@inline
def _set_bit(room: _Room, at: int, source: int, flip: int, bit: int, n_tiles: int) -> None:
    """Copy a strip of patterns, setting a bit where rows go left or, with `flip` -1, right."""
    patterns, left = pointer(room.patterns), pointer(room.left)
    for k in range(n_tiles):
        short_loop()
        to, here = at * _STRIP + k * TILE, source * _STRIP + k * TILE
        registers.with_bit(patterns, to, here, left[k] ^ flip, 1 << bit)


@inline
def _find_patterns(
    plan: ShapTrees, first: int, stop: int, tabled: Bools, rows: TiledRows, tile: int, room: _Room
) -> None:
    """For the strip from `tile`, in the order of the tables of the splits `first:stop`."""
    at, n_tiles = len(room.covers), min(_SPAN, len(rows.tiles) - tile)
    for i in range(first, stop):
        split = plan.splits[np.uint64(i)]
        top, below = _n_above(split), (split.edge | 1) + 1
        if top >= MAX_BITS:
            continue
        split_tiles(split, plan.levels, rows.tiles, tile, n_tiles, pointer(room.left))
        if split.left != split.left:
            _set_bit(room, below, split.edge, -1, split.slot, n_tiles)
        if split.right != split.right:
            _set_bit(room, below + 1, split.edge, 0, split.slot, n_tiles)
        if _has_table(split, tabled[i]):
            # A second table is for the rows that the first leaves out.
            for half in range(1 + top // 6):
                _set_bit(room, at, split.edge, half - 1, top, n_tiles)
                at += 1


@inline
def _look_up(room: _Room, key: int, out: Any, step: int, n_tiles: int, unit: float) -> None:
    tables, lookups, at = pointer(room.tables), pointer(room.lookups), room.last[key]
    while at >= 0:
        first = at
        for k in range(0, min(_SPAN, n_tiles), TILES):
            total, count, at = registers.no_parts(), 0, first
            patterns = shifted(pointer(room.patterns), k * TILE)
            while at >= 0 and count < MAX_ADDS:
                short_loop()
                table, places = shifted(tables, lookups[4 * at]), lookups[4 * at + 2] * _STRIP
                total = registers.add_picks(
                    total, table, lookups[4 * at + 1], shifted(patterns, places)
                )
                at, count = lookups[4 * at + 3], count + 1
            registers.add_whole(shifted(out, k * step), step, n_tiles - k, total, unit)


@kernel
def _add(
    plan: ShapTrees,
    tabled: Bools,
    level: Floats,
    unit: float,
    rows: TiledRows,
    sums: ShapSums,
    room: _Room,
) -> None:
    room.patterns[0] = 0
    first, counts, step = 0, (0, 0, len(room.covers)), place(sums, 1, 0, 0, 0)
    for tree in range(len(plan.output)):
        cell = plan.output[tree] * sums.n_cells
        counts = _list_tree(plan, tree, tabled, level[tree], unit, cell, room, counts)
        if counts[0] < _HELD and tree + 1 < len(plan.output):
            continue
        for tile in range(0, len(rows.tiles), _SPAN):
            _find_patterns(plan, first, plan.start[tree + 1], tabled, rows, tile, room)
            for key in range(len(room.last)):
                out = shifted(pointer(sums.flat), tile * step + key * TILE)
                _look_up(room, key, out, step, len(rows.tiles) - tile, unit)
        room.last[:] = -1
        first, counts = plan.start[tree + 1], (0, 0, len(room.covers))
