"""What the surrogate's models have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.models.links import Link, above, apply, largest
from whatmatters.models.predictor import Predictor
from whatmatters.statistics.noise import Noise, Whitening
from whatmatters.statistics.scales import Standardised, TargetScale
from whatmatters.statistics.smoother import probabilities
from whatmatters.surrogate.coding import Coding

_LINK_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Problem:
    """What to predict and how to read the columns: the same for every fold."""

    target: Target
    coding: Coding
    seed: int
    columns: Ints | None = field(default=None, kw_only=True)  # in an order of their own
    scale: TargetScale | None = field(default=None, kw_only=True)
    noise: Noise | None = field(default=None, kw_only=True)

    def ordered(self, n_columns: int) -> Ints:
        """`columns`, unless a refit has added or removed some."""
        is_known = self.columns is not None and len(self.columns) == n_columns
        return np.asarray(self.columns) if is_known else np.arange(n_columns)

    def target_values(self, y: Floats) -> Floats:
        """What the outputs should be, (outputs, rows)."""
        return self.target.ideal(self.scale(y) if self.scale else y)

    def whitening(self, cluster: Ints | None) -> Whitening | None:
        """The filter for a fit to these rows. Classes are fitted without one."""
        usable = self.target.classes is None
        return self.noise.on(cluster) if self.noise and cluster is not None and usable else None


class Surrogate(ABC):
    """A model of ours, fitted as it is made.

    `folds` are models of its kind that were tuned on parts of the same rows, and whose settings
    it may borrow. A model that will be judged on held-out rows is given none.
    """

    description: ClassVar[str]

    def __init__(self, problem: Problem, train: Sample, folds: Sequence[Self] = ()) -> None:
        self.problem = problem
        y, self.centre, self.spread = train.target, 0.0, 1.0
        if problem.target.classes is None:
            y, self.centre, self.spread = Standardised.of(problem.target_values(y)[0])
        self._fit(problem.coding(train.table.native), y, train, folds)
        self._link: Link = None
        if problem.scale is not None:
            some = train.draw(_LINK_ROWS, problem.seed)
            self._link = problem.scale.link(self.sums(some.table.native)[0], some.target)

    @abstractmethod
    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None:
        """From the coded columns, and `y`: standardised, or the classes' positions."""

    @abstractmethod
    def sums(self, frame: pd.DataFrame) -> Floats:
        """The prediction before the link, (outputs, rows)."""

    @abstractmethod
    def engine(self, n_threads: int) -> Engine:
        """The quickest engine for this model."""

    @property
    def links(self) -> Mapping[str, Link]:
        if (classes := self.problem.target.classes) is None:
            return {"response": self._link, "raw": None}
        label = above(0) if len(classes) == 2 else largest
        return {"response": probabilities, "raw": None, "label": label}

    @property
    def predictor(self) -> Predictor:
        target = self.problem.target
        scales = {scale: partial(self.predict, scale=scale) for scale in self.links}
        return Predictor(self, (target,), scales, target.classes is not None)

    def predict(self, frame: pd.DataFrame, scale: str = "response") -> Floats:
        """Predictions, (outputs, rows)."""
        return apply(self.links[scale], self.sums(frame))
