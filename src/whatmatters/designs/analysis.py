"""The whole classical analysis of a design: its models, its verdicts and its fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.data.study import Study
from whatmatters.designs import evidence
from whatmatters.designs.design import Design
from whatmatters.designs.evidence import FactorTests
from whatmatters.designs.model import Model
from whatmatters.designs.search import as_planned, extend, weigh, with_sparse_terms
from whatmatters.designs.terms import ROUNDED, DesignTerms, factors_in, order
from whatmatters.screening.columns import logged_columns
from whatmatters.statistics.scales import TargetScale

# A term that is left out wrongly bends a curve, while one that is let in wrongly only adds noise.
_FOR_CURVES = 0.1
_SPARE_DF, _SPARSE_LEVEL = 12, 0.002  # with more runs to spare, inert factors cost little


class Unestimable(ValueError):
    """The runs do not determine every main effect."""


class Analysis:
    """Three nested models of one design.

    `mains` has every main effect. `strict` adds the terms that are all but certain, and is the one
    that tests are made in. `model` adds the likely ones of second order, and predicts.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.terms = design, DesignTerms(design)
        self.mains, self.twins = _main_effects(self.terms)
        apart = factors_in(self.mains.chosen)
        candidates = [*self.terms.second_order, *self.terms.beyond]
        self.weights = weigh(self.mains, (t for t in candidates if factors_in([t]) <= apart))
        start = self.mains
        if start.df < min(len(design) / 2, _SPARE_DF):
            start = with_sparse_terms(start, self.weights, _SPARSE_LEVEL)
        self.strict = extend(start, self.weights, evidence.entry_level(start.df))
        quadratic = {term: weight for term, weight in self.weights.items() if order(term) == 2}
        self.model = extend(self.strict, quadratic, _FOR_CURVES)

    def test(self, groups: Sequence[list[int]]) -> FactorTests:
        """Whether each group of factors has any effect."""
        found = evidence.of_main_effects(self.strict, self.mains.chosen, groups)
        if self.design.planned and not found.matters.all():
            planned = as_planned(self.mains)
            for g in np.flatnonzero(~found.matters & (planned is not self.mains)).tolist():
                found.add(g, evidence.as_tabled(planned, groups[g], len(groups)))
        settled = {j for g in np.flatnonzero(found.matters).tolist() for j in groups[g]}
        unsettled = set(range(len(self.design.factors))) - settled
        bent = factors_in(term for term in self.model.chosen if order(term) > 1)
        for g, group in enumerate(groups):
            if bent.intersection(group):
                risky = unsettled.union(group)
                found.add(g, evidence.of_other_terms(self.strict, self.weights, group, risky))
        return found

    @cached_property
    def evidence(self) -> FactorTests:
        """For each factor alone."""
        return self.test([[j] for j in range(len(self.design.factors))])

    @cached_property
    def judged(self) -> Model:
        """The model, or its part in the factors that matter if that predicts better."""
        real = set(np.flatnonzero(self.evidence.matters))
        lean = self.model.without(t for t in self.model.chosen if not factors_in([t]) <= real)
        return min(self.model, lean, key=lambda model: model.held_out_error)

    @property
    def held_out_error(self) -> float:
        return self.judged.held_out_error

    @cached_property
    def variance(self) -> float:
        """Of the target, within blocks."""
        return Model(self.terms, []).unexplained / len(self.design)

    @property
    def score(self) -> float:
        """R² of each run's prediction from the others."""
        return 1 - self.held_out_error / self.variance

    def twins_of(self, group: list[int]) -> list[int]:
        """The factors outside a group that are the same column as one in it."""
        first = [self.twins.get(j, j) for j in range(len(self.design.factors))]
        own = {first[j] for j in group}
        return [j for j, one in enumerate(first) if one in own and j not in group]


def _main_effects(terms: DesignTerms) -> tuple[Model, dict[int, int]]:
    """Every first-order term, and for a factor that only repeats an earlier one, which that is."""
    columns = np.hstack([terms.design.baseline, *(terms[term] for term in terms.first_order)])
    sizes = np.linalg.svdvals(columns / np.linalg.norm(columns, axis=0).clip(1e-300))
    if len(columns) >= columns.shape[1] and sizes[-1] ** 2 > ROUNDED:  # none repeats the others
        return Model(terms, terms.first_order), {}
    model, twins = Model(terms, []), {}
    for term in terms.first_order:
        width = terms[term].shape[1]
        same = [t for t in terms.aliases(term, model.chosen) if len(model.places[t]) == width]
        if not same and model.has_room_for(term):
            model = model.adding([term])
        elif term[0].form != "missing":
            if not same:
                raise Unestimable(
                    f"The effect of {terms.name(term)!r} cannot be told from those of the other "
                    f"columns in these {len(terms.design)} runs."
                )
            twins[term[0].j] = same[0][0].j
    return model, twins


def analyse(
    rows: Sample, blocks: Ints | None, study: Study | None, scale: TargetScale | None
) -> Analysis:
    y = rows.target if scale is None else scale(rows.target)
    return Analysis(design_of(rows.table.native, y, blocks, study))


def design_of(
    frame: pd.DataFrame, y: object = None, blocks: Ints | None = None, study: Study | None = None
) -> Design:
    y = np.arange(len(frame)) if y is None else y
    return Design.of(frame, np.asarray(y, float), blocks, logged_columns(frame, study))
