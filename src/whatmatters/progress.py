"""Progress: shown to a person, and kept out of logs."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_PATIENCE = 1.0  # seconds of work before a bar appears
_bar = threading.Lock()  # only one bar at a time, the outermost
_announcing = False


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")


def _watched() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def announcing() -> Iterator[None]:
    """Print what `say` is given even where nobody seems to be watching."""
    global _announcing
    before, _announcing = _announcing, True
    try:
        yield
    finally:
        _announcing = before


def say(message: str) -> None:
    """Tell the user why they are waiting."""
    if _announcing or _watched():
        print(message, file=sys.stderr, flush=True)


def track(steps: Iterable[T], total: int, label: str) -> Iterator[T]:
    """Yield the steps, with a bar once they have proved slow."""
    steps = iter(steps)
    if total < 2 or not _watched() or not _bar.acquire(blocking=False):
        yield from steps
        return
    try:
        start = time.monotonic()
        for done, step in enumerate(steps, 1):
            yield step
            if done < total and time.monotonic() - start > _PATIENCE:
                yield from _with_bar(steps, done, total, label)
    finally:
        _bar.release()


def _with_bar(steps: Iterator[T], done: int, total: int, label: str) -> Iterator[T]:
    if _in_notebook():  # where rich's bar needs widgets, and warns without them
        yield from _with_line(steps, done, total, label)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total, completed=done)
        for step in steps:
            yield step
            bar.advance(task)


def _with_line(steps: Iterator[T], done: int, total: int, label: str) -> Iterator[T]:
    """A line that is written over, and at last wiped. Notebooks paint standard error red."""
    line = ""
    try:
        for count, step in enumerate(steps, done):
            if line != (line := f"{label}: {count / total:.0%}"):
                print(f"\r{line}", end="", flush=True)
            yield step
    finally:
        print(f"\r{' ' * len(line)}\r", end="", flush=True)
