"""Codes for a missing value, and typing errors, told from the long tails of honest data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import as_numbers, is_number
from whatmatters.results.findings import Finding
from whatmatters.screening.draft import Draft
from whatmatters.statistics.association import related
from whatmatters.text import listed, option, quoted, value_texts

_FEW_VALUES = 12  # a column with fewer is a list of settings or grades
_RARE = 0.03  # of the rows
_CHANCE = 2e-4  # of such a gap in an honest tail
_HUGE = 1e9
_REMOTE = 10  # times the range of the other values


def set_aside(draft: Draft, frame: pd.DataFrame) -> None:
    """Rows with such a target are dropped, and such a feature becomes missing.

    A guess never costs much data: what is set aside is rare, or plainly no measurement.
    """
    rows, name = draft.rows, draft.name
    columns = {name: column for name, column in frame.items() if is_number(column)}
    if is_number(draft.target) and draft.task != "classification":
        columns = {name: draft.target, **columns}
    values = {name: as_numbers(column)[rows] for name, column in columns.items()}
    far = {name: _far(own) for name, own in values.items()}
    suspects = {own: set(values[own][its.codes]) for own, its in far.items()}
    plain = {own for own, its in far.items() if its.is_plain}
    if name in plain and not all(map(_is_spelt_as_code, suspects[name])):
        is_shared = any(suspects[name] & suspects[own] for own in far if own != name)
        plain -= {name} if not is_shared and _is_outcome(frame, rows, far[name].codes) else set()
    # A value that is plainly a code in one column is one in the others too.
    known = set().union(*(suspects[own] for own in plain))
    in_features = np.any([0 * rows, *(own.typos for n, own in far.items() if n != name)], axis=0)
    in_target = far[name].typos if name in far else np.zeros(len(rows), bool)
    found, kept = {}, {}
    for own, (codes, typos, _) in far.items():
        if codes.sum() > _RARE * len(rows) and not suspects[own] <= known:
            kept[own], codes = columns[own].iloc[rows[codes]], codes & False
        # A row that is extreme in both its target and a feature is real, as a giant would be.
        typos = typos & ~(in_features if own == name else in_target)
        others = (column for other, column in draft.columns.items() if other != own)
        if typos.any() and any(_singles_out(column, rows, typos) for column in others):
            typos = typos & False
        if (marked := np.isin(np.arange(len(frame)), rows[codes | typos])).any():
            found[own] = columns[own][marked]
            if own == name:
                draft.drop(marked, "outlying target")
            else:
                frame[own] = draft.columns[own] = columns[own].mask(marked)
    draft.findings += _findings(found, name)
    if kept:
        draft.notes.append(
            f"Some values lie apart from the rest, but are common and may be real, so they were "
            f"kept: {_in_words(kept)}. If they stand for a missing value, empty those cells."
        )


def _is_outcome(frame: pd.DataFrame, rows: Ints, marked: Bools) -> bool:
    """Whether the features tell which rows have such a target, as they do for a lost stake."""
    columns = {j: frame.iloc[rows, j] for j in range(frame.shape[1])}
    return bool(related(columns, [pd.Series(marked)], len(columns)))


class _Far(NamedTuple):
    codes: Bools  # for a missing value
    typos: Bools
    is_plain: bool  # whether the codes cannot be measurements


def _far(values: Floats) -> _Far:
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    codes, typos = np.zeros((2, len(values)), bool)
    for ends, find in (codes, _codes), (typos, _typos):
        for sign in (1, -1):
            if len(distinct) >= _FEW_VALUES and (
                k := find(sign * distinct[::sign], counts[::sign], sign)
            ):
                ends |= np.isin(values, distinct[::sign][-k:])
                distinct, counts = distinct[::sign][:-k][::sign], counts[::sign][:-k][::sign]
    if not codes.any():
        return _Far(codes, typos, False)
    own = np.unique(values[codes])
    gaps = np.maximum(distinct[0] / 2 - own / 2, own / 2 - distinct[-1] / 2)
    is_remote = gaps > _REMOTE * (distinct[-1] / 2 - distinct[0] / 2)
    return _Far(codes, typos, bool(np.all(is_remote | [_is_spelt_as_code(v) for v in own])))


def _is_spelt_as_code(value: float) -> bool:
    return abs(value) >= _HUGE or bool(re.fullmatch(r"-?9[9.]*[89]", f"{value:.15g}"))


def _codes(rising: Floats, counts: Ints, sign: int) -> int:
    """How many of the top values repeat, lie far from the rest, and look like a code."""
    for k in 3, 2, 1:
        top, rest = sign * rising[-k:], rising[:-k]
        gap, span = rising[-k] / 2 - rest[-1] / 2, rest[-1] / 2 - rest[len(rest) // 20] / 2
        below_zero = sign < 0 and top.max() < 0 and rest[-1] <= 0
        looks = all(value < 0 or _is_spelt_as_code(value) for value in top)
        if (
            counts[-k:].min() > 1
            and top.all()
            and looks
            and gap > (0.2 if below_zero else 3) * span
        ):
            return k
    return 0


def _typos(rising: Floats, counts: Ints, sign: int) -> int:
    """How many of the top values lie beyond a gap that the tail below them makes implausible.

    In any tail that falls as a power, or faster, the gaps between the logarithms of the largest
    values, each times its rank, are at most exponential with one mean (Hill 1975).
    """
    low, middle, high = rising[len(rising) * np.arange(1, 4) // 4] / 2
    logs = np.log(rising[: len(rising) // 2 : -1] / 2 - middle + 2 * (high - low))
    gaps, n_rows = -np.diff(logs), np.cumsum(counts[::-1])
    scaled, most = gaps * np.arange(1, len(gaps) + 1), max(1, _RARE * counts.sum())
    for k in np.flatnonzero(gaps > np.log(2.5))[::-1]:
        below = scaled[k + 1 : k + 31]
        is_zero = rising[-1 - k] == 0  # which is data, however far from the rest
        possible = n_rows[k] <= most and len(below) > 2 and not is_zero
        if possible and scaled[k] > below.sum() * (_CHANCE ** (-1 / len(below)) - 1):
            return int(k) + 1
    return 0


def _singles_out(column: pd.Series, rows: Ints, marked: Bools) -> bool:
    """Whether a column picks out the marked rows beyond chance, as a setting or a unit does."""
    values = as_numbers(column)[rows]
    among = int(((values >= values[marked].min()) & (values <= values[marked].max())).sum())
    count = int(marked.sum())
    return (
        0 < among <= 4 * count and len(np.unique(values)) * (among / len(values)) ** count < 0.003
    )


def _in_words(found: dict[str, pd.Series]) -> str:
    def say(name: str) -> str:
        values, count = found[name].value_counts().index, len(found[name])
        texts = value_texts(values[:4])
        which = listed(texts, 3, str) if len(values) < 5 else f"values such as {texts[0]}"
        return f"{which} in {quoted(name)} ({count:,} row{'s' * (count > 1)})"

    return listed(list(found), 5, say)


def _findings(found: dict[str, pd.Series], target: str) -> Iterator[Finding]:
    if found:
        fates = ["Rows with such a target were left out."] * (target in found)
        fates += ["In a feature, they count as missing values."] * (len(found) > (target in found))
        yield Finding(
            "outliers",
            [name for name in found if name != target],
            "medium",
            "Some values lie so far from the rest that they look like typing errors or codes: "
            f"{_in_words(found)}. {' '.join(fates)}",
            f"Correct them at the source. If they are real, pass {option('keep_outliers', True)}.",
        )
