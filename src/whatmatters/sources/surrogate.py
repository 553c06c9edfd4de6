"""A model of ours, fitted to a table or a study in five folds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.importance.impurity import impurity_importance
from whatmatters.preparation.columns import looks_logarithmic
from whatmatters.preparation.selection import Selection
from whatmatters.preparation.trials import where_trials_lie
from whatmatters.results.importance import Importance
from whatmatters.source import Fold, Origin, Source
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import CrossFit
from whatmatters.surrogate.folds import split, standard_score
from whatmatters.surrogate.model import Problem


@dataclass(eq=False, repr=False, kw_only=True)
class SurrogateSource(Source):
    """The kind of model that predicts best: one for each fold, and one for all the rows."""

    models: CrossFit

    def _make_engine(self) -> Engine:
        return self.models.whole(self.models.winner)

    def _make_folds(self) -> Iterable[Fold]:
        return self.models.folds(self.models.winner)

    @cached_property
    def rank_folds(self) -> tuple[Fold, ...]:
        if self.study is None or self.is_classifier:
            return ()
        own = self.models
        ranks = pd.Series(np.asarray(own.sample.y)[0]).rank().to_numpy()
        models = CrossFit(own.problem, replace(own.sample, y=ranks[None]), own.fold, own.n_threads)
        return models.folds(models.winner)

    @cached_property
    def boosted(self) -> Source:
        """The same with boosted trees, whichever kind won."""
        if self.models.winner is Boosting:
            note = "These are the splits of the surrogate, gradient-boosted trees."
            trees = self.with_models(self.engine, self.folds)
        else:
            note = "These are the boosted trees' splits; the Gaussian process in use has none."
            trees = self.with_models(self.models.whole(Boosting), self.models.folds(Boosting))
        trees.fit, trees.notes = self.fit, (*self.notes, note)
        return trees


@impurity_importance.register(SurrogateSource)
def _impurity(source: SurrogateSource, **options: Any) -> Importance:
    return impurity_importance(source.boosted, **options)


def surrogate_source(selection: Selection, n_threads: int, seed: int) -> Source:
    selection.check_target()
    target, rows = selection.sample(selection.features())
    assert rows.y is not None
    frame, study, is_classifier = rows.table.native, selection.study, target.classes is not None
    score = standard_score(rows.y[0], is_classifier)
    coding = Coding.of(frame, score, _logged(rows, selection))
    if study is not None:
        coding = coding.following(study.conditions, frame)
        selection.notes += where_trials_lie(study, frame)
    sample, fold = split(rows, coding(frame), score, is_classifier, seed)
    origin = Origin(
        "a surrogate, fitted to these data for this report",
        f"{fold.max() + 1} folds, each by a model that had not seen it",
        is_surrogate=True,
        cross_fitted=True,
    )
    models = CrossFit(Problem(target, coding, seed), sample, fold, n_threads)
    settings = {"n_threads": n_threads, "seed": seed, **selection.facts}
    return SurrogateSource(data=rows, targets=(target,), origin=origin, models=models, **settings)


def _logged(rows: Sample, selection: Selection) -> list[int]:
    declared = {} if selection.study is None else selection.study.distributions
    return [
        j
        for j, (name, column) in enumerate(rows.table.native.items())
        if (declared[name].log if name in declared else looks_logarithmic(column))
    ]
