"""What the columns of a table of trials are."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

Named = list[tuple[str, pd.Series]]

_STATES = dict.fromkeys(["FINISHED", "TERMINATED", "COMPLETED", "OK"], "COMPLETE")
_STATES |= dict.fromkeys(["FAILED", "CRASHED", "ERROR"], "FAIL") | {"EARLY_STOPPED": "PRUNED"}
_CHOICES = 10  # more numbers than these are a range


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


def as_state(cell: Any) -> str:
    """Any tool's word for how a trial ended, as Optuna's."""
    state = str(cell).strip().upper().removeprefix("TRIALSTATE.")
    return _STATES.get(state, state)


def with_none(name: str, column: pd.Series, rows: pd.Series) -> Named:
    """A parameter that is None in those rows: as one more choice or, beside a range, as a flag."""
    if not rows.any():
        return [(name, column)]
    if column.dtype.kind in "iuf" and column.nunique() > _CHOICES:
        flag = rows.astype("boolean").where(rows | column.notna())
        return [(f"{name} is None", flag), (name, column)]
    cells = column.convert_dtypes() if column.dtype.kind == "f" else column
    values = [
        None if is_none or cell is None else np.nan if pd.isna(cell) else cell
        for cell, is_none in zip(cells.tolist(), rows, strict=True)
    ]
    return [(name, pd.Series(values, dtype=object))]
