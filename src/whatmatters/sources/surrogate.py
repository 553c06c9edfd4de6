"""A model of ours, fitted to a table or a study in five folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.engines.base import Engine
from whatmatters.refits import Fold
from whatmatters.screening.columns import logged_columns
from whatmatters.screening.dependence import Dependence
from whatmatters.screening.screen import Screening
from whatmatters.screening.trials import crowds, where_trials_lie
from whatmatters.source import Fitted, Models, Origin, Source
from whatmatters.statistics.replicates import Replicates
from whatmatters.surrogate.additive import Additive
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import CrossFit
from whatmatters.surrogate.folds import N_FOLDS, own_order, split, standard_score
from whatmatters.surrogate.model import Problem

_RARE = 0.05  # of the rows


@dataclass(eq=False)
class Surrogates(Models):
    """The kind of model that predicts best: one for each fold, and one for all the rows."""

    kinds: CrossFit
    screening: Screening

    @cached_property
    def engine(self) -> Engine:
        return self.kinds.whole(self.kinds.winner)

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        return self.kinds.folds(self.kinds.winner)

    @cached_property
    def replicates(self) -> Replicates:
        judged = [(fold.engine, fold.data.in_memory()) for fold in self.folds]
        y = np.concatenate([rows.target for _, rows in judged])
        fold = np.repeat(np.arange(len(judged)), [len(rows) for _, rows in judged])
        trains = [np.flatnonzero(fold != k) for k in range(len(judged))]
        found = Replicates.jackknife([engine for engine, _ in judged])
        return found.with_level(y, trains, judged).of_blocks(self.screening.dependence.are_blocks)

    @property
    def rivals(self) -> Sequence[Engine]:
        study = self.screening.study
        if study is None or not crowds(study, self.screening.rows.table.native):
            return ()
        winner, tried = self.kinds.winner, self.kinds.models
        return [
            models[0].engine(self.kinds.n_threads)
            for kind, models in tried.items()
            if models and kind not in (winner, Additive)  # which denies every interaction
        ]

    def stand_in(self, source: Source, measure: str) -> Source | None:
        if measure != "impurity":
            return None
        if self.kinds.winner is not Boosting:
            return self.trees_beside(source)
        note = "This comes from the surrogate, gradient-boosted trees."
        models = Fitted(self.engine, self.folds, self.replicates)
        return source.with_models(models, source.fit, notes=(*source.notes, note))

    def trees_beside(self, main: Source) -> Source:
        """Boosted trees for the measures that `main`'s model cannot give, or only slowly."""
        engine, folds = self.kinds.whole(Boosting), self.kinds.folds(Boosting)
        trees = Fitted(engine, folds, Replicates.jackknife([fold.engine for fold in folds]))
        fit = main.with_models(trees).fit
        note = f"This comes from boosted trees, fitted beside the main model, with a {fit}."
        return main.with_models(trees, main.fit, notes=(*main.notes, note))


def surrogate_source(screening: Screening, n_threads: int, seed: int) -> Source:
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
    screening = replace(screening, notes=notes, dependence=dependence)
    return Source(
        models=Surrogates(CrossFit(problem, sample, fold, n_threads), screening),
        origin=origin,
        loss=_usual_loss(problem, rows.target, dependence),
        n_threads=n_threads,
        seed=seed,
        **screening.facts,
    )


def fitted_again(source: Source, rows: Ints, reason: str) -> Source:
    """With a surrogate of only some of its rows. The others are dropped for that `reason`."""
    screening = source.screening
    assert isinstance(screening, Screening)
    kept = screening.rows.take(rows)
    dropped = source.dropped | {reason: len(source.data) - len(rows)}
    plain = Dependence(kept.cluster, position=kept.position)
    screening = replace(screening, rows=kept, dropped=dropped, dependence=plain, scale=None)
    screening.need_rows()
    local = surrogate_source(screening, source.n_threads, source.seed)
    return source.with_models(local.models, local.fit)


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
