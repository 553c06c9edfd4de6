"""A model of ours, fitted to a table or a study in five folds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.study import Study
from whatmatters.dependence.series import standardised
from whatmatters.engines.base import Engine
from whatmatters.importance.impurity import as_trees
from whatmatters.preparation.columns import looks_logarithmic
from whatmatters.preparation.selection import MIN_ROWS, Selection
from whatmatters.preparation.trials import crowds, where_trials_lie
from whatmatters.source import Fold, Origin, Source
from whatmatters.statistics.replicates import Replicates
from whatmatters.surrogate.additive import Additive
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import CrossFit
from whatmatters.surrogate.folds import split, split_series, standard_score
from whatmatters.surrogate.model import Problem

_RARE = 0.05  # of the rows


@dataclass(eq=False, repr=False, kw_only=True)
class SurrogateSource(Source):
    """The kind of model that predicts best: one for each fold, and one for all the rows."""

    models: CrossFit

    def _make_engine(self) -> Engine:
        return self.models.whole(self.models.winner)

    def _make_folds(self) -> Iterable[Fold]:
        return self.models.folds(self.models.winner)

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
        return Replicates.jackknife([engine for engine, _ in judged]).with_level(y, trains, judged)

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


def surrogate_source(
    selection: Selection, n_threads: int, seed: int, n_rows: int = MIN_ROWS
) -> Source:
    """It refuses fewer than `n_rows` rows."""
    selection.check_target(n_rows)
    target, rows = selection.sample(selection.features())
    frame, study, is_classifier = rows.table.native, selection.study, target.classes is not None
    score = standard_score(rows.target, is_classifier)
    coding = Coding.of(frame, score, logged_columns(frame, study))
    if study is not None:
        coding = coding.following(study.conditions, frame)
        selection.notes += where_trials_lie(study, frame)
    problem = Problem(target, coding, seed, scale=selection.scale, noise=selection.noise)
    numbers, kind = coding(frame), SurrogateSource
    if selection.order is None:
        sample, fold = split(rows, numbers, score, is_classifier, seed, selection.independent)
    else:
        sample, fold = split_series(rows, selection.order)
    if selection.noise is not None or (study and not is_classifier and crowds(study, frame)):
        from whatmatters.sources.dependent import DependentSource

        kind = DependentSource
    origin = Origin(
        "a surrogate, fitted to these data for this report",
        f"{fold.max() + 1} folds, each by a model that had not seen it",
        is_surrogate=True,
        cross_fitted=True,
        transform=selection.scale.name if selection.scale else None,
    )
    return kind(
        data=rows,
        targets=(target,),
        origin=origin,
        models=CrossFit(problem, sample, fold, n_threads),
        loss=_usual_loss(problem, rows.target, selection),
        effective_rows=_effective_rows(problem, sample),
        n_threads=n_threads,
        seed=seed,
        **selection.facts,
    )


def _usual_loss(problem: Problem, y: Floats, selection: Selection) -> Any:
    if problem.scale is not None:
        return problem.scale.loss(problem.target)
    is_rare = problem.target.classes and np.bincount(y.astype(np.intp)).min() < _RARE * len(y)
    # The Brier score hardly sees a chance that goes from 0.1% to 3%.
    return (
        "log_loss"
        if is_rare and len(problem.target.outputs) == 1 and selection.order is None
        else None
    )


def _effective_rows(problem: Problem, sample: Sample) -> Floats | None:
    """For each feature, how many independent rows would show its effect as well as these do."""
    if (whiten := problem.whitening(sample.cluster, always=True)) is None:
        return None
    values = np.vstack(
        [problem.coding(sample.table.native), problem.target_values(sample.target)[:1]]
    )
    values = standardised(values)
    kept = np.square(whiten(values)).sum(axis=1)
    return len(sample) * kept[:-1].clip(1e-9) / kept[-1]


def logged_columns(frame: pd.DataFrame, study: Study | None) -> list[int]:
    declared = {} if study is None else study.distributions
    return [
        j
        for j, (name, column) in enumerate(frame.items())
        if (declared[name].log if name in declared else looks_logarithmic(column))
    ]
