"""The whole classical analysis of a design: its models, its verdicts and its fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.data.study import Study
from whatmatters.designs import evidence
from whatmatters.designs.design import Design, settings
from whatmatters.designs.evidence import FactorTests
from whatmatters.designs.model import Error, FTest, Model
from whatmatters.designs.search import as_planned, extend, weigh, with_sparse_terms
from whatmatters.designs.terms import ROUNDED, DesignTerms, factors_in, order
from whatmatters.screening.columns import logged_columns
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.scales import TargetScale

# A term that is left out wrongly bends a curve, while one that is let in wrongly only adds noise.
_FOR_CURVES = 0.1
_SPARE_DF, _SPARSE_LEVEL = 12, 0.002  # with more runs to spare, inert factors cost little


class Unestimable(ValueError):
    """The runs do not determine every main effect."""


class Analysis:
    """Nested models of one design.

    `mains` has every main effect. `strict` adds the terms that are all but certain, and is the one
    that tests are made in. `model` adds the likely ones of second order, and predicts. `tabled` has
    all that the plan was built to show. A response surface is predicted by that one, as usual.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.terms = design, DesignTerms(design)
        self.mains, self.twins = _main_effects(self.terms)
        if design.plots is not None:  # the search knows only one error
            self.strict = self.model = self.tabled = as_planned(self.mains)
            return
        apart = factors_in(self.mains.chosen).union(design.mixture)
        candidates = [*self.terms.second_order, *self.terms.beyond]
        self.weights = weigh(self.mains, (t for t in candidates if factors_in([t]) <= apart))
        start = self.mains
        if start.df < min(len(design) / 2, _SPARE_DF):
            start = with_sparse_terms(start, self.weights, _SPARSE_LEVEL)
        self.strict = extend(start, self.weights, evidence.entry_level(start.df))
        quadratic = {term: weight for term, weight in self.weights.items() if order(term) == 2}
        self.model = extend(self.strict, quadratic, _FOR_CURVES)
        self.tabled = as_planned(self.model)
        squares = {term for term in self.terms.second_order if len(term) == 1}
        surface = as_planned(self.model.without(t for t in self.model.chosen if order(t) > 2))
        is_surface = design.mixture or (squares and squares <= set(surface.chosen))
        if is_surface and design.planned and not surface.error.by_lenth:
            # A step may have stood in for a square, so higher terms must earn their place again.
            higher = {term: self.weights[term] for term in self.model.chosen if order(term) > 2}
            self.model = self.tabled = extend(surface, higher, evidence.entry_level(surface.df))

    def test(self, groups: Sequence[list[int]]) -> FactorTests:
        """Whether each group of factors has any effect."""
        mains = [*self.mains.chosen, *self.terms.mains(self.design.mixture[-1:])]
        found = evidence.of_main_effects(self.strict, mains, groups)
        if self.design.plots is not None:
            for g, group in enumerate(groups):
                found.add(g, evidence.in_split_plot(self.model, group))
            return found
        is_open = ~found.matters & (len(self.tabled.chosen) > len(self.strict.chosen))
        for g in np.flatnonzero(is_open & self.design.planned).tolist():
            found.add(g, evidence.as_tabled(self.tabled, groups[g], int(is_open.sum())))
        settled = {j for g in np.flatnonzero(found.matters).tolist() for j in groups[g]}
        unsettled = set(range(len(self.design.factors))) - settled
        bent = factors_in(term for term in self.model.chosen if order(term) > 1)
        for g, group in enumerate(groups):
            if bent.intersection(group):
                risky = unsettled.union(group)
                found.add(g, evidence.of_other_terms(self.strict, self.weights, group, risky))
        return found

    @cached_property
    def error(self) -> Error:
        """The table's. Where a verdict rests on pooling the idle terms, so does the table."""
        real = self.mains.terms.mains(np.flatnonzero(self.evidence.matters).tolist())
        each = [self.tabled.contrasts([term]) for term in real if term in self.mains.places]
        pooled, tabled = self.strict, self.tabled
        is_lost = any(
            tabled.test(c).p_value >= LEVEL > tabled.test(c, pooled.error).p_value for c in each
        )
        return pooled.error if is_lost else tabled.error

    @cached_property
    def evidence(self) -> FactorTests:
        """For each factor alone."""
        return self.test([[j] for j in range(len(self.design.factors))])

    @cached_property
    def judged(self) -> Model:
        """The model, or its part that acts if that predicts better."""
        model, real = self.model, set(np.flatnonzero(self.evidence.matters))
        idle = [term for term in model.chosen if not factors_in([term]) <= real]
        options = [model, model.without(idle)]
        if self.design.planned:  # whose terms were not searched for, so that their own tests hold
            weak = [t for t in model.chosen if model.test(model.contrasts([t])).p_value >= LEVEL]
            options += [model.without(weak)] * bool(real)
        return min(options, key=lambda model: model.held_out_error)

    @property
    def held_out_error(self) -> float:
        return self.judged.held_out_error

    @cached_property
    def variance(self) -> float:
        """Of the target within blocks, whose means are fitted on the other runs like any term."""
        n_runs, blocks = len(self.design), Model(self.terms, [])
        return blocks.unexplained / n_runs * ((n_runs - 1) / max(blocks.df, 1)) ** 2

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


def analyse(design: Design) -> Analysis:
    """With the whole plots that the runs show, if they are in blocks and none were named."""
    analysis = Analysis(design)
    seeks = design.plots is None and design.planned and design.blocks.any()
    if seeks and (plots := _whole_plots(analysis.mains)) is not None:
        return Analysis(replace(design, plots=plots))
    if not analysis.model.has_errors:
        raise Unestimable(
            "The clusters are too few to test the factors that are fixed within them."
        )
    return analysis


def _whole_plots(mains: Model) -> Ints | None:
    """Runs that share a block and some factors' levels, and that err together beyond chance."""
    design, least, found = mains.terms.design, LEVEL, None
    sets = [[*own] for size in (1, 2) for own in combinations(design.was_set, size)]
    for own in sets:
        plots = settings(np.vstack([design.blocks, design.numbers[own]]))
        model = Model(DesignTerms(replace(design, plots=plots)), mains.chosen)
        if model.has_errors:
            between, within = (model := as_planned(model)).plot_error, model.error
            p_value = FTest(between.variance, int(between.df), within).p_value * len(sets)
            least, found = (p_value, plots) if p_value < least else (least, found)
    return found


def design_of(
    rows: Sample, blocks: Ints | None, study: Study | None, scale: TargetScale | None
) -> Design:
    frame, y = rows.table.native, rows.target if scale is None else scale(rows.target)
    return Design.of(frame, y, blocks, rows.cluster, logged_columns(frame, study))
