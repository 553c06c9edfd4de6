"""The trees engine's answers to the protocol."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar
from weakref import ref

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import (
    Block,
    ByTable,
    Engine,
    Groups,
    TotalsRequest,
    Transform,
    check_donors,
)
from whatmatters.engines.threads import run, spans, tiles
from whatmatters.engines.trees.counting import Counter
from whatmatters.engines.trees.packing import KeyedRows, PackedForest
from whatmatters.engines.trees.swappers import Crosser, Swapper
from whatmatters.engines.trees.swapping import (
    batches,
    crossing_pays,
    predicts_quickest,
    swapper,
)
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.models.links import apply
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_CROSSED_CELLS = 1 << 18  # sums in one job
_ENCODE_CELLS = 1 << 22  # encoded at once, so that sparse rows are never all dense


class TreesEngine(Engine):
    name, calls_model = "trees", False
    takes_pieces_together = True
    trees: TreeModel

    def __init__(self, predictor: Predictor, model: TreeModel, reason: str, n_threads: int) -> None:
        super().__init__(predictor, reason, n_threads)
        self.trees = model
        self._forest: PackedForest | None = None
        self._keys: ByTable[Ints] = ByTable()
        self._sums: ByTable[Floats] = ByTable()
        self._inputs: ByTable[ref[Floats]] = ByTable()
        self._encoding = threading.Lock()  # a Pipeline's steps are called by one thread at a time

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_encoding": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _encoding=threading.Lock())

    def inputs(self, table: Table) -> Floats:
        """A Pipeline's steps are slow, so the result is reused for as long as a caller holds it."""
        if (known := self._inputs.get(table)) is None or (encoded := known()) is None:
            encoded = self._encode(table)
            self._keep(table, [encoded])
            self._inputs[table] = ref(encoded)
        return encoded

    def _encode(self, table: Table) -> Floats:
        with self._encoding:
            encoded = self.trees.encode(table.native)
            self._forest = self._forest or PackedForest(self.trees, encoded.dtype)
        return encoded

    def _keep(self, table: Table, parts: Iterable[Floats]) -> None:
        if table in self._keys:
            return
        first = 0
        keys: Ints = np.empty(0, np.int32)
        for encoded in parts:
            assert self._forest is not None
            keys = keys if first else self._forest.new_keys(len(table))
            self._forest.write_keys(encoded, keys, first)
            first += len(encoded)
        self._keys[table] = keys

    def _load(self, table: Table, weight: Floats | None = None) -> tuple[PackedForest, KeyedRows]:
        size = max(32, _ENCODE_CELLS // max(1, len(self.trees.source)))
        self._keep(table, map(self._encode, table.runs(size)))
        assert self._forest is not None
        return self._forest, KeyedRows(self._keys[table], len(table), weight)

    def forest(self, table: Table) -> PackedForest:
        """The trees as they are packed for rows like these."""
        return self._load(table)[0]

    def link(self, sums: Floats, scale: str) -> Floats:
        """The sums of the trees on a scale."""
        return apply(self.trees.links[scale], sums)

    def predict(self, table: Table, scale: str) -> Floats:
        return self.link(self.sums(table), scale)

    def sums(self, table: Table) -> Floats:
        """The sums of the trees, (outputs, rows)."""
        if table not in self._sums:
            self._sums[table] = self._add_up(table)
        return self._sums[table].copy()

    def _add_up(self, table: Table) -> Floats:
        (forest, rows), judges = self._load(table), self.judges(table)
        if judges is None and predicts_quickest(forest, rows.size):
            crosser, blocks = Crosser(forest, rows, rows, np.zeros(1, int)), spans(rows.size, ROWS)
            parts = run(partial(crosser.sums, groups=[()]), blocks, self.n_threads, "Predicting")
            return np.concatenate([part[:, 0, :, 0] for part in parts], axis=1)
        way = swapper(forest, rows, rows, np.zeros((1, 1, 1), int), [()], judges)
        firsts = range(0, rows.size, way.height)
        sums = run(lambda first: way.block(first)[0], firsts, self.n_threads, "Predicting")
        return np.concatenate(list(sums), axis=1)

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        (forest, rows), given = self._load(table), self._load(donors)[1]
        check_donors(index, donors)
        if (judges := self.judges(table)) is None and crossing_pays(forest, index, groups):
            crosser = Crosser(forest, rows, given, index[0, 0])
            yield from self._cross(table, crosser, groups, scale, fold)
            return
        own = np.empty((len(forest.base), rows.size))

        def work(way: Swapper, offset: int, first: int) -> list[T]:
            sums, parts = way.block(first)
            span, base = slice(first, first + sums.shape[1]), self.link(sums, scale)
            own[:, span], results = sums, []
            for some, values in parts:
                chosen = slice(offset + some.start, offset + some.stop)
                results.append(fold(Block(span, chosen, base, self.link(values, scale))))
            return results

        for batch in batches(forest, groups, index.shape[2]):
            theirs = index if len(index) == 1 else index[batch]
            way = swapper(forest, rows, given, theirs, groups[batch], judges)
            job, firsts = partial(work, way, batch.start), range(0, rows.size, way.height)
            for results in run(job, firsts, self.n_threads, "Going through the trees"):
                yield from results
        self._sums[table] = own

    def _cross(
        self, table: Table, way: Crosser, groups: Groups, scale: str, fold: Callable[[Block], T]
    ) -> Iterator[T]:
        sums = self.sums(table)
        base = self.link(sums, scale)

        def work(job: tuple[slice, slice]) -> T:
            chosen, rows = job
            values = self.link(way.sums(rows, groups[chosen]), scale)
            return fold(Block(rows, chosen, base[:, rows], values))

        room = _CROSSED_CELLS // (len(sums) * way.n_donors)
        jobs = tiles(len(groups), len(table), room, min(ROWS, max(32, room)))
        return run(work, jobs, self.n_threads, "Going through the trees")

    def totals(self, request: TotalsRequest) -> Floats:
        """By counting, on a scale that adds, unless groups overlap or a pair comes twice."""
        columns, pairs = [j for group in request.groups for j in group], request.pairs
        repeats = len(set(columns)) < len(columns) or len(set(map(frozenset, pairs))) < len(pairs)
        if repeats or request.transform is not None or not self.has_paths(request.scale):
            return super().totals(request)
        (forest, rows), points = self._load(request.table, request.weight), request.points
        counter = Counter(forest, rows, self._load(points)[1], request.groups, self.n_threads)
        if request.rest:
            return counter.rests() + rows.total * self.sums(points)[:, None]
        return counter.pairs(pairs, request.at) if pairs else counter.singles()

    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        if transform is not None or not self.has_paths(scale):
            return super().pair_rows(n_features, scale)
        return int(np.clip(5e7 / max(1, n_features * (n_features - 1) // 2), 1000, 100_000))
