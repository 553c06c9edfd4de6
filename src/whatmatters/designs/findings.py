"""What a reader should know of a design: its aliases, and its whole plots."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from whatmatters.designs.analysis import Analysis
from whatmatters.designs.design import settings
from whatmatters.designs.model import Error
from whatmatters.designs.terms import Term, factors_in, order
from whatmatters.results.findings import Finding
from whatmatters.statistics.intervals import LEVEL
from whatmatters.text import by_option, listed, number, option, quoted

_MOST = 3  # findings about single terms
_FOLD_OVER = "Add the same runs with every low and high level exchanged, which tells them apart."


def aliased(analysis: Analysis) -> Iterator[Finding]:
    """Effects that may belong to another term, and then a design's other aliases in brief."""
    terms, model = analysis.terms, analysis.model
    names = [factor.name for factor in analysis.design.factors]
    real = set(np.flatnonzero(analysis.evidence.matters))
    told: set[int] = set()
    for j, first in analysis.twins.items():
        yield Finding(
            "aliased",
            [names[first], names[j]],
            "high" if first in real else "low",
            f"{quoted(names[j])} is the same column as {quoted(names[first])}, on another scale or "
            "under other labels, so the effect that the first of them is given may be either's.",
            f"If they are one factor, leave one out{by_option('--drop', names[j])}. "
            "If not, add runs in which they differ.",
        )
    others = [t for t in terms.second_order if not factors_in([t]) & analysis.twins.keys()]
    # The weakest factor is the likeliest to be the others' interaction.
    weakest_first = sorted(model.chosen, key=model.of_term)
    mains = {term: terms.aliases(term, others) for term in weakest_first if order(term) == 1}
    for term, aliases in mains.items():
        likely = [alias for alias in aliases if factors_in([term, alias]) <= real]
        if likely and not factors_in([term, *likely]) <= told:
            told |= factors_in([term, *likely])
            yield _finding(analysis, term, likely, _FOLD_OVER)
    bent = [t for t in weakest_first[::-1] if order(t) == 2]
    for term in [term for term in bent if terms.aliases(term, others)][:_MOST]:
        advice = "Add runs in which the terms differ, before acting on either."
        if len(term) == 1:
            advice = "Add runs that move one factor at a time from the centre, to see which bends."
        yield _finding(analysis, term, terms.aliases(term, others), advice)
    if rest := sorted(factors_in(term for term, found in mains.items() if found) - told):
        yield Finding(
            "aliased",
            [names[j] for j in rest],
            "low",
            f"In this design {listed([names[j] for j in rest])} {'are each' if rest[1:] else 'is'} "
            "aliased with an interaction of other factors, whose effect would pass for its own.",
            "The analysis of variance lists the aliases.",
        )


def _finding(analysis: Analysis, term: Term, aliases: list[Term], advice: str) -> Finding:
    terms, factors = analysis.terms, analysis.design.factors
    involved = dict.fromkeys(part.j for one in (term, *aliases) for part in one)
    return Finding(
        "aliased",
        [factors[j].name for j in involved],
        "high" if order(term) == 1 else "medium",
        f"In these runs {quoted(terms.name(term))} is aliased with "
        f"{listed([terms.name(alias) for alias in aliases], 3)}: they change together, so the "
        "effect may belong to either.",
        advice,
    )


def about_plots(analysis: Analysis, are_named: bool) -> Iterator[Finding]:
    """Whole plots that the runs showed, or a test that rests on there being none."""
    design, tabled = analysis.design, analysis.tabled
    names = [factor.name for factor in design.factors]
    if design.plots is not None and not are_named:
        fixed = [
            name
            for name, x in zip(names, design.numbers, strict=True)
            if settings(np.array([x, design.plots])).max() == design.plots.max()
        ]
        yield Finding(
            "dependent_rows",
            fixed,
            "medium",
            f"Runs with the same block and the same {listed(fixed)} err together, as in a split "
            "plot. So that is tested against the differences between such sets of runs.",
            "To test it more sharply, add blocks, and not runs within them.",
        )
    pairs = [term for term in tabled.chosen if len(term) == order(term) == 2]
    for term in pairs if design.plots is None else ():
        both = tabled.test(tabled.contrasts([term]))
        for one, other in (term, term[::-1]) if both.p_value < LEVEL else ():
            own = tabled.test(tabled.main_effect(one.j))
            p_value = own._replace(error=Error(both.mean_square, both.df)).p_value
            if design.factors[other.j].nominal and own.p_value < LEVEL <= p_value:
                first, second = names[one.j], names[other.j]
                yield Finding(
                    "dependent_rows",
                    [first, second],
                    "medium",
                    f"The mean effect of {quoted(first)} holds for these levels of {quoted(second)}"
                    f", but differs between them. If they are only blocks, or a sample of many, it "
                    f"is not established (p = {number(p_value, 2)}).",
                    f"In that case pass {option('cluster', second)}.",
                )
