"""A model's own uncertainty, from models that differ from it as it may differ from the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import drawn
from whatmatters.engines.base import Engine
from whatmatters.statistics.held_out import Parts

_ROWS = 100_000
_CHANCES = 500  # held-out rows that tell how sure a classifier is
_NEIGHBOURLY = 1.25
_STRATIFIED = 0.1  # of the variance that the rates would have by chance


@dataclass(frozen=True, eq=False)
class Level:
    """The doubt about the classes' rates that stratified splits hide, by keeping them all alike."""

    margin: Floats  # (outputs,) at 95%, in log-odds
    slope: Floats  # of a mean chance p against the log-odds, over p(1 - p)

    @classmethod
    def of(cls, is_class: Floats, trains: Sequence[Ints], factor: float, chances: Floats) -> Level:
        """`is_class` is (outputs, rows); `factor` makes the trains' spread a standard error."""
        rate = is_class.mean(axis=1)
        both, n_rows = (rate * (1 - rate)).clip(1e-12), len(np.unique(np.concatenate(trains)))
        shown = factor**2 * np.var([is_class[:, train].mean(axis=1) for train in trains], axis=0)
        # Rates that differ as freely as chance would have them leave nothing hidden.
        hidden = np.where(shown < _STRATIFIED * both / n_rows, both / n_rows - shown, 0)
        slope = ((chances * (1 - chances)).mean(axis=1) / both).clip(max=1)
        return cls(1.96 * np.sqrt(hidden) / both, slope)

    def on(self, scale: str, effects: Floats) -> Floats | float:
        """The margin of mean predictions, (..., outputs, points). A raw score may be anything."""
        if scale == "response":
            return (self.margin * self.slope)[:, None] * effects * (1 - effects)
        return self.margin[:, None] if scale == "logit" else 0.0


@dataclass(frozen=True, eq=False)
class Replicates:
    """`factor` times the root mean square of their differences is a 95% margin."""

    engines: Sequence[Engine]
    factor: float
    quantile: float = 2.0  # the part of `factor` that turns a standard error into a margin
    level: Level | None = None
    are_refits: bool = False  # of a model that was fitted apart from them, to all the rows

    @classmethod
    def jackknife(cls, engines: Sequence[Engine]) -> Replicates:
        """From models that each did without one part of the rows."""
        quantile = float(stdtrit(len(engines) - 1, 0.975))
        return cls(engines, jackknife_factor(len(engines)), quantile, are_refits=True)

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

    def with_level(self, y: Floats, trains: Sequence[Ints], judged: Parts) -> Replicates:
        """The same, for a classifier with the doubt about its rates. `trains` point into `y`."""
        predictor = self.engines[0].predictor
        target, *others = predictor.targets
        if others or not predictor.has_probabilities or target.classes is None:
            return self
        is_class = target.ideal(y)
        size = -(-_CHANCES // len(judged))
        chances = np.hstack([e.predict(rows.draw(size, 0).table, "response") for e, rows in judged])
        return replace(self, level=Level.of(is_class, trains, self.factor / self.quantile, chances))

    def of_blocks(self, are_blocks: bool) -> Replicates:
        """A series' blocks take turns in the folds, whose errors are then the more alike."""
        return replace(self, factor=self.factor * _NEIGHBOURLY) if are_blocks else self

    def moves(self, estimates: Floats, whole: Floats) -> tuple[Floats, Floats]:
        """A curve's `moves` and `offset`, from each model's estimate and the whole model's.

        The jackknife measures chance by the folds' spread about their own mean. Where they all
        differ from the whole model alike, that comes from the fitting, and is not magnified.
        """
        centre = estimates.mean(axis=0) if self.are_refits else whole
        return (estimates - centre) * self.factor / len(estimates) ** 0.5, whole - centre

    def error(self, estimates: Floats) -> Floats:
        """The standard error of the mean of one estimate from each model."""
        return self.factor / self.quantile * estimates.std(axis=0)


def jackknife_factor(n_parts: int) -> float:
    return float(stdtrit(n_parts - 1, 0.975) * np.sqrt(n_parts - 1))


def spread(estimates: Sequence[Floats], whole: Floats) -> Floats:
    """The root mean square of the estimates' differences from the whole one."""
    return np.sqrt(np.mean((np.asarray(estimates) - whole) ** 2, axis=0))
