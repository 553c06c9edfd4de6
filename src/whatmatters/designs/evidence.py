"""Which factors matter, with a chance of at most 5% that any inert one is among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtr, chdtri, expit, fdtri

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.designs.model import Error, Model, pseudo_standard_error
from whatmatters.designs.search import Weights, best_addition, extend, wary_p_value
from whatmatters.designs.terms import Term, factors_in, order
from whatmatters.statistics.intervals import LEVEL

# The 5% is split between the main effects and all else, so that looking for curvature and
# interactions costs a linear truth next to no power.
MAIN_LEVEL, OTHER_LEVEL = 0.0425, 0.003
# Lenth's part of the main effects' level, by the degrees of freedom of the residuals.
_LENTH_PART = (1.0, 0.5, 0.25)
_LENTH_CONTRASTS, _DRAWS = 4, 10_000
_MISSING_RUNS = 3  # with fewer missing values, a test of them is a test for an outlier


@dataclass(frozen=True, eq=False)
class FactorTests:
    """For each group of factors, the p-value of its own test and whether it is called real."""

    p_values: Floats
    matters: Bools

    def add(self, g: int, p_value: float) -> None:
        """Take in a further test of one group, which already allows for all the others."""
        self.p_values[g] = min(self.p_values[g], p_value)
        self.matters[g] |= p_value <= MAIN_LEVEL


def entry_level(df: int) -> float:
    """For a term to leave the error. One that does so by chance shrinks a small error most."""
    return float(np.clip(0.0005 * df, 0.003, 0.02))


def of_main_effects(
    model: Model, mains: Sequence[Term], groups: Sequence[list[int]]
) -> FactorTests:
    """Test each group's main effects, from the strongest down, until one fails."""
    tested = [term for term in mains if _testable(model, term)]
    owned = [[term for term in tested if term[0].j in group] for group in groups]
    present = [g for g, terms in enumerate(owned) if terms]
    p_values, matters = np.ones(len(groups)), np.zeros(len(groups), bool)
    if present:
        found = _step_down(model, [model.contrasts(owned[g]) for g in present])
        p_values[present], matters[present] = found.p_values, found.matters
    return FactorTests(p_values, matters)


def as_tabled(tabled: Model, group: list[int], n_open: int) -> float:
    """The p-value of a group's main effects in the plan's whole model, on the main effects' scale.

    Several interactions, none of them certain, can swell the error of the smaller model. The two
    tests seldom differ otherwise, so half the level for this one adds few false calls.
    """
    contrasts = np.vstack([tabled.main_effect(j) for j in group])
    p_value = tabled.test(contrasts).p_value if len(contrasts) else 1
    return min(1, p_value * n_open * MAIN_LEVEL / (LEVEL / 2))


def in_split_plot(model: Model, group: list[int]) -> float:
    """The p-value of a group's interactions and squares, on the main effects' scale."""
    others = [term for term in model.chosen if order(term) > 1]
    own = [term for term in others if factors_in([term]).intersection(group)]
    least = min((model.test(model.contrasts([term])).p_value for term in own), default=1)
    return min(1, least * max(1, len(others)) * MAIN_LEVEL / (LEVEL - MAIN_LEVEL))


def of_other_terms(model: Model, weights: Weights, group: list[int], unsettled: set[int]) -> float:
    """The p-value of a group's curvature and interactions, on the main effects' scale.

    The other factors get the first chance to explain the runs, so a term that has an alias or a
    near twin among theirs proves nothing. `unsettled` are the factors that could still be called
    falsely, among whose terms the level is shared.
    """
    own = {term for term in weights if factors_in([term]).intersection(group)}
    rivals = {term: weight for term, weight in weights.items() if term not in own}
    without = model.without(own)
    without = extend(without, rivals, entry_level(without.df))
    risky = min(1, sum(weight for t, weight in weights.items() if factors_in([t]) & unsettled))
    more, p_value = best_addition(without, {t: w / risky for t, w in weights.items() if t in own})
    if more:
        wider = without.adding(more)
        plain = wider.test(wider.contrasts(more), wider.residual_error).p_value
        p_value *= wary_p_value(wider, more) / plain if plain else 1
    return min(1, p_value * MAIN_LEVEL / OTHER_LEVEL)


def _testable(model: Model, term: Term) -> bool:
    if term[0].form != "missing":
        return True
    missing = np.isnan(model.terms.design.numbers[term[0].j]).sum()
    return min(missing, len(model.residuals) - missing) >= _MISSING_RUNS


def _error(model: Model, contrasts: Floats) -> Error:
    """The residuals' variance, or more where the runs that bear on these effects fit worse.

    A curved model of unplanned rows tends to miss at the edges, where the rows have most leverage.
    The larger variance is that of the jackknife (HC3).
    """
    error = model.residual_error
    if model.terms.design.planned or all(order(term) == 1 for term in model.chosen):
        return error
    leverage = np.square(model.basis @ model.directions(contrasts)).mean(axis=1)
    return Error(
        max(error.variance, leverage @ np.nan_to_num(model.held_out_residuals) ** 2), error.df
    )


def _step_down(model: Model, effects: list[Floats]) -> FactorTests:
    tests = [model.test(own, _error(model, own) if model.df else None) for own in effects]
    sizes, squares = np.array([t.df for t in tests]), np.array([t.mean_square for t in tests])
    p_values = np.array([test.p_value for test in tests])
    ranked = np.argsort(p_values if model.df else -squares, kind="stable")
    part = _LENTH_PART[model.df] if model.df < len(_LENTH_PART) else 0
    if model.df and len(effects) + model.df < _LENTH_CONTRASTS:
        part = 0
    if part:
        reference = _LenthReference(
            [*map(model.directions, effects)],
            np.append(squares, model.unexplained / max(model.df, 1)),
            model.df,
            model.floor,
        )
    matters = np.zeros(len(effects), bool)
    for step, k in enumerate(ranked):
        rest, adjusted = ranked[step:], np.inf
        if part < 1:
            adjusted = _smallest(p_values[k], sizes[rest], model.df) / (1 - part)
        if not part:  # what this gains over Holm's threshold is kept as a margin
            adjusted = max(adjusted, p_values[k] * len(rest) * MAIN_LEVEL / LEVEL)
        if part and adjusted > MAIN_LEVEL:
            adjusted = reference.p_value(k, rest.tolist()) / part
        if adjusted > MAIN_LEVEL:
            break
        matters[k], p_values[k] = True, min(p_values[k], adjusted)
    return FactorTests(p_values, matters)


def _smallest(p_value: float, sizes: Ints, df: int) -> float:
    """The chance that any of some F tests with one denominator gives so small a p-value.

    This is exact for orthogonal effects and an upper bound for others. It is always under
    Bonferroni's, and far under it when the error has few degrees of freedom.
    """
    if p_value < 1e-6:
        return p_value * len(sizes)
    logits, width = np.linspace(-22, 14, 145, retstep=True)
    below, above = expit(logits), expit(-logits)
    variances = chdtri(df, above)[:, None] / df
    passes = chdtr(sizes, sizes * fdtri(sizes, df, 1 - p_value) * variances).prod(axis=1)
    return float((1 - passes) @ (below * above) * width)


class _LenthReference:
    """Lenth's statistic among effects that are all noise, simulated for the design at hand.

    An effect of several degrees of freedom counts as so many contrasts of their root mean square,
    and so do the residuals, which come last. The draws are always the same.
    """

    def __init__(self, directions: list[Floats], squares: Floats, df: int, floor: float) -> None:
        self.floor = np.sqrt(floor)
        self.sizes = np.sqrt(squares)
        self.counts = np.array([*(d.shape[1] for d in directions), df])
        rng, joined = np.random.default_rng(0), np.hstack(directions)
        mixing = np.linalg.cholesky(joined.T @ joined + 1e-9 * np.eye(joined.shape[1]))
        noise = np.square(rng.standard_normal((_DRAWS, len(mixing))) @ mixing.T)
        sums = np.add.reduceat(noise, np.cumsum(self.counts[:-1]) - self.counts[:-1], axis=1)
        residual = rng.gamma(df / 2, 2, _DRAWS)
        self.draws = np.sqrt(np.column_stack([sums, residual]) / np.maximum(self.counts, 1))

    def p_value(self, effect: int, among: list[int]) -> float:
        """The chance that any of `among` would stand out from the rest as far as `effect` does."""
        contrasts = np.repeat([*among, -1], self.counts[[*among, -1]])
        seen = self.sizes[effect] / max(pseudo_standard_error(self.sizes[contrasts]), self.floor)
        drawn = self.draws[:, among].max(axis=1) / pseudo_standard_error(self.draws[:, contrasts])
        return (1 + np.count_nonzero(drawn >= seen)) / (1 + _DRAWS)
