"""The tables of an analysis of variance: terms, level means and residuals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import combinations, islice, product, repeat
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtri

from whatmatters.arguments import find
from whatmatters.arrays import Floats
from whatmatters.designs.analysis import Analysis
from whatmatters.designs.design import settings
from whatmatters.designs.model import Error, FTest, Model
from whatmatters.designs.terms import TINY, Component, DesignTerms, Term, factors_in, is_main, order
from whatmatters.results.effects import BLOCKS, COLUMNS, LACK_OF_FIT
from whatmatters.statistics.intervals import LEVEL

_TIMES = re.compile(r"\s*[×*:]\s*")
_POWERS = {"²": 2, "^2": 2, "³": 3, "^3": 3}


def named_model(analysis: Analysis, names: Iterable[str]) -> Model:
    """The blocks and the terms with these names, such as ``"A"``, ``"A × B"`` or ``"A²"``."""
    terms, model = analysis.terms, Model(analysis.terms, [])
    wanted = {_term(terms, str(name)): name for name in names}
    if not wanted:
        raise ValueError("terms is empty. Name at least one, or leave it out.")
    for term in sorted(wanted, key=order):
        if model.has_room_for(term):
            model = model.adding([term])
        elif not (is_main(term) and term[0].j in analysis.design.mixture):
            raise ValueError(
                f"In these runs, {wanted[term]!r} cannot be told from the terms before it. "
                "Leave one of them out of terms."
            )
    if not model.has_errors:
        raise ValueError("terms leaves no error to test the whole plots by. Name fewer.")
    return model


def _term(terms: DesignTerms, name: str) -> Term:
    names, powers = [factor.name for factor in terms.design.factors], Counter[int]()
    for piece in [name] if name in names else _TIMES.split(name.strip().replace("**", "^")):
        end = next((end for end in _POWERS if piece.endswith(end) and piece not in names), "")
        powers[find(piece.removesuffix(end), names, "factor")] += _POWERS.get(end, 1)
    if any(power > (1 if terms.design.factors[j].nominal else 3) for j, power in powers.items()):
        raise ValueError(
            f"{name!r} is no term: a number goes up to its cube, and levels have no powers."
        )
    return tuple(Component(j, "power", powers[j]) for j in sorted(powers))


def term_table(model: Model, error: Error) -> pd.DataFrame:
    """A row for each term, the best established first."""
    design = model.terms.design
    is_blend = sum(is_main(t) and t[0].j in design.mixture for t in model.chosen)
    parts = model.terms.mains(design.mixture) if is_blend else []
    rows = [_row(model, term, error) for term in dict.fromkeys([*model.chosen, *parts])]
    rows.sort(key=lambda row: row["p_value"])
    if len(blocks := np.eye(len(model.root))[1 : design.baseline.shape[1]]):
        rows.append(_tested(BLOCKS, model.test(blocks, error)))
    rows += _lack_of_fit(model)
    table = pd.DataFrame([{"aliases": []} | row for row in rows], columns=COLUMNS)
    return table.astype({"from_level": object, "to_level": object})


def _tested(name: str, test: FTest) -> dict[str, Any]:
    sums = {"sum_sq": test.mean_square * test.df, "f_value": test.ratio}
    return {"term": name, "df": test.df, "p_value": test.p_value, **sums}


def _row(model: Model, term: Term, error: Error) -> dict[str, Any]:
    terms, contrasts, row = model.terms, model.contrasts([term]), dict[str, Any]()
    others = [*terms.first_order, *terms.second_order, *(terms.beyond if order(term) > 2 else ())]
    row["aliases"] = [terms.name(alias) for alias in terms.aliases(term, others)]
    if is_main(term):
        weights, row["from_level"], row["to_level"] = _low_to_high(model, term[0].j)
    elif len(contrasts) == 1:
        weights = contrasts[0] * (2 if term[0].form == "power" else 1)
    else:
        return row | _tested(terms.name(term), model.test(contrasts, error))
    test = model.test(weights[None] if len(contrasts) == 1 else contrasts, error)
    effect, variance = weights @ model.coefficients, np.square(weights @ model.root).sum()
    # Scheffé's interval, which allows for picking two levels, and for one df is Student's.
    reach = test.df * fdtri(test.df, test.error.df, 1 - LEVEL)
    margin = np.sqrt(variance * test.error.variance * reach)
    ends = {"effect": effect, "low": effect - margin, "high": effect + margin}
    return row | _tested(terms.name(term), test) | ends


def _low_to_high(model: Model, j: int) -> tuple[Floats, Any, Any]:
    """The weights that give a factor's effect with the others at their centres, and its two levels.

    Categories without an order go from the one with the lowest mean to that with the highest.
    """
    factor = model.terms.design.factors[j]
    if j in model.terms.design.mixture:
        return model.main_effect(j)[0], factor.labels[0], factor.labels[-1]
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
    if model.terms.design.plots is not None or not pure_df or not (df := model.df - pure_df):
        return []
    error = Error(max(pure / pure_df, model.floor), pure_df)
    return [_tested(LACK_OF_FIT, FTest(max(model.unexplained - pure, 0) / df, df, error))]


def level_means(model: Model, error: Error) -> pd.DataFrame:
    """Least-squares means, in which each setting of the other factors counts once."""
    design, rows = model.terms.design, list[tuple[Any, ...]]()
    for j, factor in enumerate(design.factors):
        has_levels = j in design.was_set or j in design.coding.levels
        if not has_levels or j in design.mixture or j not in factors_in(model.chosen):
            continue
        others = np.delete(design.numbers, j, axis=0)
        others = (
            others[:, np.unique(settings(others), return_index=True)[1]]
            if len(others)
            else others[:, :1]
        )
        weights = np.array(
            [model.rows(np.insert(others, j, x, axis=0)).mean(axis=0) for x in factor.values]
        )
        means, spreads = weights @ model.coefficients, weights @ model.root
        margins = [np.linalg.norm(s) * model.error_along(s[:, None], error).margin for s in spreads]
        groups = _letters(means, _differ(model, error, means, spreads))
        rows += zip(
            repeat(factor.name), factor.labels, means, means - margins, means + margins, groups
        )
    table = pd.DataFrame(rows, columns=["factor", "level", "mean", "low", "high", "group"])
    return table.assign(level=pd.Series([row[1] for row in rows], dtype=object))


def _differ(model: Model, error: Error, means: Floats, spreads: Floats) -> list[tuple[int, int]]:
    """The pairs of levels that Tukey and Kramer's test tells apart."""
    from scipy.stats import studentized_range

    limit = cache(lambda df: studentized_range.ppf(1 - LEVEL, len(means), df) / np.sqrt(2))
    found = []
    for a, b in combinations(range(len(means)), 2):
        own = model.error_along((spread := spreads[a] - spreads[b])[:, None], error)
        if abs(means[a] - means[b]) > limit(round(own.df, 1)) * np.sqrt(
            own.variance * spread @ spread
        ):
            found.append((a, b))
    return found


def _letters(means: Floats, differ: list[tuple[int, int]]) -> list[str]:
    """Levels share a letter unless they differ (Piepho 2004). The highest mean has the first."""
    groups = {frozenset(range(len(means)))}
    for a, b in differ:
        split = {g - {one} if {a, b} <= g else g for g in groups for one in (a, b)}
        groups = {group for group in split if not any(group < other for other in split)}
    ordered = sorted(groups, key=lambda group: sorted(-means[[*group]]))
    letters = [
        "".join(own)
        for own in islice(product(["", *ascii_uppercase], ascii_lowercase), len(ordered))
    ]
    return [
        "".join(letter for letter, group in zip(letters, ordered, strict=True) if k in group)
        for k in range(len(means))
    ]


def residual_table(model: Model, error: Error) -> pd.DataFrame:
    """For each of the table's rows, those of its run."""
    design, room = model.terms.design, 1 - np.square(model.basis).sum(axis=1)
    spread = np.sqrt(
        (model.run_error if design.plots is not None else error).variance
        * np.where(room > TINY, room, np.nan)
    )
    columns = {
        "actual": design.y,
        "fitted": design.y - model.residuals,
        "residual": model.residuals,
    }
    return pd.DataFrame(columns).assign(standardized=model.residuals / spread).iloc[design.runs]
