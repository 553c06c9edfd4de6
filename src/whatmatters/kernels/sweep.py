"""One pass over a tree that places 512 rows at once, for all groups of inputs.

Each node gets sets of rows, as bits:

- REACH: the rows that meet every condition on the way to it;
- NEAR: those that fail conditions on exactly one group, and so get here if it is swapped;
- INSIDE: those that meet every condition on its parent's group. The node stands for those
  conditions, and is called their *rule*.

At a leaf, the rows that fail on group g alone are `NEAR & ~INSIDE[the leaf's rule for g]`.
"""

from typing import Any, NamedTuple

from whatmatters.arrays import Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.pack import CHILD, INPUT, LOW, WIDTH, Packed, go_left
from whatmatters.kernels.simd.scalar import pointer, short_loop
from whatmatters.kernels.simd.vectors import ROWS, WORDS, load, store, within64

REACH, NEAR, INSIDE = range(3)  # of a node
LEFT, MAY_LEFT, MAY_RIGHT = range(3)  # of a split: the rows that go left; that a swap may send


class SweepPlan(NamedTuple):
    """Some trees, prepared for one way of grouping the inputs. Nodes count from their root."""

    first_tree: int
    # (splits, 4): the node, its left child, its distinct split, and the nearest rule above it on
    # the same group, or else the root.
    steps: Ints
    leaves: Ints  # (leaves + 1, 3): the node, its number among all leaves, its first of `rules`
    rules: Ints  # (n, 2): for each leaf and each group on its path, the last rule and the group
    bounds: Ints  # (trees + 1, 2): each tree's first step and first leaf
    splits: Ints  # a node for each distinct split


@kernel
def make_plan(
    trees: Packed, group_of: Ints, plan: SweepPlan, table: Ints, stack: Ints, path: Ints
) -> tuple[int, int]:
    """Fill `plan`; return the number of distinct splits, and of rules, which may not have fitted.

    `table` is a hash table of -1s, its size a power of two. `stack` is (nodes of a tree, 3).
    `path` is (groups + 1, 2) zeros, for the current path: each group's rule; its groups in order.
    """
    fields, n_steps, n_leaves, n_rules, n_splits = pointer(trees.nodes), 0, 0, 0, 0
    steps, leaves, rules = pointer(plan.steps), pointer(plan.leaves), pointer(plan.rules)
    waiting, current, seen = pointer(stack), pointer(path), pointer(table)
    for t in range(len(plan.bounds) - 1):
        root = trees.start[plan.first_tree + t]
        plan.bounds[t, 0], plan.bounds[t, 1] = n_steps, n_leaves
        node, depth, n_groups = 0, 0, 0
        while node >= 0:
            at = 4 * (root + node)
            if fields[at + INPUT]:
                mixed = fields[at + INPUT] * 40503 + fields[at + LOW]
                mixed = mixed * 2654435761 + fields[at + WIDTH]
                place = (mixed * 0x2545F4914F6CDD1D) >> 32 & (len(table) - 1)
                while seen[place] >= 0:
                    other = 4 * plan.splits[seen[place]]
                    if not (
                        (fields[at] ^ fields[other])
                        | (fields[at + LOW] ^ fields[other + LOW])
                        | (fields[at + WIDTH] ^ fields[other + WIDTH])
                    ):
                        break
                    place = (place + 1) & (len(table) - 1)
                else:
                    seen[place], plan.splits[n_splits] = n_splits, root + node
                    n_splits += 1
                group, child = group_of[fields[at + INPUT]], fields[at + CHILD] - root
                above = current[2 * group]
                steps[4 * n_steps], steps[4 * n_steps + 1] = node, child
                steps[4 * n_steps + 2], steps[4 * n_steps + 3] = seen[place], above
                n_steps += 1
                waiting[3 * depth], waiting[3 * depth + 1] = child, group
                waiting[3 * depth + 2] = above
                depth += 1
                current[2 * n_groups + 1] = group
                n_groups += (group != 0) & (above == 0)
                current[2 * group], node = child * (group != 0), child
                continue
            leaves[3 * n_leaves], leaves[3 * n_leaves + 1] = node, fields[at + LOW]
            leaves[3 * n_leaves + 2] = n_rules
            n_leaves += 1
            if n_rules + n_groups <= len(plan.rules):
                for g in range(n_groups):
                    group = current[2 * g + 1]
                    rules[2 * (n_rules + g)] = current[2 * group]
                    rules[2 * (n_rules + g) + 1] = group
            n_rules += n_groups
            # Climb to the nearest split whose right side is still to do.
            while depth and waiting[3 * depth - 3] < 0:
                depth -= 1
                group, above = waiting[3 * depth + 1], waiting[3 * depth + 2]
                current[2 * group] = above
                n_groups -= (group != 0) & (above == 0)
            node = -1
            if depth:
                node, group = waiting[3 * depth - 3] + 1, waiting[3 * depth - 2]
                current[2 * group], waiting[3 * depth - 3] = node * (group != 0), -1
    plan.bounds[len(plan.bounds) - 1, 0], plan.bounds[len(plan.bounds) - 1, 1] = n_steps, n_leaves
    leaves[3 * n_leaves + 2] = n_rules
    return n_splits, n_rules


@inline
def first_node(plan: SweepPlan, tree: int) -> int:
    """How many of the plan's nodes come before a tree's."""
    return plan.bounds[tree, 0] + plan.bounds[tree, 1]


@inline
def split_rows(
    trees: Packed, node: int, keys: Any, at: int, sets: Any, index: int, flip: int
) -> None:
    """Store the set of the 512 keys from `at` that go left, or with `flip` -1, right."""
    fields = pointer(trees.nodes)
    low, width = fields[4 * node + LOW], fields[4 * node + WIDTH]
    if pointer(trees.categorical)[fields[4 * node + INPUT]]:
        for w in range(WORDS):
            short_loop()
            sets[index * WORDS + w] = go_left(trees, node, keys, at + 64 * w, 64) ^ flip
    else:
        for w in range(WORDS):
            sets[index * WORDS + w] = within64(keys, at + 64 * w, low, width) ^ flip


@inline
def fill(sets: Any, index: int, n_rows: int) -> None:
    """Store the set of the first `n_rows` rows."""
    for w in range(WORDS):
        size = n_rows - 64 * w
        sets[index * WORDS + w] = -1 if size >= 64 else (1 << max(size, 0)) - 1


@kernel
def split_all(
    trees: Packed, plan: SweepPlan, group_of: Ints, keys: Ints, first: int, by_split: Ints
) -> None:
    """Each distinct split's sets for the rows from `first`, if a swap may send any either way."""
    sets = pointer(by_split)
    for s in range(len(plan.splits)):
        j = trees.nodes[plan.splits[s], INPUT]
        at = j * keys.shape[1] + first
        split_rows(trees, plan.splits[s], pointer(keys), at, sets, 3 * s + LEFT, 0)
        fill(sets, 3 * s + MAY_LEFT, ROWS if group_of[j] else 0)
        fill(sets, 3 * s + MAY_RIGHT, ROWS if group_of[j] else 0)


@inline
def spread(plan: SweepPlan, tree: int, n_rows: int, by_split: Any, by_node: Any) -> None:
    """Carry the sets from the root of the plan's tree to all of its nodes."""
    fill(by_node, REACH, n_rows)
    fill(by_node, NEAR, 0)
    fill(by_node, INSIDE, ROWS)
    steps = pointer(plan.steps)
    for s in range(plan.bounds[tree, 0], plan.bounds[tree + 1, 0]):
        node, child, split = 3 * steps[4 * s], 3 * steps[4 * s + 1], 3 * steps[4 * s + 2]
        reach, near = load(by_node, node + REACH), load(by_node, node + NEAR)
        inside, left = load(by_node, 3 * steps[4 * s + 3] + INSIDE), load(by_split, split + LEFT)
        # Rows that failed on this group already go wherever a swap may send them.
        free, bound = near & ~inside, near & inside
        may_left, may_right = load(by_split, split + MAY_LEFT), load(by_split, split + MAY_RIGHT)
        store(by_node, child + REACH, reach & left)
        store(by_node, child + NEAR, bound & left | (free | reach & ~left) & may_left)
        store(by_node, child + INSIDE, inside & left)
        store(by_node, child + 3 + REACH, reach & ~left)
        store(by_node, child + 3 + NEAR, bound & ~left | (free | reach & left) & may_right)
        store(by_node, child + 3 + INSIDE, inside & ~left)
