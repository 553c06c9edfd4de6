"""The stages engine's answers to the protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine, Groups, Transform, check_donors
from whatmatters.engines.fingerprint import ModelFingerprint
from whatmatters.engines.shap.coalitions import CoalitionShap
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.ensembles import JoinedRunner, LinkedRunner
from whatmatters.engines.stages.members import CalledRunner, ForestRunner
from whatmatters.engines.stages.pool import Job, Pool, in_parts
from whatmatters.engines.stages.runner import SUMS, FedRunner, Runner, breadth, feeds
from whatmatters.engines.stages.statistics import StatisticsRunner
from whatmatters.engines.stages.sums import LinearRunner, UnitsRunner
from whatmatters.engines.stages.tables import TablesRunner
from whatmatters.engines.threads import run, tiles
from whatmatters.engines.wrapped import total_weight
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
        self.calls_model = any(isinstance(runner, CalledRunner) for runner in self.fed) or any(
            feed.is_opaque for feed in self.feeds
        )
        self._room = max(256, _POOL_CELLS // max(map(breadth, self.feeds)))
        self._pools: WeakKeyDictionary[Table, tuple[ref[Table], Pool]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _pools=WeakKeyDictionary())

    @property
    def trees(self) -> TreeModel | None:
        return self._trees

    @cached_property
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

    def _pool(self, table: Table, donors: Table | None = None) -> Pool:
        """The rows' latest pool serves again, if it has these donors or none are needed."""
        latest = self._pools.get(table)
        if latest is None or (donors is not None and latest[0]() is not donors):
            pool = Pool(table, None if donors is table else donors)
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
            job = Job(self._pool(table, donors), slice(0, len(table)), index + offset, groups)
            yield from self._swap(runner, job, 0, fold)
            return
        for first, job in in_parts(table, donors, index, groups, self._room):
            yield from self._swap(runner, job, first, fold)

    def _swap(
        self, runner: Runner, whole: Job, first: int, fold: Callable[[Block], T]
    ) -> Iterator[T]:
        """One pool's swaps. Its rows start at `first` among the caller's."""
        pool, (n_groups, n_rows, n_donors) = whole.pool, whole.shape
        base, last = runner.sums(pool), runner if isinstance(runner, LinkedRunner) else None
        cells = n_donors * max(len(each.sums(pool)) for each in runner.all())
        # The user's own code may be in a link, and may not bear threads.
        n_threads = 1 if self.predictor.may_change and self.calls_model else self.n_threads

        def work(values: Floats, job: Job, group: int, part: tuple[slice, slice]) -> T:
            some, span = part
            rows = job.only(rows=span).rows
            block = np.ascontiguousarray(values[:, some, span])
            chosen = slice(group + some.start, group + some.stop)
            block = last.linked(block, pool, rows) if last else block
            return fold(
                Block(slice(first + rows.start, first + rows.stop), chosen, base[:, rows], block)
            )

        height = min(max(_JOB_ROWS, _JOB_CELLS // (cells * n_groups)), _JOB_CELLS // cells)
        for chosen, rows in tiles(n_groups, n_rows, height, _JOB_CELLS // cells):
            job = whole.only(chosen, rows)
            values = (last.inner if last else runner).swapped(job)
            parts = tiles(*job.shape[:2], _BLOCK_CELLS // cells, _BLOCK_CELLS // cells)
            each = partial(work, values, job, chosen.start)
            yield from run(each, parts, n_threads, "Going through the rows")

    def _closed(
        self,
        name: str,
        table: Table,
        weight: Floats | None,
        *given: Any,
        scale: str,
        transform: Transform,
    ) -> Floats:
        """Some kind of totals: in closed form where the score is a sum of parts that have one."""
        runner = self._runner(scale)
        if transform is not None or not runner.has_totals:
            return getattr(super(), name)(table, weight, *given, scale, transform)
        return runner.totals(
            lambda engine: getattr(engine, name)(table, weight, *given, SUMS),
            total_weight(table, weight),
        )

    def totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        groups: Groups,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        return self._closed(
            "totals", table, weight, points, groups, scale=scale, transform=transform
        )

    def pair_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        pairs: Sequence[tuple[int, int]],
        at: Ints,
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        given = table, weight, points, pairs, at
        return self._closed("pair_totals", *given, scale=scale, transform=transform)

    def rest_totals(
        self,
        table: Table,
        weight: Floats | None,
        points: Table,
        columns: Sequence[int],
        scale: str,
        transform: Transform = None,
    ) -> Floats:
        given = table, weight, points, columns
        return self._closed("rest_totals", *given, scale=scale, transform=transform)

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
            case chain.Forest():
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
