"""Path-dependent SHAP values by quadrature.

Let each player be known with probability t. A row then goes left at a split with probability
`share + pull(t) * lean`. Its `lean` is `1 - share` if it meets the condition, `-share` if not, and
0 if it has failed one of this player's conditions above; `pull` is the chance that the player is
known, given the path. A Shapley value is the integral over t of the mean prediction's derivative
in that player's t, to which a split adds `reach * pull'(t) * lean * (left mean - right mean)`.
The sum is a polynomial, so Gauss-Legendre points give it exactly. No cover is divided by.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.kernels.jit import aligned, inline, kernel
from whatmatters.kernels.shap.plan import (
    ShapSums,
    ShapTrees,
    TiledRows,
    as_rows,
    first_lanes,
    goes_left,
    new_sums,
    place,
)
from whatmatters.kernels.simd.lanes import TILE, fill, load, store, where
from whatmatters.kernels.simd.scalar import keep_until_here, pointer, short_loop


class _Walk(NamedTuple):
    """Pointers to the state of one walk."""

    pulls: Any  # (splits, points, 2): pull, and its derivative times the point's weight
    flow: Any  # (edges, points, TILE): the reach going down, the mean below coming back
    met: Any  # (edges,) the rows that meet all conditions of the edge's player so far
    terms: Any  # (points, TILE): what the split in hand adds to its player
    rates: Any  # (edges, points): d log(reach) / dt of the edge's player, where it is met
    latest: Any  # (slots, 2): each player's last edge on the path, and the player
    points: Any
    n_points: int


def add_path(plan: ShapTrees, rows: TiledRows, sums: ShapSums) -> None:
    """Add the values of the plan's trees to `sums`."""
    rules = _rules(plan)
    most, n_edges = rules.shape[2], 2 * int(plan.depth.max()) + 2
    room = (
        np.empty(2 * most * np.diff(plan.start).max()),
        aligned(n_edges * most * TILE),
        np.empty(n_edges, np.int64),
        aligned(most * TILE),
        np.empty(n_edges * most),
        np.empty(n_edges, np.int64),
    )
    # None compiles a walk without the pairs' branches.
    _walk(plan, rows, sums, rules, room, np.empty(n_edges, np.int64), sums.pairs or None)


def _rules(plan: ShapTrees) -> Floats:
    """At [n], the points and weights of the rule of n points, for each n that a tree needs."""
    sizes = set(((plan.n_slots + 1) // 2).tolist()) - {0}
    most = max(sizes, default=0)
    rules = np.zeros((most + 1, 2, most))
    for size in sizes:
        rules[size, :, :size] = gauss_legendre(size)
    return rules


@functools.cache
def gauss_legendre(size: int) -> tuple[Floats, Floats]:
    points, weights = np.polynomial.legendre.leggauss(size)
    return (points + 1) / 2, weights / 2


@inline
def _lean(split: Any, met: Any) -> Any:
    below = (split.edge | 1) + 1
    return where(met[below], 1 - split.share, where(met[below + 1], -split.share, 0.0))


@inline
def _descend(split: Any, walk: _Walk, at: int) -> None:
    """Divide the reach between the children that are splits."""
    lean, share, step = _lean(split, walk.met), split.share, walk.n_points * TILE
    here, child = split.edge * step, ((split.edge | 1) + 1) * step
    to_left, to_right = split.left != split.left, split.right != split.right
    for q in range(walk.n_points):
        short_loop()
        reach = load(walk.flow, here + q * TILE)
        left = reach * (share + walk.pulls[at + 2 * q] * lean)
        if to_left:
            store(walk.flow, child + q * TILE, left)
        if to_right:
            store(walk.flow, child + step + q * TILE, reach - left)


@inline
def _ascend(split: Any, walk: _Walk, at: int, pairs: bool | None) -> Any:
    """Replace the split's reach by its mean, and return its part of its player's values."""
    lean, share, step = _lean(split, walk.met), split.share, walk.n_points * TILE
    here, child = split.edge * step, ((split.edge | 1) + 1) * step
    a, b, total = split.left, split.right, fill(0.0)
    for q in range(walk.n_points):
        short_loop()
        left = fill(a) if a == a else load(walk.flow, child + q * TILE)
        right = fill(b) if b == b else load(walk.flow, child + step + q * TILE)
        gap = left - right
        term = load(walk.flow, here + q * TILE) * gap * walk.pulls[at + 2 * q + 1]
        store(walk.flow, here + q * TILE, right + (share + walk.pulls[at + 2 * q] * lean) * gap)
        total = total + term
        if pairs is not None:
            store(walk.terms, q * TILE, term * lean)
    return total * lean


@inline
def _note_rates(split: Any, walk: _Walk) -> None:
    walk.latest[2 * split.slot + 1] = split.player
    for side in range(2):
        cover = split.cover * (1 - split.share if side else split.share)
        for q in range(walk.n_points):
            short_loop()
            rate = (1 - cover) / (walk.points[q] + cover * (1 - walk.points[q]))
            walk.rates[((split.edge | 1) + 1 + side) * walk.n_points + q] = rate


@inline
def _add_pairs(split: Any, walk: _Walk, sums: ShapSums, tile: int, output: int) -> None:
    """Differentiate the split's terms once more, in each other player on the path."""
    failed, flat = fill(0.0), pointer(sums.flat)
    for q in range(walk.n_points):
        short_loop()
        failed = failed + load(walk.terms, q * TILE) * (1 / (walk.points[q] - 1))
    for slot in range(split.n_slots):
        if slot != split.slot:
            edge, total = walk.latest[2 * slot], fill(0.0)
            for q in range(walk.n_points):
                short_loop()
                total = total + load(walk.terms, q * TILE) * walk.rates[edge * walk.n_points + q]
            at = place(sums, tile, output, split.player, walk.latest[2 * slot + 1])
            store(flat, at, load(flat, at) + where(walk.met[edge], total, failed))
    walk.latest[2 * split.slot] = split.previous


@kernel
def _walk(
    plan: ShapTrees,
    rows: TiledRows,
    sums: ShapSums,
    rules: Floats,
    room: Any,
    stack: Any,
    pairs: bool | None,
) -> None:
    splits, flat, path = plan.splits, pointer(sums.flat), pointer(stack)
    pulls, flow, met = pointer(room[0]), pointer(room[1]), pointer(room[2])
    terms, rates, latest = pointer(room[3]), pointer(room[4]), pointer(room[5])
    for tree in range(len(plan.output)):
        first, stop, output = plan.start[tree], plan.start[tree + 1], plan.output[tree]
        n = (plan.n_slots[tree] + 1) // 2
        walk = _Walk(pulls, flow, met, terms, rates, latest, pointer(rules[n, 0]), n)
        for i in range(first, stop):
            for q in range(n):
                short_loop()
                t, cover, at = walk.points[q], splits[i].cover, 2 * ((i - first) * n + q)
                inverse = 1 / (t + cover * (1 - t))
                pulls[at], pulls[at + 1] = t * inverse, rules[n, 1, q] * cover * inverse * inverse
        for tile in range(len(rows.tiles)):
            met[0] = first_lanes(rows.n_rows - tile * TILE)
            for q in range(n):
                short_loop()
                store(flow, q * TILE, fill(1.0))
            for i in range(first, stop):
                split = splits[np.uint64(i)]
                depth, alive = split.edge >> 1, met[split.previous]
                left = goes_left(split, plan.levels, rows.tiles, tile)
                met[2 * depth + 2], met[2 * depth + 3], path[depth] = alive & left, alive & ~left, i
                if pairs is not None:
                    _note_rates(split, walk)
                    if depth:
                        latest[2 * splits[path[depth - 1]].slot] = split.edge
                if split.left != split.left or split.right != split.right:
                    _descend(split, walk, 2 * (i - first) * n)
                    continue
                resume = splits[np.uint64(i + 1)].edge >> 1 if i + 1 < stop else 0
                for level in range(depth, resume - 1, -1):
                    done = splits[np.uint64(path[level])]
                    values = _ascend(done, walk, 2 * (path[level] - first) * n, pairs)
                    at = place(sums, tile, output, done.player, done.player)
                    store(flat, at, load(flat, at) + values)
                    if pairs is not None:
                        _add_pairs(done, walk, sums, tile, output)


class OneRow:
    """The same walk for a single row, without tiles or anything to set up.

    It holds the plan as plain arrays, which Numba takes in far less time than a named tuple.
    """

    def __init__(self, plan: ShapTrees, inputs: Ints, columns: Ints, divisor: float) -> None:
        sizes = (plan.n_slots + 1) // 2
        rules = _rules(plan) / np.array([[1], [divisor]])
        trees = np.column_stack([plan.start[:-1], plan.start[1:], plan.output, sizes])
        depth = int(plan.depth.max())
        self.given = plan.splits, trees, plan.levels, rules, inputs, columns, depth

    def add(self, row: Floats, values: Floats) -> None:
        """Add to `values`, (1, columns, outputs), those of a `row`, (1, inputs)."""
        _walk_one(row.astype(float), values, *self.given)


@kernel
def _walk_one(
    row: Floats,
    values: Floats,
    splits: Array,
    trees: Ints,
    levels: Bools,
    rules: Floats,
    inputs: Ints,
    columns: Ints,
    deepest: int,
) -> None:
    n_edges, most = 2 * deepest + 2, rules.shape[2]
    # By edge and point: the reach going down and the mean coming back, then at each depth the
    # chance of going left and what a gap between the sides adds to the split's player.
    floats, marks = np.empty(2 * n_edges * most), np.empty(2 * n_edges, np.int64)
    flow: Any = pointer(floats)
    kept, met, path = pointer(floats[n_edges * most :]), pointer(marks), pointer(marks[n_edges:])
    cells, taken, owner, sums = pointer(row), pointer(inputs), pointer(columns), pointer(values)
    for tree in range(len(trees)):
        first, stop, output, n = trees[tree, 0], trees[tree, 1], trees[tree, 2], trees[tree, 3]
        points, weights = pointer(rules[n, 0]), pointer(rules[n, 1])
        met[0] = 1
        for q in range(n):
            short_loop()
            flow[q] = 1.0
        for i in range(first, stop):
            split = splits[np.uint64(i)]
            depth, share = split.edge >> 1, split.share
            cover, x = split.cover, cells[taken[split.input]]
            if x != x:
                left = np.int64(split.missing_left)
            elif split.level_set < 0:
                left = np.int64(x <= split.threshold)
            else:
                left = np.int64(levels[split.level_set, int(x)])
            alive = met[split.previous]
            met[2 * depth + 2], met[2 * depth + 3], path[depth] = alive & left, alive & ~left, i
            lean, here = alive * (left - share), split.edge * n
            child, own = (2 * depth + 2) * n, 2 * depth * n
            for q in range(n):
                short_loop()
                t, reach = points[q], flow[here + q]
                inverse = 1 / (t + cover * (1 - t))
                chance = share + t * inverse * lean
                kept[own + q] = chance
                kept[own + n + q] = reach * lean * weights[q] * cover * inverse * inverse
                flow[child + q], flow[child + n + q] = reach * chance, reach - reach * chance
            if split.left != split.left or split.right != split.right:
                continue
            resume = splits[np.uint64(i + 1)].edge >> 1 if i + 1 < stop else 0
            for level in range(depth, resume - 1, -1):
                done = splits[np.uint64(path[level])]
                here, child, own = done.edge * n, (2 * level + 2) * n, 2 * level * n
                a, b, total = done.left, done.right, 0.0
                for q in range(n):
                    short_loop()
                    right = b if b == b else flow[child + n + q]
                    gap = (a if a == a else flow[child + q]) - right
                    flow[here + q] = right + kept[own + q] * gap
                    total += kept[own + n + q] * gap
                sums[owner[done.player] * values.shape[2] + output] += total
    keep_until_here(floats, marks)


def _questions(plan: ShapTrees) -> tuple[Array, Array]:
    """One split for each (tree, level), and each split's flat place among them."""
    depth = int(plan.depth.max())
    at = np.repeat(np.arange(len(plan.output)) * depth, np.diff(plan.start))
    at += plan.splits["edge"] >> 1
    chosen = np.zeros((len(plan.output), depth), np.intp)
    chosen.ravel()[at] = np.arange(len(at))
    return plan.splits.take(chosen), at


def is_symmetric(plan: ShapTrees) -> bool:
    questions, at = _questions(plan)
    fields = ("input", "threshold", "level_set", "missing_left")
    return all(
        np.array_equal(questions[name].ravel()[at], plan.splits[name], equal_nan=True)
        for name in fields
    )


def add_symmetric(plan: ShapTrees, rows: TiledRows, sums: ShapSums) -> None:
    """As `add_path`, for trees that ask one question a level, as CatBoost's do.

    Such a tree tells only 2 ** depth kinds of rows apart, so the walk takes one row of each kind
    and the real rows look their values up.
    """
    depth, n_trees = int(plan.depth.max()), len(plan.output)
    splits = plan.splits.take(np.arange(len(plan.splits)))  # quicker than copy(), for records
    splits["input"], splits["player"] = splits["edge"] >> 1, splits["slot"]
    splits["threshold"], splits["level_set"] = 0.5, -1
    kinds = as_rows(np.arange(1 << depth)[:, None] >> np.arange(depth) & 1, np.arange(depth))
    tables = new_sums(kinds.n_rows, n_trees, depth, sums.pairs)
    add_path(plan._replace(splits=splits, output=np.arange(n_trees)), kinds, tables)
    by_kind = np.ascontiguousarray(tables.by_row().transpose(2, 1, 0))
    _look_up(
        plan, _questions(plan)[0], by_kind, rows, sums, np.empty(TILE), np.empty(TILE, np.int32)
    )


@kernel
def _look_up(
    plan: ShapTrees,
    questions: Array,
    tables: Floats,
    rows: TiledRows,
    sums: ShapSums,
    spare: Floats,
    kinds: Array,
) -> None:
    flat, table, kind = pointer(sums.flat), pointer(tables), pointer(kinds)
    for tile in range(len(rows.tiles)):
        n_lanes = min(TILE, rows.n_rows - tile * TILE)
        for tree in range(len(plan.output)):
            answers = fill(0.0)
            for level in range(plan.depth[tree]):
                left = goes_left(questions[tree, level], plan.levels, rows.tiles, tile)
                answers = where(left, answers, answers + float(1 << level))
            store(pointer(spare), 0, answers)
            for lane in range(TILE):
                kind[lane] = np.int32(spare[lane])
            for level in range(plan.depth[tree]):
                for above in range(0 if sums.pairs else level, level + 1):
                    a, b = questions[tree, level], questions[tree, above]
                    if a.previous or b.previous:
                        continue
                    cell = a.slot * (a.slot + 1) // 2 + b.slot if sums.pairs else a.slot
                    source = (tree * tables.shape[1] + cell) * tables.shape[2]
                    at = place(sums, tile, plan.output[tree], a.player, b.player)
                    for lane in range(n_lanes):
                        flat[at + lane] += table[source + kind[lane]]
