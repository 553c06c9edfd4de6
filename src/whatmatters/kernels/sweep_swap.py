"""Predictions with swapped columns for small trees, by the sweep.

A row near a leaf lands there with the donors that meet the leaf's rule for the one group that
the row fails. That group is the one split on where the paths to this leaf and to the row's own
leaf part, which the lowest differing bit of the two paths gives.
"""

from typing import NamedTuple

from whatmatters.arrays import Array, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed, go_left, within
from whatmatters.kernels.simd import ROWS, WORDS, append_rows, key_range, lowest_bit, mark, pointer
from whatmatters.kernels.sweep import LEFT, MAY_LEFT, NEAR, REACH, Plan, fill, split_rows, spread
from whatmatters.kernels.walk import Swap, add_change

MAX_LEAVES, MAX_DEPTH = 256, 63

# A rule's fields. Its donors are the keys in a range, and gaps too if GAP is 0; or, if SPLIT is
# not -1, those that a categorical split sends to the side FLIP. ABOVE chains further conditions.
_DONORS, _CHANGE, _LOW, _WIDTH, _GAP, _SPLIT, _FLIP, _ABOVE = range(8)
_TOP = (1 << 32) - 1


class Routes(NamedTuple):
    """For the nodes of a plan's trees, in the order of `Packed.nodes`."""

    rules: Ints  # (nodes, 8) int32
    paths: Ints  # (leaves, 2) int64: a bit for each turn, from the root; its first of `by_depth`
    by_depth: Ints  # int16: for each leaf and depth, its rule for the group split on there


@kernel
def make_routes(
    trees: Packed, plan: Plan, swap: Swap, routes: Routes, climb: Ints, last: Ints
) -> bool:
    """Fill `routes`, unless a tree is too deep. Scratch: (nodes of a tree, 4) and (groups + 1,)."""
    fields, rules, size, cells = pointer(trees.nodes), pointer(routes.rules), 0, swap.donors[0].size
    up, steps = pointer(climb), pointer(plan.steps)  # a node's parent, depth, path and group
    for t in range(len(plan.bounds) - 1):
        root = trees.start[plan.first_tree + t]
        base = root - trees.start[plan.first_tree]
        up[1], up[2] = 0, 0
        for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
            node, above = steps[4 * s], steps[4 * s + 3]
            j, low = fields[4 * (root + node) + INPUT], fields[4 * (root + node) + LOW]
            cut = (low + fields[4 * (root + node) + WIDTH]) & _TOP
            if up[4 * node + 1] == MAX_DEPTH:
                return False
            for side in range(2):
                child = steps[4 * s + 1] + side
                up[4 * child], up[4 * child + 1] = node, up[4 * node + 1] + 1
                up[4 * child + 2] = up[4 * node + 2] | side << up[4 * node + 1]
                up[4 * child + 3] = swap.group[j]
                new, old, chain = 8 * (base + child), 8 * (base + above), above
                first, final, gap = (cut + 1, _TOP, low == 1) if side else (1, cut, low == 0)
                if (
                    above
                    and rules[old + _DONORS] == swap.slot[j] * cells
                    and rules[old + _SPLIT] < 0
                ):
                    first = max(first, rules[old + _LOW] & _TOP)
                    final = min(final, (rules[old + _LOW] + rules[old + _WIDTH]) & _TOP)
                    gap, chain = gap and rules[old + _GAP] == 0, rules[old + _ABOVE]
                if first > final:  # no key is this high
                    first = final = _TOP
                rules[new + _DONORS] = swap.slot[j] * cells
                rules[new + _CHANGE] = swap.group[j] * cells
                rules[new + _LOW], rules[new + _WIDTH] = first, final - first
                rules[new + _GAP], rules[new + _ABOVE] = 0 if gap else _TOP, chain
                rules[new + _SPLIT] = root + node if trees.categorical[j] else -1
                rules[new + _FLIP] = -side
        for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
            node = plan.leaves[leaf, 0]
            routes.paths[leaf, 0], routes.paths[leaf, 1] = up[4 * node + 2], size
            for r in range(plan.leaves[leaf, 2], plan.leaves[leaf + 1, 2]):
                last[plan.rules[r, 1]] = plan.rules[r, 0]
            depth = up[4 * node + 1]
            for d in range(depth - 1, -1, -1):
                routes.by_depth[size + d] = last[up[4 * node + 3]]
                node = up[4 * node]
            size += depth
    return True


@kernel
def split_block(trees: Packed, plan: Plan, swap: Swap, extremes: Ints, by_split: Ints) -> None:
    """Each distinct split's sets. `extremes` is (slots, 2, ROWS) scratch.

    Most splits cut off few rows, so most rows have no donor on the other side: leaving those out
    of NEAR saves most of the work.
    """
    n_slots, height, lanes = swap.donors.shape
    donors, ends, sets = pointer(swap.donors), pointer(extremes), pointer(by_split)
    for slot in range(1, n_slots):
        for row in range(swap.n_rows):
            least, most = key_range(donors, (slot * height + row) * lanes, lanes)
            ends[2 * slot * ROWS + row] = max(least, 1)  # a gap may go either way
            ends[(2 * slot + 1) * ROWS + row] = most if least else _TOP
    for s in range(len(plan.splits)):
        node = plan.splits[s]
        j = trees.nodes[node, INPUT]
        at = j * swap.keys.shape[1] + swap.first
        split_rows(trees, node, pointer(swap.keys), at, sets, 3 * s + LEFT, 0)
        for side in range(2):
            if swap.group[j] and not trees.categorical[j]:
                at = (2 * swap.slot[j] + side) * ROWS
                split_rows(trees, node, ends, at, sets, 3 * s + MAY_LEFT + side, -side)
            else:
                fill(sets, 3 * s + MAY_LEFT + side, ROWS if swap.group[j] else 0)


@kernel
def sweep_swap(
    trees: Packed,
    plan: Plan,
    routes: Routes,
    swap: Swap,
    by_split: Ints,
    by_node: Ints,
    marks: Array,
    listed: Array,
) -> None:
    """Add the plan's trees to `swap.own` and `swap.change`, after `split_block`."""
    _, n_groups, height, lanes = swap.change.shape
    sets, own_leaf, near = pointer(by_node), pointer(marks), pointer(listed)
    leaves, paths, by_depth = pointer(plan.leaves), pointer(routes.paths), pointer(routes.by_depth)
    donors, change, rules = pointer(swap.donors), pointer(swap.change), pointer(routes.rules)
    value, own = pointer(trees.value), pointer(swap.own)
    for t in range(len(plan.bounds) - 1):
        spread(plan, t, swap.n_rows, pointer(by_split), sets)
        first, last = plan.bounds[t, 1], plan.bounds[t + 1, 1]
        base = trees.start[plan.first_tree + t] - trees.start[plan.first_tree]
        number = leaves[3 * first + 1]  # a tree's leaves are numbered in a run
        output = trees.output[number]
        for leaf in range(first, last):
            mark(own_leaf, sets, 3 * leaves[3 * leaf] + REACH, leaf - first)
        for row in range(swap.n_rows):
            own[output * height + row] += value[number + own_leaf[row]]

        plane = output * n_groups * height * lanes
        for leaf in range(first, last):
            size, at = 0, (3 * leaves[3 * leaf] + NEAR) * WORDS
            for w in range(WORDS):
                size = append_rows(near, size, sets[at + w], 64 * w)
            path, depths, new = paths[2 * leaf], paths[2 * leaf + 1], value[number + leaf - first]
            for i in range(size):
                row = near[i] * lanes
                old = own_leaf[near[i]]
                rule = by_depth[depths + lowest_bit(path ^ paths[2 * (first + old)])]
                target, chosen = plane + rules[8 * (base + rule) + _CHANGE] + row, -1
                while True:
                    r = 8 * (base + rule)
                    keys = rules[r + _DONORS] + row
                    if rules[r + _SPLIT] < 0:
                        ranged = within(donors, keys, lanes, rules[r + _LOW], rules[r + _WIDTH])
                        chosen &= ranged | within(donors, keys, lanes, rules[r + _GAP], 0)
                    else:
                        chosen &= (
                            go_left(trees, rules[r + _SPLIT], donors, keys, lanes)
                            ^ rules[r + _FLIP]
                        )
                    rule = rules[r + _ABOVE]
                    if not rule:
                        break
                add_change(change, target, lanes, chosen, new - value[number + old])
