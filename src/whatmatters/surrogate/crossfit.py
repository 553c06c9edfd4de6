"""Fitting a model for each fold, and choosing the kind that predicts best."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.threads import run
from whatmatters.models.predictor import Predictor
from whatmatters.refits import Learner, one_blas_thread
from whatmatters.source import Fold
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.gaussian_process import MAX_INPUTS, MAX_ROWS, GaussianProcess
from whatmatters.surrogate.model import Problem, Surrogate

_THREADED = 2000  # rows; on fewer, a tree is grown sooner than the GIL changes hands
_HOPELESS, _WITNESSES = 2.0, 40  # so many times the best squared error, on so many rows


@dataclass(frozen=True, eq=False)
class SurrogateLearner(Learner):
    kind: type[Surrogate]
    problem: Problem

    def fit(self, table: Table) -> Predictor:
        coding = self.problem.coding
        # A parent that is held at one value can no longer decide anything.
        conditions = {name: pair[0] for name, pair in coding.conditions.items()}
        problem = replace(self.problem, coding=coding.following(conditions, table.native))
        return self.kind(problem, replace(self.train, table=table)).predictor

    def engine(self, predictor: Predictor, table: Table, n_threads: int) -> Engine:
        return predictor.model.engine(n_threads)


class CrossFit:
    """The surrogate's models for one target. Each is fitted only if it is needed."""

    def __init__(self, problem: Problem, sample: Sample, fold: Ints, n_threads: int) -> None:
        self.problem, self.sample, self.fold, self.n_threads = problem, sample, fold, n_threads
        self.splits = [
            (sample.take(np.flatnonzero(fold == k)), sample.take(np.flatnonzero(fold != k)))
            for k in range(fold.max() + 1)
        ]
        self.models: dict[type[Surrogate], list[Surrogate]] = {Boosting: []}
        n_inputs = len(sample.table.names) + sum(
            len(problem.coding.levels[j]) - 1 for j in problem.coding.nominal
        )
        if problem.target.classes is None and len(sample) <= MAX_ROWS and n_inputs <= MAX_INPUTS:
            self.models[GaussianProcess] = []

    @cached_property
    def winner(self) -> type[Surrogate]:
        """The kind that predicts best. A hopeless one is not fitted to every fold."""
        if len(self.models) == 1:
            self.models[Boosting] = self._completed(Boosting)
            return Boosting
        errors, n_rows = dict.fromkeys(self.models, 0.0), 0
        with one_blas_thread():
            for held, train in self.splits:
                assert held.y is not None
                for kind in errors:
                    self.models[kind].append(model := kind(self.problem, train))
                    errors[kind] += np.square(model.predict(held.table.native) - held.y).sum()
                if (n_rows := n_rows + len(held)) >= _WITNESSES:
                    bound = _HOPELESS * min(errors.values())
                    errors = {kind: error for kind, error in errors.items() if not error > bound}
        return min(errors, key=errors.__getitem__)

    def _completed(self, kind: type[Surrogate]) -> list[Surrogate]:
        """A model for every fold."""
        trains = [train for _, train in self.splits[len(self.models[kind]) :]]
        n_threads = self.n_threads if len(self.sample) >= _THREADED else 1
        with one_blas_thread():
            fitted = run(partial(kind, self.problem), trains, n_threads, "Fitting")
            return [*self.models[kind], *fitted]

    def folds(self, kind: type[Surrogate]) -> tuple[Fold, ...]:
        """Each fold's rows, with the model that did not see them."""
        return tuple(
            Fold(model.engine(self.n_threads), held, SurrogateLearner(train, kind, self.problem))
            for model, (held, train) in zip(self._completed(kind), self.splits, strict=True)
        )

    def whole(self, kind: type[Surrogate]) -> Engine:
        """One model of all the rows."""
        with one_blas_thread():
            return kind(self.problem, self.sample, self.models[kind]).engine(self.n_threads)
