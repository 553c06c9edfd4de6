"""Every row with every one of a few donors, for groups that overlap, as SHAP's coalitions do.

A row and a donor end in the leaf whose conditions the donor meets on the group's inputs, and the
row on the others. So each leaf is a set of rows times a set of donors, and a donor's sums are its
few leaves' values, added over their rows while they stay in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import INPUT, Packed
from whatmatters.kernels.simd import lanes
from whatmatters.kernels.simd.lanes import TILE
from whatmatters.kernels.simd.llvm import I64, add_if, operation, splat
from whatmatters.kernels.simd.scalar import (
    keep_until_here,
    lowest_bit,
    pointer,
    shifted,
    short_loop,
)
from whatmatters.kernels.simd.vectors import ROWS, WORDS, load, occupied, store
from whatmatters.kernels.sweep import LEFT, SweepPlan, fill

DONORS = 32

_LEAVES = 256  # whose sets stay in the cache while each donor's are added
_WORD = np.dtype(f"u{TILE // 8}").type  # a bit for each row of a tile


@operation(lanes.lanes)
def _plus(builder: Any, sums: Any, rows: Any, amount: Any) -> Any:
    """Add to the given rows' sums. These are whole numbers, which the lanes merely hold."""
    old = builder.bitcast(sums, ir.VectorType(I64, TILE))
    return builder.bitcast(add_if(builder, rows, old, splat(builder, amount, TILE)), sums.type)


@kernel
def cross(
    trees: Packed,
    plan: SweepPlan,
    largest: int,  # nodes in one tree
    by_split: Ints,  # the rows, as from `split_all`
    donors_left: Ints,  # for each distinct split, the donors that go left
    swapped: Bools,  # (inputs,)
    n_rows: int,
    n_donors: int,
    sums: Floats,  # (outputs, donors, ROWS), added to: a view of whole numbers
) -> None:
    size, n_trees = _LEAVES + largest, len(plan.bounds) - 1
    row_sets, donor_sets = np.empty((largest, WORDS), np.int64), np.empty(largest, np.int64)
    leaf_sets, amounts = np.empty((size, WORDS), np.int64), np.empty(size, np.int64)
    lists, lengths = np.empty((DONORS, size), np.int32), np.zeros(DONORS, np.int64)
    rows, donors = pointer(row_sets), pointer(donor_sets)
    found, amount = pointer(leaf_sets), pointer(amounts)
    listed, length, words = pointer(lists), pointer(lengths), pointer(leaf_sets.view(_WORD))
    steps, leaves, sets = pointer(plan.steps), pointer(plan.leaves), pointer(by_split)
    # A split that the donors decide lets the rows go either way, and the other way round.
    is_theirs = np.empty(len(plan.splits), np.int64)
    for s in range(len(plan.splits)):
        is_theirs[s] = -np.int64(swapped[trees.nodes[plan.splits[s], INPUT]])
    ends = np.empty((2, WORDS), np.int64)
    ends[0], ends[1] = 0, -1
    theirs, goes_left, either = pointer(is_theirs), pointer(donors_left), pointer(ends)
    for k in range(len(sums)):
        count = 0
        for t in range(n_trees):
            if trees.output[leaves[3 * plan.bounds[t, 1] + 1]] == k:
                fill(rows, 0, n_rows)
                donors[0] = (1 << n_donors) - 1
                for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
                    node, child, split = steps[4 * s], steps[4 * s + 1], steps[4 * s + 2]
                    reach, left = load(rows, node), load(sets, 3 * split + LEFT)
                    free = load(either, -theirs[split])
                    store(rows, child, reach & (left | free))
                    store(rows, child + 1, reach & (~left | free))
                    donors[child] = donors[node] & (goes_left[split] | ~theirs[split])
                    donors[child + 1] = donors[node] & (~goes_left[split] | ~theirs[split])
                for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
                    reach = load(rows, leaves[3 * leaf])
                    who = donors[leaves[3 * leaf]] * (occupied(reach) != 0)
                    store(found, count, reach)
                    amount[count], place = trees.value[leaves[3 * leaf + 1]], count
                    count += who != 0
                    while who:
                        short_loop()
                        d = lowest_bit(who)
                        listed[d * size + length[d]] = place
                        length[d] += 1
                        who &= who - 1
            if count < _LEAVES and t < n_trees - 1:
                continue
            for d in range(n_donors):
                own, total = shifted(listed, d * size), pointer(sums[k, d])
                for first in range(0, n_rows, 4 * TILE):
                    a, b = lanes.load(total, first), lanes.load(total, first + TILE)
                    c, e = lanes.load(total, first + 2 * TILE), lanes.load(total, first + 3 * TILE)
                    for i in range(length[d]):
                        word = shifted(words, (own[i] * ROWS + first) // TILE)
                        value = amount[own[i]]
                        a, b = _plus(a, word[0], value), _plus(b, word[1], value)
                        c, e = _plus(c, word[2], value), _plus(e, word[3], value)
                    for j, tile in enumerate((a, b, c, e)):
                        lanes.store(total, first + j * TILE, tile)
                length[d] = 0
            count = 0
    keep_until_here(row_sets, donor_sets, leaf_sets, amounts, lists, lengths, is_theirs, ends)
