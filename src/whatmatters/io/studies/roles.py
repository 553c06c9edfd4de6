"""What the columns of a table of trials are: settings, results, or records of the run."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.objectives import JUDGED, TRAINING, direction_by_name, words_in

Named = list[tuple[str, pd.Series]]

_STATES = dict.fromkeys(["FINISHED", "TERMINATED", "COMPLETED", "OK"], "COMPLETE")
_STATES |= dict.fromkeys(["FAILED", "CRASHED", "ERROR"], "FAIL") | {"EARLY_STOPPED": "PRUNED"}
_CHOICES = 10  # more numbers than these are a range

EFFORT = re.compile(
    r"(?i)(.*[ _/.])?(runtime|duration|time|seconds?|epoch|step|iteration)|time_\w+|\w+s_total"
)
_SETTINGS = {"decay", "weight", "split", "size", "fraction", "ratio", "coef", "scale", "interval"}
_SETTINGS |= {"dropout", "momentum", "lr", "learning"}
_TURN = 2.5  # points for the one place where the alphabet starts again
_EXPLAINED = 0.8  # R² from the columns before it, which drawn settings do not reach


@dataclass(frozen=True)
class Roles:
    """A table's columns by their role. Attributes are results that were not optimised."""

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


def first_result(columns: Named, known: Floats | float = 0, is_sorted: bool = False) -> int:
    """Where the settings end and the results begin, in a table that does not mark it.

    No one sign decides, since `eval_steps` is a setting and `fid` a result. So each column gets
    points, to which `known` is added, and the last cut with the most points after it wins.
    `is_sorted` says that each of the two parts is in alphabetical order.
    """
    points = np.array([_points(*columns[j], columns[:j]) for j in range(len(columns))]) + known
    totals = points[::-1].cumsum(dtype=float)[::-1]
    turns = [j + 1 for j, (a, b) in enumerate(pairwise(columns)) if a[0] > b[0]]
    if is_sorted and len(turns) == 1:
        (j,) = turns
        totals[j] = _TURN + points[j] + points[j + 1 :].clip(min=0).sum()
    last = max((j for j, (name, _) in enumerate(columns) if not EFFORT.fullmatch(name)), default=0)
    return last - int(totals[last::-1].argmax())


def _points(name: str, column: pd.Series, before: Named) -> float:
    """The evidence that a column is a result. Without any, it is more likely a setting."""
    if column.dtype.kind not in "iuf":
        return -3
    if EFFORT.fullmatch(name):
        return 0.5
    words, values = set(words_in(name)), column.dropna().unique()
    is_round = all(value in (np.round(value), float(f"{value:.3g}")) for value in values)
    signs = [
        (3, direction_by_name(name) or "score" in words),
        (2, words & (JUDGED | TRAINING)),
        (4, not is_round and _follows_from(column, before)),
        (-2, words & _SETTINGS),
        (-1, is_round),
        (-1, is_round and 2 * len(values) <= column.count()),
    ]
    return sum(size for size, holds in signs if holds) - 1


def _follows_from(column: pd.Series, before: Named) -> bool:
    """Whether a quadratic in the ranks of each of the other columns explains its ranks."""
    rows = column.notna()
    varied = [other[rows].rank(pct=True).fillna(0.5) for _, other in before if other.nunique() > 1]
    terms = [np.ones(rows.sum()), *varied, *(ranks**2 for ranks in varied)]
    y, freedom = column[rows].rank().to_numpy(float), rows.sum() - len(terms)
    if freedom <= len(terms) or not np.ptp(y):
        return False
    X = np.column_stack(terms).astype(float)
    errors = y - X @ np.linalg.lstsq(X, y)[0]
    return bool(errors @ errors / freedom < (1 - _EXPLAINED) * y.var())
