"""The terms that a model may have, and which of them the design cannot tell apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from math import comb, prod
from typing import Literal, NamedTuple

import numpy as np

from whatmatters.arrays import Bools, Floats
from whatmatters.designs.design import Design, Factor
from whatmatters.screening.plan import MAX_LEVELS

TINY = 1e-6  # the share of a column's sum of squares under which nothing is left of it
ROUNDED = 1e-4  # the same, for telling aliases: a composite design's 1.414 is not quite √2
_THIRD_ORDER = 120  # products of three factors; with more, only cubes are tried
_PAIRED = 20  # factors, whose pairs would otherwise grow with the square of their number
_WIDEST = 100  # columns of one term
_STEP_RUNS = 3  # on each side of a step
_POWERS = ("", "", "²", "³")


class Component(NamedTuple):
    """One factor's share in a term."""

    j: int
    form: Literal["power", "step", "levels", "missing"] = "power"
    at: int = 1  # the power, or the place of the last value before the step

    def columns(self, factor: Factor, numbers: Floats) -> Floats:
        """(rows, df)."""
        if self.form == "power":
            return factor.coded(numbers) ** self.at
        if self.form == "missing":
            return np.isnan(numbers)[:, None] - 0.5
        if self.form == "step":
            return (numbers > factor.values[self.at : self.at + 2].mean())[:, None] - 0.5
        tents = np.eye(len(factor.values))[1:-1]  # a straight line takes care of the two ends
        return np.nan_to_num([np.interp(numbers, factor.values, tent) for tent in tents]).T

    def name(self, factor: Factor) -> str:
        if self.form == "power":
            return factor.name + _POWERS[self.at]
        if self.form == "step":
            label = factor.labels[self.at]
            return f"{factor.name} > {format(label, '.6g' if isinstance(label, float) else '')}"
        return f"{factor.name} ({'missing' if self.form == 'missing' else 'level by level'})"


Term = tuple[Component, ...]


def factors_in(terms: Iterable[Term]) -> set[int]:
    return {part.j for term in terms for part in term}


def is_main(term: Term) -> bool:
    return term == (Component(term[0].j),)


def order(term: Term) -> int:
    """1 for a main effect, 2 for a square or a two-factor interaction, and 3 for the rest."""
    return sum({"power": part.at, "missing": 1}.get(part.form, 3) for part in term)


class DesignTerms:
    """A design's terms, with their columns."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._columns: dict[Term, Floats] = {}

    def name(self, term: Term) -> str:
        return " × ".join(part.name(self.design.factors[part.j]) for part in term)

    def columns_at(self, term: Term, numbers: Floats) -> Floats:
        """A term's columns, (rows, df), for any rows."""
        return reduce(_crossed, (p.columns(self.design.factors[p.j], numbers[p.j]) for p in term))

    def __getitem__(self, term: Term) -> Floats:
        """A term's columns for the design's own runs."""
        if term not in self._columns:
            self._columns[term] = (
                _crossed(self[term[:-1]], self[term[-1:]])
                if term[1:]
                else self.columns_at(term, self.design.numbers)
            )
        return self._columns[term]

    @cached_property
    def first_order(self) -> list[Term]:
        """The main effects, and a term for each factor's missing values.

        A mixture's last part has none, since the others determine it.
        """
        found: list[Term] = []
        for j, factor in enumerate(self.design.factors):
            found += [(Component(j),)] * (
                len(factor.values) > 1 and j not in self.design.mixture[-1:]
            )
            found += [(Component(j, "missing"),)] * bool(np.isnan(self.design.numbers[j]).any())
        return found

    def mains(self, group: Iterable[int]) -> list[Term]:
        """Those of the first order in these factors, with a mixture's last part."""
        every = [*self.first_order, *((Component(j),) for j in self.design.mixture[-1:])]
        return [term for term in every if term[0].j in group]

    @cached_property
    def second_order(self) -> list[Term]:
        """Two-factor interactions, then squares."""
        return sorted(self._products(2), key=len, reverse=True)

    @cached_property
    def beyond(self) -> list[Term]:
        """DesignTerms that show where a quadratic model falls short."""
        n_factors, n_runs = self.design.numbers.shape
        found = list(self._products(3, mixed=comb(n_factors + 2, 3) <= _THIRD_ORDER))
        for j, factor in enumerate(self.design.factors):
            if factor.nominal or len(factor.values) < 4:
                continue
            below = (self.design.numbers[j, :, None] <= factor.values[:-1]).sum(axis=0)
            inner = np.flatnonzero(np.minimum(below, n_runs - below) >= _STEP_RUNS)
            found += [(Component(j, "step", int(at)),) for at in inner[:: 1 + len(inner) // 100]]
            found += [(Component(j, "levels"),)] * (
                len(factor.values) <= min(MAX_LEVELS, n_runs / 3)
            )
        return found

    @cached_property
    def _paired(self) -> Sequence[int]:
        """The factors that may interact: of many unplanned ones, those that tell most alone."""
        factors, y = self.design.factors, self.design.y - self.design.y.mean()
        if self.design.planned or len(factors) <= _PAIRED:
            return range(len(factors))
        mains = [
            span(_centred(f.coded(x))) for f, x in zip(factors, self.design.numbers, strict=True)
        ]
        tells = [np.square(y / np.ptp(y) @ main).sum() / max(main.shape[1], 1) for main in mains]
        return np.sort(np.argsort(tells)[-_PAIRED:]).tolist()

    def _products(self, degree: int, mixed: bool = True) -> Iterator[Term]:
        factors, every = self.design.factors, self._paired
        parts = set(self.design.mixture)  # whose squares are sums of their products
        highest = [
            1 if f.nominal or j in parts else len(f.values) - 1 for j, f in enumerate(factors)
        ]
        widths = [len(factor.values) - 1 if factor.nominal else 1 for factor in factors]
        sets = [*combinations_with_replacement(every, degree)] if mixed else []
        sets += [(j,) * degree for j in range(len(factors)) if not (mixed and j in every)]
        for powers in map(Counter, sets):
            fits = prod(widths[j] for j in powers) < min(len(self.design), _WIDEST)
            fits &= parts >= powers.keys() or powers.keys().isdisjoint(self.design.mixture[-1:])
            if fits and all(power <= highest[j] for j, power in powers.items()):
                yield tuple(Component(j, "power", power) for j, power in powers.items())

    def aliases(self, term: Term, others: Sequence[Term]) -> list[Term]:
        """Those of `others` whose columns lie among this term's, or the other way round."""
        others = [other for other in others if other != term]
        if not others:
            return []
        own, blocks = span(_centred(self[term])), [self[other] for other in others]
        columns = _centred(np.hstack(blocks))
        widths = np.array([block.shape[1] for block in blocks])
        same = np.logical_and.reduceat(inside(columns, own), np.cumsum(widths) - widths)
        same &= np.logical_or.reduceat(columns.any(axis=0), np.cumsum(widths) - widths)
        for k in np.flatnonzero(widths > own.shape[1]):
            same[k] = inside(own, span(_centred(blocks[k]))).all()
        return [other for other, aliased in zip(others, same, strict=True) if aliased]


def span(columns: Floats) -> Floats:
    """Orthonormal columns that span the given ones."""
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, np.square(sizes) > TINY * np.square(sizes).max(initial=0)]


def inside(columns: Floats, basis: Floats) -> Bools:
    """Which columns the orthonormal `basis` spans."""
    spanned, whole = (np.square(part).sum(axis=0) for part in (basis.T @ columns, columns))
    return spanned >= (1 - ROUNDED) * whole


def _centred(columns: Floats) -> Floats:
    return (columns - columns.mean(axis=0)).round(12)


def _crossed(one: Floats, other: Floats) -> Floats:
    return (one[:, :, None] * other[:, None, :]).reshape(len(one), -1)
