"""Whether least squares, the flexible surrogate or both serve a table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.designs.analysis import Analysis
from whatmatters.designs.design import Design
from whatmatters.designs.model import EXACT, Model
from whatmatters.designs.sheet import Sheet, read_sheet
from whatmatters.designs.terms import order
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.models.links import Link, apply
from whatmatters.models.predictor import Predictor
from whatmatters.refits import Fold
from whatmatters.results.base import Fit
from whatmatters.screening.draft import MIN_ROWS
from whatmatters.screening.screen import MAX_RUNS, MIN_RUNS, Screening
from whatmatters.source import Models, Origin, Source
from whatmatters.sources.surrogate import Surrogates, surrogate_source
from whatmatters.statistics.held_out import R_SQUARED
from whatmatters.statistics.replicates import Replicates
from whatmatters.text import commanded

SMALL = 100  # rows; from here on, only a complete design gets the classical tests
_SMALL_STUDY = 30  # trials; beyond, an optimiser has crowded them where a quadratic is no use
_MIN_UNPLANNED, _MIN_DF = 8, 3
_CONTEST_ROWS, _COARSE_CONTEST_ROWS = 12, 30
# The flexible surrogate's held-out error, as a part of that of least squares, under which it takes
# over the tests as well as the model.
_FAR_BETTER = 0.5
_ORIGIN = Origin(
    "least squares, fitted to these data for this report",
    "each row in turn, by the same terms fitted to the others",
    is_surrogate=True,
    cross_fitted=True,
    is_least_squares=True,
    measures=("permutation", "grouped", "conditional", "shap"),
)


def table_source(
    screening: Screening, n_threads: int, seed: int, small_seed: int, count: Callable[[Source], int]
) -> Source:
    """The source for `analyze`. A small table gets `small_seed`, so that no verdict is luck.

    `count` gives the number of features that a source establishes.
    """
    n_rows, study = len(screening.rows), screening.study
    seed = small_seed if n_rows < SMALL else seed
    fewest, most = (MIN_RUNS, MAX_RUNS) if study is None else (MIN_ROWS, _SMALL_STUDY - 1)
    if fewest <= n_rows <= most and not (study and study.conditional):
        sheet = read_sheet(screening, _suits)
        if sheet is not None and _serves(sheet.analysis):
            return _best(sheet, n_threads, seed, count)
    screening.need_rows()
    return surrogate_source(screening, n_threads, seed)


def _suits(design: Design) -> bool:
    """Without a plan, terms for over half of the runs leave too little to test any by."""
    if len(design.runs) >= SMALL:
        return design.complete
    return design.planned or len(design) < _SMALL_STUDY or 2 * len(design.factors) <= len(design)


def _serves(analysis: Analysis) -> bool:
    design = analysis.design
    if design.planned:
        return len(design) >= MIN_RUNS or analysis.mains.df > 0
    enough = len(design) >= MIN_ROWS or analysis.mains.df >= _MIN_DF
    return len(design) >= _MIN_UNPLANNED and enough


def _best(sheet: Sheet, n_threads: int, seed: int, count: Callable[[Source], int]) -> Source:
    analysis, scale, screening = sheet.analysis, sheet.screening.scale, sheet.for_another_model()
    models = LeastSquares(sheet, screening, n_threads, seed)
    error = _flexible_error(models)
    quadratic = analysis.model.without(term for term in analysis.model.chosen if order(term) > 2)
    # Cubes and steps serve for testing, and for a plan's few levels, but are no curve to act on.
    bent = len(quadratic.chosen) < len(analysis.model.chosen) and not analysis.design.planned
    lead = np.exp(-2 / np.sqrt(len(analysis.design)))  # by which so many runs could err
    is_complete = analysis.design.complete
    far_better = error < _FAR_BETTER * analysis.held_out_error
    needed = max(int(analysis.evidence.matters.sum()), int(analysis.design.planned))
    takes_over = far_better and count(models.flexible) >= needed
    is_better = error < (quadratic.held_out_error if bent else lead * analysis.held_out_error)
    # A plan's table, verdicts and curves are those of one model.
    if not (is_better and (takes_over or not analysis.design.planned)):
        return Source(
            models=models,
            sheet=sheet,
            origin=replace(
                _ORIGIN, complete_design=is_complete, transform=scale.name if scale else None
            ),
            loss=scale and scale.loss(screening.target),
            n_threads=n_threads,
            seed=seed,
            **screening.facts,
        )
    flexible = models.flexible
    flexible = replace(flexible, origin=replace(flexible.origin, complete_design=is_complete))
    if takes_over:
        return flexible
    note = "Importance is by least squares, and curves by a more flexible model."
    return replace(flexible, sheet=sheet, notes=(*flexible.notes, note))


def _flexible_error(models: LeastSquares) -> float:
    """On held-out rows; infinite where the runs could not show a shape that is worth the try."""
    analysis = models.sheet.analysis
    fine = any(len(factor.values) > 3 and not factor.nominal for factor in analysis.design.factors)
    too_few = len(analysis.design) < (_CONTEST_ROWS if fine else _COARSE_CONTEST_ROWS)
    if too_few or analysis.design.plots is not None:
        return np.inf
    assert models.flexible.fit is not None
    return max(1 - models.flexible.fit.score, EXACT) * analysis.variance


@dataclass(eq=False)
class LeastSquares(Models):
    """The model of a sheet's analysis. What needs folds or trees gets the flexible surrogate."""

    sheet: Sheet
    screening: Screening  # with the blocks' differences taken out
    n_threads: int
    seed: int

    @cached_property
    def engine(self) -> Engine:
        return self._engine_with(self.sheet.analysis.model.coefficients)

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        return self.flexible.folds

    @cached_property
    def replicates(self) -> Replicates:
        """The model moved by its margin of error, in each independent direction.

        The moves' root sum of squares is then the exact margin of any curve.
        """
        model = self.sheet.analysis.model
        moved = model.coefficients + model.margins
        return Replicates([*map(self._engine_with, moved)], len(moved) ** 0.5)

    @property
    def scored(self) -> tuple[Fold, ...]:
        """Each run's prediction from the others, as the one column of a model that repeats it."""
        analysis = self.sheet.analysis
        left_out = analysis.design.y - analysis.judged.held_out_residuals
        known = ~np.isnan(left_out)
        firsts = np.unique(analysis.design.runs, return_index=True)[1]
        table, position = as_table(left_out[known, None]), self.sheet.rows.positions[firsts[known]]
        rows = Sample(table, self.sheet.truth[None, known], position=position)
        return (Fold(self._engine_of(np.transpose), rows),)

    def fit(self, source: Source) -> Fit:
        score, kind, ends = self.sheet.analysis.score, R_SQUARED, np.full(2, np.nan)
        is_own = self.sheet.is_fitted_by(source.default_loss)
        if not is_own or np.isfinite(self.sheet.analysis.judged.held_out_residuals).any():
            held_out = super().fit(source)
            assert held_out is not None
            score, kind = (score, kind) if is_own else (held_out.score, held_out.skill)
            ends = (np.array([held_out.low, held_out.high]) + score - held_out.score).clip(max=1)
        return Fit(score, len(source.data), False, source.dropped, kind, tuple(ends))

    def stand_in(self, source: Source, measure: str) -> Source | None:
        if measure == "permutation":
            return replace(self.flexible, loss=source.loss)
        if measure == "impurity":  # even on the fewest runs, since nothing is judged by the trees
            return cast(Surrogates, self._surrogate.models).trees_beside(source)
        return None

    @property
    def flexible(self) -> Source:
        try:
            self.screening.need_rows()
            return self._surrogate
        except TooFewRows:
            instead = (
                "--measure permutation" if commanded() else "permutation_importance() or anova()"
            )
            raise Unavailable(
                f"This needs models fitted to parts of the rows, and {len(self.screening.rows)} "
                f"are too few. Use {instead}."
            ) from None

    @cached_property
    def _surrogate(self) -> Source:
        return surrogate_source(self.screening, self.n_threads, self.seed)

    def _engine_with(self, coefficients: Floats) -> Engine:
        return self._engine_of(partial(_predict, self.sheet.analysis.model, coefficients))

    def _engine_of(self, predict: Callable[[Any], Floats]) -> Engine:
        scales: Any = {"response": partial(_linked, self.sheet.link, predict), "raw": predict}
        predictor = Predictor(predict, (self.screening.target,), scales, False)
        reason = "The model is fitted by least squares, whose tests are the sharpest on few rows."
        return PredictEngine(predictor, reason, self.n_threads)


def _linked(link: Link, predict: Callable[[Any], Floats], rows: Any) -> Floats:
    return apply(link, predict(rows))


def _predict(model: Model, coefficients: Floats, frame: pd.DataFrame) -> Floats:
    return (model.rows(model.terms.design.coding(frame)) @ coefficients)[None]
