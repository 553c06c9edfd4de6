"""The range or the choices that a study declares for a parameter."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from whatmatters.arrays import Floats


@dataclass(frozen=True)
class Distribution:
    """Numbers from `low` to `high`, or one of `choices`.

    Attributes
    ----------
    low, high : the ends, both included; NaN where there are choices.
    log : whether the numbers are searched on a log scale.
    step : the distance between allowed numbers, or None if all are allowed.
    integer : whether the numbers are whole.
    choices : the values of a categorical parameter, otherwise None.
    """

    low: float = math.nan
    high: float = math.nan
    log: bool = False
    step: float | None = None
    integer: bool = False
    choices: tuple[Any, ...] | None = None

    def quantile(self, u: Floats) -> Floats:
        """The numbers that a random search would draw for uniform `u` in [0, 1)."""
        margin = (self.step or 0) / 2  # the end steps are as wide as the others
        wider = replace(self, low=self.low - margin, high=self.high + margin)
        return np.clip(self.on_step(wider.at(u)), self.low, self.high)

    def on_step(self, numbers: Floats) -> Floats:
        """The nearest numbers that are a whole number of steps from `low`."""
        step = self.step
        return self.low + np.round((numbers - self.low) / step) * step if step else numbers

    def at(self, place: Any) -> Any:
        """The inverse of `place`. The number may lie between two steps."""
        low, high, u = self.low, self.high, np.clip(place, 0, 1)
        return low ** (1 - u) * high**u if self.log else low * (1 - u) + high * u

    def place(self, numbers: Floats) -> Floats:
        """Where numbers lie between the ends, from 0 to 1, on the range's own scale."""
        scale = np.log if self.log else lambda x: x / 2  # halved, lest a width overflow
        low, high = scale(self.low), scale(self.high)
        return np.clip((scale(numbers) - low) / (high - low or 1), 0, 1)

    def accepts(self, other: Distribution) -> bool:
        """Whether Optuna lets a parameter change from this to `other`: only the range may."""
        return self is other or repr(self._kind) == repr(other._kind) or self._kind == other._kind

    @property
    def _kind(self) -> tuple[Any, ...]:
        return self.log, self.integer, self.choices


def from_optuna(kind: str, attributes: Mapping[str, Any]) -> Distribution:
    """From the name and the attributes of an Optuna class, of any version."""
    kind = kind.lower()
    if kind.startswith("categorical"):
        return Distribution(choices=tuple(attributes["choices"]))
    if not kind.startswith(("float", "int", "uniform", "loguniform", "discreteuniform")):
        raise ValueError(f"unknown distribution {kind!r}")
    integer = kind.startswith("int")
    log = bool(attributes.get("log")) or "loguniform" in kind
    low, high = float(attributes["low"]), float(attributes["high"])
    step = float(attributes.get("step") or attributes.get("q") or integer)
    if not low <= high or not step >= 0 or (log and low <= step / 2):
        raise ValueError(f"impossible range from {low} to {high}")
    # Old versions stored an upper end that no step reaches.
    if step and 1e-6 < (steps := (high - low) / step) % 1 < 1 - 1e-6:
        high = low + int(steps) * step
    return Distribution(low, high, log, step or None, integer)


@lru_cache(maxsize=4096)
def from_json(text: str) -> Distribution:
    """From the text that a study stores again with every value."""
    spec = json.loads(text)
    if "name" in spec:
        return from_optuna(spec["name"], spec["attributes"])
    return from_optuna(spec["type"], spec)


def widest(ranges: Sequence[Distribution]) -> Distribution:
    """One range that holds all of them, for a parameter whose range changed midway."""
    low, high = min(r.low for r in ranges), max(r.high for r in ranges)
    integer, step = all(r.integer for r in ranges), ranges[0].step
    if not step or any(
        r.step != step or abs(math.remainder(r.low - low, step)) > 1e-6 * step for r in ranges
    ):
        step = 1.0 if integer else None
    return Distribution(low, high, all(r.log for r in ranges), step, integer)
