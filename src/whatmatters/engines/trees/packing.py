"""A tree model in the kernels' format, and rows and points as its keys."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.engines.threads import by_column
from whatmatters.kernels import pack, sweep, totals
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed
from whatmatters.kernels.simd.vectors import ROWS, WORDS
from whatmatters.kernels.swap import symmetric
from whatmatters.kernels.sweep import SweepPlan
from whatmatters.models.trees import TreeModel, Trees, Unreadable

MAX_NODES = 1 << 28
_HALVED = 1 << 11  # nodes in a tree, past which tracing never pays
_MAX_THRESHOLDS = 1 << 24  # the whole numbers that float32 holds
_MAX_RANKS = 1 << 12  # of one input: a block of rows keeps a number for each
# (input, its unsigned keys) -> codes that rise with the keys, and a number above them all
Coder = Callable[[int, Ints], tuple[Ints, int]]


def sets(n_sets: int) -> Ints:
    """Room for sets of rows."""
    return aligned((n_sets, WORDS), np.int64, clear=False)


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """A table as keys."""

    keys: Ints
    size: int
    weight: Floats | None = None

    @property
    def cells(self) -> Ints:
        """The keys without their spare room."""
        return self.keys[:, : self.size]

    @property
    def total(self) -> float:
        return float(self.size if self.weight is None else self.weight.sum())


class PackedForest:
    """`trees` is for the kernels. `scaling` is its leaves' fixed-point unit, and the divisor."""

    def __init__(self, model: TreeModel, dtype: Any) -> None:
        given = model.trees
        if len(given.left) >= MAX_NODES:
            raise Unreadable(f"The model has more than {MAX_NODES:,} nodes.")
        self.source = np.asarray(model.source)
        self.base = plain(given.base, float)
        self._n_codes = 0 if given.levels is None else given.levels.shape[1]
        self._thresholds = None if dtype == np.float32 else _thresholds(given)
        self.trees, self.used, leaves, first_leaf = self._pack(given)
        self.typical = _typical(given, leaves, first_leaf)
        self.largest = int(np.diff(self.trees.start).max(initial=1))  # nodes in one tree
        # One unit serves every leaf, so a huge one leaves too few digits for the others.
        fine = 2.0**-30 * float(self.typical[self.typical > 0].min(initial=np.inf))
        values = np.asarray(given.value.take(leaves, axis=0), float)
        unit, self.low_bits = _unit(values, first_leaf, fine if self.largest <= _HALVED else 0)
        self.trees = _with_values(self.trees, given, values, first_leaf, unit)
        self.is_coarse, self.scaling = bool(unit > fine), (unit, float(given.divisor))

    @cached_property
    def symmetric(self) -> Symmetric | None:
        return Symmetric.of(self.trees, len(self.base))

    def _pack(self, given: Trees) -> tuple[pack.Packed, Array, Ints, Ints]:
        threshold = given.threshold
        if self._thresholds is not None:
            threshold = self._ranks(threshold)
        n_nodes, nothing = len(given.left), np.empty(0, np.int32)
        nodes, leaves = aligned((n_nodes, 4), np.int32, clear=False), np.empty(n_nodes, np.int64)
        start, first_leaf = np.empty((2, len(given.start)), np.int64)
        kinds = np.zeros(len(self.source) + 1, np.uint8)
        pack.pack_nodes(
            plain(given.start, np.int64),
            *(plain(field, np.int32) for field in (given.left, given.right, given.feature)),
            plain(threshold, float),
            plain(given.missing_left, bool).view(np.uint8),
            nothing if given.level_set is None else plain(given.level_set, np.int32),
            self._n_codes,
            nodes,
            start,
            leaves,
            first_leaf,
            kinds,
            np.empty(2 * np.diff(given.start).max(initial=1), np.int64),
        )
        if (kinds == 3).any():
            raise Unreadable("One input has both numeric and categorical splits.")
        levels = np.empty(0, np.uint8)
        if (kinds == 2).any():
            assert given.levels is not None
            levels = np.full((len(given.levels), self._n_codes + 1), 2, np.uint8)
            levels[:, 1:] = given.levels * np.uint8(3)
        trees = pack.Packed(
            nodes[: start[-1]], start, kinds >> 1, levels.ravel(), nothing, nothing, nothing, True
        )
        return trees, kinds > 0, leaves[: first_leaf[-1]], first_leaf

    def _ranks(self, values: Floats) -> Floats:
        ranks = np.empty(values.shape, np.float32)
        pack.to_ranks(
            plain(values, float).ravel(), self._thresholds, ranks.ravel(), np.empty(256, np.int64)
        )
        return ranks

    def new_keys(self, n_rows: int) -> Ints:
        """Room for (inputs + 1, rows)."""
        # Kernels read whole blocks from any row; the odd length keeps columns apart in the cache.
        return aligned((len(self.used), -(-n_rows // 32) * 32 + ROWS + 16), np.int32)

    def write_keys(self, encoded: Floats, keys: Ints, first: int) -> None:
        """Put encoded rows into `keys`, from the row `first`."""
        for i in range(0, len(encoded), 2048):  # turned on their side while they are in the cache
            cells = encoded[i : i + 2048].T
            if self._thresholds is not None:
                ranks, codes = self._ranks(cells), self.trees.categorical[1:] > 0
                ranks[codes] = cells[codes]
                cells = ranks
            pack.to_keys(
                plain(cells, np.float32), self.trees.categorical, self._n_codes, keys, first + i
            )

    def sums(self, fixed: Array, weight: float = 1.0) -> Floats:
        """Fixed-point sums (outputs, ...) over rows of this total weight, as the model's."""
        base = self.base.reshape(-1, *[1] * (fixed.ndim - 1))
        return fixed * self.scaling[0] / self.scaling[1] + base * weight

    def number(self, groups: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
        """The number of each input's group, and of each group: from 1, or 0 if no tree reads it."""
        owner = np.full(
            max([int(self.source.max(initial=0)), *(j for g in groups for j in g)]) + 1, len(groups)
        )
        for g, group in enumerate(groups):
            owner[list(group)] = g
        owners = np.where(self.used, np.r_[len(groups), owner[self.source]], len(groups))
        present = np.bincount(owners, minlength=len(groups) + 1) > 0
        present[-1] = False
        numbers = (np.cumsum(present) * present).astype(np.int32)
        return numbers[owners], numbers[:-1]

    def chunks(self, n_nodes: int) -> Iterator[tuple[int, int]]:
        """Runs of trees of equal size, near `n_nodes` where single trees allow."""
        start = self.trees.start
        marks = np.linspace(0, start[-1], -(-start[-1] // n_nodes) + 1)
        edges = sorted(set(np.searchsorted(start, marks).tolist()))
        return itertools.pairwise(edges)

    def plan(self, first: int, last: int, group_of: Ints) -> sweep.SweepPlan:
        """The sweep's plan for the trees `first:last`."""
        n_nodes, n_groups = self.trees.start[last] - self.trees.start[first], group_of.max()
        n_steps = (n_nodes - (last - first)) // 2
        room = (n_nodes - n_steps) * min(n_groups, 8)
        while True:
            plan = sweep.SweepPlan(
                first,
                np.empty((n_steps, 4), np.int32),
                np.empty((n_nodes - n_steps + 1, 3), np.int32),
                np.empty((room, 2), np.int32),
                np.empty((last - first + 1, 2), np.int32),
                np.empty(n_steps, np.int32),
            )
            table = np.full(2 << int(n_steps).bit_length(), -1, np.int32)
            stack = np.empty((self.largest, 3), np.int32)
            path = np.zeros((n_groups + 1, 2), np.int32)
            n_splits, n_rules = sweep.make_plan(self.trees, group_of, plan, table, stack, path)
            if n_rules <= room:
                return plan._replace(rules=plan.rules[:n_rules], splits=plan.splits[:n_splits])
            room = n_rules


def _thresholds(given: Trees) -> Floats:
    """For a model that compares in float64: values become their ranks among these."""
    inner = given.threshold[given.left >= 0]
    thresholds = np.unique(np.r_[inner[~np.isnan(inner)], np.inf])
    if len(thresholds) > _MAX_THRESHOLDS:
        raise Unreadable(f"The model has more than {_MAX_THRESHOLDS:,} distinct thresholds.")
    return thresholds


def _typical(given: Trees, leaves: Ints, first_leaf: Ints) -> Floats:
    """For each output, the size of an ordinary leaf in the tree where that is largest."""
    picks = first_leaf[:-1, None] + np.diff(first_leaf)[:, None] * np.arange(8) // 8
    sizes = np.abs(given.value[leaves[picks]])
    by_tree = sizes.min(axis=1, where=sizes > 0, initial=np.inf)
    typical, outputs = np.zeros(len(given.base)), given.output[:, None] + np.arange(sizes.shape[2])
    np.maximum.at(typical, outputs, np.where(by_tree < np.inf, by_tree, 0))
    return typical


def _unit(values: Floats, first_leaf: Ints, fine: float) -> tuple[float, int]:
    """The fixed-point unit, and the bits of the low half of a sum if it can be traced, else 0.

    Tracing keeps a sum in two 32-bit halves. That needs a larger unit, which must stay `fine`.
    """
    n_trees = len(first_leaf) - 1
    bound = np.maximum(values.max(initial=0), -values.min(initial=0)) * n_trees
    if not np.isfinite(bound):
        raise Unreadable("The model has leaves that are not finite.")
    unit = math.ldexp(1.0, max(math.frexp(bound)[1] - 61, -1000))
    if values.shape[1] > 1 or not (fine and n_trees):
        return unit, 0
    most, least = (end.reduceat(values, first_leaf[:-1]) for end in (np.maximum, np.minimum))
    low_bits, span = 31 - n_trees.bit_length(), 1.001 * (most - least).sum()
    wider = max(unit, math.ldexp(1.0, math.frexp(span)[1] - 31 - low_bits) * (span > 0))
    return (wider, low_bits) if wider <= fine / 64 else (unit, 0)


def _with_values(
    trees: pack.Packed, given: Trees, values: Floats, first_leaf: Ints, unit: float
) -> pack.Packed:
    output, n_leaves = np.repeat(given.output.astype(np.int32), np.diff(first_leaf)), len(values)
    scalar = values.shape[1] == 1
    if scalar:
        entry, values = np.arange(n_leaves + 1, dtype=np.int32), values[:, 0]
    else:  # a forest's leaf has few of the classes
        leaf, column = np.divmod(np.flatnonzero(values != 0), values.shape[1])
        entry = np.r_[0, np.cumsum(np.bincount(leaf, minlength=n_leaves))].astype(np.int32)
        output, values = output[leaf] + column.astype(np.int32), values[leaf, column]
    fixed = np.rint(np.multiply(values, 1 / unit, out=values), out=values).astype(np.int64)
    return trees._replace(entry=entry, output=output, value=fixed, scalar=scalar)


class Symmetric:
    """Trees that ask one question a level, with rows ranked among their thresholds.

    `questions` is as `find_levels` leaves it.
    """

    def __init__(self, trees: Packed, n_outputs: int, questions: Ints) -> None:
        asked, n_inputs = questions >= 0, len(trees.categorical)
        nodes = trees.nodes[questions[asked]]
        inputs, widths = nodes[:, INPUT].astype(np.int64), nodes[:, WIDTH].view(np.uint32)
        self._low = np.zeros(n_inputs, np.int32)
        self._low[inputs] = nodes[:, LOW]
        self.gaps_agree = bool((self._low[inputs] == nodes[:, LOW]).all())
        cuts, place = np.unique(inputs << 32 | widths, return_inverse=True)
        self._cuts = cuts.astype(np.uint32)
        self._first = np.searchsorted(cuts >> 32, np.arange(n_inputs + 1))
        self.n_ranks = int(np.diff(self._first).max()) + 1
        self.levels = symmetric.RankedLevels(
            start=np.r_[0, asked.sum(axis=1).cumsum()],
            input=inputs,
            rank=(place - self._first[inputs]).astype(np.int32),
            tree=np.nonzero(asked)[0].copy(),
            order=np.argsort(place, kind="stable"),
            first_leaf=(trees.start[:-1] + np.arange(len(questions))) // 2,
            value=pack.leaf_values(trees, n_outputs),
        )

    @classmethod
    def of(cls, trees: Packed, n_outputs: int) -> Symmetric | None:
        """None unless the trees are symmetric and numeric, and each adds to every output."""
        sizes = np.diff(trees.start)
        if (sizes & (sizes + 1)).any() or sizes.max(initial=1) == 1:
            return None
        if len(trees.levels) or (trees.scalar and n_outputs > 1):
            return None
        questions = np.full((len(sizes), symmetric.MAX_DEPTH), -1, np.int64)
        if not symmetric.find_levels(trees, questions, np.empty(sizes.max(), np.int64)):
            return None
        found = cls(trees, n_outputs, questions)
        return found if found.gaps_agree and found.n_ranks <= _MAX_RANKS else None

    def ranks(self, keys: Ints, n_rows: int) -> Ints:
        ranks = np.zeros_like(keys)
        for j in np.flatnonzero(np.diff(self._first)):
            cuts = self._cuts[self._first[j] : self._first[j + 1]]
            ranks[j, :n_rows] = cuts.searchsorted((keys[j, :n_rows] - self._low[j]).view(np.uint32))
        return ranks


def _by_key(_: int, keys: Ints) -> tuple[Ints, int]:
    return keys, 1 << 32


class Spots:
    """Each group's distinct points, or *spots*, sorted so that a rule holds on a few runs of them.

    `points` is (inputs, points). Points with the same codes share a spot.
    """

    def __init__(
        self, points: Ints, group_of: Ints, code: Coder = _by_key, n_threads: int = 1
    ) -> None:
        unsigned, n_points = points.view(np.uint32), points.shape[1]
        self.group_of = group_of
        self.sizes = np.zeros(group_of.max() + 1, np.int32)
        self.of_point = np.zeros((len(self.sizes), n_points), np.int32)
        inputs = np.argsort(group_of, kind="stable")
        bounds = np.searchsorted(group_of[inputs], np.arange(len(self.sizes) + 1)).tolist()

        def place(group: int) -> Ints:
            first, *others = inputs[bounds[group] : bounds[group + 1]].tolist()
            codes, limit = code(first, unsigned[first])
            for j in others:
                more, count = code(j, unsigned[j])
                if limit * count >> 62:
                    limit = len(_close_up(codes, limit, codes := np.empty(n_points, np.int32)))
                codes, limit = more.astype(np.int64) * limit + codes, limit * count
            return _close_up(codes, limit, self.of_point[group])

        found = by_column(place, range(1, len(self.sizes)), n_points, n_threads)
        self.sizes[1:] = [len(some) for some in found]
        self.width = int(self.sizes.max()) + 1
        examples = np.zeros((len(self.sizes), self.width + 64), np.intp)  # read 32 at a time
        for row, some in zip(examples[1:], found, strict=True):
            row[: len(some)] = some
        self.keys = np.take_along_axis(points, examples[group_of], axis=1)

    def runs(self, forest: PackedForest, plan: SweepPlan) -> totals.Runs:
        n_nodes = len(plan.steps) + len(plan.leaves)
        room = 4 * n_nodes + 4 * self.width
        while True:
            runs = totals.Runs(np.empty((n_nodes, 2), np.int32), np.empty(room, np.int32))
            if totals.find_runs(forest.trees, plan, self.group_of, self.keys, self.sizes, runs):
                return runs
            room *= 4


def _close_up(codes: Ints, limit: int, out: Ints) -> Ints:
    """Write each code's place among those that occur; return a point for each of those."""
    if codes.dtype == np.int32 and limit <= 16 * len(codes):
        examples = np.full(limit, -1, np.int32)
        return examples[: pack.close_up(codes, examples, np.empty(limit, np.int32), out)]
    order = codes.argsort()
    rising, new = codes[order], np.ones(len(codes), bool)
    np.not_equal(rising[1:], rising[:-1], out=new[1:])
    out[order] = new.cumsum() - 1
    return order[new]


def by_splits(forest: PackedForest, splits: Ints) -> Coder:
    """Keys that none of these nodes tells apart get one code. A missing value has its own."""
    inputs, low, width, _ = forest.trees.nodes[splits].T.astype(np.int64)
    every = np.arange(len(forest.used)) << 32
    cuts = np.sort(np.r_[inputs << 32 | (low + width) & 0xFFFFFFFF, every, every + 0xFFFFFFFF])
    by_input = np.split(cuts.astype(np.uint32), np.searchsorted(cuts, every[1:]))
    scratch = np.empty(256, np.int64)

    def code(j: int, keys: Ints) -> tuple[Ints, int]:
        if forest.trees.categorical[j]:
            return keys.view(np.int32), int(keys.max()) + 1
        pack.to_ranks(keys, by_input[j], ranks := np.empty(len(keys), np.int32), scratch)
        return ranks, len(by_input[j])

    return code
