"""Where swapping can land the rows of a block in a small tree, by the sweep.

A row near a leaf lands there with the donors that meet the leaf's rule for the one group that
the row fails. That group is the one split on where the paths to this leaf and to the row's own
leaf part, which the lowest differing bit of the two paths gives.
"""

from typing import NamedTuple

from whatmatters.arrays import Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, Packed
from whatmatters.kernels.simd.scalar import lowest_bit, pointer, shifted, short_loop
from whatmatters.kernels.simd.vectors import WORDS, append_rows, count, load, mark
from whatmatters.kernels.swap.sweep import NEAR, REACH, Plan, first_node, spread

MAX_NODES, MAX_DEPTH = 1 << 15, 63  # of a tree: a node takes 16 bits, and a path 64


class Routes(NamedTuple):
    """For the trees of a plan."""

    paths: Ints  # (leaves, 2) int64: a bit for each turn, from the root; its first of `by_depth`
    by_depth: Ints  # int16: for each leaf and depth, its rule for the group split on there
    group: Ints  # (nodes,) int32: the group of each rule


class Landings(NamedTuple):
    """Scratch for one tree. The last three list each row that may land in another leaf."""

    by_split: Ints
    by_node: Ints
    own_leaf: Ints  # (ROWS,) int16
    row: Ints  # int16; like the next two, 64 longer than ROWS x leaves
    rule: Ints  # int16
    amount: Ints  # int64: that leaf's value less the row's own


@kernel
def make_routes(
    trees: Packed, plan: Plan, group_of: Ints, routes: Routes, climb: Ints, last: Ints
) -> bool:
    """Fill `routes`, unless a tree is too deep. Scratch: (nodes of a tree, 3) and (groups + 1,)."""
    up, steps, size = pointer(climb), pointer(plan.steps), 0  # a node's parent, depth and path
    leaves, rules, rule_for = pointer(plan.leaves), pointer(plan.rules), pointer(last)
    for t in range(len(plan.bounds) - 1):
        root = trees.start[plan.first_tree + t]
        group = shifted(pointer(routes.group), first_node(plan, t))
        up[1], up[2] = 0, 0
        for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
            node = steps[4 * s]
            if up[3 * node + 1] == MAX_DEPTH:
                return False
            for side in range(2):
                child = steps[4 * s + 1] + side
                up[3 * child], up[3 * child + 1] = node, up[3 * node + 1] + 1
                up[3 * child + 2] = up[3 * node + 2] | side << up[3 * node + 1]
                group[child] = group_of[trees.nodes[root + node, INPUT]]
        for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
            node, depth = leaves[3 * leaf], up[3 * leaves[3 * leaf] + 1]
            routes.paths[leaf, 0], routes.paths[leaf, 1] = up[3 * node + 2], size
            for r in range(leaves[3 * leaf + 2], leaves[3 * leaf + 5]):
                short_loop()
                rule_for[rules[2 * r + 1]] = rules[2 * r]
            for d in range(depth - 1, -1, -1):
                short_loop()
                pointer(routes.by_depth)[size + d] = rule_for[group[node]]
                node = up[3 * node]
            size += depth
    return True


@inline
def list_landings(
    trees: Packed, plan: Plan, routes: Routes, tree: int, n_rows: int, own: Ints, found: Landings
) -> tuple[int, int]:
    """Add the tree to `own`, (outputs, rows), and fill `found`. Gives the count, and the output.

    Each stage is a loop of its own: short chains of loads let the processor overlap many rows.
    """
    sets, own_leaf, rows = pointer(found.by_node), pointer(found.own_leaf), pointer(found.row)
    spread(plan, tree, n_rows, pointer(found.by_split), sets)
    first, n_leaves = plan.bounds[tree, 1], plan.bounds[tree + 1, 1] - plan.bounds[tree, 1]
    leaves, paths = (
        shifted(pointer(plan.leaves), 3 * first),
        shifted(pointer(routes.paths), 2 * first),
    )
    value, output = shifted(pointer(trees.value), leaves[1]), trees.output[leaves[1]]
    sums, size = shifted(pointer(own), output * own.shape[1]), 0
    for leaf in range(n_leaves):
        node = 3 * leaves[3 * leaf]
        mark(own_leaf, sets, node + REACH, leaf)
        for w in range(WORDS):
            size = append_rows(rows, size, sets[(node + NEAR) * WORDS + w], 64 * w)
    for row in range(n_rows):
        short_loop()
        sums[row] += value[own_leaf[row]]
    stop, rule, amount = 0, pointer(found.rule), pointer(found.amount)
    for leaf in range(n_leaves):
        start, stop = stop, stop + count(load(sets, 3 * leaves[3 * leaf] + NEAR))
        by_depth = shifted(pointer(routes.by_depth), paths[2 * leaf + 1])
        path, new = paths[2 * leaf], value[leaf]
        for i in range(start, stop):
            short_loop()
            old = own_leaf[rows[i]]
            rule[i], amount[i] = by_depth[lowest_bit(path ^ paths[2 * old])], new - value[old]
    return size, output
