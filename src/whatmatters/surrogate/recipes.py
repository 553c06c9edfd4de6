"""Tunny Dashboard's forests: one for each method, each with its own rows and fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.predictor import as_predictor
from whatmatters.models.read import read_trees
from whatmatters.results.fit import Fit
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.crossfit import Pending
from whatmatters.surrogate.model import Problem, Surrogate

RECIPES = (None, "tunny")

# For each method: the most rows, and the forest's own settings.
_METHODS: dict[str, tuple[int, dict[str, Any]]] = {
    "permutation": (2000, {"n_estimators": 100}),
    "impurity": (1000, {"n_estimators": 64, "max_samples": 0.8, "max_features": 0.8}),
    "variance": (2000, {"n_estimators": 64}),
    "shap": (1000, {"n_estimators": 64}),
}
_FOREST = {"max_depth": 10, "min_samples_leaf": 2, "random_state": 42}
_SAMPLING_SEED, _SHUFFLING_SEED = 42, 43


@dataclass(frozen=True, eq=False)
class Recipe(Problem):
    """A problem, and the method whose forest is to learn it."""

    n_rows: int  # that are usable
    method: str = "permutation"


class Forest(Surrogate):
    """scikit-learn's forest on the coded columns, or a single leaf if that cannot be fitted."""

    description = "the random forest of Tunny's recipe"
    problem: Recipe

    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None:
        from sklearn.ensemble import RandomForestRegressor

        self.failure = _obstacle(train, numbers)
        if self.failure:
            self.forest = RandomForestRegressor(1).fit(np.zeros((1, len(numbers))), [0.0])
        else:
            self.forest = RandomForestRegressor(**_FOREST, **_METHODS[self.problem.method][1])
            self.forest.fit(numbers.T, np.asarray(train.y)[0])

    def _inputs(self, frame: pd.DataFrame) -> Floats:
        limit = float(np.finfo(np.float32).max)
        return self.problem.coding(frame).T.clip(-limit, limit)

    def sums(self, frame: pd.DataFrame) -> Floats:
        return self.forest.predict(self._inputs(frame))[None]

    def engine(self, n_threads: int) -> Engine:
        table = as_table(np.zeros((1, self.forest.n_features_in_)))
        inner = read_trees(as_predictor(self.forest, table), table)
        model = replace(inner, encode=lambda frame: inner.encode(self._inputs(frame)))
        return TreesEngine(
            self.predictor, model, f"The surrogate is {self.description}.", n_threads
        )


def _obstacle(train: Sample, numbers: Floats) -> str | None:
    """Why no forest can be fitted to these rows, if none can."""
    if len(train) < 2:
        return "there are fewer than 2 usable rows"
    if max(np.abs(numbers).max(), np.abs(np.asarray(train.y)).max()) > np.finfo(np.float32).max:
        return "a value is too large for it (above 3.4e38)"
    return None


class _Cooked(Pending):
    """The permutation forest with all the rows, and the recipe for the other forests."""

    recipe: Recipe

    def __init__(self, recipe: Recipe, sample: Sample, train: Sample, n_threads: int) -> None:
        super().__init__(partial(_engine, recipe, train, n_threads), sample, train)
        vars(self).update(recipe=recipe)


def tunny(recipe: Recipe, sample: Sample, n_threads: int, /, **facts: Any) -> Subject:
    """The subject that `analyze` gives, whose own model is the permutation forest."""
    train, held = _split(recipe, sample)
    whole = _Cooked(recipe, sample, train, n_threads)
    held_out = (Pending(partial(getattr, whole, "engine"), held, train),)
    subject = Subject(whole=whole, held_out=held_out, **facts)
    if failure := _obstacle(train, recipe.coding(train.table.native)):
        subject.notes += (_failed(failure),)
        subject.fit = _no_fit(recipe, subject)
    return subject


def for_method(subject: Subject, method: str) -> Subject:
    """The subject that a method should work on: under a recipe, that of its own forest."""
    if not isinstance(whole := subject.whole, _Cooked):
        return subject
    return subject.remember(("recipe", method), partial(_own_forest, subject, whole, method))


def _own_forest(subject: Subject, whole: _Cooked, method: str) -> Subject:
    recipe = replace(whole.recipe, method=method)
    train, held = _split(recipe, whole.sample)
    engine = whole.engine if method == "permutation" else _engine(recipe, train, subject.n_threads)
    failure = engine.predictor.model.failure
    own = Subject(
        whole=Part(engine, train, train),
        held_out=(Part(engine, held, train),),
        study=subject.study,
        recipe=subject.recipe,
        dropped=subject.dropped,
        notes=(_failed(failure),) if failure else (),
        n_threads=subject.n_threads,
        seed=subject.seed,
    )
    if failure:
        own.fit = _no_fit(recipe, own)
    elif method == "variance" and own.fit is not None:
        own.fit = replace(own.fit, score=max(own.fit.score, 0.0))
    return own


def _engine(recipe: Recipe, train: Sample, n_threads: int) -> Engine:
    return Forest(recipe, train).engine(n_threads)


def _no_fit(recipe: Recipe, subject: Subject) -> Fit:
    return Fit(0.0, min(len(subject.held_out[0].sample), recipe.n_rows), False, subject.dropped)


def _failed(cause: str) -> str:
    return f"Fitting the recipe's forest failed, since {cause}, so every score is 0."


def _split(recipe: Recipe, sample: Sample) -> tuple[Sample, Sample]:
    """The training rows and the last fifth; a handful of rows serve as both."""
    sample = sample.draw(_METHODS[recipe.method][0], _SAMPLING_SEED)
    if len(sample) < 4:
        return sample, sample
    order = np.random.default_rng(_SHUFFLING_SEED).permutation(len(sample))
    cut = len(sample) * 4 // 5
    return sample.take(order[:cut]), sample.take(order[cut:])
