"""Sums of predictions over rows, on a scale that adds, without visiting any row.

With a group set to a point, a leaf takes the rows that fail no other group, if the point meets
its rule. So count those rows once, and add `value * count` over the points that meet the rule.
Points come sorted by each group's keys, so that a rule holds on a few runs of them.

Two groups together add more than each alone only at a leaf with rules on both. With c the weights
of its rows that fail neither, the first, the second or both, and a and b whether a place meets each
rule, it adds

    value * ((c + c_a + c_b + c_ab) * a * b - (c + c_a) * a - (c + c_b) * b + c).

The first term is a box. Its corners are summed at all places by one pass along the first group
with a Fenwick tree over the second, so the cost is boxes + places and not their product.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, Packed, go_left
from whatmatters.kernels.simd.scalar import lowest_bit, pointer, short_loop
from whatmatters.kernels.simd.vectors import (
    ROWS,
    add64,
    count,
    load,
    occupied,
    store,
    weigh,
    word_of,
)
from whatmatters.kernels.sweep import (
    INSIDE,
    LEFT,
    MAY_LEFT,
    NEAR,
    REACH,
    SweepPlan,
    fill,
    first_node,
    split_all,
    spread,
)


class Counts(NamedTuple):
    """The weight of the rows that fail, on the way to each leaf, exactly these groups."""

    none: Floats  # for each leaf
    one: Floats  # for each of the plan's rules
    two: Floats  # for each pair of a leaf's rules; empty if not wanted


class Runs(NamedTuple):
    """Rule n holds from `cuts[i]` up to `cuts[i + 1]`, for i in `range(*spans[n], 2)`."""

    spans: Ints  # (the plan's nodes, 2)
    cuts: Ints


@inline
def _weight(rows: Any, weights: Floats, first: int) -> float:
    if not len(weights):
        return float(count(rows))
    total, words = 0.0, occupied(rows)
    while words:
        w = lowest_bit(words)
        total += weigh(pointer(weights), first + 64 * w, word_of(rows, w))
        words &= words - 1
    return total


@inline
def _spread_pairs(plan: SweepPlan, tree: int, by_split: Any, by_node: Any, two: Any) -> None:
    """After `spread`: each node's rows that fail exactly two groups."""
    fill(two, 0, 0)
    steps = pointer(plan.steps)
    for s in range(plan.bounds[tree, 0], plan.bounds[tree + 1, 0]):
        node, child, split = steps[4 * s], steps[4 * s + 1], 3 * steps[4 * s + 2]
        inside, left = load(by_node, 3 * steps[4 * s + 3] + INSIDE), load(by_split, split + LEFT)
        far, swapped = load(two, node), load(by_split, split + MAY_LEFT)
        near = load(by_node, 3 * node + NEAR) & inside & swapped
        store(two, child, far & (left | ~inside) | near & ~left)
        store(two, child + 1, far & (~left | ~inside) | near & left)


@kernel
def take_census(
    trees: Packed,
    plan: SweepPlan,
    group_of: Ints,
    keys: Ints,
    weights: Floats,
    start: int,
    stop: int,
    counts: Counts,
    by_split: Ints,
    by_node: Ints,
    by_pair: Ints,
) -> None:
    """Add the rows `start:stop` to `counts`. Empty `weights` mean that all are 1."""
    sets, leaves, rules = pointer(by_node), pointer(plan.leaves), pointer(plan.rules)
    none, one, two = pointer(counts.none), pointer(counts.one), pointer(counts.two)
    for first in range(start, stop, ROWS):
        split_all(trees, plan, group_of, keys, first, by_split)
        pair = 0
        for t in range(len(plan.bounds) - 1):
            spread(plan, t, stop - first, pointer(by_split), sets)
            if len(counts.two):
                _spread_pairs(plan, t, pointer(by_split), sets, pointer(by_pair))
            for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
                node, begin, end = leaves[3 * leaf], leaves[3 * leaf + 2], leaves[3 * leaf + 5]
                none[leaf] += _weight(load(sets, 3 * node + REACH), weights, first)
                near = load(sets, 3 * node + NEAR)
                for r in range(begin, end):
                    failed = ~load(sets, 3 * rules[2 * r] + INSIDE)
                    one[r] += _weight(near & failed, weights, first)
                    if len(counts.two):
                        far = load(pointer(by_pair), node) & failed
                        for other in range(begin, r):
                            both = far & ~load(sets, 3 * rules[2 * other] + INSIDE)
                            two[pair] += _weight(both, weights, first)
                            pair += 1


@kernel
def find_runs(
    trees: Packed, plan: SweepPlan, group_of: Ints, spots: Ints, sizes: Ints, runs: Runs
) -> bool:
    """Fill `runs`, unless `cuts` is too short.

    `spots` is (inputs, points) with each group's `sizes[group]` points in that group's order.
    """
    spans, cuts, steps, size = pointer(runs.spans), pointer(runs.cuts), pointer(plan.steps), 2
    for t in range(len(plan.bounds) - 1):
        root = trees.start[plan.first_tree + t]
        base = first_node(plan, t)
        spans[2 * base], spans[2 * base + 1] = 0, 2
        for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
            node, child = root + steps[4 * s], base + steps[4 * s + 1]
            above = base + steps[4 * s + 3]
            j = trees.nodes[node, INPUT]
            cuts[0], cuts[1] = 0, sizes[group_of[j]]
            if size + 2 * cuts[1] + 4 > len(runs.cuts):
                return False
            for side in range(2):
                spans[2 * (child + side)] = size
                for i in range(spans[2 * above], spans[2 * above + 1], 2):
                    stop, inside = cuts[i + 1], 0
                    for at in range(cuts[i], stop + 1, 32):
                        left = go_left(trees, node, pointer(spots), j * spots.shape[1] + at, 32)
                        word = (left ^ -side) & ((1 << min(32, stop - at)) - 1)
                        edges, inside = (word ^ (word << 1 | inside)) & 0xFFFFFFFF, word >> 31
                        while edges:
                            cuts[size] = at + lowest_bit(edges)
                            size += 1
                            edges &= edges - 1
                spans[2 * (child + side) + 1] = size
    return True


@inline
def add_runs(steps: Any, at: int, runs: Runs, rule: int, amount: float) -> None:
    """Add to a table of steps, whose running sum then rises by `amount` where the rule holds."""
    spans, cuts = pointer(runs.spans), pointer(runs.cuts)
    for i in range(spans[2 * rule], spans[2 * rule + 1], 2):
        short_loop()
        steps[at + cuts[i]] += amount
        steps[at + cuts[i + 1]] -= amount


@kernel
def add_singles(trees: Packed, plan: SweepPlan, counts: Counts, runs: Runs, steps: Floats) -> None:
    """Add to `steps`, (outputs, groups + 1, points + 1).

    Group 0's first step gets the sum as the rows are, and the others the changes to it.
    """
    _, n_groups, width = steps.shape
    out, leaves, rules = pointer(steps), pointer(plan.leaves), pointer(plan.rules)
    for t in range(len(plan.bounds) - 1):
        base = first_node(plan, t)
        for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
            number, here = leaves[3 * leaf + 1], counts.none[leaf]
            for e in range(trees.entry[number], trees.entry[number + 1]):
                value, plane = float(trees.value[e]), trees.output[e] * n_groups * width
                out[plane] += value * here
                for r in range(leaves[3 * leaf + 2], leaves[3 * leaf + 5]):
                    at = plane + rules[2 * r + 1] * width
                    out[at] -= value * here
                    add_runs(out, at, runs, base + rules[2 * r], value * (here + counts.one[r]))


@inline
def _add_rows(sums: Any, at: int, rows: Any, amount: float) -> None:
    words = occupied(rows)
    while words:
        w = lowest_bit(words)
        add64(sums, at + 64 * w, word_of(rows, w), amount)
        words &= words - 1


@kernel
def add_rests(
    trees: Packed,
    plan: SweepPlan,
    group_of: Ints,
    keys: Ints,
    n_points: int,
    runs: Runs,
    below: Floats,
    sums: Floats,
    by_split: Ints,
    by_node: Ints,
) -> None:
    """With everything but one group set to a point: the changes from the point's own prediction.

    Here the points are swept and the rows are sorted: `below[group, i]` is the weight of the rows
    before spot i. `sums` is (outputs, groups + 1, points rounded up to whole blocks).
    """
    _, n_groups, width = sums.shape
    sets, leaves, rules = pointer(by_node), pointer(plan.leaves), pointer(plan.rules)
    for first in range(0, n_points, ROWS):
        split_all(trees, plan, group_of, keys, first, by_split)
        for t in range(len(plan.bounds) - 1):
            spread(plan, t, n_points - first, pointer(by_split), sets)
            base = first_node(plan, t)
            for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
                node, number = leaves[3 * leaf], leaves[3 * leaf + 1]
                reach, near = load(sets, 3 * node + REACH), load(sets, 3 * node + NEAR)
                for r in range(leaves[3 * leaf + 2], leaves[3 * leaf + 5]):
                    rule, group, weight = rules[2 * r], rules[2 * r + 1], 0.0
                    for i in range(runs.spans[base + rule, 0], runs.spans[base + rule, 1], 2):
                        weight += below[group, runs.cuts[i + 1]] - below[group, runs.cuts[i]]
                    alone = near & ~load(sets, 3 * rule + INSIDE)
                    for e in range(trees.entry[number], trees.entry[number + 1]):
                        at = (trees.output[e] * n_groups + group) * width + first
                        value = trees.value[e]
                        _add_rows(pointer(sums), at, alone, value * weight)
                        _add_rows(pointer(sums), at, reach, value * (weight - below[group, -1]))


@kernel
def list_boxes(
    trees: Packed,
    plan: SweepPlan,
    counts: Counts,
    pair_of: Ints,
    ends: Ints,
    rules: Ints,
    terms: Floats,
) -> None:
    """Put each box at `ends[output, pair]`, and move that on; with no room, only count them.

    `pair_of[g, h]`, for g < h, numbers the wanted pairs and is -1 for others.
    """
    leaves, given, at = pointer(plan.leaves), pointer(plan.rules), -1
    for t in range(len(plan.bounds) - 1):
        base = first_node(plan, t)
        for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
            number, begin, none = leaves[3 * leaf + 1], leaves[3 * leaf + 2], counts.none[leaf]
            for r in range(begin, leaves[3 * leaf + 5]):
                for other in range(begin, r):
                    at += 1
                    a, b = (r, other) if given[2 * r + 1] < given[2 * other + 1] else (other, r)
                    pair = pair_of[given[2 * a + 1], given[2 * b + 1]]
                    either = none + counts.one[a] + counts.one[b] + counts.two[at]
                    if pair < 0 or either == 0:
                        continue
                    for e in range(trees.entry[number], trees.entry[number + 1]):
                        box, value = ends[trees.output[e], pair], float(trees.value[e])
                        ends[trees.output[e], pair] += 1
                        if len(rules):
                            rules[box, 0], rules[box, 1] = base + given[2 * a], base + given[2 * b]
                            terms[box, 0], terms[box, 3] = value * either, value * none
                            terms[box, 1] = value * (none + counts.one[a])
                            terms[box, 2] = value * (none + counts.one[b])


@kernel
def add_boxes(
    ends: Ints,
    rules: Ints,
    terms: Floats,
    runs: Runs,
    spots: Ints,
    sums: Floats,
    lines: Floats,
    heads: Ints,
    links: Ints,
) -> bool:
    """Fill `sums`, (outputs, pairs, places), unless `links` is too short.

    `spots` is (pairs, 2, places): where each place lies in the order of each of the two groups.
    Scratch: `lines` (3, points + 1), `heads` (2, points + 1), `links` (n, 2).
    """
    n_outputs, n_pairs, n_places = sums.shape
    size, spans, cuts = lines.shape[1], pointer(runs.spans), pointer(runs.cuts)
    first, second, fenwick = pointer(lines[0]), pointer(lines[1]), pointer(lines[2])
    places, edges, link, stop = pointer(heads[0]), pointer(heads[1]), pointer(links), 0
    for k in range(n_outputs):
        for pair in range(n_pairs):
            start, stop = stop, ends[k, pair]
            if start == stop:
                continue
            for i in range(size):
                first[i] = second[i] = fenwick[i] = 0.0
                places[i] = edges[i] = -1
            # Chain the places, then the boxes' edges, from their spot along the first group.
            for q in range(n_places):
                link[2 * q], places[spots[pair, 0, q]] = places[spots[pair, 0, q]], q
            n_links = n_places
            for box in range(start, stop):
                a = rules[box, 0]
                first[0] += terms[box, 3]
                add_runs(first, 0, runs, a, -terms[box, 1])
                add_runs(second, 0, runs, rules[box, 1], -terms[box, 2])
                if n_links + spans[2 * a + 1] - spans[2 * a] > len(links):
                    return False
                for i in range(spans[2 * a], spans[2 * a + 1]):
                    link[2 * n_links], link[2 * n_links + 1] = edges[cuts[i]], 2 * box + (i & 1)
                    edges[cuts[i]] = n_links
                    n_links += 1
            for i in range(1, size):
                first[i] += first[i - 1]
                second[i] += second[i - 1]
            for i in range(size - 1):
                edge = edges[i]
                while edge >= 0:
                    box, ending = link[2 * edge + 1] >> 1, link[2 * edge + 1] & 1
                    b, amount = rules[box, 1], terms[box, 0] * (1 - 2 * ending)
                    for c in range(spans[2 * b], spans[2 * b + 1]):
                        at = cuts[c]
                        while at < size - 1:
                            fenwick[at] += amount
                            at |= at + 1
                        amount = -amount
                    edge = link[2 * edge]
                q = places[i]
                while q >= 0:
                    at = spots[pair, 1, q]
                    total = first[i] + second[at]
                    while at >= 0:
                        total += fenwick[at]
                        at = (at & (at + 1)) - 1
                    sums[k, pair, q] = total
                    q = link[2 * q]
    return True
