"""Timing one case."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """Whole calls, from the fitted model to the answer. `agree(ours, theirs)` raises if not."""

    label: str
    ours: Callable
    peers: dict[str, Callable]
    agree: Callable


class Overdue(BaseException):
    pass


def _overdue(*_):
    raise Overdue


def best(call, limit=0.0, clock=time.perf_counter):
    """The result and the best time of up to five calls, stopping once they have taken a second."""
    signal.signal(signal.SIGALRM, _overdue)
    times = []
    while len(times) < 5 and sum(times) < 1:
        signal.setitimer(signal.ITIMER_REAL, limit)
        start = clock()
        try:
            result = call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        times.append(clock() - start)
    return result, min(times)


def race(case, limit, clock):
    """Our seconds, the fastest peer's name and seconds, and whether any peer finished."""
    case.ours()  # compiled code is loaded from its cache once a process
    ours, seconds = best(case.ours, clock=clock)
    winner, finished = "any peer" if len(case.peers) > 1 else next(iter(case.peers)), False
    for name, call in case.peers.items():
        try:
            theirs, taken = best(call, limit, clock)
        except Overdue:
            continue
        case.agree(ours, theirs)
        if taken < limit or not finished:
            winner, limit, finished = name, taken, True
    return seconds, winner, limit, finished
