"""The source, and its own answers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample, drawn
from whatmatters.data.table import as_table
from whatmatters.diagnostics.predictions import Predictions, judged_predictions
from whatmatters.effects.anova import anova, anova_of, is_planned
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.importance.drop_column import drop_column_importance
from whatmatters.importance.impurity import as_trees
from whatmatters.importance.judging import Grouping, as_importance, choose_groups, choose_loss
from whatmatters.importance.permutation import Repeats, count_repeats, permutation_importance
from whatmatters.importance.tested_rows import p_of_changes
from whatmatters.models.links import Link, apply
from whatmatters.models.predictor import Predictor
from whatmatters.results.base import Fit
from whatmatters.results.effects import Anova
from whatmatters.results.findings import Finding
from whatmatters.results.importance import Importance
from whatmatters.screening.selection import MIN_ROWS
from whatmatters.source import Fold, Source
from whatmatters.sources.classical.sheet import Sheet
from whatmatters.sources.surrogate import SurrogateSource, surrogate_source
from whatmatters.statistics.held_out import HeldOutPredictions
from whatmatters.statistics.losses import Loss, checked
from whatmatters.statistics.replicates import Replicates
from whatmatters.statistics.skill import skill
from whatmatters.statistics.verdicts import holm
from whatmatters.surrogate.classical import importance
from whatmatters.surrogate.classical.analysis import Analysis
from whatmatters.surrogate.classical.model import Model
from whatmatters.text import commanded


@dataclass(eq=False, repr=False, kw_only=True)
class ExactTests(Source):
    """Importance and verdicts by least squares, and everything else from the flexible surrogate."""

    sheet: Sheet

    @classmethod
    def beside(cls, flexible: Source, sheet: Sheet, findings: tuple[Finding, ...]) -> ExactTests:
        facts = {fact.name: getattr(flexible, fact.name) for fact in fields(Source)}
        source = cls(sheet=sheet, **facts)
        source.flexible = flexible
        source.findings += findings
        source.notes += ("Importance is by least squares, and curves by a more flexible model.",)
        return source

    @property
    def analysis(self) -> Analysis:
        return self.sheet.analysis

    @cached_property
    def flexible(self) -> Source:
        try:
            self.sheet.screening.need_rows()
            return surrogate_source(self.sheet.for_another_model(), self.n_threads, self.seed)
        except TooFewRows:
            instead = (
                "--measure permutation" if commanded() else "permutation_importance() or anova()"
            )
            raise Unavailable(
                f"This needs models fitted to parts of the rows, and {len(self.data)} are too few. "
                f"Use {instead}."
            ) from None

    @cached_property
    def boosted(self) -> Source:
        """Even on the fewest runs, since nothing is judged by these trees."""
        if len(self.data) >= MIN_ROWS:
            other = self.flexible
        else:
            other = surrogate_source(self.sheet.for_another_model(), self.n_threads, self.seed)
        assert isinstance(other, SurrogateSource)
        return other.trees_beside(self)

    @property
    def replicates(self) -> Replicates | None:
        return self.flexible.replicates

    def _make_engine(self) -> Engine:
        return self.flexible.engine

    def _make_folds(self) -> Iterable[Fold]:
        return self.flexible.folds


@dataclass(eq=False, repr=False, kw_only=True)
class LeastSquares(ExactTests):
    """The model itself is that of least squares, too."""

    def _make_engine(self) -> Engine:
        return self._engine_with(self.analysis.model.coefficients)

    @cached_property
    def default_loss(self) -> Loss:
        return choose_loss(self, None, [Fold(self.engine, self.data)])

    @cached_property
    def fit(self) -> Fit | None:
        if _is_own(self.sheet, self.default_loss):
            return Fit(self.analysis.score, len(self.data), False, self.dropped)
        misses = self.analysis.judged.held_out_residuals
        known = ~np.isnan(misses)
        predictions = (self.analysis.design.y - misses)[known]
        rows = Sample(as_table(predictions[:, None]), self.sheet.truth[None, known])
        judged_rows = HeldOutPredictions([(self._engine_of(np.transpose), rows)], self.seed)
        score, kind = skill(judged_rows, self.default_loss)
        return Fit(score, len(self.data), False, self.dropped, kind)

    @cached_property
    def replicates(self) -> Replicates:
        """The model moved by its margin of error, in each independent direction.

        The moves' root sum of squares is then the exact margin of any curve.
        """
        model = self.analysis.model
        moved = model.coefficients + model.error.margin * model.root.T
        return Replicates([*map(self._engine_with, moved)], len(moved) ** 0.5)

    def _engine_with(self, coefficients: Floats) -> Engine:
        return self._engine_of(partial(_predict, self.analysis.model, coefficients))

    def _engine_of(self, predict: Callable[[Any], Floats]) -> Engine:
        scales: Any = {"response": partial(_linked, self.sheet.link, predict), "raw": predict}
        predictor = Predictor(predict, self.targets, scales, False)
        reason = "The model is fitted by least squares, whose tests are the sharpest on few rows."
        return PredictEngine(predictor, reason, self.n_threads)


def _linked(link: Link, predict: Callable[[Any], Floats], rows: Any) -> Floats:
    return apply(link, predict(rows))


def _predict(model: Model, coefficients: Floats, frame: pd.DataFrame) -> Floats:
    return (model.rows(model.terms.design.coding(frame)) @ coefficients)[None]


@permutation_importance.register(ExactTests)
def _permutation(
    source: ExactTests, *, conditional: bool = False, n_repeats: Repeats = 10, **options: Any
) -> Importance:
    if (by := options.pop("by", None)) is not None:  # the exact tests are of all the runs together
        options |= {"by": by, "conditional": conditional, "n_repeats": n_repeats}
        return permutation_importance(source.flexible, **options)
    count_repeats(n_repeats, len(source.data), conditional)  # checked, though all runs donate
    measure = "Conditional permutation importance" if conditional else "Permutation importance"
    alter = importance.swapped_among_alike if conditional else importance.swapped
    return _measured(source, measure, alter, {"std": 0.0}, **options)


@drop_column_importance.register(ExactTests)
def _drop_column(source: ExactTests, **options: Any) -> Importance:
    return _measured(source, "Drop-column importance", importance.dropped, {}, **options)


@as_trees.register(ExactTests)
def _as_trees(source: ExactTests) -> Source:
    return source.boosted


@anova.register(ExactTests)
def _anova(source: ExactTests) -> Anova:
    return anova_of(source.analysis, source, source.sheet.screening.scale)


@is_planned.register(ExactTests)
def _is_planned(source: ExactTests) -> bool:
    return source.analysis.design.planned or source.origin.complete_design


@judged_predictions.register(LeastSquares)
def _from_the_other_runs(source: LeastSquares, n_rows: int) -> Predictions:
    left_out = source.analysis.design.y - source.analysis.judged.held_out_residuals
    runs = np.flatnonzero(~np.isnan(left_out))
    runs = runs[drawn(len(runs), n_rows, source.seed)] if len(runs) > n_rows else runs
    predicted = apply(source.sheet.link, left_out[None, runs])
    return Predictions(source.sheet.truth[None, runs], predicted, np.ones(len(runs)))


def _is_own(sheet: Sheet, loss: Loss) -> bool:
    """Whether it is the loss that least squares makes least."""
    return loss.name == "squared_error" and (sheet.link is None or loss.scale == "raw")


def _losses(sheet: Sheet, loss: Loss, runs: Ints, weights: Floats, fitted: Floats) -> Floats:
    predictions = apply(sheet.link if loss.scale == "response" else None, fitted[None])
    return checked(loss.value(sheet.truth[None, runs], weights, predictions), loss)


def _measured(
    source: ExactTests,
    measure: str,
    alter: importance.Alter,
    extra: dict[str, float],
    /,
    *,
    loss: Any = None,
    features: Features = None,
    groups: Grouping = None,
) -> Importance:
    """All the features are tested together, whichever are asked for."""
    chosen, every = choose_groups(source, features, groups), choose_groups(source, None, groups)
    loss = choose_loss(source, loss, [Fold(source.engine, source.data)])
    losses = None if _is_own(source.sheet, loss) else partial(_losses, source.sheet, loss)
    tested = importance.importance(source.analysis, list(every.values()), losses, alter)
    table = pd.DataFrame(tested, list(every)).loc[list(chosen)].assign(**extra, few_rows=False)
    found = {name: column.to_numpy() for name, column in table.items()}
    if source.dependence.suspected is not None:
        p_value = np.maximum(tested["p_value"], p_of_changes(source, list(every.values())))
        drifts = pd.Series(~holm(p_value) & (p_value > tested["p_value"]), list(every))
        lost = drifts[list(chosen)].to_numpy() & (found["verdict"] == "matters")
        found["verdict"] = np.where(lost, "provisional", found["verdict"])
    return as_importance(source, measure, loss, chosen, found)
