"""The recipe's random forest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.readers.read import read_trees
from whatmatters.surrogate.model import Problem, Surrogate

_LARGEST = float(np.finfo(np.float32).max)


class Settings(NamedTuple):
    max_rows: int
    n_trees: int
    subsample: float | None = None  # of the rows for a tree, and of the features for a split


@dataclass(frozen=True, eq=False)
class Recipe(Problem):
    settings: Settings


class Forest(Surrogate):
    """scikit-learn's forest on the coded columns, or a single leaf if that cannot be fitted."""

    description = "the random forest of Tunny's recipe"
    problem: Recipe

    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None:
        from sklearn.ensemble import RandomForestRegressor

        self.failure, (_, n_trees, share) = obstacle(train, numbers), self.problem.settings
        if self.failure:
            self.forest = RandomForestRegressor(1).fit(np.zeros((1, len(numbers))), [0.0])
            return
        self.forest = RandomForestRegressor(
            n_trees,
            max_depth=10,
            min_samples_leaf=2,
            max_samples=share and max(1, int(share * len(y))),  # a fraction of few rows warns
            max_features=share or 1.0,
            random_state=42,
        ).fit(numbers.T, np.asarray(train.y)[0])

    def _inputs(self, frame: pd.DataFrame) -> Floats:
        return self.problem.coding(frame).T.clip(-_LARGEST, _LARGEST)

    def sums(self, frame: pd.DataFrame) -> Floats:
        return self.forest.predict(self._inputs(frame))[None]

    def engine(self, n_threads: int) -> Engine:
        table = as_table(np.zeros((1, self.forest.n_features_in_)))
        inner = read_trees(as_predictor(self.forest, table), table)
        model = inner.after(self._inputs, inner.source)
        reason = f"The surrogate is {self.description}."
        return TreesEngine(self.predictor, model, reason, n_threads)


def obstacle(train: Sample, numbers: Floats) -> str | None:
    """Why no forest can be fitted to these rows, if none can."""
    if len(train) < 2:
        return "there are fewer than 2 usable rows"
    if max(np.abs(numbers).max(), np.abs(np.asarray(train.y)).max()) > _LARGEST:
        return "a value is too large for it (above 3.4e38)"
    return None
