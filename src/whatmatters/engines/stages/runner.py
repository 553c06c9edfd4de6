"""What the engine asks of each head of a chain, and the plain way to answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import ask_where_changed, call_rows
from whatmatters.engines.shap.protocol import Explainer, ShapRequest
from whatmatters.engines.stages.pool import Job, Pool
from whatmatters.engines.threads import spans
from whatmatters.models.chain import Feed
from whatmatters.models.feeding import DENSE_WIDTH, take

SUMS = "sums"  # the scale on which a runner asks an engine that it holds


class Runner(ABC):
    """Runs one head."""

    width: int  # its number of sums
    members: tuple[Runner, ...] = ()
    has_totals = False  # in closed form
    has_shap = False  # exact, given a background

    def sums(self, pool: Pool) -> Floats:
        """(sums, rows), which are not to be changed."""
        if self not in pool.sums:
            pool.sums[self] = self._sums(pool)
        return pool.sums[self]

    @abstractmethod
    def _sums(self, pool: Pool) -> Floats: ...

    @abstractmethod
    def swapped(self, job: Job) -> Floats:
        """(sums, groups, rows, donors). Those that a swap cannot affect are exactly the row's."""

    def totals(self, ask: Callable[[Engine], Floats], weight: float) -> Floats:
        """Weighted sums over rows of this total `weight`, which `ask` gets from an engine."""
        raise NotImplementedError

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        raise NotImplementedError

    def all(self) -> Iterator[Runner]:
        yield self
        for member in self.members:
            yield from member.all()


class FedRunner(Runner):
    """A head that reads a feed. It can always be evaluated anew, and may know a shorter way."""

    def __init__(self, head: Any, n_threads: int) -> None:
        self.head, self.width, self.n_threads = head, head.width, n_threads
        self.feed: Feed = head.feed

    @abstractmethod
    def evaluate(self, rows: Any) -> Floats:
        """(sums, rows) for some of the feed's rows, which it may overwrite."""

    def _sums(self, pool: Pool) -> Floats:
        rows, runs = pool.native(self.feed), spans(pool.n_rows, call_rows(breadth(self.feed)))
        return np.hstack([self.evaluate(take(rows, np.arange(r.start, r.stop))) for r in runs])

    def swapped(self, job: Job) -> Floats:
        job = replace(job, groups=[self.feed.reads(group) for group in job.groups])
        inputs = [self.feed.inputs(group) for group in job.groups]
        whole = {g: each for g, each in enumerate(inputs) if each is not None and len(each)}
        if len(whole) == len(inputs):
            return self.moved(job, list(whole.values()))
        split = [g for g, each in enumerate(inputs) if each is None]
        if len(split) == len(inputs):
            return self.asked(job)
        out = self.unchanged(job)
        if whole:
            out[:, list(whole)] = self.moved(job.only(list(whole)), list(whole.values()))
        if split:
            out[:, split] = self.asked(job.only(split))
        return out

    def moved(self, job: Job, inputs: list[Ints]) -> Floats:
        """As `swapped`, where each group brings these whole inputs from the donor."""
        return self.asked(job)

    def asked(self, job: Job) -> Floats:
        """As `swapped`, by evaluating every row that differs."""
        return self.where_changed(
            job,
            lambda swaps: self.evaluate(job.pool.altered(self.feed, swaps)),
            call_rows(breadth(self.feed)),
        )

    def where_changed(self, job: Job, ask: Callable[[Any], Floats], size: int) -> Floats:
        base = self.sums(job.pool)[:, job.rows]
        given = job.pool.codes, base, job.index, job.groups, size, job.rows.start
        out = np.empty((len(base), *job.shape))
        for block in ask_where_changed(ask, *given):
            out[:, block.groups, block.rows] = block.values
        return out

    def unchanged(self, job: Job) -> Floats:
        n_groups, n_rows, n_donors = job.shape
        base = self.sums(job.pool)[:, None, job.rows].repeat(n_donors, axis=2)
        return base.repeat(n_groups, axis=1).reshape(-1, n_groups, n_rows, n_donors)


def feeds(feed: Feed | None) -> Iterator[Feed]:
    """A feed and those before it."""
    while feed is not None:
        yield feed
        feed = feed.before


def breadth(last: Feed) -> int:
    """About the most cells that a row has on its way to this feed."""
    return max(
        min(len(f.source), DENSE_WIDTH) if f.is_sparse else len(f.source) for f in feeds(last)
    )
