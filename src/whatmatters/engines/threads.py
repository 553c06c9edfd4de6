"""Ordinary threads over kernels that release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import product
from typing import TypeVar

import joblib

from whatmatters import progress
from whatmatters.models.calls import configured
from whatmatters.text import setting

S = TypeVar("S")
T = TypeVar("T")


def count_threads(n_jobs: int | None) -> int:
    """scikit-learn's meaning: -1 is every core, -2 all but one, None one."""
    if n_jobs is None:
        return 1
    if not hasattr(n_jobs, "__index__") or n_jobs == 0:
        raise ValueError(
            f"{setting('n_jobs', '--jobs')} must be a whole number other than 0; got {n_jobs!r}."
        )
    return int(n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs))


def spans(count: int, size: int) -> list[slice]:
    """Runs of up to `size` that cover so many things."""
    size = max(1, size)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def tiles(n_groups: int, n_rows: int, height: int, room: int) -> list[tuple[slice, slice]]:
    """Runs of groups and of up to `height` rows, with about `room` pairs of the two in each."""
    height = min(n_rows, max(1, height))
    return list(product(spans(n_groups, room // height), spans(n_rows, height)))


def run(work: Callable[[S], T], jobs: Sequence[S], n_threads: int, label: str) -> Iterator[T]:
    """`work(job)` for each job, in order. Few jobs run ahead, so memory and Ctrl-C stay quick."""
    results = map(work, jobs) if min(n_threads, len(jobs)) < 2 else _ahead(work, jobs, n_threads)
    return progress.track(results, len(jobs), label)


def _ahead(work: Callable[[S], T], jobs: Sequence[S], n_threads: int) -> Iterator[T]:
    # A pool for each call: one that outlived it would not survive a fork.
    pool, work = ThreadPoolExecutor(n_threads), configured(work)
    running: deque[Future[T]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 2 * n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
