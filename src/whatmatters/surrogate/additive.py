"""A sum of one regularised curve for each feature.

It finds weak straight effects, rare flags and rare classes, which trees need far more rows for.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.additive import AdditiveEngine, AdditiveModel
from whatmatters.engines.base import Engine
from whatmatters.statistics.smoother import MAX_WIDTH, Smoother
from whatmatters.surrogate.model import Problem, Surrogate

_CELLS, _ROWS = 1 << 17, 5000  # beyond both, more rows would hardly move so few coefficients
_MAX_CLASSES = 6


class Additive(Surrogate):
    description = "a sum of one curve for each feature"

    @staticmethod
    def suits(problem: Problem, sample: Sample) -> bool:
        # A conditional parameter's term would depend on its parents' columns.
        few_classes = len(problem.target.classes or ()) <= _MAX_CLASSES
        narrow = problem.coding.width(len(sample.names)) <= MAX_WIDTH / 2
        return few_classes and narrow and not problem.coding.conditions

    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None:
        problem, rows = self.problem, np.arange(len(y))
        cluster = rows if train.cluster is None else train.cluster
        enough = max(_ROWS, _CELLS // len(numbers))
        if len(y) > enough:  # whole clusters, each in its own order
            turn = np.random.default_rng(problem.seed).permutation(cluster.max() + 1)[cluster]
            rows = np.argsort(turn, kind="stable")[:enough]
        self.smoother = Smoother(
            numbers[:, rows],
            problem.coding.nominal,
            problem.target.ideal(y[rows]),
            is_classifier=problem.target.classes is not None,
            whiten=problem.whitening(cluster[rows]),
        )

    def terms(self, table: Table) -> Floats:
        return self.spread * self.smoother.terms(self.problem.coding(table.native))

    def sums(self, frame: pd.DataFrame) -> Floats:
        terms = self.smoother.terms(self.problem.coding(frame))
        return self.centre + self.spread * (self.smoother.base[:, None] + terms.sum(axis=1))

    def engine(self, n_threads: int) -> Engine:
        model = AdditiveModel(
            self.terms, self.centre + self.spread * self.smoother.base, self.links
        )
        reason = f"The surrogate is {self.description}, which predicted better than trees."
        return AdditiveEngine(self.predictor, model, reason, n_threads)
