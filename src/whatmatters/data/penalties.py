"""Values that an objective returns to say "this run failed", which are not results."""

from __future__ import annotations

import re

import numpy as np

from whatmatters.arrays import Bools, Floats

_ABSURD = 1e30  # the largest floats of both widths are larger
_HUGE = 1e6
# How many times larger than every result a penalty is, by what else gives it away.
_IF_BOTH, _IF_ROUND_OR_ALIKE, _IF_NEITHER = 3, 100, 1e6
_ALIKE = 0.01  # the spread of such values, over their size
_FEW, _SEVERAL = 3, 6  # distinct results


def penalties(values: Floats, direction: str | None) -> Bools:
    """Which of an objective's values are penalties. Without a direction, either end may hold them.

    >>> penalties(np.array([3.2, 1e10, 4.1, 2.7, 9999, np.nan]), "minimize").tolist()
    [False, True, False, False, True, False]
    """
    found = np.abs(values) >= _ABSURD
    if len(np.unique(values[found])) > _FEW:  # the objective itself is on that scale
        found = np.abs(values) >= _ABSURD**5
    for sign in {"minimize": [1], "maximize": [-1], None: [1, -1]}[direction]:
        while start := _first_penalty(np.sort(sign * values[~found & ~np.isnan(values)])):
            found |= sign * values >= start
    return found


def _first_penalty(ordered: Floats) -> float:
    """Where the last run of penalties starts among sorted values, or 0 if there is none."""
    distinct = np.unique(ordered)
    if len(distinct) < 2:
        return 0
    above, n_results = distinct[1:], np.arange(1, len(distinct))
    size = np.maximum(np.abs(distinct[:-1]), abs(distinct[0]))
    n_above = len(ordered) - np.searchsorted(ordered, above)
    alike = (distinct[-1] - above <= _ALIKE * above) & (n_above > 1)
    is_round = (above == distinct[-1]) & _is_round(distinct[-1])
    starts = (is_round & alike & (n_results >= _SEVERAL)) & (above > _IF_BOTH * size)
    enough = (n_results >= _FEW) | (is_round & (above >= _HUGE))
    starts |= (is_round | alike) & enough & (above > _IF_ROUND_OR_ALIKE * size)
    # Results that close in on 0 are also far apart in ratio, but they are few.
    starts |= enough & (2 * n_above <= len(ordered)) & (above > _IF_NEITHER * size)
    starts &= above >= 99
    return float(above[starts][-1]) if starts.any() else 0


def _is_round(value: float) -> bool:
    return re.fullmatch(r"100|[1-9]0{3,}|9{2,}0*|[1-9]e\+\d+", f"{value:.15g}") is not None
