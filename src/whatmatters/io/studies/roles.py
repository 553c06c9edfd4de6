"""What the columns of a table of trials are."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pandas as pd

Named = list[tuple[str, pd.Series]]


@dataclass(frozen=True)
class Roles:
    """Attributes are results that were not optimised."""

    parameters: Named
    objectives: Named
    attributes: Named
    number: pd.Series | None = None
    state: pd.Series | None = None
    direction: str | None = None
    assumed: str = ""


def named(columns: Named, pattern: str) -> Named:
    """The columns whose headings match, under the pattern's group."""
    matches = ((re.fullmatch(pattern, key, re.DOTALL), column) for key, column in columns)
    return [(match[1] or "", column) for match, column in matches if match]


def numbers_or_text(columns: Named) -> Named:
    """Numbers where every cell is one, though some tools hold them as text. Otherwise text."""
    typed = []
    for name, column in columns:
        if column.dtype.kind not in "biuf":
            column = column.astype(object).map(str, na_action="ignore")
            column = column.mask(column.isin(["", "-"]))
            numbers = pd.to_numeric(column, errors="coerce")
            column = numbers if numbers.count() == column.count() else column
        typed.append((name, column))
    return typed


def numbers_only(columns: Named) -> Named:
    return [
        (name, x) for name, x in numbers_or_text(columns) if x.dtype.kind in "iuf" and x.count()
    ]
