"""Trees laid out for SHAP: one output each, splits only, in the order of a depth-first walk."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import aligned, inline, kernel, plain
from whatmatters.kernels.leaves import split_arrays
from whatmatters.kernels.simd.lanes import TILE, compare
from whatmatters.kernels.simd.scalar import pointer, shifted, short_loop

SPLIT = np.dtype(
    [
        ("threshold", "f8"),
        ("left", "f8"),  # the value of the left child if it is a leaf, else NaN
        ("right", "f8"),
        ("share", "f8"),  # of the cover, the part that goes left
        ("cover", "f8"),  # the product of the shares of this player's splits above
        ("input", "i4"),
        ("level_set", "i4"),
        ("player", "i4"),
        ("edge", "i4"),  # 2 * depth, plus 1 for a right child
        ("previous", "i4"),  # the edge out of this player's nearest split above; 0 if none
        ("slot", "i4"),  # the player's place among the distinct players on the path
        ("n_slots", "i4"),  # how many those are, this one included
        ("missing_left", "?"),
    ],
    align=True,
)


class ShapTrees(NamedTuple):
    """Tree t is `splits[start[t] : start[t + 1]]`."""

    splits: Array
    start: Ints
    output: Ints
    depth: Ints  # the most splits on a path
    n_slots: Ints  # the most distinct players on a path
    levels: Bools

    def part(self, first: int, stop: int) -> ShapTrees:
        """A run of the trees."""
        start, trees = self.start[first : stop + 1], slice(first, stop)
        by_tree = self.output[trees], self.depth[trees], self.n_slots[trees]
        return ShapTrees(self.splits[start[0] : start[-1]], start - start[0], *by_tree, self.levels)


class TiledRows(NamedTuple):
    """Inputs by tile, (tiles, inputs, TILE), and how many of the rows are real."""

    tiles: Floats
    n_rows: int


class ShapSums(NamedTuple):
    """Where values are added: (tiles, outputs, n_cells, lanes), flat, and one spare TILE.

    A cell is a player or, with `pairs`, a place in the lower triangle of players by players,
    whose diagonal holds the values. A single short tile has only as many lanes as rows: vectors
    then add zeros to the cells that follow.
    """

    flat: Floats
    n_outputs: int
    n_cells: int
    lanes: int
    pairs: bool

    def by_row(self) -> Floats:
        """As (rows, cells, outputs), with the rows that pad the last tile."""
        tiles = self.flat[:-TILE].reshape(-1, self.n_outputs, self.n_cells, self.lanes)
        return tiles.transpose(0, 3, 2, 1).reshape(-1, self.n_cells, self.n_outputs)


def as_rows(inputs: Array, used: Ints) -> TiledRows:
    """The `used` columns of (rows, inputs), by tile."""
    n_whole, rest = divmod(len(inputs), TILE)
    tiles = aligned((n_whole + bool(rest)) * len(used) * TILE).reshape(-1, len(used), TILE)
    chosen = inputs[:, used]
    tiles[:n_whole] = chosen[: n_whole * TILE].reshape(-1, TILE, len(used)).transpose(0, 2, 1)
    tiles[n_whole:, :, :rest] = chosen[n_whole * TILE :].T
    return TiledRows(tiles, len(inputs))


def new_sums(n_rows: int, n_outputs: int, n_players: int, pairs: bool) -> ShapSums:
    lanes, n_cells = min(n_rows, TILE), n_players * (n_players + 1) // 2 if pairs else n_players
    size = -(-n_rows // TILE) * n_outputs * n_cells * lanes
    return ShapSums(aligned(size + TILE), n_outputs, n_cells, lanes, pairs)


@inline
def place(sums: ShapSums, tile: int, output: int, player: int, other: int) -> int:
    """Where a tile's sums start for two players, or for one given twice."""
    high, low = max(player, other), min(player, other)
    cell = high * (high + 1) // 2 + low if sums.pairs else player
    return ((tile * sums.n_outputs + output) * sums.n_cells + cell) * sums.lanes


@inline
def first_lanes(count: int) -> int:
    """The bits of a tile's lanes when `count` rows remain."""
    return (1 << min(count, TILE)) - 1


@inline
def goes_left(split: Any, levels: Bools, tiles: Floats, tile: int) -> int:
    """The bits of the rows of a tile that meet a split's condition."""
    if split.level_set < 0:
        at = (tile * tiles.shape[1] + split.input) * TILE
        return compare(pointer(tiles), at, split.threshold, split.missing_left)
    bits = 0
    for lane in range(TILE):
        code = tiles[tile, split.input, lane]
        bits |= (levels[split.level_set, int(code)] if code == code else split.missing_left) << lane
    return bits


@inline
def split_tiles(split: Any, levels: Bools, tiles: Floats, first: int, count: int, out: Any) -> None:
    """`goes_left` for a run of tiles, with the kind of split decided once."""
    step, limit = tiles.shape[1] * TILE, split.threshold
    cells = shifted(pointer(tiles), first * step + split.input * TILE)
    if split.level_set >= 0:
        for k in range(count):
            out[k] = goes_left(split, levels, tiles, first + k)
    elif split.missing_left:
        for k in range(count):
            short_loop()
            out[k] = compare(cells, k * step, limit, True)
    else:
        for k in range(count):
            short_loop()
            out[k] = compare(cells, k * step, limit, False)


def lay_out(trees: Any, source: Ints) -> tuple[ShapTrees, Floats, Ints, Ints]:
    """The plan of a `Trees`, each output's mean, and the inputs and columns that the plan reads.

    Each column of a vector leaf gets a tree of its own. A subtree whose leaves agree becomes one
    leaf, which keeps a class's trees in a forest small.
    """
    inner, width = trees.left >= 0, trees.value.shape[1]
    n_trees, largest = len(trees.output) * width, int(np.diff(trees.start).max(initial=1))
    output = (trees.output[:, None] + np.arange(width)).ravel()
    *tests, levels = split_arrays(trees)
    start, depth, n_slots = (np.zeros(n_trees + more, np.int64) for more in (1, 0, 0))
    splits, means = np.empty(np.count_nonzero(inner) * width, SPLIT), np.empty(n_trees)
    plan = ShapTrees(splits, start, output, depth, n_slots, levels)
    given = trees.growth().cover, source, trees.start, trees.value
    cover, source, roots, value = map(plain, given, ("f8", "i8", "i8", "f8"))
    work, floats = np.empty((4, largest + 1), np.int64), np.empty((2, largest))
    scratch = np.empty(largest, SPLIT), work[3], work, floats[0], floats[1]
    _fill((*tests, cover, source), roots, value, plan, means, scratch)
    splits = splits[: start[-1]]
    inputs, columns = _renumber(splits["input"]), _renumber(splits["player"])
    by_output = np.bincount(output, means, len(trees.base)).astype(float)
    return plan._replace(splits=splits), by_output, inputs, columns


def _renumber(numbers: Ints) -> Ints:
    """Close the gaps between the numbers, in place, and return those that there were."""
    present = np.bincount(numbers) > 0
    if not present.all():
        numbers[:] = (np.cumsum(present) - 1)[numbers]
    return np.flatnonzero(present)


@inline
def _describe(nodes: Any, root: int, splits: Array, order: Ints, work: Ints) -> int:
    """Fill in one tree's splits but for their leaves, note their nodes, and count them."""
    left, right, feature, threshold, missing_left, level_set, cover, source = nodes
    waiting, edges, path = 0, 1, 2  # the rows of `work`
    work[waiting, 0], work[edges, 0] = 0, 0
    n_waiting, count = int(left[root] >= 0), 0
    while n_waiting:
        n_waiting -= 1
        node, edge = root + work[waiting, n_waiting], work[edges, n_waiting]
        depth, split = edge >> 1, splits[count]
        order[count], work[path, depth] = node, count
        count += 1
        split.input, split.player, split.edge = feature[node], source[feature[node]], edge
        split.threshold, split.missing_left = threshold[node], missing_left[node]
        split.level_set = level_set[node]
        total = cover[root + left[node]] + cover[root + right[node]]
        split.share = cover[root + left[node]] / total if total > 0 else 0.5
        split.slot = splits[work[path, depth - 1]].n_slots if depth else 0
        split.n_slots, split.previous, split.cover = split.slot + 1, 0, 1.0
        for level in range(depth - 1, -1, -1):
            above = splits[work[path, level]]
            if above.player == split.player:
                split.n_slots, split.slot, split.previous = split.slot, above.slot, edge
                split.cover = above.cover * (1 - above.share if edge & 1 else above.share)
                break
            edge = above.edge
        for side in range(1, -1, -1):
            child = right[node] if side else left[node]
            work[waiting, n_waiting], work[edges, n_waiting] = child, 2 * depth + 2 + side
            n_waiting += left[root + child] >= 0
    return count


@kernel
def _fill(
    nodes: Any, start: Ints, value: Floats, plan: ShapTrees, means: Floats, scratch: Any
) -> None:
    left, right = nodes[0], nodes[1]
    splits, order, work, constant, mean = scratch
    size = 0
    for tree in range(len(start) - 1):
        root = start[tree]
        count = _describe(nodes, root, splits, order, work)
        for k in range(value.shape[1]):
            for node in range(start[tree + 1] - root):
                constant[node] = mean[node] = value[root + node, k]
            for i in range(count - 1, -1, -1):
                split, node, a, b = splits[i], order[i] - root, left[order[i]], right[order[i]]
                split.left, split.right = constant[a], constant[b]
                constant[node] = constant[a] if constant[a] == constant[b] else np.nan
                mean[node] = mean[b] + split.share * (mean[a] - mean[b])
            at = tree * value.shape[1] + k
            for i in range(count):
                if splits[i].left != splits[i].right:
                    plan.splits[size] = splits[i]
                    size += 1
                    plan.depth[at] = max(plan.depth[at], splits[i].edge // 2 + 1)
                    plan.n_slots[at] = max(plan.n_slots[at], splits[i].n_slots)
            plan.start[at + 1], means[at] = size, mean[0]
