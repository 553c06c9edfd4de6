"""Choosing terms beyond the main effects: by a search whose p-values allow for it, or by plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from math import lgamma, log

import numpy as np
from scipy.special import fdtrc

from whatmatters.arrays import Floats
from whatmatters.designs.model import Model
from whatmatters.designs.terms import TINY, Term, factors_in, inside, order

Weights = Mapping[Term, float]  # each candidate's part of the chance of a false entry

_BEYOND = 0.2  # the part that goes to terms beyond the quadratic model
_TO_STAY = 2.0  # times the level that a term's whole set has passed
_RUNS_AN_OUTLIER, _OUTLIERS = 15, 4
_NEAR = 10.0  # how many times larger a true term's p-value may get for each run taken out
_LONGEST = 20  # terms tried together
_INFLATION = 2.5  # of a main effect's variance, that terms may cause which nothing calls for


def weigh(mains: Model, candidates: Iterable[Term]) -> dict[Term, float]:
    """Weights that sum to 1 over the candidates that the design can tell apart.

    Among aliases, those whose factors have the larger main effects come first, and so win ties.
    """
    terms, strength = mains.terms, np.zeros(len(mains.terms.design.factors))
    for term in mains.chosen:
        strength[term[0].j] += mains.of_term(term) / terms.design.y.var()
    listed = sorted(candidates, key=lambda t: (order(t), -np.prod([strength[p.j] for p in t])))
    probe = np.cos(np.arange(len(terms.design)) ** 2.0)
    probe -= mains.basis @ (mains.basis.T @ probe)
    # Terms that add the same columns explain the same share of any vector.
    marks = _Candidates(mains, listed).gains(probe).round(9)
    simplest: dict[float, int] = {}
    families = {}
    for term, mark in zip(listed, marks, strict=True):
        if mark >= 0 and simplest.setdefault(mark, order(term)) == order(term):
            families[term] = (order(term) > 2, term[0].form), mark
    sizes = Counter(family for family, _ in set(families.values()))
    beyond = max(1, sum(is_beyond for is_beyond, _ in sizes))
    shares = {family: _BEYOND / beyond if family[0] else 1 - _BEYOND for family in sizes}
    total = sum(shares.values())
    return {t: shares[family] / total / sizes[family] for t, (family, _) in families.items()}


def best_addition(model: Model, weights: Weights) -> tuple[list[Term], float]:
    """The terms that would add the most, and their p-value after allowing for the search.

    One large term left in the error can hide another, so terms are added one by one and every
    such run of them is tested together against `model`.
    """
    pool = _Candidates(model, [term for term in weights if term not in model.places])
    log_weights = np.log([weights[term] for term in pool.listed])
    path: list[Term] = []
    best, least, log_share, unspent = 0, 0.0, 0.0, 1.0
    residuals, df, unexplained = model.residuals, model.df, model.unexplained
    while len(path) < _LONGEST and df > 1 and unexplained > model.floor * df:
        gains = pool.gains(residuals)
        if not len(usable := np.flatnonzero((gains >= 0) & (pool.widths < df))):
            break
        left = df - pool.widths[usable]
        after = np.maximum(unexplained - gains[usable], model.floor * left)
        costs = _log_p(unexplained, df, after, left) - log_weights[usable]
        k = int(np.argmin(costs.round(6)))
        term, df, unexplained = pool.listed[usable[k]], left[k], after[k]
        added = pool.take(usable[k])
        residuals = residuals - added @ (added.T @ residuals)
        path.append(term)
        log_share += log(weights[term] / max(unspent, weights[term]))
        unspent -= weights[term]
        # A set of s terms can be drawn in s! orders, and all sets of that size share 1 / s².
        allowance = min(log_share + lgamma(len(path) + 1), 0) - 2 * log(len(path))
        if (cost := _log_p(model.unexplained, model.df, unexplained, df) - allowance) < least:
            best, least = len(path), float(cost)
    return path[:best], float(np.exp(least))


def extend(model: Model, weights: Weights, level: float) -> Model:
    """The model with the terms that pass at `level`, together and each beside the others."""
    more, p_value = best_addition(model, weights)
    if p_value > level:
        return model
    wider = model.adding(more)
    while more:
        # As in Holm's method, each is weighed against the candidates that are still out.
        out = max(1 - sum(weights[term] for term in more), 0)
        doubts = [wary_p_value(wider, [term]) * (1 + out / weights[term]) for term in more]
        if max(doubts) <= _TO_STAY * level:
            break
        wider = wider.without([more.pop(int(np.argmax(doubts)))])
    return wider


def with_sparse_terms(mains: Model, weights: Weights, level: float) -> Model:
    """The main effects, and the terms that a search finds if it starts from none of them.

    A screening design spends most of its runs on factors that do nothing, and the few that are
    left cannot prove an interaction.
    """
    every = dict.fromkeys(mains.chosen, 0.5 / max(len(mains.chosen), 1))
    every |= {term: weight / 2 for term, weight in weights.items()}
    model = mains
    for term in extend(mains.without(mains.chosen), every, level).chosen:
        if term in weights and model.has_room_for(term) and model.adding([term]).df:
            model = model.adding([term])
    return model


def wary_p_value(model: Model, some: list[Term]) -> float:
    """The F test of these terms, marked down if it rests on a run or two.

    Among many candidates there is always one that happens to fit an outlier. So the runs that
    support the terms most are taken out, and the test must still come near its result.
    """
    design, places = model.terms.design, model.at(some)
    worst, df = model.test(model.contrasts(some), model.residual_error).p_value, model.df
    own = np.linalg.qr(model.root[places].T, "complete")[0]
    bases = [model.basis @ own[:, len(places) :], model.basis]  # without the terms, and with them
    y = design.y - design.y.mean()
    most = 1 if design.planned else min(1 + len(design) // _RUNS_AN_OUTLIER, _OUTLIERS)
    for count in range(1, min(most, df - 1) + 1):
        squares = np.square([y - basis @ (basis.T @ y) for basis in bases])
        room = 1 - np.array([np.square(basis).sum(axis=1) for basis in bases])
        room[room < TINY] = np.inf
        before, after = squares.sum(axis=1, keepdims=True) - squares / room
        df, after = df - 1, np.maximum(after, model.floor * df)
        ratios = np.maximum(before - after, 0) / len(places) / (after / df)
        i = int(np.argmin(ratios))
        worst = max(worst, fdtrc(len(places), df, ratios[i]) / _NEAR**count)
        # To take a run out is to give it a column of its own.
        alone = np.arange(len(y)) == i
        bases = [
            np.c_[b, (alone - b @ b[i]) / r] for b, r in zip(bases, room[:, i] ** 0.5, strict=True)
        ]
    return worst


def _log_p(before: float, df: int, after: Floats, left: Floats) -> Floats:
    """Of the F test between two nested models."""
    p = fdtrc(df - left, left, np.maximum(before - after, 0) / (df - left) / (after / left))
    return np.where(p > 0, np.log(np.maximum(p, 1e-320)), left / 2 * np.log(after / before))


class _Candidates:
    """Candidates' columns, less what a growing model already holds."""

    def __init__(self, model: Model, listed: list[Term]) -> None:
        blocks = [model.terms[term] for term in listed]
        self.listed, self.widths = listed, np.array([b.shape[1] for b in blocks], int)
        self.groups = {}  # terms of one width are handled as one array, (terms, runs, width)
        for width in np.unique(self.widths[self.widths <= model.df]):
            members = np.flatnonzero(self.widths == width)
            columns = np.stack([blocks[k] for k in members])
            sizes = np.sqrt(np.square(columns).sum(axis=(1, 2), keepdims=True))
            self.groups[width] = members, columns / np.where(sizes > 0, sizes, 1)
        self._remove(model.basis)

    def gains(self, residuals: Floats) -> Floats:
        """The sum of squares that each would explain; -1 if the model has any of its columns."""
        gains = np.full(len(self.listed), -1.0)
        for width, (members, columns) in self.groups.items():
            products, gram = residuals @ columns, columns.mT @ columns
            sizes = gram[:, 0]
            if width > 1:
                sizes, axes = np.linalg.eigh(gram)
                products = (products[:, None] @ axes)[:, 0]
            new = sizes[:, 0] > TINY
            gains[members[new]] = (products[new] ** 2 / sizes[new]).sum(axis=1)
        return gains

    def take(self, k: int) -> Floats:
        """Move a candidate into the model, and give an orthonormal basis of what it adds."""
        members, columns = self.groups[self.widths[k]]
        added = np.linalg.qr(columns[np.searchsorted(members, k)])[0]
        self._remove(added)
        return added

    def _remove(self, basis: Floats) -> None:
        for _, columns in self.groups.values():
            columns -= basis @ (basis.T @ columns)


def as_planned(model: Model) -> Model:
    """The model with every second-order term, or else every square, if the plan has room.

    Without replicates, an interaction of many levels is all the error there is, and stays that.
    """
    design = model.terms.design
    factors = factors_in(model.chosen).union(design.mixture).intersection(design.was_set)
    second = [term for term in model.terms.second_order if factors_in([term]) <= factors]
    squares: list[Term] = [term for term in second if len(term) == 1]
    for family in filter(None, (second, squares)):
        if (wider := _with_all(model, family)) is None or not wider.has_errors:
            continue
        has_error = wider.df or all(len(places) == 1 for places in wider.places.values())
        if has_error and (design.mixture or _inflation(model, wider) <= _INFLATION):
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
