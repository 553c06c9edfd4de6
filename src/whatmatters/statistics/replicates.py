"""A model's own uncertainty, from models that differ from it as it may differ from the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import drawn
from whatmatters.engines.base import Engine

_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Replicates:
    """`factor` times the root mean square of their differences is a 95% margin."""

    engines: Sequence[Engine]
    factor: float
    quantile: float = 2.0  # the part of `factor` that turns a standard error into a margin

    @classmethod
    def jackknife(cls, engines: Sequence[Engine]) -> Replicates:
        """From models that each did without one part of the rows."""
        return cls(engines, jackknife_factor(len(engines)), float(stdtrit(len(engines) - 1, 0.975)))

    @classmethod
    def of_splits(cls, engines: Sequence[Engine], trains: Sequence[Ints]) -> Replicates:
        """From models of any training rows, for the uncertainty of their mean.

        To first order a model is a weighted mean of its rows' influences. So the weights alone
        say how the mean's variance compares with that between the models, and with how many
        degrees of freedom. For K folds this is the jackknife.
        """
        n_rows = 1 + max(train.max() for train in trains)
        some = drawn(n_rows, _ROWS, 0)
        weights = np.array([np.bincount(t, minlength=n_rows)[some] / len(t) for t in trains])
        mean = weights.mean(axis=0)
        gram = (weights - mean) @ (weights - mean).T
        quantile = float(stdtrit(gram.trace() ** 2 / np.square(gram).sum(), 0.975))
        return cls(engines, quantile * np.sqrt(mean @ mean * len(gram) / gram.trace()), quantile)

    def error(self, estimates: Floats) -> Floats:
        """The standard error of the mean of one estimate from each model."""
        return self.factor / self.quantile * estimates.std(axis=0)


def jackknife_factor(n_parts: int) -> float:
    return float(stdtrit(n_parts - 1, 0.975) * np.sqrt(n_parts - 1))


def spread(estimates: Sequence[Floats], whole: Floats) -> Floats:
    """The root mean square of the estimates' differences from the whole one."""
    return np.sqrt(np.mean((np.asarray(estimates) - whole) ** 2, axis=0))
