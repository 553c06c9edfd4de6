"""Predictions with up to 32 donors a row, for small trees.

Each landing's rule is tested on all of its row's donors at once, in one vector.
"""

from typing import Any

from whatmatters.arrays import Array, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed, go_left, within
from whatmatters.kernels.simd.scalar import pointer, shifted, short_loop
from whatmatters.kernels.simd.vectors import ROWS, key_range
from whatmatters.kernels.swap.landings import Landings, Routes, list_landings
from whatmatters.kernels.swap.sweep import LEFT, MAY_LEFT, Plan, fill, first_node, split_rows
from whatmatters.kernels.swap.walk import Swap, add_change

# A rule's fields. Its donors are the keys in a range, and gaps too if GAP is 0; or, if SPLIT is
# not -1, those that a categorical split sends to the side FLIP. ABOVE chains further conditions.
_DONORS, _CHANGE, _LOW, _WIDTH, _GAP, _SPLIT, _FLIP, _ABOVE = range(8)
_TOP = (1 << 32) - 1


@kernel
def make_rules(
    trees: Packed, plan: Plan, group_of: Ints, slot: Ints, cells: int, rules: Ints, chained: Array
) -> None:
    """Fill `rules`, (nodes, 8), and mark the trees with a rule that is more than one range.

    `slot` is as in `Swap`, and `cells` is the size of one group's changes.
    """
    steps = pointer(plan.steps)
    for t in range(len(plan.bounds) - 1):
        root, own = (
            trees.start[plan.first_tree + t],
            shifted(pointer(rules), 8 * first_node(plan, t)),
        )
        for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
            node, above = root + steps[4 * s], steps[4 * s + 3]
            split, old = shifted(pointer(trees.nodes), 4 * node), shifted(own, 8 * above)
            j, low, cut = split[INPUT], split[LOW], (split[LOW] + split[WIDTH]) & _TOP
            for side in range(2):
                short_loop()
                new, chain = shifted(own, 8 * (steps[4 * s + 1] + side)), above
                first, final, gap = (cut + 1, _TOP, low == 1) if side else (1, cut, low == 0)
                if above and old[_DONORS] == slot[j] and old[_SPLIT] < 0:  # two ranges make one
                    first = max(first, old[_LOW] & _TOP)
                    final = min(final, (old[_LOW] + old[_WIDTH]) & _TOP)
                    gap, chain = gap and old[_GAP] == 0, old[_ABOVE]
                if first > final:
                    first = final = _TOP  # no key is this high
                new[_DONORS], new[_CHANGE] = slot[j], group_of[j] * cells
                new[_LOW], new[_WIDTH], new[_GAP] = first, final - first, 0 if gap else _TOP
                new[_SPLIT], new[_FLIP] = node if trees.categorical[j] else -1, -side
                new[_ABOVE] = chain
                chained[t] |= group_of[j] * (chain + trees.categorical[j]) > 0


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
    rules: Ints,
    chained: Array,
    swap: Swap,
    found: Landings,
) -> None:
    """Add the plan's trees to `swap.own` and `swap.change`, after `split_block`."""
    _, n_groups, height, lanes = swap.change.shape
    events = pointer(found.row), pointer(found.rule), pointer(found.amount)
    for t in range(len(plan.bounds) - 1):
        count, output = list_landings(trees, plan, routes, t, swap.n_rows, swap.own, found)
        own = shifted(pointer(rules), 8 * first_node(plan, t))
        change = shifted(pointer(swap.change), output * n_groups * height * lanes)
        if chained[t]:
            _add_chains(trees, swap, own, events, count, change, lanes)
        elif lanes == 8:  # each call is compiled apart, for its own width
            _add_ranges(swap, own, events, count, change, 8)
        elif lanes == 16:
            _add_ranges(swap, own, events, count, change, 16)
        else:
            _add_ranges(swap, own, events, count, change, 32)
