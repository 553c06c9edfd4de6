"""A Gaussian process: Matérn 5/2, with a length scale for each column."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine, Transform
from whatmatters.engines.stages import StagesEngine
from whatmatters.models.chain import MIXED, Affine, Chain, Feed, Units
from whatmatters.models.readers.machines import MATERN_ACTIVATIONS
from whatmatters.statistics.kriging import (
    EVALUATIONS,
    FIRST_LENGTHS,
    TUNING_ROWS,
    Process,
    first_settings,
)
from whatmatters.surrogate.coding import ProcessInputs
from whatmatters.surrogate.model import Surrogate

MAX_ROWS = 1000
MAX_INPUTS = 60

_FEW_ROWS = 100  # up to here the likelihood has several peaks, and a second start is cheap
_POLISH = 6  # evaluations of the likelihood
_PAIR_CELLS = 5e8  # kernel values that a search for interactions may cost


class GaussianProcess(Surrogate):
    """The posterior mean, with settings that maximise the marginal likelihood."""

    description = "a Gaussian process"
    process: Process

    def _fit(
        self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[GaussianProcess]
    ) -> None:
        self.names, self.inputs = list(train.names), ProcessInputs(self.problem.coding, numbers)
        inputs, source = self.inputs(numbers), self.inputs.source
        lengths = FIRST_LENGTHS if len(y) <= _FEW_ROWS else (0.5,)
        starts = [first_settings(length, len(numbers)) for length in lengths]
        some, budget = np.random.default_rng(self.problem.seed).permutation(len(y)), EVALUATIONS
        if not folds:
            some = some[:TUNING_ROWS]
        else:
            starts[-1] = np.median([model.process.settings for model in folds], axis=0)
            # A subset takes fine detail for noise, so the final model takes a few steps on all.
            budget = _POLISH if len(y) > TUNING_ROWS else budget
        subset = Process(inputs[some], source, y[some], starts[0])
        settings = subset.tuned(starts, budget).settings if y[some].any() else starts[0]
        self.process = Process(inputs, source, y, settings)
        self.weights = self.process.coefficients[1]

    @property
    def length_scales(self) -> Floats:
        """One for each column, as a multiple of its range."""
        return np.exp(self.process.settings[:-1])

    def sums(self, frame: pd.DataFrame) -> Floats:
        inputs = self.inputs(self.problem.coding(frame))
        return self.centre + self.spread * self.process.predict(inputs)[None]

    def engine(self, n_threads: int) -> Engine:
        reason = f"The surrogate is {self.description}, which predicted better than trees."
        output = Affine((self.spread * self.weights)[:, None], np.array([self.centre]))
        distances = Affine.distances(self.process.points)
        units = Units(self._feed(), distances, MATERN_ACTIVATIONS[2.5], output)
        heads = {scale: Chain(units, self.links).on(scale, 1) for scale in self.links}
        return _ProcessEngine(self.predictor, heads, units.feed, reason, n_threads)

    def _stretched(self, frame: pd.DataFrame) -> Floats:
        return self.process.stretched(self.inputs(self.problem.coding(frame)))

    def _feed(self) -> Feed:
        """The inputs for the engine. A conditional parameter's are made from its parents too."""
        conditions, rows = self.problem.coding.conditions, Feed.of_rows(len(self.names))
        parents = [parent for condition, _ in conditions.values() for parent in condition.parents]
        own = np.isin(self.inputs.source, [self.names.index(name) for name in conditions])
        mixed = frozenset(map(self.names.index, [*conditions, *parents]))
        return Feed(rows, self._stretched, np.where(own, MIXED, self.inputs.source), mixed)


class _ProcessEngine(StagesEngine):
    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        """Fewer rows than usual, since each costs a kernel value for every training row."""
        cost = len(self.predictor.model.process.y) * n_features * (n_features + 1) / 2
        return int(np.clip((_PAIR_CELLS / cost) ** 0.5, 30, super().pair_rows(n_features, scale)))
