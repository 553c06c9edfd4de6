"""The model that a design was built to estimate, whatever its runs then showed."""

from __future__ import annotations

import numpy as np

from whatmatters.surrogate.classical.model import Model
from whatmatters.surrogate.classical.terms import Term, factors_in, inside, order

_INFLATION = 2.5  # of a main effect's variance, that terms may cause which nothing calls for


def as_planned(model: Model) -> Model:
    """The model with every second-order term, or else every square, if the plan has room."""
    factors = factors_in(model.chosen).intersection(model.terms.design.was_set)
    second = [term for term in model.terms.second_order if factors_in([term]) <= factors]
    squares: list[Term] = [term for term in second if len(term) == 1]
    for family in filter(None, (second, squares)):
        if (wider := _with_all(model, family)) and _inflation(model, wider) <= _INFLATION:
            return wider
    return model


def _with_all(model: Model, family: list[Term]) -> Model | None:
    """The model with one term for each set of aliases; None if some are only partly aliased."""
    terms, blocks = model.terms, Model(model.terms, []).basis
    for term in family:
        if term in model.places or inside(terms[term], blocks).all():
            continue
        if model.has_room_for(term):
            model = model.adding([term])
        elif not terms.aliases(term, model.chosen):
            return None
    return model


def _inflation(model: Model, wider: Model) -> float:
    places = model.at(term for term in model.chosen if order(term) == 1)
    before, after = (np.square(m.root[places]).sum(axis=1) for m in (model, wider))
    return float((after / before).max())
