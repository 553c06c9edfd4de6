"""Codes for a missing value, and slips of the pen, told from the long tails of honest data."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import as_numbers, is_number
from whatmatters.preparation.selection import Selection
from whatmatters.results.findings import Finding
from whatmatters.text import listed, option, quoted, value_texts

_FEW_VALUES = 12  # a column with fewer is a list of settings or grades
_MAX_SLIPS = 0.03  # of the rows
_CHANCE = 2e-4  # of such a gap in an honest tail
_HUGE = 1e9


def set_aside(selection: Selection, frame: pd.DataFrame) -> None:
    """Rows with such a target are dropped, and such a feature becomes missing."""
    rows, found = selection.rows, {}
    columns = {name: column for name, column in frame.items() if is_number(column)}
    far = {name: _far(as_numbers(column)[rows]) for name, column in columns.items()}
    far_target = np.zeros(len(rows), bool)
    if is_number(selection.target) and selection.task != "classification":
        codes, slips = _far(as_numbers(selection.target)[rows])
        far_target = slips.copy()
        # A giant is far out in its features too, and a rare setting may have a huge effect.
        slips &= ~np.any([np.zeros_like(slips), *(own for _, own in far.values())], axis=0)
        if slips.any() and any(_singles_out(column, rows, slips) for _, column in frame.items()):
            slips[:] = False
        if (marked := codes | slips).any():
            found[selection.name] = selection.target.iloc[rows[marked]]
            selection.drop(np.isin(np.arange(len(frame)), rows[marked]), "outlying target")
    for name, (codes, slips) in far.items():
        if (marked := codes | (slips & ~far_target)).any():
            found[name] = columns[name].iloc[rows[marked]]
            kept = columns[name].mask(np.isin(np.arange(len(frame)), rows[marked]))
            frame[name] = selection.columns[name] = kept
    selection.findings += _findings(found, selection.name)


def _far(values: Floats) -> tuple[Bools, Bools]:
    """Which values are codes, and which are slips."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    codes, slips = np.zeros((2, len(values)), bool)
    for ends, find in (codes, _codes), (slips, _slips):
        for sign in (1, -1):
            if len(distinct) >= _FEW_VALUES and (
                k := find(sign * distinct[::sign], counts[::sign], sign)
            ):
                ends |= np.isin(values, distinct[::sign][-k:])
                distinct, counts = distinct[::sign][:-k][::sign], counts[::sign][:-k][::sign]
    return codes, slips


def _codes(rising: Floats, counts: Ints, sign: int) -> int:
    """How many of the top values repeat, lie far from the rest, and look like a code."""
    for k in 3, 2, 1:
        top, rest = sign * rising[-k:], rising[:-k]
        gap, span = rising[-k] / 2 - rest[-1] / 2, rest[-1] / 2 - rest[len(rest) // 20] / 2
        below_zero = sign < 0 and top.max() < 0 and rest[-1] <= 0
        looks = all(v < 0 or v >= _HUGE or re.fullmatch(r"9[9.]*[89]", f"{v:.15g}") for v in top)
        if (
            counts[-k:].min() > 1
            and top.all()
            and looks
            and gap > (0.2 if below_zero else 3) * span
        ):
            return k
    return 0


def _slips(rising: Floats, counts: Ints, sign: int) -> int:
    """How many of the top values lie beyond a gap that the tail below them makes implausible.

    In any tail that falls as a power, or faster, the gaps between the logarithms of the largest
    values, each times its rank, are at most exponential with one mean (Hill 1975).
    """
    low, middle, high = rising[len(rising) * np.arange(1, 4) // 4] / 2
    logs = np.log(rising[: len(rising) // 2 : -1] / 2 - middle + 2 * (high - low))
    gaps, n_rows = -np.diff(logs), np.cumsum(counts[::-1])
    scaled, most = gaps * np.arange(1, len(gaps) + 1), max(1, _MAX_SLIPS * counts.sum())
    for k in np.flatnonzero(gaps > np.log(2.5))[::-1]:
        below = scaled[k + 1 : k + 31]
        is_zero = rising[-1 - k] == 0  # which is data, however far from the rest
        possible = n_rows[k] <= most and len(below) > 2 and not is_zero
        if possible and scaled[k] > below.sum() * (_CHANCE ** (-1 / len(below)) - 1):
            return int(k) + 1
    return 0


def _singles_out(column: pd.Series, rows: Ints, marked: Bools) -> bool:
    """Whether a feature's values pick out the marked rows, beyond chance."""
    values = as_numbers(column)[rows]
    among = int(((values >= values[marked].min()) & (values <= values[marked].max())).sum())
    count = int(marked.sum())
    return 0 < among <= 4 * count and column.nunique() * (among / len(values)) ** count < 0.003


def _findings(found: dict[str, pd.Series], target: str) -> Iterator[Finding]:
    def say(name: str) -> str:
        values, count = found[name].value_counts().index, len(found[name])
        texts = value_texts(values[:4])
        which = listed(texts, 3, str) if len(values) < 5 else f"values such as {texts[0]}"
        return f"{which} in {quoted(name)} ({count:,} row{'s' * (count > 1)})"

    if found:
        fates = ["Rows with such a target were left out."] * (target in found)
        fates += ["In a feature, they count as missing values."] * (len(found) > (target in found))
        yield Finding(
            "outliers",
            [name for name in found if name != target],
            "medium",
            "Some values lie so far from the rest that they look like typing errors or codes: "
            f"{listed(list(found), 5, say)}. {' '.join(fates)}",
            f"Correct them at the source. If they are real, pass {option('keep_outliers', True)}.",
        )
