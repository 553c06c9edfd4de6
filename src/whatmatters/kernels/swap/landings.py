"""Swaps in small trees, from the sweep's list of the other leaves where each row may land.

A row near a leaf lands there with the donors that meet the leaf's rule for the one group that
the row fails. That group is the one split on where the paths to this leaf and to the row's own
leaf part, which the lowest differing bit of the two paths gives.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed, go_left, within
from whatmatters.kernels.simd.scalar import (
    bits_from,
    choose,
    lowest_bit,
    pointer,
    shifted,
    short_loop,
)
from whatmatters.kernels.simd.vectors import (
    ROWS,
    WORDS,
    append_rows,
    count,
    key_range,
    load,
    mark,
    settle8,
)
from whatmatters.kernels.swap.walk import Swap, add_change
from whatmatters.kernels.sweep import (
    INSIDE,
    LEFT,
    MAY_LEFT,
    NEAR,
    REACH,
    SweepPlan,
    fill,
    first_node,
    split_rows,
    spread,
)
from whatmatters.kernels.totals import Runs, add_runs

MAX_NODES, MAX_DEPTH = 1 << 15, 63  # of a tree: a node takes 16 bits, and a path 64

# A rule's fields. Its donors are the keys in a range, and gaps too if GAP is 0; or, if SPLIT is
# not -1, those that a categorical split sends to the side FLIP. ABOVE chains further conditions.
_DONORS, _CHANGE, _LOW, _WIDTH, _GAP, _SPLIT, _FLIP, _ABOVE = range(8)
_TOP = (1 << 32) - 1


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
    trees: Packed, plan: SweepPlan, group_of: Ints, routes: Routes, climb: Ints, last: Ints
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
    trees: Packed,
    plan: SweepPlan,
    routes: Routes,
    tree: int,
    n_rows: int,
    own: Ints,
    found: Landings,
) -> tuple[int, int]:
    """Add the tree to `own`, (outputs, rows), and fill `found`. Gives the count, and the output.

    Each stage is a loop of its own: short chains of loads let the processor overlap many rows.
    """
    sets, own_leaf, rows = pointer(found.by_node), pointer(found.own_leaf), pointer(found.row)
    spread(plan, tree, n_rows, pointer(found.by_split), sets)
    first, n_leaves = plan.bounds[tree, 1], plan.bounds[tree + 1, 1] - plan.bounds[tree, 1]
    leaves = shifted(pointer(plan.leaves), 3 * first)
    paths = shifted(pointer(routes.paths), 2 * first)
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


@kernel
def make_rules(
    trees: Packed,
    plan: SweepPlan,
    group_of: Ints,
    slot: Ints,
    cells: int,
    rules: Ints,
    chained: Array,
) -> None:
    """Fill `rules`, (nodes, 8), and mark the trees with a rule that is more than one range.

    `slot` is as in `Swap`, and `cells` is the size of one group's changes.
    """
    steps = pointer(plan.steps)
    for t in range(len(plan.bounds) - 1):
        root = trees.start[plan.first_tree + t]
        own = shifted(pointer(rules), 8 * first_node(plan, t))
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
def split_block(trees: Packed, plan: SweepPlan, swap: Swap, extremes: Ints, by_split: Ints) -> None:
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
    gaps = within(donors, at, lanes, rule[_GAP], 0)
    return within(donors, at, lanes, rule[_LOW], rule[_WIDTH]) | gaps


@inline
def _add_ranges(swap: Swap, rules: Any, events: Any, count: int, change: Any, lanes: int) -> None:
    """Where every rule is one range."""
    rows, rule_of, amounts = events
    for i in range(count):
        short_loop()
        rule, cell = shifted(rules, 8 * rule_of[i]), rows[i] * lanes
        chosen = _in_range(swap, rule, cell, lanes)
        add_change(change, rule[_CHANGE] + cell, lanes, chosen, amounts[i])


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
                left = go_left(trees, rule[_SPLIT], pointer(swap.donors), at, lanes)
                chosen &= left ^ rule[_FLIP]
            link = rule[_ABOVE]
        add_change(change, rules[8 * rule_of[i] + _CHANGE] + cell, lanes, chosen, amounts[i])


@kernel
def sweep_swap(
    trees: Packed,
    plan: SweepPlan,
    routes: Routes,
    rules: Ints,
    chained: Array,
    swap: Swap,
    found: Landings,
) -> None:
    """Add the plan's trees to `swap.own` and `swap.change`, after `split_block`.

    Each landing's rule is tested on all of its row's donors, up to 32, in one vector.
    """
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


@kernel
def sweep_next(trees: Packed, plan: SweepPlan, routes: Routes, swap: Swap, found: Landings) -> None:
    """As `sweep_swap`, where each row's donors are the rows that follow it, within `ROWS` keys.

    The sweep has already found which rows meet each rule, so a landing's donors are the next few
    bits of that set. A group or a category then costs what a single number does.
    """
    _, n_groups, height, lanes = swap.change.shape
    row, rule, amount = pointer(found.row), pointer(found.rule), pointer(found.amount)
    for t in range(len(plan.bounds) - 1):
        count, output = list_landings(trees, plan, routes, t, swap.n_rows, swap.own, found)
        group = shifted(pointer(routes.group), first_node(plan, t))
        change = shifted(pointer(swap.change), output * n_groups * height * lanes)
        for i in range(count):
            short_loop()
            donors = bits_from(pointer(found.by_node), (3 * rule[i] + INSIDE) * ROWS + row[i] + 1)
            add_change(change, (group[rule[i]] * height + row[i]) * lanes, lanes, donors, amount[i])


@kernel
def sweep_points(
    trees: Packed,
    plan: SweepPlan,
    routes: Routes,
    runs: Runs,
    n_rows: int,
    own: Ints,
    steps: Ints,
    found: Landings,
    scratch: Ints,
) -> None:
    """Add to `own` and to `steps`, (outputs, groups + 1, rows, spots), after `split_all`.

    All the rows share the same sorted points. A landing holds on the runs of them that meet its
    rule, so it adds a step up and a step down, and a running sum gives each row's curve.
    `scratch` is (nodes of a tree, 2).
    """
    _, n_groups, height, width = steps.shape
    row, rule, amount = pointer(found.row), pointer(found.rule), pointer(found.amount)
    cuts, ends = pointer(runs.cuts), pointer(scratch)
    for t in range(len(plan.bounds) - 1):
        count, output = list_landings(trees, plan, routes, t, n_rows, own, found)
        base = first_node(plan, t)
        plane = shifted(pointer(steps), output * n_groups * height * width)
        # Nearly every rule holds on one run, whose two ends are worth looking up beforehand.
        group, spans = shifted(pointer(routes.group), base), shifted(pointer(runs.spans), 2 * base)
        most = 0
        for node in range(1, first_node(plan, t + 1) - base):
            short_loop()
            first, size = spans[2 * node], spans[2 * node + 1] - spans[2 * node]
            for end in range(2):
                cut = choose(size, cuts[first + end], 0)
                ends[2 * node + end] = group[node] * height * width + cut
            most = max(most, size)
        if most > 2:
            for i in range(count):
                at = (group[rule[i]] * height + row[i]) * width
                add_runs(plane, at, runs, base + rule[i], amount[i])
            continue
        for i in range(count):
            short_loop()
            up, down, step = ends[2 * rule[i]], ends[2 * rule[i] + 1], amount[i]
            curve = shifted(plane, row[i] * width)
            curve[up] += step
            curve[down] -= step


@kernel
def collect_points(
    own: Ints,
    steps: Ints,
    groups: Ints,
    spots: Ints,
    scaling: tuple[float, float],
    base: Floats,
    out: Floats,
    line: Floats,
) -> None:
    """Write some groups' sums to `out`, (outputs, groups, rows, points), and clear their steps.

    `spots` is each point's place in each group's order, and `line` is scratch for one curve.
    """
    _, n_groups, height, width = steps.shape
    n_outputs, _, n_rows, n_points = out.shape
    sums, curve = pointer(out), pointer(line)
    for k in range(n_outputs):
        for group in groups:
            spot = shifted(pointer(spots), group * n_points)
            for row in range(n_rows):
                step = shifted(pointer(steps), ((k * n_groups + group) * height + row) * width)
                total = 0
                for i in range(width):
                    total = step[i] = total + step[i]
                for i in range(0, width, 8):
                    short_loop()
                    settle8(curve, i, step, i, own[k, row], scaling[0], scaling[1], base[k])
                for point in range(n_points):
                    short_loop()
                    sums[point] = curve[spot[point]]
                sums = shifted(sums, n_points)
