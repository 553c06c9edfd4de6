"""Ordinary threads over kernels that release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from whatmatters import progress
from whatmatters.data.sample import PIECES_AT_ONCE
from whatmatters.models.kinds import configured
from whatmatters.text import setting

S = TypeVar("S")
T = TypeVar("T")

_LONG_COLUMN = 20_000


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


def tiles(n_groups: int, n_rows: int, room: int, height: int = 0) -> list[tuple[slice, slice]]:
    """Runs of groups and of rows, with about `room` pairs in each, and at most `height` rows."""
    height = min(n_rows, max(1, height or room))
    return list(product(spans(n_groups, room // height), spans(n_rows, height)))


def by_column(work: Callable[[S], T], columns: Sequence[S], n_rows: int, n_threads: int) -> list[T]:
    """`work` on each column, on threads where they are long enough to repay that."""
    n_threads = n_threads if n_rows > _LONG_COLUMN else 1
    return list(run(work, columns, n_threads, "Going through the columns", PIECES_AT_ONCE))


def run(
    work: Callable[[S], T], jobs: Sequence[S], n_threads: int, label: str, most: int | None = None
) -> Iterator[T]:
    """`work(job)` for each job, in order, and `most` at once.

    Few jobs run ahead, so memory and Ctrl-C stay quick. A job may run jobs of its own, on its
    share of the threads.
    """
    n_threads = min(n_threads, _worker.share or n_threads)
    at_once = min(n_threads, len(jobs), most or n_threads)
    steps = _unless_stopped(jobs, _worker.stop)
    results = (
        map(work, steps) if at_once < 2 else _ahead(work, steps, at_once, n_threads // at_once)
    )
    return progress.track(results, len(jobs), label)


class _Worker(threading.local):
    """A worker's share of the threads, and the signal that its run has been stopped."""

    share = 0
    stop: threading.Event | None = None

    def begin(self, share: int, stop: threading.Event) -> None:
        self.share, self.stop = share, stop


_worker = _Worker()


def _unless_stopped(jobs: Sequence[S], stop: threading.Event | None) -> Iterator[S]:
    for job in jobs:
        if stop is not None and stop.is_set():
            raise CancelledError
        yield job


def _ahead(work: Callable[[S], T], jobs: Iterator[S], at_once: int, share: int) -> Iterator[T]:
    # A pool for each call: one that outlived it would not survive a fork.
    stop, work = threading.Event(), configured(work)
    pool = ThreadPoolExecutor(at_once, initializer=_worker.begin, initargs=(share, stop))
    running: deque[Future[T]] = deque()
    with one_blas_thread:
        try:
            for job in jobs:
                running.append(pool.submit(work, job))
                if len(running) > 2 * at_once:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


class _OneThread:
    """Holds NumPy's and SciPy's linear algebra to one thread, or theirs spin on the cores we need.

    The setting is the whole process's, so the first to enter makes it and the last undoes it.
    """

    def __init__(self) -> None:
        self._lock, self._entered = threading.Lock(), 0

    @cached_property
    def _libraries(self) -> Any:
        import scipy.linalg  # noqa: F401  # only loaded libraries are found

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._limit = self._libraries.limit(limits=1)
            self._entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered:
                self._limit.restore_original_limits()


one_blas_thread = _OneThread()
