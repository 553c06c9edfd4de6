"""Some terms fitted by least squares."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.designs.terms import TINY, Component, DesignTerms, Term, is_main, span
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.noise import unit_means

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


class FTest(NamedTuple):
    mean_square: float
    df: int
    error: Error

    @property
    def ratio(self) -> float:
        return self.mean_square / self.error.variance

    @property
    def p_value(self) -> float:
        return float(fdtrc(self.df, self.error.df, self.ratio))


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
        self._projection = self.basis.T @ y
        self.coefficients = self.root @ self._projection
        self.coefficients[0] += design.y.mean()
        self.residuals = y - self.basis @ self._projection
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

    def main_effect(self, j: int) -> Floats:
        """(df, parameters): the contrasts of the coefficients that are a factor's main effect.

        For a mixture's part it is the slope at the mean blend as the others give way in proportion
        (Cox 1971), over the part's range.
        """
        design = self.terms.design
        if j not in design.mixture:
            return np.eye(len(self.root))[self.places.get((Component(j),), [])]
        ends = np.repeat(np.nanmean(design.numbers, axis=1)[:, None], 2, axis=1)
        ends[j] += 1e-4 * (width := np.ptp(design.numbers[j])) * np.array([-1, 1])
        return np.diff(self.rows(ends), axis=0) * width / np.diff(design.blended(ends)[j])

    def contrasts(self, some: Iterable[Term]) -> Floats:
        """(df, parameters), for these terms together. A main effect need not be in the model."""
        every = np.eye(len(self.root))
        rows = [self.main_effect(t[0].j) if is_main(t) else every[self.places[t]] for t in some]
        return np.vstack(rows)

    def directions(self, contrasts: Floats) -> Floats:
        """(parameters, df): in `basis`, what these contrasts alone bring to the model."""
        own = contrasts @ self.root
        return span((own / np.linalg.norm(own, axis=1, keepdims=True).clip(1e-300)).T)

    def of_term(self, term: Term) -> float:
        """Its mean square."""
        root, coefficients = self.root[self.places[term]], self.coefficients[self.places[term]]
        return float(coefficients @ np.linalg.solve(root @ root.T, coefficients)) / len(root)

    @property
    def residual_error(self) -> Error:
        return Error(self.unexplained / self.df, self.df)

    @cached_property
    def error(self) -> Error:
        """The residuals' own, within any whole plots; or Lenth's, where hardly any are left."""
        if self.terms.design.plots is not None:
            return self._strata[0]
        sizes = np.array([len(places) for places in self.places.values()])
        textbook = (sizes == 1).all() and sizes.sum() + self.df >= _LENTH_EFFECTS
        if self.df > _FEW_DF or (self.df and (self.terms.design.pure_error[1] or not textbook)):
            return self.residual_error
        squares = [*map(self.of_term, self.chosen)]
        contrasts = np.sqrt([*np.repeat(squares, sizes), *self._spare_squares()])
        variance = max(float(pseudo_standard_error(contrasts)) ** 2, self.floor)
        return Error(variance, len(contrasts) / 3, by_lenth=True)

    def _spare_squares(self) -> list[float]:
        """The residuals as contrasts: the terms that they stand for, as in a half-normal plot."""
        spare = (t for t in (*self.terms.second_order, *self.terms.beyond) if self.has_room_for(t))
        if self.df > 1 and (term := next(spare, None)) and (wider := self.adding([term])).df:
            return [wider.of_term(term), *wider._spare_squares()]
        return [self.unexplained / max(self.df, 1)] * self.df

    @cached_property
    def _strata(self) -> tuple[Error, Error, Floats]:
        """The errors within and between whole plots, and how `basis` varies between them."""
        plots = np.asarray(self.terms.design.plots)
        both = np.vstack([self.residuals, self.basis.T])
        means = unit_means(both, plots, np.bincount(plots))[:, plots]
        residuals, *columns = both - means
        basis, sizes, _ = np.linalg.svd(np.transpose(columns), full_matrices=False)
        basis = basis[:, sizes**2 > TINY]
        df = len(plots) - plots.max() - 1 - basis.shape[1]
        within = np.square(residuals - basis @ (basis.T @ residuals)).sum()
        errors = (
            Error(max(squares / max(count, 1), self.floor), count)
            for squares, count in [(within, df), (self.unexplained - within, self.df - df)]
        )
        return next(errors), next(errors), means[1:] @ means[1:].T

    @property
    def has_errors(self) -> bool:
        """Whether runs are left to tell the errors both within and between any whole plots."""
        return self.terms.design.plots is None or min(self._strata[0].df, self._strata[1].df) > 0

    @property
    def plot_error(self) -> Error:
        return self._strata[1]

    def error_along(self, spread: Floats, usual: Error | None = None) -> Error:
        """For estimates whose weights on `basis` are the columns of `spread`.

        In a split plot it mixes the two errors as the estimates do, with Satterthwaite's df.
        """
        if self.terms.design.plots is None:
            return usual or self.error
        share = np.vdot(spread, self._strata[2] @ spread) / (np.vdot(spread, spread) or 1)
        return self._mixed(float(share))

    @property
    def run_error(self) -> Error:
        """That of a new run, in a new whole plot if there are any."""
        plots = self.terms.design.plots
        return self.error if plots is None else self._mixed((plots.max() + 1) / len(plots))

    def _mixed(self, between: float) -> Error:
        errors = self._strata[:2]
        parts = np.array([1 - between, between]).round(9) * [error.variance for error in errors]
        shares = np.square(parts / parts.sum()) / [error.df for error in errors]
        return Error(float(parts.sum()), float(1 / shares.sum()))

    @property
    def margins(self) -> Floats:
        """(moves, parameters): the coefficients' 95% margins in independent directions."""
        turn: Floats = np.eye(len(self.root))
        if self.terms.design.plots is not None:
            turn = np.linalg.eigh(self._strata[2])[1]
        return (self.root @ turn * [self.error_along(v[:, None]).margin for v in turn.T]).T

    def test(self, contrasts: Floats, usual: Error | None = None) -> FTest:
        """For one degree of freedom it is the two-sided t test."""
        directions = self.directions(contrasts)
        square = float(np.square(self._projection @ directions).mean())
        return FTest(square, directions.shape[1], self.error_along(directions, usual))

    def rows(self, numbers: Floats) -> Floats:
        """The model's columns for any rows, in the average block."""
        numbers = self.terms.design.blended(numbers)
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
