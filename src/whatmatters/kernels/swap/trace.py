"""Each row's whole curve along a group of inputs, from which any number of donors are read off.

A tree is a sum of *terms*, one for each split: an amount, for the rows that reach one of its
children. Along a group's sorted spots a term holds on a few runs, for the rows that meet its
conditions on the other groups. The ends of those runs are *events*. Going through all the trees'
events in order keeps every row's sum in a register, with no list of rows and no branch on them.
"""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import INPUT, Packed
from whatmatters.kernels.simd.registers import STRIP, add_where, no_sums, store_sums
from whatmatters.kernels.simd.scalar import pointer, shifted, short_loop
from whatmatters.kernels.simd.vectors import WORDS, either, load, store
from whatmatters.kernels.sweep import SweepPlan, fill, first_node, split_rows
from whatmatters.kernels.totals import Runs


class Program(NamedTuple):
    """For some trees. Group 0 is no group: its sets are the rows that reach each node.

    The sets of rows are: all of them; those that go left at each distinct split; group 0's; and
    from `shared` on, those of the group in hand.
    """

    splits: Ints
    # (n, 3), by group. Each makes the next set from an earlier one, a split's, and -1 for right.
    narrowings: Ints
    first_narrowing: Ints  # (groups + 2,)
    events: Ints  # (n, 3), by output, group and spot: a set, and the halves of the amount
    first_event: Ints  # (outputs x (groups + 1) x width + 1,)
    constant: Ints  # (outputs,) the sum before any term
    shared: int
    width: int  # above the number of any group's spots
    shift: int  # the bits in a value's low half


@inline
def _n_events(runs: Runs, rule: int, n_spots: int) -> int:
    """The ends of a rule's runs, less those at the ends of the spots."""
    start, stop = pointer(runs.spans)[2 * rule], pointer(runs.spans)[2 * rule + 1]
    cuts = pointer(runs.cuts)
    return stop - start - (cuts[start] == 0) - (cuts[stop - 1] == n_spots) if stop > start else 0


@inline
def _choose_terms(
    trees: Packed, plan: SweepPlan, t: int, group_of: Ints, sizes: Ints, runs: Runs, nodes: Any
) -> None:
    """For each node, note its value where no term below it holds; and whether it is a term."""
    root, steps = trees.start[plan.first_tree + t], pointer(plan.steps)
    fields = pointer(trees.nodes)
    for leaf in range(plan.bounds[t, 1], plan.bounds[t + 1, 1]):
        nodes[4 * plan.leaves[leaf, 0]] = trees.value[plan.leaves[leaf, 1]]
    for s in range(plan.bounds[t + 1, 0] - 1, plan.bounds[t, 0] - 1, -1):
        node, child = steps[4 * s], steps[4 * s + 1]
        n_spots = sizes[group_of[fields[4 * (root + node) + INPUT]]]
        rule = first_node(plan, t) + child
        # Either child will do. A leaf that is no term needs no sets.
        saving = 2 * (_n_events(runs, rule, n_spots) - _n_events(runs, rule + 1, n_spots))
        side = int(saving + (fields[4 * (root + child) + INPUT] == 0) > 0)
        nodes[4 * node] = nodes[4 * (child + 1 - side)]
        nodes[4 * child + 1], nodes[4 * child + 5] = 1 - side, side


@kernel
def list_steps(
    trees: Packed,
    plan: SweepPlan,
    group_of: Ints,
    sizes: Ints,
    runs: Runs,
    program: Program,
    narrowings: Ints,
    events: Ints,
    room: tuple[Ints, Ints, Ints],
) -> tuple[int, int]:
    """List the program's narrowings and events, each after its key, and count them.

    The events' count is -1 if they do not fit. `sizes` is each group's number of spots. `room` is
    (nodes of a tree, 4) int64, (narrowings, 3) and (groups + 1,).
    """
    following = room[2]
    following[:], following[0] = program.shared, 1 + len(plan.splits)
    # A node: its value, if it is a term, and its run of `paths`: a group, its set, its rule.
    nodes, paths, fields = pointer(room[0]), pointer(room[1]), pointer(trees.nodes)
    steps, spans, cuts = pointer(plan.steps), pointer(runs.spans), pointer(runs.cuts)
    made, listed, next_set = pointer(narrowings), pointer(events), pointer(following)
    n_made, n_listed, shift = 0, 0, program.shift
    for t in range(len(plan.bounds) - 1):
        _choose_terms(trees, plan, t, group_of, sizes, runs, nodes)
        root, base = trees.start[plan.first_tree + t], first_node(plan, t)
        output = trees.output[plan.leaves[plan.bounds[t, 1], 1]]
        program.constant[output] += nodes[0]
        paths[0], paths[1], nodes[2], nodes[3], size = 0, 0, 0, 1, 1
        for s in range(plan.bounds[t, 0], plan.bounds[t + 1, 0]):
            node = steps[4 * s]
            own = group_of[fields[4 * (root + node) + INPUT]]
            for side in range(2):
                child = steps[4 * s + 1] + side
                if not (nodes[4 * child + 1] or fields[4 * (root + child) + INPUT]):
                    continue
                start = size
                for p in range(nodes[4 * node + 2], nodes[4 * node + 3]):
                    short_loop()
                    group = paths[3 * p]
                    stays = group != own or own == 0
                    made[4 * n_made], made[4 * n_made + 1] = group, paths[3 * p + 1]
                    made[4 * n_made + 2], made[4 * n_made + 3] = 1 + steps[4 * s + 2], -side
                    paths[3 * size], paths[3 * size + 1] = group, next_set[group]
                    paths[3 * size + 2] = paths[3 * p + 2]
                    n_made, size = n_made + stays, size + stays
                    next_set[group] += stays
                if own:
                    kept = paths[3 * nodes[4 * node + 2] + 1]
                    for p in range(nodes[4 * node + 2], nodes[4 * node + 3]):
                        short_loop()
                        kept = paths[3 * p + 1] if paths[3 * p] == own else kept
                    paths[3 * size], paths[3 * size + 1], paths[3 * size + 2] = own, kept, child
                    size += 1
                nodes[4 * child + 2], nodes[4 * child + 3] = start, size
                new, old = nodes[4 * child], nodes[4 * node]
                if new == old:
                    continue
                high = (new >> shift) - (old >> shift)
                low = new - old - (high << shift)
                for p in range(start, size):
                    group, first, stop = paths[3 * p], 0, 1
                    if group:
                        rule = base + paths[3 * p + 2]
                        first, stop = spans[2 * rule], spans[2 * rule + 1]
                    if n_listed + stop - first > len(events):
                        return n_made, -1
                    for i in range(first, stop):
                        short_loop()
                        sign, spot = 1 - 2 * (i & 1), cuts[i]
                        listed[4 * n_listed] = (output * len(sizes) + group) * program.width + spot
                        listed[4 * n_listed + 1] = paths[3 * p + 1]
                        listed[4 * n_listed + 2], listed[4 * n_listed + 3] = sign * low, sign * high
                        n_listed += (group == 0) | (spot > 0) & (spot < sizes[group])
    return n_made, n_listed


@kernel
def sort_steps(listed: Ints, first: Ints, out: Ints) -> None:
    """Sort (n, 4) by their keys, and drop those. `first` is zeros, and gets each key's start."""
    items, at, placed = pointer(listed), pointer(first), pointer(out)
    for i in range(len(listed)):
        at[items[4 * i]] += 1
    for key in range(1, len(first)):
        at[key] += at[key - 1]
    for i in range(len(listed) - 1, -1, -1):
        place = at[items[4 * i]] = at[items[4 * i]] - 1
        for field in range(3):
            placed[3 * place + field] = items[4 * i + 1 + field]


@inline
def _narrow(program: Program, group: int, sets: Any) -> None:
    steps, start = pointer(program.narrowings), program.first_narrowing[group]
    first = (program.shared if group else 1 + len(program.splits)) - start
    for s in range(start, program.first_narrowing[group + 1]):
        side = either(load(sets, steps[3 * s + 1]), steps[3 * s + 2])
        store(sets, first + s, load(sets, steps[3 * s]) & side)


@inline
def _climb(program: Program, key: int, n_spots: int, sets: Any, top: int, curves: Any) -> None:
    """Fill `curves`, (spots, 2, STRIP), for the strip from `top`."""
    events, first, sums = pointer(program.events), pointer(program.first_event), no_sums()
    for spot in range(n_spots):
        for e in range(first[key + spot], first[key + spot + 1]):
            short_loop()
            sums = add_where(
                sums, sets, top, events[3 * e] * WORDS, events[3 * e + 1], events[3 * e + 2]
            )
        store_sums(curves, 2 * STRIP * spot, sums)


@kernel
def add_own(
    trees: Packed,
    program: Program,
    keys: Ints,
    first: int,
    n_rows: int,
    by_set: Ints,
    room: Ints,
    own: Ints,
) -> None:
    """Make the shared sets of the rows from `first`, and add their sums to (outputs, rows)."""
    sets, curves = pointer(by_set), pointer(room)
    fill(sets, 0, n_rows)
    for s in range(len(program.splits)):
        at = trees.nodes[program.splits[s], INPUT] * keys.shape[1] + first
        split_rows(trees, program.splits[s], pointer(keys), at, sets, 1 + s, 0)
    _narrow(program, 0, sets)
    for k in range(len(own)):
        key = k * (len(program.first_narrowing) - 1) * program.width
        for top in range(0, n_rows, STRIP):
            _climb(program, key, 1, sets, top, curves)
            sums = shifted(pointer(own[k]), top)
            for i in range(min(STRIP, n_rows - top)):
                sums[i] += program.constant[k] + _whole(curves[i], curves[STRIP + i], program.shift)


@kernel
def add_changes(
    program: Program,
    groups: Ints,
    sizes: Ints,
    spots: Ints,
    firsts: tuple[int, int],
    index: Ints,
    by_set: Ints,
    room: Ints,
    change: Ints,
) -> None:
    """After `add_own`, add to `change`, (outputs, `groups`, rows, donors).

    `spots` is (groups + 1, points), where `firsts` are the block's first row and the first donor.
    `index` is (groups or 1, all rows or 1, donors), and `room` is (spots, 2, STRIP).
    """
    n_outputs, _, n_rows, _ = change.shape
    for g, group in enumerate(groups):
        if not group:
            continue
        _narrow(program, group, pointer(by_set))
        theirs, own = pointer(spots[group, firsts[1] :]), pointer(spots[group, firsts[0] :])
        donors = index[group - 1 if len(index) > 1 else 0]
        donors = donors[firsts[0] :] if len(donors) > 1 else donors
        for k in range(n_outputs):
            key = (k * len(sizes) + group) * program.width
            if program.first_event[key] == program.first_event[key + sizes[group]]:
                continue
            for top in range(0, n_rows, STRIP):
                _climb(program, key, sizes[group], pointer(by_set), top, pointer(room))
                _read_off(pointer(room), program.shift, own, theirs, donors, top, change[k, g])


@inline
def _read_off(
    curves: Any, shift: int, own: Any, theirs: Any, donors: Ints, top: int, out: Ints
) -> None:
    """For the strip from `top`: each donor's spot less the row's own."""
    n_rows, n_donors = out.shape
    for row in range(top, min(top + STRIP, n_rows)):
        curve, sums = shifted(curves, row - top), shifted(pointer(out), row * n_donors)
        chosen = shifted(pointer(donors), row * n_donors * (len(donors) > 1))
        low, high = curve[2 * STRIP * own[row]], curve[2 * STRIP * own[row] + STRIP]
        for r in range(n_donors):
            short_loop()
            at = 2 * STRIP * theirs[chosen[r]]
            sums[r] += _whole(curve[at] - low, curve[at + STRIP] - high, shift)


@inline
def _whole(low: int, high: int, shift: int) -> Any:
    """Halves wrap round as they are added up, but a difference between two leaves' sums fits."""
    return np.int64(np.int32(low)) + (np.int64(np.int32(high)) << shift)


@kernel
def settle(
    own: Ints, change: Ints, scaling: tuple[float, float], base: Floats, out: Floats
) -> None:
    """Write `own` plus `change` to `out`, and clear `change`."""
    (n_outputs, n_groups, n_rows, n_donors), (unit, divisor) = out.shape, scaling
    for k in range(n_outputs):
        for g in range(n_groups):
            sums, floats, offset = pointer(change[k, g]), pointer(out[k, g]), base[k]
            for row in range(n_rows):
                mine = pointer(own[k])[row]
                for cell in range(row * n_donors, (row + 1) * n_donors):
                    short_loop()
                    sums[cell] += mine
            for cell in range(n_rows * n_donors):
                floats[cell], sums[cell] = sums[cell] * unit / divisor + offset, 0
