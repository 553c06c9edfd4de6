"""Fitting a model for each fold, and choosing the kind that predicts best."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.threads import one_blas_thread, run
from whatmatters.models.predictor import Predictor
from whatmatters.refits import Fold, Learner
from whatmatters.statistics.losses import log_loss
from whatmatters.surrogate.additive import Additive
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.gaussian_process import MAX_INPUTS, MAX_ROWS, GaussianProcess
from whatmatters.surrogate.model import Problem, Surrogate

_THREADED = 2000  # rows; on fewer, a tree is grown sooner than the GIL changes hands
# From this many held-out rows, a kind is dropped if it has clearly lost; from that many, if it
# is behind at all.
_MIN_HELD_OUT, _PLENTY = 40, 2000
_HOPELESS, _SURE = 2.0, 2.5  # a clear loss: times the best loss, or standard errors above it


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
        if Additive.suits(problem, sample):
            self.models[Additive] = []
        narrow = problem.coding.width(len(sample.names)) <= MAX_INPUTS
        if problem.target.classes is None and len(sample) <= MAX_ROWS and narrow:
            self.models[GaussianProcess] = []

    @cached_property
    def winner(self) -> type[Surrogate]:
        """The kind that predicts best. One that has clearly lost is fitted to no more folds."""
        losses: dict[type[Surrogate], Floats] = {kind: np.empty(0) for kind in self.models}
        with one_blas_thread:
            for held, train in self.splits:
                if len(losses) == 1:
                    break
                for kind, so_far in losses.items():
                    self.models[kind].append(model := kind(self.problem, train))
                    losses[kind] = np.append(so_far, self._losses(model, held))
                best = min(losses.values(), key=np.sum)
                losses = {k: own for k, own in losses.items() if own is best or _may_win(own, best)}
        winner = min(losses, key=lambda kind: losses[kind].sum())
        self.models[winner] = self._completed(winner)
        return winner

    def _losses(self, model: Surrogate, held: Sample) -> Floats:
        """Log loss for classes, since a rare one hardly shows in the squared error."""
        problem, y = self.problem, held.target
        if problem.target.classes is not None:
            return log_loss(y, model.predict(held.table.native)[:, None], 1e-6)[0]
        errors = (problem.target_values(y) - model.sums(held.table.native)) / self._unit
        whiten = problem.whitening(held.cluster)
        return np.square(errors if whiten is None else whiten(errors))[0]

    @cached_property
    def _unit(self) -> float:
        return float(np.ptp(self.problem.target_values(self.sample.target)))

    def _completed(self, kind: type[Surrogate]) -> list[Surrogate]:
        """A model for every fold."""
        trains = [train for _, train in self.splits[len(self.models[kind]) :]]
        n_threads = self.n_threads if len(self.sample) >= _THREADED else 1
        with one_blas_thread:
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
        with one_blas_thread:
            return kind(self.problem, self.sample, self.models[kind]).engine(self.n_threads)


def _may_win(own: Floats, best: Floats) -> bool:
    excess, n_rows = own - best, len(own)
    beaten = (
        own.sum() > _HOPELESS * best.sum() or excess.mean() > _SURE * excess.std() / n_rows**0.5
    )
    return n_rows < _MIN_HELD_OUT or (n_rows < _PLENTY and not beaten)
