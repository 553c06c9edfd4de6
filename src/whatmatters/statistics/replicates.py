"""A model's own uncertainty, from models that differ from it as it may differ from the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from whatmatters.arrays import Floats
from whatmatters.engines.base import Engine


@dataclass(frozen=True, eq=False)
class Replicates:
    """`factor` times the root mean square of their differences is a 95% margin."""

    engines: Sequence[Engine]
    factor: float

    @classmethod
    def jackknife(cls, engines: Sequence[Engine]) -> Replicates:
        """From models that each did without one part of the rows."""
        return cls(engines, jackknife_factor(len(engines)))


def jackknife_factor(n_parts: int) -> float:
    return float(stdtrit(n_parts - 1, 0.975) * np.sqrt(n_parts - 1))


def spread(estimates: Sequence[Floats], whole: Floats) -> Floats:
    """The root mean square of the estimates' differences from the whole one."""
    return np.sqrt(np.mean((np.asarray(estimates) - whole) ** 2, axis=0))
