"""Whether least squares, the flexible surrogate or both serve a table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from whatmatters.effects.anova import anova, anova_of
from whatmatters.errors import Unavailable
from whatmatters.importance.permutation import permutation_importance
from whatmatters.results.effects import Anova
from whatmatters.screening.screen import MAX_RUNS, MIN_RUNS, Screening
from whatmatters.screening.selection import MIN_ROWS
from whatmatters.source import Origin, Source
from whatmatters.sources.classical.findings import aliased
from whatmatters.sources.classical.sheet import Sheet, analyse, read_sheet
from whatmatters.sources.classical.source import ExactTests, LeastSquares
from whatmatters.sources.surrogate import SurrogateSource, surrogate_source
from whatmatters.statistics.verdicts import ESTABLISHED
from whatmatters.surrogate.classical.analysis import Analysis, Unestimable
from whatmatters.surrogate.classical.design import Design
from whatmatters.surrogate.classical.model import EXACT
from whatmatters.surrogate.classical.terms import order

SMALL = 100  # rows; from here on, only a complete design gets the classical tests
_SMALL_STUDY = 30  # trials; beyond, an optimiser has crowded them where a quadratic is no use
_MIN_UNPLANNED, _MIN_DF = 8, 3
_CONTEST_ROWS, _COARSE_CONTEST_ROWS = 12, 30
# The flexible surrogate's held-out error, as a part of that of least squares, under which it takes
# over the tests as well as the model.
_FAR_BETTER = 0.5
_ANOVA_CELLS = 2e7  # rows x candidate terms
_ORIGIN = Origin(
    "least squares, fitted to these data for this report",
    "each row in turn, by the same terms fitted to the others",
    is_surrogate=True,
    cross_fitted=True,
)


def table_source(screening: Screening, n_threads: int, seed: int, small_seed: int) -> Source:
    """The source for `analyze`. A small table gets `small_seed`, so that no verdict is luck."""
    n_rows, study = len(screening.rows), screening.study
    seed = small_seed if n_rows < SMALL else seed
    fewest, most = (MIN_RUNS, MAX_RUNS) if study is None else (MIN_ROWS, _SMALL_STUDY - 1)
    if fewest <= n_rows <= most and not (study and study.conditional):
        sheet = read_sheet(screening, _suits)
        if sheet is not None and _serves(sheet.analysis):
            return _best(sheet, n_threads, seed)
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


def _best(sheet: Sheet, n_threads: int, seed: int) -> Source:
    analysis = sheet.analysis
    facts = {"n_threads": n_threads, "seed": seed, **sheet.for_another_model().facts}
    origin = replace(_ORIGIN, complete_design=analysis.design.complete)
    if (scale := sheet.screening.scale) is not None:
        origin, facts["loss"] = (
            replace(origin, transform=scale.name),
            scale.loss(sheet.screening.target),
        )
    source = LeastSquares(sheet=sheet, origin=origin, **facts)
    error = _flexible_error(source)
    quadratic = analysis.model.without(term for term in analysis.model.chosen if order(term) > 2)
    # Cubes and steps serve for testing, and for a plan's few levels, but are no curve to act on.
    bent = len(quadratic.chosen) < len(analysis.model.chosen) and not analysis.design.planned
    findings = tuple(aliased(analysis))
    source.findings += findings
    lead = np.exp(-2 / np.sqrt(len(analysis.design)))  # by which so many runs could err
    if not error < (quadratic.held_out_error if bent else lead * analysis.held_out_error):
        return source
    flexible = source.flexible
    flexible.origin = replace(flexible.origin, complete_design=origin.complete_design)
    far_better = error < _FAR_BETTER * analysis.held_out_error
    if far_better and _n_established(flexible) >= analysis.evidence.matters.sum():
        flexible.findings += findings
        return flexible
    return ExactTests.beside(flexible, sheet, findings)


def _n_established(source: Source) -> int:
    return int(permutation_importance(source).table["verdict"].isin(ESTABLISHED).sum())


def _flexible_error(source: ExactTests) -> float:
    """On held-out rows; infinite where the runs could not show a shape that is worth the try."""
    design = source.sheet.analysis.design
    fine = any(len(factor.values) > 3 and not factor.nominal for factor in design.factors)
    if len(design) < (_CONTEST_ROWS if fine else _COARSE_CONTEST_ROWS):
        return np.inf
    assert source.flexible.fit is not None
    return max(1 - source.flexible.fit.score, EXACT) * source.sheet.analysis.variance


@anova.register(SurrogateSource)
def _anova(source: SurrogateSource) -> Anova:
    """For a table that least squares does not otherwise serve."""
    if source.is_classifier:
        raise Unavailable(
            f"The analysis of variance needs a target that is a number, and "
            f"{source.targets[0].name!r} was taken to be classes. If it is a number, pass "
            'task="regression".'
        )
    if source.dependence.are_blocks:
        raise Unavailable(
            "The analysis of variance needs independent rows, and these follow each other. "
            "Use partial_dependence(), or pass cluster=False."
        )
    n_rows, n_features = len(source.data), len(source.features)
    if (n_rows + n_features) * n_features * 100 > _ANOVA_CELLS:
        raise Unavailable(
            f"{n_rows:,} rows of {n_features:,} features are too many for the analysis of "
            "variance. Use partial_dependence(), or analyze fewer of either."
        )
    try:
        rows, scale = source.data.in_memory(), source.models.problem.scale
        return anova_of(analyse(rows, rows.cluster, source.study, scale), source, scale)
    except Unestimable as error:
        raise Unavailable(f"{error} Leave out a column that the others determine.") from None
