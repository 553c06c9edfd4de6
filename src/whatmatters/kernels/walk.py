"""Predictions with swapped columns, by walking only the paths that a swap opens.

A row first walks its own path. Where a split sends some of its donors the other way, a *detour*
starts there for that group, carrying those donors as bits. A detour follows the row at splits on
other groups and forks at splits on its own. So each donor is in at most one detour of a group,
and the leaf where it ends replaces the row's own.

Every step is taken for a whole list at once, with no branch that depends on the data, so the
processor overlaps the loads. The cost follows the depth and not the size of a tree.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import CHILD, INPUT, LOW, Packed, go_left, goes_right
from whatmatters.kernels.simd import add8, add16, add32, choose, pointer, settle8

# A detour is one 64-bit word: its node, row, group, and where its donors' bits are kept.
_ROW, _GROUP, _MASK = 27, 36, 44
MAX_NODES, MAX_GROUPS, MAX_DETOURS = 1 << _ROW, 255, 1 << 19
_NODE = MAX_NODES - 1


class Swap(NamedTuple):
    """One block of rows with up to 32 donors each, and where their sums go."""

    keys: Ints  # (inputs, all rows)
    first: int  # the block's first row
    n_rows: int
    group: Ints  # (inputs,) counted from 1; 0 for an input that is not swapped
    slot: Ints  # (inputs,) its place in `donors`; slot 0 serves those that are not swapped
    donors: Ints  # (slots, rows, lanes) the donors' keys; spare lanes repeat the last donor
    own: Ints  # (outputs, rows) the sums of the rows as they are
    change: Ints  # (outputs, groups + 1, rows, lanes) what each swap adds to them


@kernel
def fetch_donors(swap: Swap, keys: Ints, index: Ints) -> None:
    """Fill `swap.donors` from all the donors' keys. `index` is (groups or 1, rows, lanes)."""
    size = swap.donors[0].size
    for j in range(len(swap.group)):
        if swap.group[j]:
            column, out = pointer(keys[j]), pointer(swap.donors[swap.slot[j]])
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
def _donors_left(trees: Packed, swap: Swap, node: int, row: int) -> int:
    _, height, lanes = swap.donors.shape
    slot = pointer(swap.slot)[pointer(trees.nodes)[4 * node + INPUT]]
    return go_left(trees, node, pointer(swap.donors), (slot * height + row) * lanes, lanes)


@inline
def _step(trees: Packed, swap: Swap, node: int, row: int) -> int:
    column = pointer(trees.nodes)[4 * node + INPUT] * swap.keys.shape[1]
    return goes_right(trees, node, pointer(swap.keys)[column + swap.first + row])


@kernel
def walk(
    trees: Packed,
    first_tree: int,
    last_tree: int,
    swap: Swap,
    lists: Ints,
    masks: Ints,
    state: Ints,
) -> None:
    """Add some trees to `swap.own` and `swap.change`.

    `lists` is (3, n) and `masks` (n,), n being above rows x groups x lanes; `state` is
    (groups + 2, rows).
    """
    _, n_groups, height, lanes = swap.change.shape
    fields, group_of, donors_of = pointer(trees.nodes), pointer(swap.group), pointer(masks)
    entry, output, value = pointer(trees.entry), pointer(trees.output), pointer(trees.value)
    active, paused, ended = pointer(lists[0]), pointer(lists[1]), pointer(lists[2])
    following, own_leaf = pointer(state), pointer(state[n_groups])
    own, change, plane = pointer(swap.own), pointer(swap.change), n_groups * height * lanes

    for tree in range(first_tree, last_tree):
        root = trees.start[tree]
        for i in range(n_groups * height):
            following[i] = -1 if i >= height else 0

        # The rows' own paths. `following` holds the donors that have not left a path yet.
        n_paths, n_active = swap.n_rows, 0
        for row in range(n_paths):
            paused[row] = row << _ROW
        while n_paths:
            count, n_paths = n_paths, 0
            for i in range(count):
                row, node = paused[i] >> _ROW, root + (paused[i] & _NODE)
                j, child = fields[4 * node + INPUT], fields[4 * node + CHILD] - root
                right, group = _step(trees, swap, node, row), group_of[j]
                along = _donors_left(trees, swap, node, row) ^ -right
                before = following[group * height + row]
                leaving = before & ~along & ((1 << lanes) - 1)
                following[group * height + row] = before & along
                donors_of[n_active] = leaving
                active[n_active] = (
                    (child + 1 - right) | row << _ROW | group << _GROUP | n_active << _MASK
                )
                n_active += leaving != 0
                own_leaf[row] = fields[4 * node + LOW]
                paused[n_paths] = (child + right) | row << _ROW
                n_paths += j != 0

        n_masks, n_ended = n_active, 0
        while n_active:
            count, n_active, n_paused = n_active, 0, 0
            for i in range(count):
                detour = active[i]
                node, row = root + (detour & _NODE), detour >> _ROW & 511
                j = fields[4 * node + INPUT]
                stops = (j == 0) | (group_of[j] == detour >> _GROUP & 255)
                paused[n_paused] = detour
                active[n_active] = (
                    detour + fields[4 * node + CHILD] - node + _step(trees, swap, node, row)
                )
                n_paused += stops
                n_active += 1 - stops
            for i in range(n_paused):
                detour = paused[i]
                node, row = root + (detour & _NODE), detour >> _ROW & 511
                at_leaf, mask = fields[4 * node + INPUT] == 0, detour >> _MASK
                ended[n_ended] = detour
                n_ended += at_leaf
                donors = donors_of[mask]
                left = donors & _donors_left(trees, swap, node, row)  # all of them, at a leaf
                right = donors ^ left
                detour += fields[4 * node + CHILD] - node
                donors_of[mask] = choose(left, left, right)
                active[n_active] = detour + (left == 0)
                n_active += 1 - at_leaf
                forks = (left != 0) & (right != 0)
                donors_of[n_masks] = right
                active[n_active] = detour + 1 + ((n_masks - mask) << _MASK)
                n_active += forks
                n_masks += forks

        for row in range(swap.n_rows):
            for e in range(entry[own_leaf[row]], entry[own_leaf[row] + 1]):
                own[output[e] * height + row] += value[e]
        for i in range(n_ended):
            detour = ended[i]
            row, donors = detour >> _ROW & 511, donors_of[detour >> _MASK]
            new, old = fields[4 * (root + (detour & _NODE)) + LOW], own_leaf[row]
            at = ((detour >> _GROUP & 255) * height + row) * lanes
            if trees.scalar:
                add_change(change, output[new] * plane + at, lanes, donors, value[new] - value[old])
            else:
                for leaf, sign in ((new, 1), (old, -1)):
                    for e in range(entry[leaf], entry[leaf + 1]):
                        add_change(change, output[e] * plane + at, lanes, donors, sign * value[e])


@kernel
def collect(
    own: Ints, change: Ints, groups: Ints, unit: float, divisor: float, base: Floats, out: Floats
) -> None:
    """Write the sums with some groups swapped to `out`, and clear their changes.

    `change` is (passes, outputs, groups + 1, rows, lanes). `out` is (outputs, groups, rows,
    donors), with room for 8 more numbers after it.
    """
    _, n_outputs, n_groups, height, lanes = change.shape
    _, _, n_rows, n_donors = out.shape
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
