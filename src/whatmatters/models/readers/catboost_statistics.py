"""CatBoost's target statistics: numbers looked up by a category, or by several columns at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from struct import unpack_from
from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.kernels.jit import aligned, plain
from whatmatters.kernels.swap.statistics import (
    EMPTY,
    MARGIN,
    MAX_TREES,
    VALUE_BITS,
    LevelTrees,
    Lookups,
    fill_tables,
    make_inputs,
)
from whatmatters.models.chain import Chain, Feed, Statistics, TreeSum
from whatmatters.models.links import compose
from whatmatters.models.predictor import Predictor
from whatmatters.models.readers import catboost
from whatmatters.models.readers.catboost import Opened
from whatmatters.models.readers.formats import FlatTable
from whatmatters.models.readers.inputs import starts
from whatmatters.models.trees import Credit, TreeModel, Unreadable

_MULTIPLIER = 0x4906BA494954CB65  # a hash takes in a value v as M * (hash + M * v)
_BORDERS, _BUCKETS, _BINARIZED_MEAN, _MEAN, _COUNTER, _FREQUENCY = range(6)
_SLOT = np.dtype([("key", "<u8"), ("entry", "<u4")])
_NUMBER, _ABOVE, _HASH, _EQUAL = range(4)  # what a cell makes of its column


class _CellRule(NamedTuple):
    column: int
    kind: int
    operand: float = 0.0


def read(model: Any) -> TreeModel:
    """Any CatBoost model whose inputs are each made from one column."""
    opened = catboost.opened(model)
    if not opened.statistics:
        return catboost.read_plain(opened)
    if _combines(opened):
        raise Unreadable("CatBoost splits on target statistics of several columns at once.")
    return replace(_Decoded(opened).model, credit=None)


def read_combined(model: Any, feed: Feed, predictor: Predictor) -> Chain | None:
    """A model with statistics of several columns, as a chain; None for any other."""
    opened = catboost.opened(model)
    is_small = len(opened.depths_and_splits[0]) <= MAX_TREES
    if not (_combines(opened) and opened.is_symmetric and is_small):
        return None
    found = _Decoded(opened)
    cells = Feed(feed, found.encode, feed.source[[cell.column for cell in found.cells]], feed.mixed)
    trees = TreeSum(feed, found.model, predictor)
    return Chain(Statistics(cells, found.lookups, *found.levels(), trees), opened.scales)


def _combines(opened: Opened) -> bool:
    columns = _Columns(opened)
    return any(len({c.column for c in columns.cells(_base(s))}) > 1 for s in opened.statistics)


class _Columns:
    """The columns behind CatBoost's own numbers for its features."""

    def __init__(self, opened: Opened) -> None:
        self.numbers = {f.number(1, "i", -1): f.number(2, "i", -1) for f in opened.floats}
        self.categories = opened.category_columns
        self._names: dict[int, tuple[tuple[_CellRule, ...], int]] = {}

    def cells(self, base: FlatTable) -> tuple[_CellRule, ...]:
        """Those that a statistic's hash takes in, in order."""
        parts = base.record(0)
        return (
            *(_CellRule(self.categories[j], _HASH) for (j,) in parts.structs(0, "i")),
            *(_CellRule(self.numbers[j], _ABOVE, border) for j, border in parts.structs(1, "if")),
            *(_CellRule(self.categories[j], _EQUAL, level) for j, level in parts.structs(2, "ii")),
        )

    def name(self, base: FlatTable) -> tuple[tuple[_CellRule, ...], int]:
        """What tells a table from the others: its cells, and its kind of statistic."""
        if base.at not in self._names:  # statistics share their record
            self._names[base.at] = self.cells(base), base.number(1, "b", 0)
        return self._names[base.at]


def _base(statistic: FlatTable) -> FlatTable:
    return statistic.record(0).record(0)


class _Decoded:
    """The trees' inputs are the numbers, then the one-hot levels, and then the statistics."""

    def __init__(self, opened: Opened) -> None:
        self.opened, columns = opened, _Columns(opened)
        borders = [f.array(3, "f4") for f in opened.floats]
        numbers = zip(columns.numbers.values(), borders, strict=True)
        cells = [_CellRule(j, _NUMBER) for j, own in numbers if len(own)]
        borders = [each for each in borders if len(each)]
        for feature in opened.one_hot:
            column = columns.categories[feature.number(0, "i", -1)]
            cells += [_CellRule(column, _EQUAL, level) for level in feature.array(1, "i4").tolist()]
        n_plain = len(cells)
        borders += [np.array([0.5])] * (n_plain - len(borders))
        borders += [statistic.array(1, "f4") for statistic in opened.statistics]

        users: dict[Any, list[int]] = {}
        for s, statistic in enumerate(opened.statistics):
            users.setdefault(columns.name(_base(statistic)), []).append(s)
        self.cells = list(dict.fromkeys([*cells, *(cell for own, _ in users for cell in own)]))
        stored = {columns.name(table.record(0)): table for table in _tables(opened.raw)}
        self.lookups = self._lookups(n_plain, users, stored)
        order = np.r_[:n_plain, n_plain + np.argsort(np.concatenate(list(users.values())))]
        self.input = np.repeat(order, [len(each) for each in borders])
        self.border = np.concatenate(borders, dtype=np.float32)

        self.encode = partial(_cells, self.cells, opened.nan_right, catboost.hasher())
        made_of = [(cell,) for cell in cells] + [own for (own, _), s in users.items() for _ in s]
        credit = Credit(
            by_gain=[tuple(cell.column for cell in own) for own in made_of],
            by_shap=[tuple(c.column for c in own if c.kind == own[0].kind) for own in made_of],
        )
        trees = catboost.trees(opened, self.input, self.border, np.ones(len(self.input), bool))
        encode = compose(self.encode, partial(_inputs, self.lookups))
        source = np.array([own[0].column for own in made_of])
        self.model = TreeModel(trees, encode, source, opened.scales, credit)

    def _lookups(
        self, n_plain: int, users: dict[Any, list[int]], stored: dict[Any, FlatTable]
    ) -> Lookups:
        place = {cell: i for i, cell in enumerate(self.cells)}
        known, values, unknown = [], [], []
        for name, statistics in users.items():
            table, used = stored[name], [self.opened.statistics[s].record(0) for s in statistics]
            values += _values(table, name[1], used)
            slots = table.array(1, "u1").view(_SLOT)
            known.append(slots[slots["key"] != EMPTY])
            unknown.append(len(values[-1]) - 1)
        counts, (keys, entries) = [len(each) for each in known], _fields(known)
        if (entries >= np.repeat(unknown, counts)).any():  # which the kernel would trust
            raise Unreadable("CatBoost has a table of statistics that we cannot read.")
        # Nearly empty tables are searched in one step, without a branch that is guessed wrong.
        sizes = [(8 if count < 4096 else 2) << count.bit_length() for count in counts]
        powers = [len(own) + 1 - k for own, _ in users for k in range(len(own))]
        lookups = Lookups(
            n_plain=n_plain,
            first_part=starts([len(own) for own, _ in users]),
            cell=np.array([place[cell] for own, _ in users for cell in own], np.int64),
            factor=np.array([pow(_MULTIPLIER, power, 2**64) for power in powers], np.uint64),
            first_slot=starts(sizes),
            key=np.full(sum(sizes), EMPTY),
            entry=np.repeat(np.array(unknown, np.int32), sizes),
            first_statistic=starts([len(each) for each in users.values()]),
            first_value=starts([len(each) for each in values]),
            value=np.concatenate(values),
        )
        fill_tables(lookups, starts(counts), keys, entries)
        return lookups

    def levels(self) -> tuple[LevelTrees, float]:
        """The trees with their leaves in fixed point, and what 1 is worth there."""
        (depths, splits), leaves = self.opened.depths_and_splits, self.opened.leaves.T
        unit = math.ldexp(1, math.frexp(np.abs(leaves).max())[1] + 1 - VALUE_BITS)
        value = plain(np.floor(leaves / unit + 0.5).clip(max=2 ** (VALUE_BITS - 1) - 1), np.int64)
        first = starts(np.maximum(2**depths, 32))
        shifts = first[:-1] - starts(2**depths)[:-1]
        place = np.arange(value.shape[1]) + np.repeat(shifts, 2**depths)
        spaced = np.zeros((len(value), first[-1] + MARGIN), np.int64)
        spaced[:, place] = value + (1 << (VALUE_BITS - 1))
        parts = aligned((len(value), 3, spaced.shape[1]), np.uint16)
        for p in range(3):
            parts[:, p] = spaced >> 16 * p
        tests = plain(self.input[splits], np.int64), self.border[splits]
        return LevelTrees(starts(depths), *tests, first, spaced, parts), unit


def _fields(tables: list[Array]) -> tuple[Array, Ints]:
    slots = np.frombuffer(b"".join(table.tobytes() for table in tables), _SLOT)
    return plain(slots["key"], np.uint64), plain(slots["entry"], np.int64)


def _tables(raw: bytes) -> list[FlatTable]:
    """They follow the trees, each after its length."""
    at, tables = 8 + unpack_from("<I", raw, 4)[0] + 4, []
    for _ in range(unpack_from("<I", raw, at - 4)[0]):
        tables.append(FlatTable.behind(raw, at + 4))
        at += 4 + unpack_from("<I", raw, at)[0]
    return tables


def _values(table: FlatTable, kind: int, statistics: list[FlatTable]) -> list[Floats]:
    """Each statistic for each entry, then for an unknown key, in single precision as CatBoost."""
    blob, f4 = table.array(2, "u1").view("<i4"), np.float32
    width = 1 if kind >= _COUNTER else 2 if kind >= _BINARIZED_MEAN else table.number(4, "i", 0)
    counts = np.zeros((width, len(blob) // width + 1), np.int32)
    counts[:, :-1] = blob.reshape(-1, width).T
    whole: Array = counts.sum(axis=0) if kind <= _BUCKETS else counts[-1]
    whole = np.array(table.number(3, "i", 0) if kind >= _COUNTER else whole, f4)
    values = []
    for statistic in statistics:
        border = statistic.number(1, "i", 0)
        if kind <= _BUCKETS:
            part = counts[border] if kind == _BUCKETS else counts[border + 1 :].sum(axis=0)
        else:
            part = counts[0] if kind >= _COUNTER else counts[0].view(f4)
        prior, weight, shift, scale = (statistic.number(2 + k, "f", k % 2) for k in range(4))
        values.append(((part.astype(f4) + prior) / (whole + weight) + shift) * scale)
    return values


def _cells(
    cells: list[_CellRule], nan_right: Ints, hashes: Callable[..., list[int]], X: Any
) -> Floats:
    """(rows, cells), each cell's rows side by side in memory."""
    column, kind, operand = map(np.array, zip(*cells, strict=True))
    columns, at = np.unique(column, return_inverse=True)
    given = catboost.encode(X, columns, column[kind >= _HASH], hashes).T.astype(float, order="C")
    missing = np.where(np.isin(columns, nan_right), np.inf, -np.inf)[:, None]
    np.copyto(given, missing, where=np.isnan(given))
    made = np.empty((len(cells), given.shape[1]))
    for out, values, how, limit in zip(made, (given[i] for i in at), kind, operand, strict=True):
        out[:] = values > limit if how == _ABOVE else values == limit if how == _EQUAL else values
    return made.T


def _inputs(lookups: Lookups, cells: Floats) -> Floats:
    n_inputs, rows = lookups.n_plain + lookups.first_statistic[-1], np.arange(len(cells))
    inputs, every = np.empty((n_inputs, len(rows)), np.float32), np.ones(cells.shape[1], bool)
    scratch = np.empty(n_inputs, bool), np.empty(cells.T.shape, np.uint64)
    make_inputs(lookups, plain(cells.T, float), every, rows, rows, inputs, *scratch)
    return inputs.T
