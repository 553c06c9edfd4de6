"""When a conditional parameter is in use. Studies do not record that, so it is inferred."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools

_MAX_RULES = 3  # more would start to fit chance


@dataclass(frozen=True, eq=False)
class Rule:
    """A parent is one of `levels`, or else lies between `low` and `high`."""

    parent: str
    levels: Any = None
    low: float = -np.inf
    high: float = np.inf

    def holds(self, columns: Mapping[str, pd.Series]) -> Bools:
        column = columns[self.parent]
        if self.levels is not None:
            return column.isin(self.levels).to_numpy(bool)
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


def find_conditions(inputs: pd.DataFrame) -> dict[str, Condition]:
    """The conditions that account for every gap in a column, parents before their children."""
    counts = inputs.count()
    gappy = counts.index[(counts > 0) & (counts < len(inputs))]
    # A parent is nearly always in use more often than its child, which also rules out cycles.
    found = {name: _explain(inputs[name], inputs.loc[:, counts > counts[name]]) for name in gappy}
    for name in gappy:
        if found[name] is None:  # it may be shared by several branches
            below = {name}
            while more := {n for n, c in found.items() if c and c.parents & below} - below:
                below |= more
            found[name] = _explain(inputs[name], inputs.drop(columns=list(below)))
    conditions = {name: condition for name, condition in found.items() if condition}
    graph = TopologicalSorter({name: sorted(c.parents) for name, c in conditions.items()})
    return {name: conditions[name] for name in graph.static_order() if name in conditions}


def _explain(child: pd.Series, parents: pd.DataFrame) -> Condition | None:
    active = child.notna().to_numpy()
    found = [
        Condition(rules, negated)
        for negated in (False, True)
        if (rules := _separate(parents, active != negated))
    ]
    return min(found, key=lambda condition: len(condition.rules), default=None)


def _separate(parents: pd.DataFrame, inside: Bools) -> tuple[Rule, ...]:
    """A few rules that together hold for the rows `inside` and no others; none if there are not."""
    rules = sorted(_candidates(parents, inside), key=lambda pair: pair[0])
    holds = np.array([rule.holds(parents) for _, rule in rules])
    chosen, strays = [], ~inside
    for _ in range(min(_MAX_RULES, len(rules))):
        best = int((holds & strays).sum(axis=1).argmin())
        chosen.append(rules[best][1])
        strays = strays & holds[best]
        if not strays.any():
            return tuple(chosen)
    return ()


def _candidates(parents: pd.DataFrame, inside: Bools) -> Iterator[tuple[int, Rule]]:
    """The tightest rules that hold for all rows `inside`, each with its parent's count of values.

    Of two rules that do equally well, that with the fewer values is less likely to be chance.
    """
    for name, column in parents.items():
        count, kept, numeric = column.nunique(), column[inside], column.dtype.kind in "iuf"
        if numeric and kept.notna().all():
            below, above = column[column < kept.min()], column[column > kept.max()]
            if len(below):
                yield count, Rule(name, low=(below.max() + kept.min()) / 2)
            if len(above):
                yield count, Rule(name, high=(above.min() + kept.max()) / 2)
        if not numeric or 4 * count <= len(column):
            yield count, Rule(name, kept.unique())
