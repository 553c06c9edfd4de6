"""The analysis of variance: each term's signed effect, with its interval and its test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, cast

import pandas as pd

from whatmatters.arguments import as_list
from whatmatters.designs.analysis import Analysis, Unestimable, analyse, design_of
from whatmatters.designs.model import Error, Model
from whatmatters.designs.table import level_means, named_model, residual_table, term_table
from whatmatters.errors import Unavailable
from whatmatters.results.base import Fit
from whatmatters.results.effects import LACK_OF_FIT, Anova
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL
from whatmatters.text import listed, number, option

if TYPE_CHECKING:
    from whatmatters.screening.screen import Screening

_MAX_CELLS = 2e7  # rows x candidate terms


def anova(source: Source, *, terms: Iterable[str] | None = None) -> Anova:
    """Each term's signed effect by least squares, with its 95% interval and its test.

    For `analyze` and a target that is a number. A designed experiment gets every main effect,
    two-factor interaction and square that it was built to show. Any other table gets the main
    effects, and such other terms as the rows call for.

    An effect is twice the coefficient in coded units: for a factor, the change from its low level
    to its high one. The intervals and p-values hold for each term alone, so among twenty terms of
    noise about one stands out; the verdicts of `permutation_importance` allow for that.

    Parameters
    ----------
    terms : list of str, optional
        The model, as in ``["A", "B", "A × B", "A²"]``; ``*``, ``:`` and ``^2`` serve too. Any
        blocks are always in it.

    Returns
    -------
    Anova
        With the columns term, effect, low, high, df, p_value, aliases (a list of the terms that
        the runs cannot tell from this one), from_level, to_level, sum_sq (adjusted for all other
        terms) and f_value. The rows ``"blocks"`` and ``"lack of fit"`` come last, where there are
        blocks and replicates.

    Examples
    --------
    >>> import pandas as pd, whatmatters as wm
    >>> runs = pd.DataFrame({"heat": [160, 180] * 4, "time": [20, 20, 40, 40] * 2})
    >>> runs["y"] = [60, 72, 54, 68, 58, 74, 52, 68]
    >>> wm.analyze(runs, "y").anova().to_frame().set_index("term")["effect"].round(1).to_dict()
    {'heat': 14.5, 'time': -5.5, 'heat × time': 0.5}
    """
    analysis = _analysis(source) if source.sheet is None else source.sheet.analysis
    model, error = analysis.tabled, analysis.error
    if terms is not None:
        model = named_model(analysis, as_list(terms))
        error = model.residual_error if model.df and analysis.design.plots is None else model.error
    table, residuals = term_table(model, error), residual_table(model, error)
    rows, name = source.data.in_memory(), source.targets[0].name
    scale = cast("Screening", source.screening).scale
    score = analysis.score if terms is None else 1 - model.held_out_error / analysis.variance
    return Anova(
        table=table,
        fit=Fit(score, len(analysis.design), False, source.dropped),
        notes=tuple(_notes(table, model, error)),
        target=name if scale is None else scale.describe(name),
        sigma=float(error.variance**0.5),
        error_df=error.df,
        by_lenth=error.by_lenth,
        means=partial(level_means, model, error),
        residuals=residuals.set_axis(source.original_rows.labels[rows.positions]),
    )


def _notes(table: pd.DataFrame, model: Model, error: Error) -> Iterator[str]:
    origin = (
        "by Lenth's method, from the smaller effects" if error.by_lenth else "from the residuals"
    )
    yield (
        f"One run's error is {number(error.variance**0.5)}, {origin} ({number(error.df)} df). "
        "Intervals and p-values are for each term alone."
    )
    if error.by_lenth:
        yield "If over half of the terms act, that error hides them all; replicates would tell."
    if model.terms.design.plots is None and model.terms.design.was_set:
        yield (
            "Each factor is taken to be set anew for each run. If some stayed put, name those sets "
            f"of runs with {option('cluster')}."
        )
    if model.terms.design.plots is not None:
        yield (
            "What is fixed within a whole plot is tested against the mean square between those, "
            f"{number(model.plot_error.variance)} ({number(model.plot_error.df)} df)."
        )
    for row in table[table["term"].eq(LACK_OF_FIT) & table["effect"].isna()].itertuples():
        said = "No lack of fit shows beside the replicates' scatter"
        if row.p_value < LEVEL:
            said = "Lack of fit: the runs follow a pattern that the usual terms do not capture"
        yield f"{said} (p = {number(row.p_value, 2)})."
    if aliased := table["term"][table["aliases"].map(bool)].tolist():
        yield f"The effect of {listed(aliased)} includes that of any term aliased with it."


def _analysis(source: Source) -> Analysis:
    """For a table that least squares does not otherwise serve."""
    if not source.origin.is_surrogate or source.origin.is_recipe:
        raise Unavailable(
            "The analysis of variance is of a table's own values. Use analyze(table, target), "
            "without a recipe."
        )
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
    if (n_rows + n_features) * n_features * 100 > _MAX_CELLS:
        raise Unavailable(
            f"{n_rows:,} rows of {n_features:,} features are too many for the analysis of "
            "variance. Use partial_dependence(), or analyze fewer of either."
        )
    try:
        rows, scale = source.data.in_memory(), cast("Screening", source.screening).scale
        return analyse(design_of(rows, None, source.study, scale))
    except Unestimable as error:
        raise Unavailable(f"{error} Leave out a column that the others determine.") from None


def is_planned(source: Source) -> bool:
    """Whether the rows are the runs of a designed experiment."""
    return source.origin.complete_design or bool(
        source.sheet and source.sheet.analysis.design.planned
    )
