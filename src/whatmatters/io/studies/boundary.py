"""Where the settings end and the results begin, in a table that does not mark it."""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.directions import JUDGED, TRAINING, direction_by_name, words_in
from whatmatters.io.studies.roles import Named

EFFORT = re.compile(
    r"(?i)(.*[ _/.])?(runtime|duration|time|seconds?|epoch|step|iteration)|time_\w+|\w+s_total"
)
_SETTINGS = {"decay", "weight", "split", "size", "fraction", "ratio", "coef", "scale", "interval"}
_SETTINGS |= {"dropout", "momentum", "lr", "learning"}
_TURN = 2.5  # points for the one place where the alphabet starts again
_EXPLAINED = 0.8  # R² from the columns before it, which drawn settings do not reach


def first_result(columns: Named, known: Floats | float = 0, is_sorted: bool = False) -> int:
    """The place from which the columns look most like results. Of equal places, the last.

    No one sign decides, since `eval_steps` is a setting and `fid` a result. `known` adds points.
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
    """For being a result. A column that shows nothing is more likely a setting."""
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
    """Whether a bend in each of the other columns explains it, in ranks."""
    rows = column.notna()
    varied = [other[rows].rank(pct=True).fillna(0.5) for _, other in before if other.nunique() > 1]
    terms = [np.ones(rows.sum()), *varied, *(ranks**2 for ranks in varied)]
    y, freedom = column[rows].rank().to_numpy(float), rows.sum() - len(terms)
    if freedom <= len(terms) or not np.ptp(y):
        return False
    X = np.column_stack(terms).astype(float)
    errors = y - X @ np.linalg.lstsq(X, y)[0]
    return bool(errors @ errors / freedom < (1 - _EXPLAINED) * y.var())
