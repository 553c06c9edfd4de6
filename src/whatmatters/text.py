"""Names, numbers and lists in words. The user's text always stays text."""

import codecs
import math
import re
import shlex
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any

RESPELL = "whatmatters.respell"  # a value for `errors` in encoding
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


def writable(text: str) -> str:
    """Text that `print` can write. Redirected on Windows, its encoding lacks most characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, RESPELL).decode(encoding)


def _respell(error: Any) -> tuple[str, int]:
    """R² as R2, and what has no plainer form as an escape."""
    plain = unicodedata.normalize("NFKC", error.object[error.start : error.end])
    return plain.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(RESPELL, _respell)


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
        return f"{value + 0:.{digits}g}"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:{',' if abs(value) >= 1e4 else ''}.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def digits_for(values: Iterable[float], least: int, most: int = 12) -> int:
    """Significant digits that give `least` to the values' range: more for 1000.1 and 1000.2."""
    finite = [value for value in values if math.isfinite(value)]
    if not finite or not (span := max(finite) - min(finite)):
        return least
    return int(min(max(least, least + math.log10(max(map(abs, finite)) / span)), most))


def with_commas(text: str) -> str:
    """A number's text with a comma from 1,000, as counts have it. Not for data, such as years."""
    return re.sub(r"^(-?\d)(\d{3})\b", r"\1,\2", text)


def percent(value: float, digits: int = 2) -> str:
    value *= 100
    return f"{number(value if abs(value) >= 1 else round(value, digits - 1), digits)}%"


def to_places(value: float, places: int) -> float:
    """Rounded, but a zero never stands in for the second digit: 15.4 to tens is 15, not 20."""
    if places < 0 and 0 < abs(value) < math.inf:
        places = min(0, max(places, 1 - math.floor(math.log10(abs(value)))))
    return round(value, places)


def rounded(value: float, low: float, high: float, as_percent: bool = False) -> list[str]:
    """An estimate and its interval's ends, with no more digits than the interval supports."""
    values = [(100 if as_percent else 1) * x for x in (value, low, high)]
    size, margin = abs(values[0]), (values[2] - values[1]) / 2
    if not 0 < margin < math.inf:
        plain = [with_commas(number(float(f"{x:.3g}"))) for x in values]
        return [*map(percent, (value, low, high))] if as_percent else plain
    # The estimate gets two digits, or three where the margin is small, or one where it is large.
    step = max(min(margin / 3, size / 10), margin / 30, size / 100)
    texts, shorts = [], list[float]()
    for x, least in zip(values, (step, *[max(step, margin / 10)] * 2), strict=True):
        places = -math.floor(math.log10(least))
        own = max(0, min(places, 0 if abs(x) >= 3 else 1 if abs(x) >= 0.3 else 2))
        # Whether an interval is clear of 0 must survive the rounding.
        short = to_places(x, own if as_percent else places) or float(f"{x:.1g}")
        if shorts and low <= value <= high:  # and so must its holding the estimate
            short = (max if shorts[1:] else min)(short, shorts[0])
        shorts.append(short)
        if as_percent and abs(short) < 0.001:
            texts.append("<0.001%" if short > 0 else "0%")
        else:
            texts.append(with_commas(number(short, 6)) + "%" * as_percent)
    return texts


def with_range(value: float, low: float, high: float, as_percent: bool = False) -> str:
    """'1.2 (0.9 to 1.5)', or the estimate alone where it has no interval."""
    estimate, *ends = rounded(value, low, high, as_percent)
    return f"{estimate} ({' to '.join(ends)})" if low < high else estimate


def value_text(value: Any, digits: int = 3) -> str:
    """A table's value of any type, in short."""
    import pandas as pd  # not at the top, since the command's help must start at once

    if pd.isna(value):
        return "missing"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return number(float(value), digits)
    return printable(str(value).removesuffix(" 00:00:00"), 60)


def value_texts(
    values: Iterable[Any], as_percent: bool = False, exact: bool = True, digits: int = 3
) -> list[str]:
    """Values with digits enough to tell all of them apart or, unless `exact`, at least some."""
    values = list(values)
    wanted = min(len(set(map(str, values))), len(values) if exact else 3)
    for count in range(digits - as_percent, 17):
        texts = [(percent if as_percent else value_text)(value, count) for value in values]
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


def commanded() -> bool:
    """Whether the reader is using the command, and cannot act on Python's spellings."""
    return _IN_COMMAND.get()


def setting(name: str, flag: str = "") -> str:
    """A setting's name alone: ``task`` or ``--task``."""
    return option(name, flag=flag).rstrip("=")


def by_option(flag: str, *values: object) -> str:
    """For the command's user, how to follow some advice: `` (--drop a --drop 'b c')``."""
    typed = " ".join(f"{flag} {shlex.quote(printable(value))}" for value in values) or flag
    return f" ({typed})" if commanded() else ""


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
