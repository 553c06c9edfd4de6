"""The part of a parameter's range, or those of its choices, to search next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whatmatters.advice.space import Axis
from whatmatters.arrays import Floats
from whatmatters.data.distribution import Distribution
from whatmatters.statistics.zones import Zone

_TAIL = 0.01  # of the plausible optima, left out at each end
_PAD, _LEAST_PAD = 0.1, 0.005  # of what is left; of the whole range
_NEARLY_ALL = 0.9
_RARE = 0.02  # a choice's share of the plausible optima


def next_range(
    axis: Axis, optima: Floats, held: Floats, zones: Sequence[Zone], to_the_edge: bool
) -> Distribution:
    """What holds the plausible `optima`, if any are given, and all of `held`, but not the `zones`.

    Between a zone's last trial and the first one past it, trials may or may not succeed. That
    stretch is kept if the best may lie there, which `to_the_edge` says.
    """
    optima, held = optima[~np.isnan(optima)], held[~np.isnan(held)]
    if (choices := axis.range.choices) is not None:
        shares = np.bincount(optima.astype(int), minlength=len(choices)) / max(len(optima), 1)
        kept = shares >= _RARE * shares.sum()
        for zone in zones:
            kept[np.asarray(zone.choices, int)] = False
        kept[held.astype(int)] = True
        return Distribution(
            choices=tuple(c for c, k in zip(choices, kept, strict=True) if k) or choices
        )
    low, high = 0.0, 1.0
    if len(optima):
        likely = np.append(np.quantile(optima, [_TAIL, 1 - _TAIL]), held)
        pad = _PAD * np.ptp(likely) + _LEAST_PAD
        low, high = max(likely.min() - pad, 0), min(likely.max() + pad, 1)
        if high - low > _NEARLY_ALL:
            low, high = 0, 1
    for zone in zones:
        end = zone.edge if to_the_edge and not axis.range.step else zone.safe
        low, high = (max(low, end), high) if zone.is_low else (low, min(high, end))
    ends = np.append(axis.nearest(np.array([low, high])), held)
    found = _rounded(axis, float(ends.min()), float(ends.max()))
    exact = [found.low, found.high, *(axis.tried[place] for place in held if place in axis.tried)]
    return replace(found, low=float(min(exact)), high=float(max(exact)))


def _rounded(axis: Axis, low: float, high: float) -> Distribution:
    """The range between two places, with ends that a person would type."""
    declared, ends = axis.range, axis.number(np.array([low, high])).tolist()
    if step := declared.step:
        ends = [declared.low + round((end - declared.low) / step) * step for end in ends]
    elif ends[0] < ends[1]:
        width = ends[1] - ends[0]
        for k, outward in enumerate((math.floor, math.ceil)):
            size = min(width, ends[k]) if declared.log else width
            unit = 10.0 ** math.floor(math.log10(size) - 1.7)
            ends[k] = outward(ends[k] / unit) * unit
    ends = [float(f"{end:.14g}") for end in ends]
    return replace(
        declared,
        low=declared.low if low == 0 else max(ends[0], declared.low),
        high=declared.high if high == 1 else min(ends[1], declared.high),
    )


def only(axis: Axis, place: float) -> Distribution:
    """The range that holds nothing but the value at a place."""
    value = axis.value(place)
    if axis.labels is not None:
        return Distribution(choices=(value,))
    return replace(axis.range, low=float(value), high=float(value))
