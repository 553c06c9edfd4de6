"""What the surrogate's models have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.models.predictor import Predictor
from whatmatters.surrogate.coding import Coding

Link = Callable[[Floats], Floats] | None


@dataclass(frozen=True, eq=False)
class Problem:
    """What to predict and how to read the columns: the same for every fold."""

    target: Target
    coding: Coding
    seed: int


class Surrogate(ABC):
    """A model of ours, fitted as it is made.

    `folds` are models of its kind that were tuned on parts of the same rows, and whose settings
    it may borrow. A model that will be judged on held-out rows is given none.
    """

    description: ClassVar[str]

    def __init__(self, problem: Problem, train: Sample, folds: Sequence[Self] = ()) -> None:
        assert train.y is not None
        self.problem = problem
        y, self.centre, self.spread = train.y[0], 0.0, 1.0
        if problem.target.classes is None and len(y):
            self.centre, self.spread = y.mean(), y.std() or 1.0
            # Rounded, so that the target's offset and scale leave no trace in the last digits.
            y = ((y - self.centre) / self.spread).round(7)
        self._fit(problem.coding(train.table.native), y, train, folds)

    @abstractmethod
    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None: ...

    @abstractmethod
    def sums(self, frame: pd.DataFrame) -> Floats:
        """The prediction before the link, (outputs, rows)."""

    @abstractmethod
    def engine(self, n_threads: int) -> Engine:
        """The quickest engine for this model."""

    @property
    def links(self) -> Mapping[str, Link]:
        if self.problem.target.classes is None:
            return {"response": None, "raw": None}
        return {"response": probabilities, "raw": None, "label": _label}

    @property
    def predictor(self) -> Predictor:
        target = self.problem.target
        scales = {scale: partial(self.predict, scale=scale) for scale in self.links}
        return Predictor(self, (target,), scales, target.classes is not None)

    def predict(self, frame: pd.DataFrame, scale: str = "response") -> Floats:
        """Predictions, (outputs, rows)."""
        sums, link = self.sums(frame), self.links[scale]
        return sums if link is None else link(sums)


def probabilities(sums: Floats) -> Floats:
    """The logistic function of one output, or the softmax of several."""
    if len(sums) == 1:
        return 1 / (1 + np.exp(np.minimum(-sums, 700)))
    odds = np.exp(sums - sums.max(axis=0))
    return odds / odds.sum(axis=0)


def _label(sums: Floats) -> Floats:
    return (sums > 0 if len(sums) == 1 else sums.argmax(axis=0)[None]).astype(float)
