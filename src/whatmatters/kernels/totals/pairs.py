"""What two groups add together beyond what each adds alone, from a census.

Only a leaf with rules on both groups adds anything. With c the weights of its rows that fail
neither, the first, the second or both, and a and b whether a place meets each rule, it adds

    value * ((c + c_a + c_b + c_ab) * a * b - (c + c_a) * a - (c + c_b) * b + c).

The first term is a box. Its corners are summed at all places by one pass along the first group
with a Fenwick tree over the second, so the cost is boxes + places and not their product.
"""

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import Packed
from whatmatters.kernels.simd.scalar import pointer
from whatmatters.kernels.swap.sweep import Plan, first_node
from whatmatters.kernels.totals.census import Counts, Runs, add_runs


@kernel
def list_boxes(
    trees: Packed, plan: Plan, counts: Counts, pair_of: Ints, ends: Ints, rules: Ints, terms: Floats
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
