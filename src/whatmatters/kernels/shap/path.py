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

from whatmatters.arrays import Floats
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.memory import aligned
from whatmatters.kernels.shap.plan import ShapTrees, Sums, TiledRows, first_lanes, goes_left, place
from whatmatters.kernels.simd.lanes import TILE, fill, load, store, where
from whatmatters.kernels.simd.scalar import pointer, short_loop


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


def add_path(plan: ShapTrees, rows: TiledRows, sums: Sums) -> None:
    """Add the values of the plan's trees to `sums`."""
    sizes = set(((plan.n_slots + 1) // 2).tolist()) - {0}
    most, n_edges = max(sizes, default=0), 2 * int(plan.depth.max()) + 2
    rules = np.zeros((most + 1, 2, most))
    for size in sizes:
        rules[size, :, :size] = gauss_legendre(size)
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
def _add_pairs(split: Any, walk: _Walk, sums: Sums, tile: int, output: int) -> None:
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
    sums: Sums,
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
