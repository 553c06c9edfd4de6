"""One forest for each method, each with its own rows and fit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.importance.impurity import as_trees
from whatmatters.importance.permutation import permutation_importance
from whatmatters.importance.shap import shap
from whatmatters.importance.variance import variance_importance
from whatmatters.results.base import Fit
from whatmatters.results.findings import Finding
from whatmatters.screening.columns import is_infinite
from whatmatters.screening.selection import Selection
from whatmatters.source import Fold, Origin, Source
from whatmatters.sources.tunny.anova import forest_anova
from whatmatters.sources.tunny.forest import Forest, Recipe, Settings, obstacle
from whatmatters.sources.tunny.permutation import clipped_importance
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import SurrogateLearner
from whatmatters.text import by_option, listed, option, setting

_SAMPLING_SEED, _SHUFFLING_SEED = 42, 43
_ORIGIN = Origin(
    "the random forests of Tunny's recipe",
    "a fifth of the rows, held out",
    is_surrogate=True,
    is_recipe=True,
    measures=("permutation", "variance", "shap", "impurity"),
)
_PERMUTATION, _IMPURITY = Settings(2000, 100), Settings(1000, 64, 0.8)
_VARIANCE, _SHAP = Settings(2000, 64), Settings(1000, 64)


@dataclass(eq=False, repr=False, kw_only=True)
class TunnySource(Source):
    """Its own model is the permutation forest."""

    data: Sample
    coding: Coding
    n_usable: int  # rows
    forests: dict[Settings, Source] = field(default_factory=dict)

    def _make_engine(self) -> Engine:
        return self.forest(_PERMUTATION).engine

    def _make_folds(self) -> Iterable[Fold]:
        return self.forest(_PERMUTATION).folds

    @cached_property
    def fit(self) -> Fit | None:
        return self.forest(_PERMUTATION).fit

    def forest(self, settings: Settings) -> Source:
        """A forest with its training rows, judged on the last fifth."""
        if settings not in self.forests:
            train, held = _split(self.data, settings)
            recipe = Recipe(self.targets[0], self.coding, self.seed, settings)
            model = Forest(recipe, train)
            fold = Fold(model.engine(self.n_threads), held, SurrogateLearner(train, Forest, recipe))
            notes = (_failed(model.failure),) if model.failure else ()
            own = self.with_models(fold.engine, [fold], data=train, notes=notes)
            if model.failure:
                own.fit = Fit(0.0, min(len(held), self.n_usable), False, self.dropped)
            self.forests[settings] = own
        return self.forests[settings]


@permutation_importance.register(TunnySource)
def _permutation(source: TunnySource, *, conditional: bool = False, **options: Any) -> Any:
    forest = source.forest(_PERMUTATION)
    if conditional or options.get("by") is not None:
        return permutation_importance(forest, conditional=conditional, **options)
    options.pop("by", None)
    return clipped_importance(forest, **options)


@as_trees.register(TunnySource)
def _as_trees(source: TunnySource) -> Source:
    return source.forest(_IMPURITY)


@variance_importance.register(TunnySource)
def _variance(source: TunnySource, *, features: Any = None, **options: Any) -> Any:
    if any(options.values()):
        raise ValueError(
            'recipe="tunny" gives only main effects over the observed ranges. '
            "Leave out the options, or the recipe."
        )
    result = forest_anova(source.forest(_VARIANCE))[features]
    assert result.fit is not None
    return replace(result, fit=replace(result.fit, score=max(result.fit.score, 0.0)))


@shap.register(TunnySource)
def _shap(source: TunnySource, *rows: Any, **options: Any) -> Any:
    return shap(source.forest(_SHAP), *rows, **options)


def tunny_source(selection: Selection, n_threads: int, seed: int) -> Source:
    if selection.task == "classification":
        raise ValueError(
            f"Tunny's recipe is a regression. Leave out {setting('task')} or {setting('recipe')}."
        )
    selection.task, frame = "regression", selection.features(keep_constants=True)
    unusable = [column.isna() | is_infinite(column) for _, column in frame.items()]
    n_complete = len(selection.rows)
    conditional = _conditional(selection, frame)
    selection.drop(np.any(unusable, axis=0), "missing or infinite feature")
    if n_usable := len(selection.rows):
        target, rows = selection.sample(frame)
    else:  # one row must stand for the columns
        target, rows = (
            Target(selection.name),
            Sample(as_table(frame.reindex([0])), np.zeros((1, 1))),
        )
    coding = Coding.as_listed(frame)
    train = _split(rows, _PERMUTATION)[0]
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
        selection.notes.append(message)
        selection.findings.append(Finding("few_rows", conditional, "high", message, mend))
    if cause := obstacle(train, coding(train.table.native)):
        selection.notes.append(_failed(cause))
        selection.findings.append(Finding("low_fit", [], "high", _failed(cause), mend))
    return TunnySource(
        data=rows,
        targets=(target,),
        origin=_ORIGIN,
        coding=coding,
        n_usable=n_usable,
        n_threads=n_threads,
        seed=seed,
        **selection.facts,
    )


def _conditional(selection: Selection, frame: pd.DataFrame) -> list[str]:
    """A study's features that some of the kept trials do without."""
    lacking = frame[selection.kept].isna().any() & (selection.study is not None)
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
