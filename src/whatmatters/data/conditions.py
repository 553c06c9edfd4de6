"""When a conditional parameter is in use. Studies do not record that, so it is inferred."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Bools, Ints

_MAX_RULES = 3  # more would start to fit chance


@dataclass(frozen=True, eq=False)
class Rule:
    """A parent is one of `levels` (`or_unused`), or else it lies between `low` and `high`."""

    parent: str
    levels: Any = None
    or_unused: bool = False
    low: float = -np.inf
    high: float = np.inf

    def holds(self, columns: Mapping[str, pd.Series]) -> Bools:
        column = columns[self.parent]
        if self.levels is not None:
            return (column.isin(self.levels) | (column.isna() & self.or_unused)).to_numpy(bool)
        numbers = column.to_numpy(float)
        return (self.low < numbers) & (numbers < self.high)


@dataclass(frozen=True, eq=False)
class Condition:
    """A parameter is in use exactly where all the rules hold, or, if `negated`, elsewhere."""

    rules: tuple[Rule, ...]
    negated: bool = False

    @property
    def parents(self) -> set[str]:
        return {rule.parent for rule in self.rules}

    def holds(self, columns: Mapping[str, pd.Series]) -> Bools:
        return np.all([rule.holds(columns) for rule in self.rules], axis=0) != self.negated


Coded = tuple[str, Ints, Array]  # a name, each row's code (-1 for a gap), and the sorted values


def find_conditions(inputs: pd.DataFrame) -> dict[str, Condition]:
    """The conditions that account for every gap in a column, parents before their children."""
    counts = inputs.count().to_dict()
    coded = {name: (name, *_code(column)) for name, column in inputs.items()}

    def explain(child: str, parents: Iterable[str]) -> Condition | None:
        columns, active = [coded[name] for name in parents], coded[child][1] >= 0
        options = (Condition(_separate(columns, active != no), no) for no in (False, True))
        return min((c for c in options if c.rules), key=lambda c: len(c.rules), default=None)

    gappy = [name for name, count in counts.items() if 0 < count < len(inputs)]
    # A parent is nearly always in use more often than its child, which also rules out cycles.
    found = {name: explain(name, [n for n in coded if counts[n] > counts[name]]) for name in gappy}
    for name in gappy:
        if found[name] is None:  # it may be shared by several branches
            below = {name}
            while more := {n for n, c in found.items() if c and c.parents & below} - below:
                below |= more
            found[name] = explain(name, [n for n in coded if n not in below])
    conditions = {name: condition for name, condition in found.items() if condition}
    graph = TopologicalSorter({name: sorted(c.parents) for name, c in conditions.items()})
    return {name: conditions[name] for name in graph.static_order() if name in conditions}


def _code(column: pd.Series) -> tuple[Ints, Array]:
    codes, values = pd.factorize(column, sort=True)
    return codes, np.asarray(values, float if column.dtype.kind in "iuf" else object)


def _separate(parents: list[Coded], inside: Bools) -> tuple[Rule, ...]:
    """A few rules that together hold for the rows `inside` and no others; none if there are not."""
    # Of two rules that do equally well, that on fewer values is less likely to be chance.
    parents = sorted(parents, key=lambda parent: len(parent[2]))
    rules = [candidate for parent in parents for candidate in _candidates(parent, inside)]
    holds = np.array([rows for _, rows in rules])
    chosen, strays = [], ~inside
    for _ in range(min(_MAX_RULES, len(rules))):
        best = int((holds & strays).sum(axis=1).argmin())
        chosen.append(rules[best][0])
        strays = strays & holds[best]
        if not strays.any():
            return tuple(chosen)
    return ()


def _candidates(parent: Coded, inside: Bools) -> Iterator[tuple[Rule, Bools]]:
    """The tightest rules that hold for all the rows `inside`, each with all the rows it admits."""
    name, codes, values = parent
    kept, numeric = codes[inside], values.dtype == float
    first, last = kept.min(), kept.max()
    if numeric and first > 0:
        yield Rule(name, low=values[first - 1 : first + 1].mean()), codes >= first
    if numeric and first >= 0 and last + 1 < len(values):
        yield Rule(name, high=values[last : last + 2].mean()), (codes >= 0) & (codes <= last)
    if not numeric or 4 * len(values) <= len(codes):
        seen = np.zeros(len(values) + 1, bool)
        seen[kept] = True
        yield Rule(name, values[seen[:-1]], or_unused=bool(seen[-1])), seen[codes]
