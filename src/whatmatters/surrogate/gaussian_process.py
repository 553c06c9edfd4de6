"""A Gaussian process: Matérn 5/2, with a length scale for each column."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine, Transform
from whatmatters.engines.stages import StagesEngine
from whatmatters.models.chain import MIXED, Chain, Feed, Terms, Units
from whatmatters.models.readers.machines import MATERN_ACTIVATIONS
from whatmatters.statistics.kriging import Kriging, lifted, lowered, stretch
from whatmatters.surrogate.model import Surrogate

MAX_ROWS = 1000
MAX_INPUTS = 60

_TUNING_ROWS = 200
_FEW_ROWS = 100  # up to here the likelihood has several peaks, and a second start is cheap
_EVALUATIONS, _POLISH = 40, 6  # of the likelihood
_MATERN = Kriging()
_CHUNK_CELLS = 1 << 15  # kernel values that stay in the cache
_PAIR_CELLS = 5e8  # kernel values that a search for interactions may cost


class GaussianProcess(Surrogate):
    """The posterior mean, with settings that maximise the marginal likelihood."""

    description = "a Gaussian process"
    settings: Floats  # the log length scales, then the log noise

    def _fit(
        self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[GaussianProcess]
    ) -> None:
        self.names = list(train.names)
        self._learn_columns(numbers)
        inputs = self._inputs(numbers)
        lengths = (0.4, 1.5) if len(y) <= _FEW_ROWS else (0.5,)
        starts = [np.log([length] * len(numbers) + [0.01]) for length in lengths]
        some, budget = np.random.default_rng(self.problem.seed).permutation(len(y)), _EVALUATIONS
        if not folds:
            some = some[:_TUNING_ROWS]
        else:
            starts[-1] = np.median([model.settings for model in folds], axis=0)
            # A subset takes fine detail for noise, so the final model takes a few steps on all.
            budget = _POLISH if len(y) > _TUNING_ROWS else budget
        self.settings = starts[0]
        if y[some].any():
            self.settings = _MATERN.tune(inputs[some], y[some], self.source, starts, budget)
        self.stretch = stretch(self.settings, self.source)
        self.points = inputs * self.stretch
        factor = _MATERN.factor(self.points, self.settings)[0]
        self.weights = cho_solve((factor, True), y, check_finite=False)

    @property
    def length_scales(self) -> Floats:
        """One for each column, as a multiple of its range."""
        return np.exp(self.settings[:-1])

    def _learn_columns(self, numbers: Floats) -> None:
        coding, gaps = self.problem.coding, np.isnan(numbers)
        known = np.where(gaps.all(axis=1, keepdims=True), 0, numbers)
        low, high = np.nanmin(known, axis=1), np.nanmax(known, axis=1)
        self.middle, self.width = low / 2 + high / 2, np.where(high > low, high - low, np.inf)
        self.has_gaps = np.asarray(gaps.any(axis=1))
        self.tables = {
            j: coding.indicators(j, np.unique(coding.places(j, numbers[j]))) for j in coding.nominal
        }
        sizes = [len(block) for block in self._blocks(numbers[:, :1])]
        self.source = np.repeat(np.arange(len(numbers)), sizes)

    def _blocks(self, numbers: Floats) -> list[Floats]:
        """Each column's inputs, (inputs, rows), about 1 apart at their extremes."""
        blocks = []
        for j, column in enumerate(numbers):
            if j in self.tables:
                blocks.append(self.tables[j].T[:, self.problem.coding.places(j, column)])
                continue
            gaps = np.isnan(column)
            scaled = np.where(gaps, 0, (column - self.middle[j]) / self.width[j])
            # A gap lies beside the middle of the range, equally far from both ends.
            blocks.append(np.array([scaled, gaps / 2]) if self.has_gaps[j] else scaled[None])
        return blocks

    def _inputs(self, numbers: Floats) -> Floats:
        return np.concatenate(self._blocks(numbers)).T

    def sums(self, frame: pd.DataFrame) -> Floats:
        rows = lifted(self._stretched(frame))
        points, weights = lowered(self.points), self.spread * self.weights
        sums, size = np.empty(len(rows)), max(16, _CHUNK_CELLS // len(weights))
        for i in range(0, len(rows), size):
            distance = rows[i : i + size] @ points
            np.sqrt(np.abs(distance, out=distance), out=distance)
            term = np.negative(distance)
            total = np.exp(term, out=term) @ weights
            total += np.multiply(term, distance, out=term) @ weights
            sums[i : i + size] = total + np.multiply(term, distance, out=term) @ weights / 3
        return self.centre + sums[None]

    def engine(self, n_threads: int) -> Engine:
        reason = f"The surrogate is {self.description}, which predicted better than trees."
        output = Terms((self.spread * self.weights)[:, None], np.array([self.centre]))
        units = Units(self._feed(), Terms.distances(self.points), MATERN_ACTIVATIONS[2.5], output)
        heads = {scale: Chain(units, self.links).on(scale, 1) for scale in self.links}
        return _ProcessEngine(self.predictor, heads, units.feed, reason, n_threads)

    def _stretched(self, frame: pd.DataFrame) -> Floats:
        return self._inputs(self.problem.coding(frame)) * self.stretch

    def _feed(self) -> Feed:
        """A conditional parameter's inputs are made from its parents too."""
        conditions, rows = self.problem.coding.conditions, Feed.of_rows(len(self.names))
        parents = [parent for condition, _ in conditions.values() for parent in condition.parents]
        own = np.isin(self.source, [self.names.index(name) for name in conditions])
        mixed = frozenset(map(self.names.index, [*conditions, *parents]))
        return Feed(rows, self._stretched, np.where(own, MIXED, self.source), mixed)


class _ProcessEngine(StagesEngine):
    def pair_rows(self, n_features: int, scale: str, transform: Transform = None) -> int:
        cost = len(self.predictor.model.points) * n_features * (n_features + 1) / 2
        return int(np.clip((_PAIR_CELLS / cost) ** 0.5, 30, super().pair_rows(n_features, scale)))
