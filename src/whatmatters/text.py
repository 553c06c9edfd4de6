"""Names, numbers and lists in words. The user's text always stays text."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

_IN_COMMAND = ContextVar("in_command", default=False)


def printable(value: object, width: int | None = None) -> str:
    """One line with control characters spelt out, cut in the middle if longer than `width`."""
    text = "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in str(value)
    )
    if width is None or len(text) <= width:
        return text
    tail = width // 3
    return f"{text[: width - tail - 1]}…{text[-tail:]}"


def quoted(name: object) -> str:
    return f"'{printable(name, 60)}'"


def listed(items: Sequence[Any], most: int = 5, say: Callable[[Any], str] = quoted) -> str:
    """'a', 'b' and 'c', or the first few and how many more."""
    parts = [*map(say, items[:most]), *[f"{len(items) - most:,} more"] * (len(items) > most)]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def choices(names: Sequence[Any], most: int = 20) -> str:
    """'a', 'b', 'c': names to pick one from."""
    return listed(names, most) if len(names) > most else ", ".join(map(quoted, names))


def number(value: float, digits: int = 3) -> str:
    """About `digits` significant digits, with an exponent only for extreme values."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0:.{digits}g}".replace("-", "−")
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:{',' if abs(value) >= 1e4 else ''}.{places}f}"
    return (text.rstrip("0").rstrip(".") if places else text).replace("-", "−")


def percent(value: float, digits: int = 2) -> str:
    return f"{number(round(100 * value, digits - 1), digits)}%"


def value_text(value: Any, digits: int = 3) -> str:
    """A table's value of any type, in short."""
    import pandas as pd  # not at the top, since the command's help must start at once

    if pd.isna(value):
        return "missing"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return number(float(value), digits)
    return printable(str(value).removesuffix(" 00:00:00"), 60)


def value_texts(values: Iterable[Any], as_percent: bool = False, exact: bool = True) -> list[str]:
    """Values with digits enough to tell all of them apart or, unless `exact`, at least some."""
    values = list(values)
    wanted = min(len(set(map(str, values))), len(values) if exact else 3)
    for digits in range(2 if as_percent else 3, 17):
        texts = [(percent if as_percent else value_text)(value, digits) for value in values]
        if len(set(texts)) >= wanted:
            break
    return texts


@contextmanager
def in_command() -> Iterator[None]:
    """Makes `option` speak of the command's options."""
    token = _IN_COMMAND.set(True)
    try:
        yield
    finally:
        _IN_COMMAND.reset(token)


def option(name: str, value: object = ..., flag: str = "") -> str:
    """A setting as the reader would type it: ``dates="day-first"`` or ``--dates day-first``.

    `flag` is the command's spelling, where that is not the name's own.
    """
    if not _IN_COMMAND.get():
        shown = f'"{value}"' if isinstance(value, str) else "" if value is ... else repr(value)
        return f"{name}={shown}"
    flag = flag or f"--{name.replace('_', '-')}"
    if value is ... or value is None or isinstance(value, bool):
        return flag
    return f"{flag} {value if str(value)[0].isalnum() else repr(value)}"
