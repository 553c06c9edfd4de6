"""Fitting a model for each fold, and choosing the kind that predicts best."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from threadpoolctl import threadpool_limits

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.threads import run
from whatmatters.subject import Part
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.model import Problem, Surrogate
from whatmatters.surrogate.process import MAX_INPUTS, MAX_ROWS, GaussianProcess

_THREADED = 2000  # rows; on fewer, a tree is grown sooner than the GIL changes hands
_HOPELESS, _WITNESSES = 2.0, 40  # so many times the best squared error, on so many rows


class Pending(Part):
    """A part whose model is fitted when it is first asked for."""

    def __init__(self, make: Callable[[], Engine], sample: Sample, train: Sample) -> None:
        vars(self).update(make=make, sample=sample, train=train)

    @cached_property
    def engine(self) -> Engine:  # type: ignore[override]
        return vars(self)["make"]()


class CrossFit:
    """The surrogate's models for one target. Each is fitted only if it is needed."""

    def __init__(self, problem: Problem, sample: Sample, fold: Ints, n_threads: int) -> None:
        self.problem, self.sample, self.n_threads = problem, sample, n_threads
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
    def kind(self) -> type[Surrogate]:
        """The winner of cross-validation, once it has a model for every fold."""
        with one_blas_thread():
            if len(self.models) > 1:
                return self._contest()
            trains = [train for _, train in self.splits]
            n_threads = self.n_threads if len(self.sample) >= _THREADED else 1
            fits = run(partial(Boosting, self.problem), trains, n_threads, "Fitting")
            self.models[Boosting] = list(fits)
            return Boosting

    def _contest(self) -> type[Surrogate]:
        errors, n_rows = dict.fromkeys(self.models, 0.0), 0
        for held, train in self.splits:
            assert held.y is not None
            for kind in errors:
                self.models[kind].append(model := kind(self.problem, train))
                errors[kind] += np.square(model.predict(held.table.native) - held.y).sum()
            if (n_rows := n_rows + len(held)) >= _WITNESSES:
                bound = _HOPELESS * min(errors.values())
                errors = {kind: error for kind, error in errors.items() if not error > bound}
        return min(errors, key=errors.__getitem__)

    def held_out(self) -> tuple[Part, ...]:
        """Each fold's rows, with the model that did not see them."""
        return tuple(Pending(partial(self._fold, k), *rows) for k, rows in enumerate(self.splits))

    def refit(self, kind: type[Surrogate], rows: Sample) -> Part:
        """One model of all the rows; `rows` are the same in the user's order."""
        return Pending(partial(self._whole, kind), rows, self.sample)

    def _fold(self, k: int) -> Engine:
        kind = self.kind
        return self.models[kind][k].engine(self.n_threads)

    def _whole(self, kind: type[Surrogate]) -> Engine:
        with one_blas_thread():
            return kind(self.problem, self.sample, self.models[kind]).engine(self.n_threads)


def one_blas_thread() -> threadpool_limits:
    """On matrices this small, the thread pools of NumPy and SciPy only get in each other's way."""
    return threadpool_limits(1, "blas")
