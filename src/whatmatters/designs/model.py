"""Some terms fitted by least squares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.designs.terms import TINY, DesignTerms, Term
from whatmatters.statistics.intervals import LEVEL

EXACT = 1e-12  # of the target's variance; an error under this is the arithmetic's own
_FEW_DF, _LENTH_EFFECTS = 2, 7


class Error(NamedTuple):
    """The variance of one run, and how well it is known."""

    variance: float
    df: float
    by_lenth: bool = False

    @property
    def margin(self) -> float:
        """Half the 95% interval of an estimate that varies as much as one run."""
        return float(stdtrit(self.df, 1 - LEVEL / 2) * np.sqrt(self.variance))


class Model:
    """The constant, the blocks and `chosen`, whose columns must be independent."""

    def __init__(self, terms: DesignTerms, chosen: Sequence[Term]) -> None:
        self.terms, self.chosen, design = terms, list(chosen), terms.design
        blocks = [design.baseline, *(terms[term] for term in chosen)]
        stops = np.cumsum([block.shape[1] for block in blocks])
        self.places = {term: np.arange(*stops[k : k + 2]) for k, term in enumerate(chosen)}
        self.basis, triangle = np.linalg.qr(np.hstack(blocks))
        self.root = np.linalg.inv(triangle)  # root @ root.T is the covariance, for a unit error
        y = design.y - design.y.mean()
        self.coefficients = self.root @ (self.basis.T @ y)
        self.coefficients[0] += design.y.mean()
        self.residuals = y - self.basis @ (self.basis.T @ y)
        self.df = len(y) - len(triangle)
        self.floor = EXACT * y.var()
        self.unexplained = max(self.residuals @ self.residuals, self.floor * self.df)

    def adding(self, more: Iterable[Term]) -> Model:
        return Model(self.terms, [*self.chosen, *more])

    def without(self, dropped: Iterable[Term]) -> Model:
        gone = set(dropped)
        return Model(self.terms, [term for term in self.chosen if term not in gone])

    def has_room_for(self, term: Term) -> bool:
        """Whether all of a term's columns are independent of the model's."""
        columns = self.terms[term]
        sizes = np.linalg.svdvals(columns - self.basis @ (self.basis.T @ columns))
        return columns.shape[1] <= self.df and sizes[-1] ** 2 > TINY * np.square(columns).sum()

    def at(self, some: Iterable[Term]) -> Ints:
        """Where these terms' coefficients are."""
        return np.concatenate([self.places[term] for term in some])

    def directions(self, places: Ints) -> Floats:
        """(parameters, df): in `basis`, what these coefficients alone bring to the model."""
        return np.linalg.qr(self.root[places].T)[0]

    def mean_square(self, places: Ints) -> float:
        """What these coefficients explain when they are added last, for each of them."""
        root, coefficients = self.root[places], self.coefficients[places]
        return float(coefficients @ np.linalg.solve(root @ root.T, coefficients)) / len(places)

    @property
    def residual_error(self) -> Error:
        return Error(self.unexplained / self.df, self.df)

    @cached_property
    def error(self) -> Error:
        """The residuals' own, or Lenth's where nearly all the runs went into the effects."""
        sizes = np.array([len(places) for places in self.places.values()])
        textbook = (sizes == 1).all() and sizes.sum() + self.df >= _LENTH_EFFECTS
        if self.df > _FEW_DF or (self.df and (self.terms.design.pure_error[1] or not textbook)):
            return self.residual_error
        squares = [self.mean_square(places) for places in self.places.values()]
        contrasts = np.sqrt([*np.repeat(squares, sizes), *self._spare_squares()])
        variance = max(float(pseudo_standard_error(contrasts)) ** 2, self.floor)
        return Error(variance, len(contrasts) / 3, by_lenth=True)

    def _spare_squares(self) -> list[float]:
        """The residuals as contrasts: the terms that they stand for, as in a half-normal plot."""
        spare = (t for t in (*self.terms.second_order, *self.terms.beyond) if self.has_room_for(t))
        if self.df > 1 and (term := next(spare, None)) and (wider := self.adding([term])).df:
            return [wider.mean_square(wider.places[term]), *wider._spare_squares()]
        return [self.unexplained / max(self.df, 1)] * self.df

    def p_value(self, places: Ints, error: Error) -> float:
        """The F test of these coefficients, which for one of them is the two-sided t test."""
        return float(fdtrc(len(places), error.df, self.mean_square(places) / error.variance))

    def rows(self, numbers: Floats) -> Floats:
        """The model's columns for any rows, in the average block."""
        baseline = np.zeros((numbers.shape[1], self.terms.design.baseline.shape[1]))
        baseline[:, 0] = 1
        return np.hstack([baseline, *(self.terms.columns_at(t, numbers) for t in self.chosen)])

    @cached_property
    def held_out_residuals(self) -> Floats:
        """Each run's, had it been left out; NaN for a run that has a term to itself."""
        room = 1 - np.square(self.basis).sum(axis=1)
        return self.residuals / np.where(room > TINY, room, np.nan)

    @property
    def held_out_error(self) -> float:
        """The mean squared error of each run's prediction from all the others."""
        return float(np.nanmean(self.held_out_residuals**2)) if self.df else np.inf


def pseudo_standard_error(contrasts: Floats) -> Floats:
    """Lenth's (1989) estimate from the sizes of contrasts of equal variance, along the last axis.

    The first median is the lower one, so that it holds when exactly half of them are real.
    """
    sizes = np.sort(contrasts)
    first = 1.5 * sizes[..., (sizes.shape[-1] - 1) // 2, None]
    count = np.maximum((sizes < 2.5 * first).sum(axis=-1, keepdims=True), 1)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
    return 1.5 * np.take_along_axis(sizes, middle, axis=-1).mean(axis=-1)
