"""The analysis of variance: each term's signed effect, with its interval and its test."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc, fdtri

from whatmatters.arrays import Floats
from whatmatters.results.effects import BLOCKS, COLUMNS, LACK_OF_FIT
from whatmatters.statistics.verdicts import LEVEL
from whatmatters.surrogate.classical.analysis import Analysis
from whatmatters.surrogate.classical.model import Error, Model
from whatmatters.surrogate.classical.planned import as_planned
from whatmatters.surrogate.classical.terms import Part, Term, factors_in, order


def anova_table(analysis: Analysis) -> tuple[pd.DataFrame, Error]:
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
    if term == (Part(term[0].j),):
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
