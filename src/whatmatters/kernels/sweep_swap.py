"""Predictions with swapped columns for small trees, by the sweep.

A row near a leaf lands there with the donors that meet the leaf's rule for the one group that
the row fails. That group is the one split on where the paths to this leaf and to the row's own
leaf part, which the lowest differing bit of the two paths gives.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Array, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed, go_left, within
from whatmatters.kernels.scalar import lowest_bit, pointer, shifted, short_loop
from whatmatters.kernels.simd import ROWS, WORDS, append_rows, key_range, load, mark
from whatmatters.kernels.simd import count as size_of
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
    chained: Array  # (trees,) uint8: whether any rule is more than one range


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
                if above and rules[old + _DONORS] == swap.slot[j] and rules[old + _SPLIT] < 0:
                    first = max(first, rules[old + _LOW] & _TOP)
                    final = min(final, (rules[old + _LOW] + rules[old + _WIDTH]) & _TOP)
                    gap, chain = gap and rules[old + _GAP] == 0, rules[old + _ABOVE]
                if first > final:  # no key is this high
                    first = final = _TOP
                rules[new + _DONORS] = swap.slot[j]
                rules[new + _CHANGE] = swap.group[j] * cells
                rules[new + _LOW], rules[new + _WIDTH] = first, final - first
                rules[new + _GAP], rules[new + _ABOVE] = 0 if gap else _TOP, chain
                rules[new + _SPLIT] = root + node if trees.categorical[j] else -1
                rules[new + _FLIP] = -side
                routes.chained[t] |= swap.group[j] * (chain + trees.categorical[j]) > 0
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
                at = (2 * (swap.slot[j] // (height * lanes)) + side) * ROWS
                split_rows(trees, node, ends, at, sets, 3 * s + MAY_LEFT + side, -side)
            else:
                fill(sets, 3 * s + MAY_LEFT + side, ROWS if swap.group[j] else 0)


@inline
def _in_range(swap: Swap, rule: Any, cell: int, lanes: int) -> int:
    donors, at = pointer(swap.donors), rule[_DONORS] + cell
    return within(donors, at, lanes, rule[_LOW], rule[_WIDTH]) | within(
        donors, at, lanes, rule[_GAP], 0
    )


@inline
def _add_ranges(swap: Swap, rules: Any, events: Any, count: int, change: Any, lanes: int) -> None:
    """Where every rule is one range."""
    rows, rule_of, amounts = events
    for i in range(count):
        short_loop()
        rule, cell = shifted(rules, 8 * rule_of[i]), rows[i] * lanes
        add_change(
            change, rule[_CHANGE] + cell, lanes, _in_range(swap, rule, cell, lanes), amounts[i]
        )


@inline
def _add_chains(
    trees: Packed, swap: Swap, rules: Any, events: Any, count: int, change: Any, lanes: int
) -> None:
    rows, rule_of, amounts = events
    for i in range(count):
        cell, link, chosen = rows[i] * lanes, rule_of[i], -1
        while link:
            rule = shifted(rules, 8 * link)
            if rule[_SPLIT] < 0:
                chosen &= _in_range(swap, rule, cell, lanes)
            else:
                at = rule[_DONORS] + cell
                chosen &= (
                    go_left(trees, rule[_SPLIT], pointer(swap.donors), at, lanes) ^ rule[_FLIP]
                )
            link = rule[_ABOVE]
        add_change(change, rules[8 * rule_of[i] + _CHANGE] + cell, lanes, chosen, amounts[i])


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
    amounts: Ints,
) -> None:
    """Add the plan's trees to `swap.own` and `swap.change`, after `split_block`.

    `listed` is (2, n) and `amounts` (n,), n being 64 above rows x leaves. Each stage is a loop of
    its own, since short chains of loads let the processor overlap many rows.
    """
    lanes = swap.change.shape[3]
    sets, own_leaf, leaves = pointer(by_node), pointer(marks), pointer(plan.leaves)
    rows, rule_of, amount = events = pointer(listed[0]), pointer(listed[1]), pointer(amounts)
    for t in range(len(plan.bounds) - 1):
        spread(plan, t, swap.n_rows, pointer(by_split), sets)
        first, n_leaves = plan.bounds[t, 1], plan.bounds[t + 1, 1] - plan.bounds[t, 1]
        node, paths = shifted(leaves, 3 * first), shifted(pointer(routes.paths), 2 * first)
        value, output = shifted(pointer(trees.value), node[1]), trees.output[node[1]]
        own, count = pointer(swap.own[output]), 0
        for leaf in range(n_leaves):
            mark(own_leaf, sets, 3 * node[3 * leaf] + REACH, leaf)
            for w in range(WORDS):
                count = append_rows(
                    rows, count, sets[(3 * node[3 * leaf] + NEAR) * WORDS + w], 64 * w
                )
        for row in range(swap.n_rows):
            short_loop()
            own[row] += value[own_leaf[row]]
        stop = 0
        for leaf in range(n_leaves):
            start, stop = stop, stop + size_of(load(sets, 3 * node[3 * leaf] + NEAR))
            path, new, by_depth = (
                paths[2 * leaf],
                value[leaf],
                shifted(pointer(routes.by_depth), paths[2 * leaf + 1]),
            )
            for i in range(start, stop):
                short_loop()
                old = own_leaf[rows[i]]
                rule_of[i], amount[i] = (
                    by_depth[lowest_bit(path ^ paths[2 * old])],
                    new - value[old],
                )

        base = trees.start[plan.first_tree + t] - trees.start[plan.first_tree]
        rules, change = shifted(pointer(routes.rules), 8 * base), pointer(swap.change[output])
        if routes.chained[t]:
            _add_chains(trees, swap, rules, events, count, change, lanes)
        elif lanes == 8:  # each call is compiled apart, for its own width
            _add_ranges(swap, rules, events, count, change, 8)
        elif lanes == 16:
            _add_ranges(swap, rules, events, count, change, 16)
        else:
            _add_ranges(swap, rules, events, count, change, 32)
