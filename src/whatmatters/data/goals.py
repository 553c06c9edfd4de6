"""What is wanted of a result: less of it, more of it, a value, or a range to stay within."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.text import number, setting

Goal = str | float | tuple[float | None, float | None] | None  # None, if nobody knows
AT_MOST_0: Goal = (None, 0.0)


def as_goal(given: Any) -> Goal:
    """From what the user gives as a `direction`."""
    if given is None or (isinstance(given, str) and given in ("minimize", "maximize")):
        return given
    if _is_finite(given):
        return float(given)
    if isinstance(given, tuple | list) and len(given) == 2:
        ends = zip(given, (-math.inf, math.inf), strict=True)
        low, high = (None if end == no_limit else end for end, no_limit in ends)
        known = [end for end in (low, high) if end is not None]
        if known and all(map(_is_finite, known)) and known == sorted(known):
            low, high = (None if end is None else float(end) for end in (low, high))
            return low if low == high else (low, high)
    raise ValueError(
        f"{setting('direction')} must be one of 'minimize', 'maximize', a number to hit, or "
        f"limits to stay within; got {given!r}."
    )


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def loss(goal: Goal, values: Floats) -> Floats:
    """Less is better. For a range it is how far the values lie outside, and negative within."""
    if isinstance(goal, tuple):
        low, high = goal
        below = -np.inf if low is None else low - values
        return np.maximum(below, -np.inf if high is None else values - high)
    if isinstance(goal, float):
        return np.abs(values - goal)
    return -values if goal == "maximize" else values


def specifications(goals: dict[str, Goal]) -> dict[str, Goal]:
    return {name: goal for name, goal in goals.items() if isinstance(goal, tuple)}


def objectives(goals: dict[str, Goal]) -> dict[str, Goal]:
    """All but the specifications. Where there is nothing else, the aim is to meet those by far."""
    return {name: goal for name, goal in goals.items() if not isinstance(goal, tuple)} or goals


def wish(goal: Goal) -> str:
    """A number or a range, as it follows a result's name."""
    if not isinstance(goal, tuple):
        return f"at {number(float(goal or 0), 15)}"
    low, high = (None if end is None else number(end, 15) for end in goal)
    if low and high:
        return f"between {low} and {high}"
    return f"at least {low}" if low else f"at most {high}"
