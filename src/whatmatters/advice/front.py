"""What each parameter does along a Pareto front.

Every statement is true of the trials on the front. Those are scattered by chance, so the modelled
front must bear it out too.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.advice.optima import Search
from whatmatters.arrays import Floats

_STRETCHES = 5
_MOVES = 0.15  # of a range
_AGREE = 0.8  # the share of a stretch that must take one choice


def along_front(search: Search, optima: Floats) -> pd.DataFrame | None:
    """One row a parameter: its role, and its value in the trial where each objective is best."""
    trials, evidence = search.trials, search.evidence
    if len(trials.objectives) < 2:
        return None
    columns = [f"best {name}" for name in trials.objectives]
    seen, stretches = trials.points[trials.best], []
    if len(optima) and len(seen) > 1:
        orders = [
            np.argsort(own, kind="stable") for (own,) in search.judged(optima)[0] if np.ptp(own)
        ]
        used = trials.space.in_use(optima)
        stretches = [part for order in orders for part in np.array_split(used[order], _STRETCHES)]
    rows = []
    for j, axis in enumerate(trials.space.axes):
        row = {"parameter": axis.name, "role": "inert" if evidence.is_inert(j) else "unclear"}
        if evidence.moves_a_result(j) and len(stretches) > _STRETCHES:
            row["role"] = _role(
                [own[:, j] for own in stretches], seen[:, j], axis.labels is not None
            )
            ends = seen[trials.values[:, trials.best].argmin(axis=1), j]
            row |= dict(zip(columns, map(axis.value, ends), strict=True))
        rows.append(row)
    return pd.DataFrame(rows, columns=["parameter", "role", *columns])


def _role(stretches: list[Floats], seen: Floats, is_choice: bool) -> str:
    """By stretches of the modelled front, and the trials `seen` on the real one."""
    stretches = [x[~np.isnan(x)] for x in stretches if np.isnan(x).mean() < 0.5]
    if not stretches or np.isnan(seen).all():
        return "unclear"
    span = np.nanmax(seen) - np.nanmin(seen)
    if is_choice:
        counts = [np.bincount(places.astype(int)) for places in stretches]
        moves = len({own.argmax() for own in counts if own.max() > _AGREE * own.sum()}) > 1
    else:
        low, middle, high = np.array([np.quantile(x, [0.25, 0.5, 0.75]) for x in stretches]).T
        moves = bool(np.ptp(middle) > _MOVES and low.max() > high.min())
        if np.ptp(middle) <= _MOVES and np.median(high - low) < _MOVES:
            span /= 2  # the trials may then stray that far to either side
    if span > _MOVES:
        return "moves" if moves else "unclear"
    return "unclear" if moves or np.isnan(seen).any() else "same"
