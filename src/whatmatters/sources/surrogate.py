"""A model of ours, fitted to a table or a study in five folds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.study import Study
from whatmatters.engines.base import Engine
from whatmatters.importance.impurity import as_trees
from whatmatters.screening.columns import looks_logarithmic
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.screen import Screening
from whatmatters.screening.trials import crowds, where_trials_lie
from whatmatters.source import Fold, Origin, Source
from whatmatters.statistics.replicates import Replicates
from whatmatters.surrogate.additive import Additive
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import CrossFit
from whatmatters.surrogate.folds import N_FOLDS, own_order, split, standard_score
from whatmatters.surrogate.model import Problem

_RARE = 0.05  # of the rows


@dataclass(eq=False, repr=False, kw_only=True)
class SurrogateSource(Source):
    """The kind of model that predicts best: one for each fold, and one for all the rows."""

    screening: Screening
    models: CrossFit

    def _make_engine(self) -> Engine:
        return self.models.whole(self.models.winner)

    def _make_folds(self) -> Iterable[Fold]:
        for fold in self.models.folds(self.models.winner):
            if self.dependence.suspected is not None:
                rows = fold.data.in_memory()
                fold = replace(fold, data=replace(rows, cluster=self.dependence.of(rows).counted))
            yield fold

    @property
    def rivals(self) -> Sequence[Engine]:
        if self.study is None or not crowds(self.study, self.data.in_memory().table.native):
            return ()
        winner, tried = self.models.winner, self.models.models
        return [
            models[0].engine(self.n_threads)
            for kind, models in tried.items()
            if models and kind not in (winner, Additive)  # which denies every interaction
        ]

    @property
    def replicates(self) -> Replicates:
        return self._jackknife

    @cached_property
    def _jackknife(self) -> Replicates:
        judged = [(fold.engine, fold.data.in_memory()) for fold in self.folds]
        y = np.concatenate([rows.target for _, rows in judged])
        fold = np.repeat(np.arange(len(judged)), [len(rows) for _, rows in judged])
        trains = [np.flatnonzero(fold != k) for k in range(len(judged))]
        found = Replicates.jackknife([engine for engine, _ in judged])
        return found.with_level(y, trains, judged).of_blocks(self.dependence.are_blocks)

    @cached_property
    def boosted(self) -> Source:
        """The same with boosted trees, whichever kind won."""
        if self.models.winner is not Boosting:
            return self.trees_beside(self)
        note = "This comes from the surrogate, gradient-boosted trees."
        trees = self.with_models(self.engine, self.folds, notes=(*self.notes, note))
        trees.fit = self.fit
        return trees

    def trees_beside(self, main: Source) -> Source:
        """Boosted trees for the measures that `main`'s model cannot give, or only slowly."""
        trees = self.with_models(self.models.whole(Boosting), self.models.folds(Boosting))
        note = f"This comes from boosted trees, fitted beside the main model, with a {trees.fit}."
        trees.fit, trees.notes = main.fit, (*main.notes, note)
        return trees


@as_trees.register(SurrogateSource)
def _as_trees(source: SurrogateSource) -> Source:
    return source.boosted


def surrogate_source(screening: Screening, n_threads: int, seed: int) -> SurrogateSource:
    target, rows, study, notes = screening.target, screening.rows, screening.study, screening.notes
    frame, dependence, is_classifier = rows.table.native, screening.dependence, bool(target.classes)
    score = standard_score(rows.target, is_classifier)
    coding = Coding.of(frame, score, logged_columns(frame, study))
    if study is not None:
        coding = coding.following(study.conditions, frame)
        notes += tuple(where_trials_lie(study, frame))
    row_order, columns = own_order(numbers := coding(frame), score)
    if dependence.series is not None:
        row_order = np.argsort(dependence.series.step)
    sample = rows.take(row_order)
    if dependence.are_blocks:
        fold = np.asarray(sample.cluster) % N_FOLDS
    else:
        ordered = numbers[:, row_order], score[row_order]
        sample, fold = split(sample, *ordered, is_classifier, seed, screening.is_independent)
    if sample.cluster is not None:  # which now keep copies together too
        dependence = replace(dependence, cluster=sample.cluster[np.argsort(row_order)])
        dependence = screening.dependence if dependence.series else dependence
    problem = Problem(
        target, coding, seed, columns=columns, scale=screening.scale, noise=dependence.noise
    )
    origin = Origin(
        "a surrogate, fitted to these data for this report",
        f"{fold.max() + 1} folds, each by a model that had not seen it",
        is_surrogate=True,
        cross_fitted=True,
        transform=screening.scale.name if screening.scale else None,
    )
    return SurrogateSource(
        screening=screening,
        origin=origin,
        models=CrossFit(problem, sample, fold, n_threads),
        loss=_usual_loss(problem, rows.target, dependence),
        n_threads=n_threads,
        seed=seed,
        **replace(screening, notes=notes, dependence=dependence).facts,
    )


def _usual_loss(problem: Problem, y: Floats, dependence: Dependence) -> Any:
    if problem.scale is not None:
        return problem.scale.loss(problem.target)
    is_rare = problem.target.classes and np.bincount(y.astype(np.intp)).min() < _RARE * len(y)
    # The Brier score hardly sees a chance that goes from 0.1% to 3%.
    return (
        "log_loss"
        if is_rare and len(problem.target.outputs) == 1 and not dependence.are_blocks
        else None
    )


def logged_columns(frame: pd.DataFrame, study: Study | None) -> list[int]:
    declared = {} if study is None else study.distributions
    return [
        j
        for j, (name, column) in enumerate(frame.items())
        if (declared[name].log if name in declared else looks_logarithmic(column))
    ]
