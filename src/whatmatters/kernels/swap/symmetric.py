"""Predictions with swapped inputs for trees that ask one question a level, as CatBoost's do.

A row's leaf is its answers as bits. Moving one input across one threshold changes a tree by a jump
that depends only on those bits. So a running sum of the jumps, in the order of the thresholds,
gives each row's whole curve for that input, and each donor looks its place up.

Here keys are ranks: how many of the input's thresholds a value lies to the right of.
"""

from typing import NamedTuple

from whatmatters.arrays import Array, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import CHILD, INPUT, LOW, WIDTH, Packed
from whatmatters.kernels.simd.scalar import pointer, shifted, short_loop
from whatmatters.kernels.swap.walk import Swap

MAX_DEPTH = 10


class RankedLevels(NamedTuple):
    """Every level of every tree. A tree's last level is its leaves' lowest bit."""

    start: Ints  # (trees + 1,) each tree's first level
    input: Ints
    rank: Ints  # a row goes right if its own is higher
    tree: Ints
    order: Ints  # the levels by input, then by rank
    first_leaf: Ints  # (trees,)
    value: Ints  # (outputs, leaves)


@kernel
def find_levels(trees: Packed, questions: Ints, depth: Ints) -> bool:
    """Whether the trees are symmetric; if so, `questions[tree, level]` becomes one of its nodes.

    It starts as -1s. `depth` is scratch for the nodes of a tree.
    """
    nodes = trees.nodes
    for tree in range(len(questions)):
        root, size = trees.start[tree], trees.start[tree + 1] - trees.start[tree]
        depth[0] = 0
        for node in range(root, root + size):
            level = depth[node - root]
            if not nodes[node, INPUT]:
                if 2 << level != size + 1:
                    return False
                continue
            if level == MAX_DEPTH:
                return False
            if questions[tree, level] < 0:
                questions[tree, level] = node
            for field in (INPUT, LOW, WIDTH):
                if nodes[node, field] != nodes[questions[tree, level], field]:
                    return False
            depth[nodes[node, CHILD] - root] = depth[nodes[node, CHILD] - root + 1] = level + 1
    return True


@kernel
def add_jumps(levels: RankedLevels, swap: Swap, leaves: Array, curves: Ints, jumps: Ints) -> None:
    """Fill `swap.own` and `swap.change`, where each group is one input.

    Scratch: `leaves` (trees, rows) uint16, `curves` (ranks, rows) with a first line of zeros, and
    `jumps` for the leaves of a tree.
    """
    n_outputs, n_groups, height, lanes = swap.change.shape
    ranks, stride = shifted(pointer(swap.keys), swap.first), swap.keys.shape[1]
    width = curves.shape[1]
    curve, jump = pointer(curves), pointer(jumps)
    inputs, cuts = pointer(levels.input), pointer(levels.rank)
    values, n_leaves = pointer(levels.value), levels.value.shape[1]
    for tree in range(len(leaves)):
        leaf = shifted(pointer(leaves), tree * height)
        for row in range(swap.n_rows):
            leaf[row] = 0
        for level in range(levels.start[tree], levels.start[tree + 1]):
            rank, cut = shifted(ranks, inputs[level] * stride), cuts[level]
            for row in range(swap.n_rows):
                leaf[row] = 2 * leaf[row] + (rank[row] > cut)
        for k in range(n_outputs):
            own = shifted(pointer(swap.own), k * height)
            value = shifted(values, k * n_leaves + levels.first_leaf[tree])
            for row in range(swap.n_rows):
                own[row] += value[leaf[row]]

    for k in range(n_outputs):
        for i, level in enumerate(levels.order):
            j, cut, tree = inputs[level], cuts[level], levels.tree[level]
            if not swap.group[j]:
                continue
            # At this threshold, the tree's other answers on the same input are known.
            stop, same, passed = levels.start[tree + 1], 0, 0
            for other in range(levels.start[tree], stop):
                short_loop()
                bit = int(inputs[other] == j) << (stop - 1 - other)
                same |= bit
                passed |= bit * ((cuts[other], other) < (cut, level))
            value = shifted(values, k * n_leaves + levels.first_leaf[tree])
            for bits in range(1 << (stop - levels.start[tree])):
                short_loop()
                before = bits & ~same | passed
                jump[bits] = value[before | 1 << (stop - 1 - level)] - value[before]

            earlier = levels.order[i - 1]
            repeated = i > 0 and inputs[earlier] == j and cuts[earlier] == cut
            old, new = shifted(curve, (cut + repeated) * width), shifted(curve, (cut + 1) * width)
            leaf = shifted(pointer(leaves), tree * height)
            for row in range(swap.n_rows):
                new[row] = old[row] + jump[leaf[row]]

            if i + 1 == len(levels.order) or inputs[levels.order[i + 1]] != j:
                plane = (k * n_groups + swap.group[j]) * height * lanes
                change = shifted(pointer(swap.change), plane)
                donors = shifted(pointer(swap.donors), swap.slot[j])
                for row in range(swap.n_rows):
                    here = curve[ranks[j * stride + row] * width + row]
                    for cell in range(row * lanes, (row + 1) * lanes):
                        short_loop()
                        change[cell] = curve[donors[cell] * width + row] - here
