"""Numbers as a reader says them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.text import printable


def number(value: float, digits: int = 3) -> str:
    """About `digits` significant digits, with an exponent only for extreme values."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0:.{digits}g}".replace("-", "−")
    places = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:{',' if abs(value) >= 1e4 else ''}.{places}f}"
    return (text.rstrip("0").rstrip(".") if places else text).replace("-", "−")


def percent(value: float, digits: int = 2) -> str:
    return f"{number(round(100 * value, digits - 1), digits)}%"


def apart(values: Iterable[Any], as_percent: bool = False, exact: bool = True) -> list[str]:
    """Values of any type as short texts, with digits enough to tell all apart, or at least some."""
    values = list(values)
    wanted = min(len(set(map(str, values))), len(values) if exact else 3)
    for digits in range(2 if as_percent else 3, 17):
        texts = [percent(v, digits) if as_percent else _text(v, digits) for v in values]
        if len(set(texts)) >= wanted:
            break
    return texts


def _text(value: Any, digits: int) -> str:
    if pd.isna(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return number(float(value), digits)
    return printable(str(value).removesuffix(" 00:00:00"), 60)
