"""The analysis of variance: each term's signed effect, with its interval and its test."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from scipy.special import fdtrc, fdtri

from whatmatters.arrays import Floats
from whatmatters.designs.analysis import Analysis, Unestimable, analyse
from whatmatters.designs.model import Error, Model
from whatmatters.designs.search import as_planned
from whatmatters.designs.terms import Component, Term, factors_in, order
from whatmatters.errors import Unavailable
from whatmatters.results.base import Fit
from whatmatters.results.effects import BLOCKS, COLUMNS, LACK_OF_FIT, Anova
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.scales import TargetScale
from whatmatters.text import listed, number

if TYPE_CHECKING:
    pass

if TYPE_CHECKING:
    from whatmatters.screening.screen import Screening

_MAX_CELLS = 2e7  # rows x candidate terms


def anova(source: Source) -> Anova:
    """Each term's signed effect by least squares, with its 95% interval and its test.

    For `analyze` and a target that is a number. A designed experiment gets every main effect,
    two-factor interaction and square that it was built to show. Any other table gets the main
    effects, and such other terms as the rows call for.

    An effect is twice the coefficient in coded units: for a factor, the change from its low level
    to its high one. The intervals and p-values hold for each term alone, so among twenty terms of
    noise about one stands out; the verdicts of `permutation_importance` allow for that.

    Returns
    -------
    Anova
        With the columns term, effect, low, high, df, p_value, aliases (a list of the terms that
        the runs cannot tell from this one), from_level and to_level. The rows ``"blocks"`` and
        ``"lack of fit"`` come last, where there are blocks and replicates.

    Examples
    --------
    >>> import pandas as pd, whatmatters as wm
    >>> runs = pd.DataFrame({"heat": [160, 180] * 4, "time": [20, 20, 40, 40] * 2})
    >>> runs["y"] = [60, 72, 54, 68, 58, 74, 52, 68]
    >>> wm.analyze(runs, "y").anova().to_frame().set_index("term")["effect"].round(1).to_dict()
    {'heat': 14.5, 'time': -5.5, 'heat × time': 0.5}
    """
    if source.sheet is not None:
        return _result(source.sheet.analysis, source, source.sheet.screening.scale)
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
        return _result(analyse(rows, rows.cluster, source.study, scale), source, scale)
    except Unestimable as error:
        raise Unavailable(f"{error} Leave out a column that the others determine.") from None


def is_planned(source: Source) -> bool:
    """Whether the rows are the runs of a designed experiment."""
    return source.origin.complete_design or bool(
        source.sheet and source.sheet.analysis.design.planned
    )


def _result(analysis: Analysis, source: Source, scale: TargetScale | None) -> Anova:
    table, error = _table(analysis)
    origin = (
        "by Lenth's method, from the smaller effects" if error.by_lenth else "from the residuals"
    )
    notes = [
        f"One run's error is {number(error.variance**0.5)}, {origin} ({number(error.df)} df). "
        "Intervals and p-values are for each term alone."
    ]
    for row in table[table["term"].eq(LACK_OF_FIT) & table["effect"].isna()].itertuples():
        said = "No lack of fit shows beside the replicates' scatter"
        if row.p_value < LEVEL:
            said = "Lack of fit: the runs follow a pattern that the usual terms do not capture"
        notes.append(f"{said} (p = {number(row.p_value, 2)}).")
    if aliased := table["term"][table["aliases"].map(bool)].tolist():
        notes.append(f"The effect of {listed(aliased)} includes that of any term aliased with it.")
    name = source.targets[0].name
    return Anova(
        table=table,
        fit=Fit(analysis.score, len(analysis.design), False, source.dropped),
        notes=tuple(notes),
        target=name if scale is None else scale.describe(name),
        sigma=float(error.variance**0.5),
        error_df=error.df,
        by_lenth=error.by_lenth,
    )


def _table(analysis: Analysis) -> tuple[pd.DataFrame, Error]:
    """A row for each term, the best established first, and the error that judged them."""
    model = as_planned(analysis.model)
    error = model.error
    # Lenth's method fails when most effects are real, and then a smaller model knows better.
    if error.by_lenth and analysis.strict.error.margin < error.margin / 2:
        error = analysis.strict.error
    rows = [_row(model, term, error) for term in model.chosen]
    rows.sort(key=lambda row: row["p_value"])
    if len(blocks := np.arange(1, analysis.design.baseline.shape[1])):
        rows.append({"term": BLOCKS, "df": len(blocks), "p_value": model.p_value(blocks, error)})
    rows += _lack_of_fit(model)
    table = pd.DataFrame([{"aliases": []} | row for row in rows], columns=COLUMNS)
    return table.astype({"from_level": object, "to_level": object}), error


def _row(model: Model, term: Term, error: Error) -> dict[str, Any]:
    terms, places = model.terms, model.places[term]
    others = [*terms.first_order, *terms.second_order, *(terms.beyond if order(term) > 2 else ())]
    row = {
        "term": terms.name(term),
        "df": len(places),
        "p_value": model.p_value(places, error),
        "aliases": [terms.name(alias) for alias in terms.aliases(term, others)],
    }
    if term == (Component(term[0].j),):
        weights, row["from_level"], row["to_level"] = _low_to_high(model, term[0].j)
    elif len(places) == 1:
        weights = np.eye(len(model.root))[places[0]] * (2 if term[0].form == "power" else 1)
    else:
        return row
    effect = weights @ model.coefficients
    variance = error.variance * np.square(weights @ model.root).sum()
    # Scheffé's interval, which allows for picking two levels, and for one df is Student's.
    margin = np.sqrt(variance * len(places) * fdtri(len(places), error.df, 1 - LEVEL))
    if len(places) == 1:
        row["p_value"] = fdtrc(1, error.df, effect**2 / variance)
    return row | {"effect": effect, "low": effect - margin, "high": effect + margin}


def _low_to_high(model: Model, j: int) -> tuple[Floats, Any, Any]:
    """The weights that give a factor's effect with the others at their centres, and its two levels.

    Categories without an order go from the one with the lowest mean to that with the highest.
    """
    factor = model.terms.design.factors[j]
    numbers = np.tile(factor.values, (j + 1, 1))
    levels = np.zeros((len(factor.values), len(model.root)))
    for term in model.chosen:
        if factors_in([term]) == {j}:
            levels[:, model.places[term]] = model.terms.columns_at(term, numbers)
    low, high = factor.low, factor.high
    if factor.nominal and not factor.ordered:
        low, high = np.argsort(levels @ model.coefficients, kind="stable")[[0, -1]]
    return levels[high] - levels[low], factor.labels[low], factor.labels[high]


def _lack_of_fit(model: Model) -> list[dict[str, Any]]:
    """Of the terms up to the second order, against the scatter between replicates.

    Centre points show that something bends, but not what, so that counts as lack of fit too.
    """
    squares: list[Term] = [term for term in model.terms.second_order if len(term) == 1]
    shared = [term for term in squares if model.terms.aliases(term, squares)]
    model = model.without(term for term in model.chosen if order(term) > 2 or term in shared)
    pure, pure_df = model.terms.design.pure_error
    if not pure_df or not (df := model.df - pure_df):
        return []
    ratio = max(model.unexplained - pure, 0) / df / max(pure / pure_df, model.floor)
    return [{"term": LACK_OF_FIT, "df": df, "p_value": fdtrc(df, pure_df, ratio)}]
