"""Trees and rows as 32-bit keys, so that one test serves every library.

A key keeps the order of a float32, or is a level's code plus one; a gap is 0. A numeric split
sends a key left where `LOW <= key <= LOW + WIDTH`, with LOW 0 if gaps go left and 1 if not. A
categorical split does so where `levels[LOW + key] & WIDTH`.
"""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.kernels.deferred import deferred
from whatmatters.kernels.jit import inline, kernel, plain
from whatmatters.kernels.simd.scalar import choose, outside, pointer, short_loop
from whatmatters.kernels.simd.vectors import within8, within16, within32

# A node's four fields. A leaf reads input 0, which no split uses, its LOW is its number among
# the leaves, and its CHILD is ~itself. The right child always follows the left.
INPUT, LOW, WIDTH, CHILD = range(4)


class Packed(NamedTuple):
    """All trees. Parents come before their children, and every node can be reached."""

    nodes: Ints  # (nodes, 4) int32
    start: Ints  # (trees + 1,) int64: each tree's root, and the end of the last
    categorical: Array  # (inputs,) uint8
    levels: Array  # uint8; empty without categorical splits
    # Leaf l adds `value[e]` to `output[e]` for e in `entry[l]:entry[l + 1]`. Values are in fixed
    # point, so sums do not depend on their order: ties stay ties, and no change is exactly 0.
    entry: Ints
    output: Ints
    value: Ints
    scalar: bool  # every leaf has one entry, and a tree has one output


def leaf_values(trees: Packed, n_outputs: int) -> Ints:
    """(outputs, leaves)."""
    value = np.zeros((n_outputs, len(trees.entry) - 1), np.int64)
    value[trees.output, np.repeat(np.arange(value.shape[1]), np.diff(trees.entry))] = trees.value
    return value


@inline
def _key(value: float) -> Any:
    bits = np.int64(np.float32(np.float32(value) + np.float32(0)).view(np.int32))  # -0 is 0
    return bits ^ ((bits >> 31) | -(1 << 31))


@deferred(lambda cells, *_: 2e-6 * cells.size)
def to_keys(cells: Floats, categorical: Array, n_codes: int, keys: Ints, first: int) -> None:
    """Write float32 (inputs, rows) to `keys`, which has input 0 too, from the row `first`."""
    for j in range(len(cells)):
        values, out = pointer(cells[j]), pointer(keys[j + 1])
        if categorical[j + 1]:
            for i in range(cells.shape[1]):
                out[first + i] = int(values[i]) + 1 if 0 <= values[i] < n_codes else 0
        else:
            for i in range(cells.shape[1]):
                out[first + i] = _key(values[i]) if values[i] == values[i] else 0


@deferred(lambda values, *_: 2e-6 * len(values))
def to_ranks(values: Floats, thresholds: Floats, ranks: Floats, scratch: Ints) -> None:
    """How many sorted thresholds are under each value, which float32 holds exactly.

    The search takes one step for many values at a time, since each step waits on a load.
    """
    given, sorted_, at = pointer(values), pointer(thresholds), pointer(scratch)
    for first in range(0, len(values), len(scratch)):
        count = min(len(scratch), len(values) - first)
        for i in range(count):
            at[i] = 0
        size = len(thresholds)
        while size > 1:
            half = size >> 1
            for i in range(count):
                at[i] = choose(sorted_[at[i] + half - 1] < given[first + i], at[i] + half, at[i])
            size -= half
        for i in range(count):
            value = given[first + i]
            ranks[first + i] = at[i] if value == value else np.nan


def count_under(rising: Floats, values: Floats) -> Ints:
    """As `rising.searchsorted(values)` but at NaN, and ten times as fast on many values."""
    if len(values) < 2000:
        return rising.searchsorted(values)
    ranks, ends = np.empty(len(values), np.float32), np.append(rising, np.inf)
    to_ranks(plain(values, float), ends, ranks, np.empty(256, np.int64))
    return np.fmax(ranks, 0).astype(np.intp)


@kernel
def close_up(codes: Ints, examples: Ints, places: Ints, out: Ints) -> int:
    """Write each code's place among those that occur to `out`, and count those.

    `examples` has a -1 for each possible code, and gets a position for each place.
    """
    given, example, place, count = pointer(codes), pointer(examples), pointer(places), 0
    for i in range(len(codes)):
        example[given[i]] = i
    for code in range(len(examples)):
        place[code], example[count] = count, example[code]
        count += example[code] >= 0
    for i in range(len(codes)):
        pointer(out)[i] = place[given[i]]
    return count


@deferred(lambda start, *_: 3e-6 * start[-1])
def pack_nodes(
    start: Ints,
    left: Ints,
    right: Ints,
    feature: Ints,
    threshold: Floats,
    missing_left: Array,
    level_set: Ints,
    n_codes: int,
    nodes: Ints,
    roots: Ints,
    leaves: Ints,
    first_leaf: Ints,
    kinds: Array,
    stack: Ints,
) -> None:
    """Fill `nodes`, `roots`, each leaf's source node, and each input's kind of split (1 or 2)."""
    out, waiting, size, n_leaves = pointer(nodes), pointer(stack), 0, 0
    lefts, rights, inputs, found = pointer(left), pointer(right), pointer(feature), pointer(leaves)
    cuts, gaps = pointer(threshold), pointer(missing_left)
    for tree in range(len(start) - 1):
        roots[tree], first_leaf[tree], base = size, n_leaves, start[tree]
        source, node, depth = base, size, 0
        size += 1
        while True:
            if lefts[source] < 0:
                out[4 * node + INPUT], out[4 * node + LOW] = 0, n_leaves
                out[4 * node + WIDTH], out[4 * node + CHILD] = -1, ~node
                found[n_leaves] = source
                n_leaves += 1
                if depth == 0:
                    break
                depth -= 2
                source, node = waiting[depth], waiting[depth + 1]
                continue
            j, gaps_left = inputs[source] + 1, int(gaps[source])
            if len(level_set) and level_set[source] >= 0:
                low, width, kind = level_set[source] * (n_codes + 1), 1 + gaps_left, 2
            else:
                rounded, low, kind = np.float64(np.float32(cuts[source])), 1 - gaps_left, 1
                below = _key(rounded) - (rounded > cuts[source])  # rounding must go down
                width = int(np.int32(below - low))
            kinds[j] |= kind
            out[4 * node + INPUT], out[4 * node + LOW] = j, low
            out[4 * node + WIDTH], out[4 * node + CHILD] = width, size
            waiting[depth], waiting[depth + 1] = base + rights[source], size + 1
            source, node = base + lefts[source], size
            depth += 2
            size += 2
    roots[len(start) - 1], first_leaf[len(start) - 1] = size, n_leaves


@inline
def goes_right(trees: Packed, node: int, key: int, mixed: bool) -> int:
    """0 or 1, which is also the step from the left child."""
    fields = pointer(trees.nodes)
    low, width = fields[4 * node + LOW], fields[4 * node + WIDTH]
    if mixed and pointer(trees.categorical)[fields[4 * node + INPUT]]:
        return int(pointer(trees.levels)[low + key] & width == 0)
    return outside(key, low, width)


@inline
def within(keys: Any, at: int, lanes: int, low: int, width: int) -> int:
    """One bit for each of 8, 16 or 32 keys, set where it is in the range."""
    if lanes == 8:
        return within8(keys, at, low, width)
    if lanes == 16:
        return within16(keys, at, low, width)
    return within32(keys, at, low, width)


@inline
def go_left(trees: Packed, node: int, keys: Any, at: int, lanes: int, mixed: bool = True) -> int:
    """One bit for each of 8, 16 or 32 keys, set where the node sends it left."""
    fields = pointer(trees.nodes)
    low, width = fields[4 * node + LOW], fields[4 * node + WIDTH]
    if mixed and pointer(trees.categorical)[fields[4 * node + INPUT]]:
        word = 0
        for lane in range(lanes):
            short_loop()
            word |= int(pointer(trees.levels)[low + keys[at + lane]] & width != 0) << lane
        return word
    return within(keys, at, lanes, low, width)
