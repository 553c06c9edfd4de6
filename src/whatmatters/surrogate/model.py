"""What the surrogate's models have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.models.links import Link, above, apply, largest, sigmoid, softmax
from whatmatters.models.predictor import Predictor
from whatmatters.surrogate.coding import Coding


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
        if problem.target.classes is None:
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
        if (classes := self.problem.target.classes) is None:
            return {"response": None, "raw": None}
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


def probabilities(sums: Floats) -> Floats:
    """Of the second class from one output, or of every class from several."""
    return sigmoid(sums) if len(sums) == 1 else softmax(sums)
