"""The stages engine's answers to the protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar
from weakref import ref

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import (
    Block,
    ByTable,
    CoalitionShap,
    Engine,
    Groups,
    TotalsRequest,
    check_donors,
)
from whatmatters.engines.predict import ModelFingerprint
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.forests import ForestRunner, StatisticsRunner
from whatmatters.engines.stages.runner import (
    SUMS,
    CalledRunner,
    FedRunner,
    JoinedRunner,
    LinkedRunner,
    RowPool,
    Runner,
    SwapJob,
    breadth,
    feeds,
    in_parts,
)
from whatmatters.engines.stages.sums import LinearRunner, TablesRunner, UnitsRunner
from whatmatters.engines.threads import run, tiles
from whatmatters.models import chain
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel

T = TypeVar("T")

_POOL_CELLS = 1 << 24  # of rows and donors, as the widest step leaves them
_JOB_CELLS = 1 << 21  # swapped sums that are held at once
_JOB_ROWS = 1024  # at least, before groups are taken a few at a time
_BLOCK_CELLS = 1 << 16  # handed on at once, so that links and losses stay in the cache


class StagesEngine(Engine):
    """`heads` has the head of a chain for each scale; `last` feeds a Pipeline's last stage."""

    name = "stages"
    fingerprint: ModelFingerprint | None = None

    def __init__(
        self,
        predictor: Predictor,
        heads: Mapping[str, chain.Head],
        last: chain.Feed,
        reason: str,
        n_threads: int,
    ) -> None:
        super().__init__(predictor, reason, n_threads)
        self.runners, self._last = _runners(heads, predictor, n_threads), last
        every = dict.fromkeys(each for runner in self.runners.values() for each in runner.all())
        self.fed = [runner for runner in every if isinstance(runner, FedRunner)]
        self.feeds = list(dict.fromkeys(feed for runner in self.fed for feed in feeds(runner.feed)))
        calls_steps = any(feed.is_opaque for feed in self.feeds)
        self.calls_model = calls_steps or any(isinstance(each, CalledRunner) for each in self.fed)
        self._room = max(256, _POOL_CELLS // max(map(breadth, self.feeds)))
        self._pools: ByTable[tuple[ref[Table], RowPool]] = ByTable()
        self.trees = self._trees()

    def _trees(self) -> TreeModel | None:
        """Where the whole model is one CatBoost model, through links."""
        only, links = self.fed[0], {}
        if not isinstance(only, StatisticsRunner) or (model := only.trees) is None:
            return None
        for scale, runner in self.runners.items():
            if runner is not only and runner.members != (only,):
                return None
            links[scale] = runner.link if isinstance(runner, LinkedRunner) else None
        return replace(model, links=links)

    def _pool(self, table: Table, donors: Table | None = None) -> RowPool:
        """Reuses the rows' latest pool, if it has these donors or none are needed."""
        latest = self._pools.get(table)
        if latest is None or (donors is not None and latest[0]() is not donors):
            pool = RowPool(table, None if donors is table else donors)
            latest = self._pools[table] = ref(donors or table), pool
        return latest[1]

    def _runner(self, scale: str) -> Runner:
        if self.fingerprint is not None:
            self.fingerprint.check(scale)
        return self.runners[scale]

    def prepared(self, table: Table) -> Any:
        return self._pool(next(iter(table.runs(self._room)))).native(self._last)

    def predict(self, table: Table, scale: str) -> Floats:
        runner = self._runner(scale)
        return np.hstack([runner.sums(self._pool(part)) for part in table.runs(self._room)])

    def swap(
        self,
        table: Table,
        donors: Table,
        index: Ints,
        groups: Groups,
        scale: str,
        fold: Callable[[Block], T],
    ) -> Iterator[T]:
        check_donors(index, donors)
        runner, offset = self._runner(scale), 0 if donors is table else len(table)
        if offset + len(donors) <= self._room:
            job = SwapJob(self._pool(table, donors), slice(0, len(table)), index + offset, groups)
            yield from self._swap(runner, job, 0, fold)
            return
        for first, job in in_parts(table, donors, index, groups, self._room):
            yield from self._swap(runner, job, first, fold)

    def _swap(
        self, runner: Runner, whole: SwapJob, first: int, fold: Callable[[Block], T]
    ) -> Iterator[T]:
        """One pool's swaps. Its rows start at `first` among the caller's."""
        pool, (n_groups, n_rows, n_donors) = whole.pool, whole.shape
        base, last = runner.sums(pool), runner if isinstance(runner, LinkedRunner) else None
        cells = n_donors * max(len(each.sums(pool)) for each in runner.all())
        # The user's own code may be in a link, and may not be thread-safe.
        n_threads = 1 if self.predictor.may_change and self.calls_model else self.n_threads

        def work(values: Floats, job: SwapJob, group: int, part: tuple[slice, slice]) -> T:
            some, span = part
            rows = job.only(rows=span).rows
            block = np.ascontiguousarray(values[:, some, span])
            chosen = slice(group + some.start, group + some.stop)
            block = last.linked(block, pool, rows) if last else block
            among_all = slice(first + rows.start, first + rows.stop)
            return fold(Block(among_all, chosen, base[:, rows], block))

        room = _JOB_CELLS // cells
        height = min(max(_JOB_ROWS, room // n_groups), room)
        for chosen, rows in tiles(n_groups, n_rows, room, height):
            job = whole.only(chosen, rows)
            values = (last.inner if last else runner).swapped(job)
            parts = tiles(*job.shape[:2], _BLOCK_CELLS // cells)
            each = partial(work, values, job, chosen.start)
            yield from run(each, parts, n_threads, "Going through the rows")

    def totals(self, request: TotalsRequest) -> Floats:
        """In closed form, where the score is a sum of parts that have one."""
        runner = self._runner(request.scale)
        if request.transform is not None or not runner.has_totals:
            return super().totals(request)
        return runner.totals(replace(request, scale=SUMS))

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        runner = self._runner(request.scale)
        if request.background is None:
            return super().shap(request, n_features)
        if not runner.has_shap:
            return CoalitionShap(self, request, n_features)
        return runner.shap(replace(request, scale=SUMS), n_features)

    def affordable_rows(self, n_rows: int) -> int:
        return n_rows if self.runners["raw"].has_shap or self.has_paths("raw") else n_rows // 6


def _runners(
    heads: Mapping[str, chain.Head], predictor: Predictor, n_threads: int
) -> dict[str, Runner]:
    @cache  # scales that share a head share its work
    def make(head: chain.Head) -> Runner:
        match head:
            case chain.Linear():
                return LinearRunner(head, predictor, n_threads)
            case chain.Units():
                return UnitsRunner(head, n_threads)
            case chain.Tables():
                return TablesRunner(head, n_threads)
            case chain.TreeSum():
                return ForestRunner(head, n_threads)
            case chain.Statistics():
                return StatisticsRunner(head, n_threads)
            case chain.Called():
                return CalledRunner(head, n_threads)
            case chain.Joined():
                return JoinedRunner([make(member) for member in head.heads])
            case chain.Linked():
                return LinkedRunner(head, make(head.head))

    return {scale: make(head) for scale, head in heads.items()}
