"""The random forests of Tunny Dashboard, for those who must match its reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import OriginalRows, Sample
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.read_trees import read_trees
from whatmatters.refits import Fold
from whatmatters.results.base import Fit
from whatmatters.results.findings import Finding
from whatmatters.screening.columns import is_infinite
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.draft import Draft
from whatmatters.source import Fitted, Models, Origin, Source
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import SurrogateLearner
from whatmatters.surrogate.model import Problem, Surrogate
from whatmatters.text import by_option, listed, option, setting

_LARGEST = float(np.finfo(np.float32).max)
_SAMPLING_SEED, _SHUFFLING_SEED = 42, 43
_ORIGIN = Origin(
    "the random forests of Tunny's recipe",
    "a fifth of the rows, held out",
    is_surrogate=True,
    is_recipe=True,
    measures=("permutation", "variance", "shap", "impurity"),
)


class Settings(NamedTuple):
    max_rows: int
    n_trees: int
    subsample: float | None = None  # of the rows for a tree, and of the features for a split


_SETTINGS = {
    "permutation": Settings(2000, 100),
    "impurity": Settings(1000, 64, 0.8),
    "variance": Settings(2000, 64),
    "shap": Settings(1000, 64),
}


@dataclass(frozen=True, eq=False)
class Recipe(Problem):
    settings: Settings


class RecipeForest(Surrogate):
    """scikit-learn's forest on the coded columns, or a single leaf if that cannot be fitted."""

    description = "the random forest of Tunny's recipe"
    problem: Recipe

    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Any]) -> None:
        from sklearn.ensemble import RandomForestRegressor

        self.failure, (_, n_trees, share) = _obstacle(train, numbers), self.problem.settings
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


def _obstacle(train: Sample, numbers: Floats) -> str | None:
    """Why no forest can be fitted to these rows, if none can."""
    if len(train) < 2:
        return "there are fewer than 2 usable rows"
    if max(np.abs(numbers).max(), np.abs(np.asarray(train.y)).max()) > _LARGEST:
        return "a value is too large for it (above 3.4e38)"
    return None


@dataclass(eq=False)
class Forests(Models):
    """One for each measure, each with its own rows and fit. The main one is for permutation."""

    rows: Sample
    problem: Problem
    n_usable: int  # rows
    n_threads: int
    _fitted: dict[str, tuple[Fold, str | None]] = field(default_factory=dict)

    @cached_property
    def engine(self) -> Engine:
        return self.folds[0].engine

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        return (self._forest("permutation")[0],)

    def fit(self, source: Source) -> Fit | None:
        return source.stand_in("permutation").fit

    def stand_in(self, source: Source, measure: str) -> Source:
        """The measure's forest with its training rows, judged on the last fifth."""
        if measure == "refit":
            return source
        fold, failure = self._forest(measure)
        assert fold.learner is not None
        fit = (
            Fit(0.0, min(len(fold.data), self.n_usable), False, source.dropped) if failure else None
        )
        notes = (_failed(failure),) if failure else ()
        models = Fitted(fold.engine, (fold,))
        return source.with_models(models, fit, data=fold.learner.train, notes=notes)

    def _forest(self, measure: str) -> tuple[Fold, str | None]:
        """And why it could not be fitted, if so."""
        if measure not in self._fitted:
            train, held = _split(self.rows, settings := _SETTINGS[measure])
            recipe = Recipe(self.problem.target, self.problem.coding, self.problem.seed, settings)
            model, learner = (
                RecipeForest(recipe, train),
                SurrogateLearner(train, RecipeForest, recipe),
            )
            self._fitted[measure] = Fold(model.engine(self.n_threads), held, learner), model.failure
        return self._fitted[measure]


class _Unscreened(NamedTuple):
    findings: tuple[Finding, ...]
    dependence: Dependence = Dependence()


def tunny_source(draft: Draft, n_threads: int, seed: int) -> Source:
    if draft.task == "classification":
        raise ValueError(
            f"Tunny's recipe is a regression. Leave out {setting('task')} or {setting('recipe')}."
        )
    draft.task, frame = "regression", draft.features(keep_constants=True)
    unusable = [column.isna() | is_infinite(column) for _, column in frame.items()]
    n_complete = len(draft.rows)
    conditional = _conditional(draft, frame)
    draft.drop(np.any(unusable, axis=0), "missing or infinite feature")
    if n_usable := len(draft.rows):
        target, rows = draft.sample(frame)
    else:  # one row must stand for the columns
        target, rows = (
            Target(draft.name),
            Sample(as_table(frame.reindex([0])), np.zeros((1, 1))),
        )
    coding = Coding.as_listed(frame)
    train = _split(rows, _SETTINGS["permutation"])[0]
    mend = "Mend that, and run again."
    if conditional:
        mend = (
            f"Leave out {option('recipe', 'tunny')}, since the default surrogate uses every trial, "
            f"or leave out those parameters{by_option('--drop', *conditional)}."
        )
        message = (
            "The recipe drops every trial that lacks a parameter, and this study has conditional "
            f"ones, which only some trials use: {listed(conditional)}. That leaves {n_usable:,} of "
            f"{n_complete:,} trials."
        )
        draft.notes.append(message)
        draft.findings.append(Finding("few_rows", conditional, "high", message, mend))
    if cause := _obstacle(train, coding(train.table.native)):
        draft.notes.append(_failed(cause))
        draft.findings.append(Finding("low_fit", [], "high", _failed(cause), mend))
    return Source(
        data=rows,
        targets=(target,),
        models=Forests(rows, Problem(target, coding, seed), n_usable, n_threads),
        screening=_Unscreened(tuple(draft.findings)),
        origin=_ORIGIN,
        original_rows=draft.original_rows or OriginalRows.of(rows),
        study=draft.study,
        dropped=draft.dropped,
        left_out=draft.left_out,
        notes=tuple(draft.notes),
        n_threads=n_threads,
        seed=seed,
    )


def _conditional(draft: Draft, frame: pd.DataFrame) -> list[str]:
    """A study's features that some of the kept trials do without."""
    lacking = frame[draft.kept].isna().any() & (draft.study is not None)
    return list(frame.columns[lacking])


def _failed(cause: str) -> str:
    return f"Fitting the recipe's forest failed, since {cause}, so every score is 0."


def _split(sample: Sample, settings: Settings) -> tuple[Sample, Sample]:
    """The training rows and the last fifth; a handful of rows serve as both."""
    sample = sample.draw(settings.max_rows, _SAMPLING_SEED)
    if len(sample) < 4:
        return sample, sample
    order = np.random.default_rng(_SHUFFLING_SEED).permutation(len(sample))
    cut = len(sample) * 4 // 5
    return sample.take(order[:cut]), sample.take(order[cut:])
