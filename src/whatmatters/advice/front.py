"""Which parameters move along a Pareto front, and which stay the same."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.advice.evidence import Evidence
from whatmatters.advice.space import Axis
from whatmatters.advice.trials import Trials
from whatmatters.arrays import Floats

_END = 0.1  # the share of the front that counts as an objective's end of it
_STRETCHES = 5
_MOVES = 0.15  # of a range
_AGREE = 0.8  # the share of a stretch that must take one choice


def along_front(trials: Trials, evidence: Evidence, optima: Floats) -> pd.DataFrame | None:
    """One row a parameter: its role, and its value where each objective is best.

    This reads the modelled front, since the trials' own is scattered by chance.
    """
    if len(evidence.objectives) < 2:
        return None
    inputs = trials.space.inputs(optima)
    orders = {
        name: np.argsort(response.predict(inputs), kind="stable")
        for name, response in evidence.objectives.items()
        if len(optima) and response.drives.any()
    }
    ends = {name: order[: round(_END * len(order))] for name, order in orders.items()}
    stretches = [part for order in orders.values() for part in np.array_split(order, _STRETCHES)]
    rows = []
    for j, axis in enumerate(trials.space.axes):
        row = {"parameter": axis.name, "role": "inert" if evidence.is_inert(j) else "unclear"}
        if evidence.shapes(j) and len(orders) > 1:
            parts = [optima[part, j] for part in (*ends.values(), *stretches)]
            row["role"] = _role(axis, parts, trials.points[trials.best, j])
            row |= {
                f"best {name}": axis.value(_typical(axis, optima[end, j]))
                for name, end in ends.items()
            }
        rows.append(row)
    return pd.DataFrame(
        rows, columns=["parameter", "role", *(f"best {n}" for n in evidence.objectives)]
    )


def _typical(axis: Axis, places: Floats) -> float:
    if not len(places := places[~np.isnan(places)]):
        return np.nan
    if axis.labels is not None:
        return float(np.bincount(places.astype(int)).argmax())
    return float(np.quantile(places, 0.5, method="nearest"))


def _role(axis: Axis, stretches: list[Floats], seen: Floats) -> str:
    """From its places in stretches of the modelled front, and in the trials on the real one."""
    stretches = [x[~np.isnan(x)] for x in stretches if np.isnan(x).mean() < 0.5]
    if not stretches:
        return "unclear"
    typical = np.array([_typical(axis, places) for places in stretches])
    if axis.labels is not None:
        agreed = (
            np.array([np.mean(x == t) for x, t in zip(stretches, typical, strict=True)]) > _AGREE
        )
        return "moves" if len(set(typical[agreed])) > 1 else "same" if agreed.all() else "unclear"
    low, high = np.array([np.quantile(places, [0.25, 0.75]) for places in stretches]).T
    if np.ptp(typical) > _MOVES and low.max() > high.min():
        return "moves" if np.ptp(seen[~np.isnan(seen)].tolist() or [0]) > _MOVES / 2 else "unclear"
    return "same" if np.ptp(typical) <= _MOVES and np.median(high - low) < _MOVES else "unclear"
