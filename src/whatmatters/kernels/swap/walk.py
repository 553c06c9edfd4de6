"""Predictions with swapped columns, by walking only the paths that a swap opens.

A row first walks its own path. Where a split sends some of its donors the other way, a *detour*
starts there for that group, carrying those donors as bits. A detour follows the row at splits on
other groups and forks at splits on its own. So each donor is in at most one detour of a group,
and the leaf where it ends replaces the row's own.

Every step is taken for a whole list at once, with no branch that depends on the data, so the
processor overlaps the loads. Lists are closed up in a loop of their own: a store whose address
waits on a long chain of loads would hold up every later load. The cost follows the depth of a
tree, and not its size.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.kernels.deferred import deferred
from whatmatters.kernels.jit import inline
from whatmatters.kernels.pack import CHILD, INPUT, LOW, Packed, go_left, goes_right
from whatmatters.kernels.simd.scalar import choose, count_bits, pointer, shifted, short_loop, touch
from whatmatters.kernels.simd.vectors import add8, add16, add32, append16, settle8, within16
from whatmatters.kernels.swap import at_once

# A list of detours is three arrays, `room` apart: the node; the row and the group; the donors.
# The node's top bits give its state, so that each state is a range of unsigned numbers: it is
# `node | _PAUSE` at a split on the detour's own group, and `~node` at a leaf.
_GROUP, _ROW, _PAUSE = 16, 0xFFFF, 1 << 31
_MOVING, _STOPPED = (0, _PAUSE - 1), (_PAUSE, _PAUSE - 1)
_PAUSED, _ENDED = (_PAUSE, _PAUSE // 2 - 1), (_PAUSE + _PAUSE // 2, _PAUSE // 2 - 1)


class Swap(NamedTuple):
    """One block of rows with up to 32 donors each, and where their sums go."""

    keys: Ints  # (inputs, all rows)
    first: int  # the block's first row
    n_rows: int
    group: Ints  # (inputs,) counted from 1; 0 for an input that is not swapped
    slot: Ints  # (inputs,) where its donors begin, counting flat; 0 if it is not swapped
    donors: Ints  # (slots, rows, lanes) the donors' keys; spare lanes repeat the last donor
    own: Ints  # (outputs, rows) the sums of the rows as they are
    change: Ints  # (outputs, groups + 1, rows, lanes) what each swap adds to them


@deferred(lambda swap, *_: 1e-7 * swap.donors.size)
def fetch_donors(swap: Swap, keys: Ints, index: Ints) -> None:
    """Fill `swap.donors` from all the donors' keys. `index` is (groups or 1, rows, lanes)."""
    size = swap.donors[0].size
    for j in range(len(swap.group)):
        if swap.group[j]:
            column, out = pointer(keys[j]), shifted(pointer(swap.donors), swap.slot[j])
            rows = pointer(index[swap.group[j] - 1 if len(index) > 1 else 0])
            for i in range(swap.n_rows * (size // swap.donors.shape[1])):
                out[i] = column[rows[i]]


@inline
def add_change(change: Any, at: int, lanes: int, donors: int, amount: int) -> None:
    if lanes == 8:
        add8(change, at, donors, amount)
    elif lanes == 16:
        add16(change, at, donors, amount)
    else:
        add32(change, at, donors, amount)


@inline
def _move(items: Any, count: int, room: int, state: tuple[int, int], out: Any, size: int) -> int:
    """Append the items in a state to `out`, which may be `items`."""
    for i in range(0, count, 16):
        chosen = within16(items, i, state[0], state[1]) & ((1 << min(16, count - i)) - 1)
        for field in range(3):
            append16(out, field * room + size, items, field * room + i, chosen)
        size += count_bits(chosen)
    return size


@inline
def _run(trees: Packed, swap: Swap, items: Any, count: int, room: int, mixed: bool) -> None:
    """Take one step as the rows go. Stop at a leaf, or at a split on the item's own group."""
    fields, group_of, tags = pointer(trees.nodes), pointer(swap.group), shifted(items, room)
    keys, stride = shifted(pointer(swap.keys), swap.first), swap.keys.shape[1]
    for i in range(count):
        short_loop()
        node, tag = items[i], tags[i]
        j = fields[4 * node + INPUT]
        right = goes_right(trees, node, keys[j * stride + (tag & _ROW)], mixed)
        child = fields[4 * node + CHILD] + right
        items[i] = choose(group_of[j] == tag >> _GROUP, node | _PAUSE, child)


@inline
def _donors_left(trees: Packed, swap: Swap, node: int, row: int, lanes: int, mixed: bool) -> int:
    at = pointer(swap.slot)[pointer(trees.nodes)[4 * node + INPUT]] + row * lanes
    return go_left(trees, node, pointer(swap.donors), at, lanes, mixed)


@inline
def _branch_off(
    trees: Packed,
    swap: Swap,
    paths: Any,
    count: int,
    starts: Any,
    room: int,
    following: Any,
    lanes: int,
    mixed: bool,
) -> None:
    """Turn the nodes that rows have just left, in `starts`, into detours on the other side."""
    fields, group_of, height = pointer(trees.nodes), pointer(swap.group), swap.donors.shape[1]
    for i in range(count):
        short_loop()
        node, row = starts[i], paths[room + i] & _ROW
        child = fields[4 * node + CHILD]
        right = paths[i] - child
        starts[2 * room + i] = _donors_left(trees, swap, node, row, lanes, mixed) ^ (right - 1)
        starts[room + i] = row | group_of[fields[4 * node + INPUT]] << _GROUP
        starts[i] = child + 1 - right
    for i in range(count):
        short_loop()
        at = (starts[room + i] >> _GROUP) * height + (starts[room + i] & _ROW)
        leaving = following[at] & starts[2 * room + i]
        following[at] ^= leaving
        starts[i], starts[2 * room + i] = choose(leaving, starts[i], -1), leaving


@inline
def _fork(
    trees: Packed,
    swap: Swap,
    items: Any,
    count: int,
    others: Any,
    room: int,
    lanes: int,
    mixed: bool,
) -> None:
    """Send paused detours where their donors go, with a copy in `others` if that is both ways."""
    for i in range(count):
        short_loop()
        node, tag = items[i] & (_PAUSE - 1), items[room + i]
        donors = items[2 * room + i] & 0xFFFFFFFF
        left = donors & _donors_left(trees, swap, node, tag & _ROW, lanes, mixed)
        child, stays = pointer(trees.nodes)[4 * node + CHILD], choose(left, left, donors)
        items[i], items[2 * room + i] = child + (left == 0), stays
        others[i] = choose(donors ^ stays, child + 1, -1)
        others[room + i], others[2 * room + i] = tag, donors ^ stays


@inline
def _walk_tree(
    trees: Packed, n_paths: int, swap: Swap, lists: Ints, following: Any, lanes: int, mixed: bool
) -> int:
    """From the paths in `lists[1]` to their ends in `lists[3]`, and the detours' in `lists[4]`."""
    room, size = lists.shape[2], lists[0].size
    active = pointer(lists)
    paused, spare = shifted(active, size), shifted(active, 2 * size)
    arrived, ended = shifted(active, 3 * size), shifted(active, 4 * size)
    paths, n_active, n_arrived, n_ended = paused, 0, 0, 0
    while n_paths:
        for i in range(0, n_paths, 16):
            append16(spare, i, paths, i, -1)
        _run(trees, swap, paths, n_paths, room, mixed)
        if len(swap.donors) > 1:
            _branch_off(trees, swap, paths, n_paths, spare, room, following, lanes, mixed)
            n_active = _move(spare, n_paths, room, _MOVING, active, n_active)
        n_arrived = _move(paths, n_paths, room, _ENDED, arrived, n_arrived)
        n_paths = _move(paths, n_paths, room, _MOVING, paths, 0)
    while n_active:
        _run(trees, swap, active, n_active, room, mixed)
        n_stopped = _move(active, n_active, room, _STOPPED, paused, 0)
        n_active = _move(active, n_active, room, _MOVING, active, 0)
        n_ended = _move(paused, n_stopped, room, _ENDED, ended, n_ended)
        n_paused = _move(paused, n_stopped, room, _PAUSED, paused, 0)
        _fork(trees, swap, paused, n_paused, spare, room, lanes, mixed)
        n_active = _move(paused, n_paused, room, _MOVING, active, n_active)
        n_active = _move(spare, n_paused, room, _MOVING, active, n_active)
    return n_ended


@inline
def _add_leaves(
    trees: Packed, swap: Swap, lists: Ints, n_paths: int, count: int, own_leaf: Any
) -> None:
    _, n_groups, height, lanes = swap.change.shape
    fields, room, plane = pointer(trees.nodes), lists.shape[2], n_groups * height * lanes
    entry, output, value = pointer(trees.entry), pointer(trees.output), pointer(trees.value)
    arrived, ended = pointer(lists[3]), pointer(lists[4])
    own, change = pointer(swap.own), pointer(swap.change)
    if trees.scalar:
        k = output[fields[4 * ~arrived[0] + LOW]]
        own, change = shifted(own, k * height), shifted(change, k * plane)
    for i in range(n_paths):
        row = arrived[room + i] & _ROW
        own_leaf[row] = fields[4 * ~arrived[i] + LOW]
        if trees.scalar:
            own[row] += value[own_leaf[row]]
            continue
        for e in range(entry[own_leaf[row]], entry[own_leaf[row] + 1]):
            short_loop()
            own[output[e] * height + row] += value[e]
    for i in range(count):
        tag, donors = ended[room + i], ended[2 * room + i]
        new, old = fields[4 * ~ended[i] + LOW], own_leaf[tag & _ROW]
        at = ((tag >> _GROUP) * height + (tag & _ROW)) * lanes
        if trees.scalar:
            add_change(change, at, lanes, donors, value[new] - value[old])
            continue
        for leaf, sign in ((new, 1), (old, -1)):
            for e in range(entry[leaf], entry[leaf + 1]):
                add_change(change, output[e] * plane + at, lanes, donors, sign * value[e])


@deferred(at_once.seconds, at_once.walk)
def walk(
    trees: Packed,
    first_tree: int,
    last_tree: int,
    swap: Swap,
    lists: Ints,
    state: Ints,
    judges: Bools,
    mixed: bool | None,
) -> None:
    """Add some trees to `swap.own` and `swap.change`.

    `lists` is (5, 3, n), n being 16 above the size of one output's changes. `state` is
    (groups + 2, rows) zeros. `judges` is (trees, rows): which go down which; or empty for all.
    `mixed` is None without categorical splits, which compiles a walk with fewer tests.
    """
    _, n_groups, height, lanes = swap.change.shape
    following = pointer(state[1])  # for each group and row, the donors still on the row's own path
    for tree in range(first_tree, last_tree):
        root, stop = trees.start[tree], trees.start[tree + 1]
        paths, room, n_paths = pointer(lists[1]), lists.shape[2], 0
        for row in range(swap.n_rows):
            short_loop()
            paths[n_paths], paths[room + n_paths] = root, row | -1 << _GROUP
            n_paths += judges[tree, row] if len(judges) else 1
        if not n_paths:
            continue
        if stop - root < 200 * n_paths:  # most of it is needed, and in order it comes faster
            for node in range(root, stop, 4):
                touch(pointer(trees.nodes), 4 * node)
            for leaf in range((root + tree) // 2, (stop + tree) // 2 if trees.scalar else 0, 8):
                touch(pointer(trees.value), leaf)
        for i in range(height, n_groups * height):
            following[i] = (1 << lanes) - 1
        count = _walk_tree(trees, n_paths, swap, lists, following, lanes, mixed is not None)
        _add_leaves(trees, swap, lists, n_paths, count, pointer(state))


@deferred(lambda *given: 1e-8 * given[-1].size, at_once.collect)
def collect(
    own: Ints, change: Ints, groups: Ints, scaling: tuple[float, float], base: Floats, out: Floats
) -> None:
    """Write the sums with some groups swapped to `out`, and clear their changes.

    `change` is (passes, outputs, groups + 1, rows, lanes). `out` is (outputs, groups, rows,
    donors), with room for 8 more numbers after it. `scaling` is the unit and the divisor.
    """
    _, n_outputs, n_groups, height, lanes = change.shape
    (_, _, n_rows, n_donors), (unit, divisor) = out.shape, scaling
    source, sums, at, stride = pointer(change), pointer(out), 0, change[0].size
    for k in range(n_outputs):
        mine, offset = pointer(own[k]), base[k]
        for group in groups:
            for row in range(n_rows):
                first = ((k * n_groups + group) * height + row) * lanes
                for donor in range(0, n_donors, 8):
                    lane = first + (donor >> 5) * stride + (donor & 31)
                    settle8(sums, at + donor, source, lane, mine[row], unit, divisor, offset)
                at += n_donors
