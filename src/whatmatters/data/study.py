"""A study's trials, whatever they were read from, and when each parameter is in use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Bools, Ints
from whatmatters.data.distribution import Distribution
from whatmatters.data.objectives import penalties
from whatmatters.stored import Stored
from whatmatters.text import printable, writable

_MAX_RULES = 3  # more would start to fit chance


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Stored):
    """The trials of an optimisation or a designed experiment. Made by `read_study`.

    Attributes
    ----------
    name : the study's name, or the file's for a table.
    parameters, objectives : their names, which are columns of `to_frame()`.
    directions : ``"minimize"`` or ``"maximize"`` for each objective; None where the source does
        not say, as in a table.
    distributions : each parameter's declared range or choices, widened over any changes midway.
        Empty for a table.
    feasible : for each trial, whether all the constraints that it recorded are at most 0; NA if it
        recorded none and is not complete. None for a study without constraints.
    constraints : the constraints' values, one row a trial: `constraint_0`, `constraint_NAME`, ...
    attributes : likewise the user attributes that are numbers, and a sweep's other results.
    renamed : the original name of each column that had to make way for another.
    assumed : what the reader had to assume, in a line; often empty.
    """

    name: str
    trials: pd.DataFrame
    parameters: list[str]
    objectives: list[str]
    directions: list[str | None]
    distributions: dict[str, Distribution] = field(default_factory=dict)
    feasible: pd.Series | None = None
    constraints: pd.DataFrame = field(default_factory=pd.DataFrame)
    attributes: pd.DataFrame = field(default_factory=pd.DataFrame)
    renamed: dict[str, str] = field(default_factory=dict)
    assumed: str = ""

    def to_frame(self) -> pd.DataFrame:
        """One row a trial: `number`, `state`, the parameters and the objectives."""
        return self.trials.copy()

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """The parameters for a model: choices are categories, and unused ones are missing."""
        inputs = self.trials[self.parameters].copy()
        for name, choices in self.choices.items():
            inputs[name] = _categories(inputs[name], choices)
        return inputs

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        """The declared choices of each parameter or, in a table, those beside a choice of None."""
        found = {name: d.choices for name, d in self.distributions.items() if d.choices is not None}
        for name, column in self.trials[self.parameters].select_dtypes(exclude="number").items():
            if name not in self.distributions and any(cell is None for cell in column):
                found[name] = (*pd.Categorical(column).categories.tolist(), None)
        return found

    @cached_property
    def results(self) -> pd.DataFrame:
        """All that can be explained: the objectives, the constraints and the attributes."""
        return pd.concat([self.trials[self.objectives], self.constraints, self.attributes], axis=1)

    @cached_property
    def penalised(self) -> pd.DataFrame:
        """For each objective, the complete trials that gave a penalty such as 1e10 for it."""
        values = self.trials[self.objectives].apply(pd.to_numeric, errors="coerce")
        values = values.where(self.trials["state"] == "COMPLETE").astype(float)
        pairs = zip(self.objectives, self.directions, strict=True)
        return pd.DataFrame({n: penalties(values[n].to_numpy(), way) for n, way in pairs})

    @cached_property
    def endings(self) -> pd.Series:
        """Each trial's state in lower case. A penalty, or no result at all, is "failed" too."""
        states = self.trials["state"].astype(str).str.lower().replace("fail", "failed")
        is_empty = (states == "complete") & self.trials[self.objectives].isna().all(axis=1)
        return states.mask(is_empty | self.penalised.any(axis=1), "failed")

    @property
    def conditional(self) -> list[str]:
        """The parameters that some complete trials do without."""
        return [name for name, gaps in self._complete.isna().any().items() if gaps]

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """When each conditional parameter is in use, if other parameters decide that."""
        found, used = find_conditions(self._complete), self._complete.count() > 0
        if used.any() and not used.all():  # a branch that never completes shows in other trials
            found |= find_conditions(self.inputs.loc[:, ~used | self.inputs.notna().all()])
        return found

    @property
    def _complete(self) -> pd.DataFrame:
        # Other trials may have stopped before they asked for every parameter.
        return self.inputs[self.endings == "complete"]

    def __repr__(self) -> str:
        text = printable(
            f"Study {self.name!r}: {len(self.trials):,} trials ({len(self._complete):,} complete), "
            f"{len(self.parameters):,} parameters, objectives {self.objectives}"
        )
        return writable(text)


def outcomes_of(study: Study) -> pd.Series:
    """Its `endings`, with each complete trial as "feasible", "infeasible" or "unchecked"."""
    met = pd.Series(True, study.trials.index) if study.feasible is None else study.feasible
    verdict = met.astype(object).map({True: "feasible", False: "infeasible"})
    return study.endings.mask(study.endings == "complete", verdict.fillna("unchecked"))


def filled_inputs(study: Study, among: Bools, rng: np.random.Generator) -> pd.DataFrame:
    """Its `inputs`, where those trials get each other's values for what they never asked for.

    A trial that stops early leaves gaps, from which a model could read how it ended.
    """
    filled, unexplained = dict(study.inputs.items()), {*study.conditional} - {*study.conditions}
    for name, column in study.inputs.items():
        gaps, rows = column.isna().to_numpy() & among, np.arange(len(column))
        if name not in unexplained and 0 < gaps.sum() < among.sum():
            rows[gaps] = rng.choice(rows[among & ~gaps], gaps.sum())
            filled[name] = column.take(rows).set_axis(column.index)
    for name, condition in study.conditions.items():
        filled[name] = filled[name].where(condition.holds(filled) | study.inputs[name].notna())
    return pd.DataFrame(filled)


def _categories(column: pd.Series, choices: tuple[Any, ...]) -> pd.Categorical:
    """Choices of one plain type are their own labels. Others, such as None, are spelt out."""
    levels = pd.Index(choices, tupleize_cols=False)
    if are_plain(choices):
        return pd.Categorical(column, levels)
    spell = str if len(set(map(str, choices))) == len(choices) else repr
    labels = [None if value is np.nan else spell(value) for value in column]
    return pd.Categorical(labels, list(map(spell, choices)))


def are_plain(choices: Sequence[Any]) -> bool:
    """Whether a typed column can hold the choices, and tell all of them from a gap."""
    kinds = set(map(type, choices))
    return (kinds in ({str}, {bool}) or kinds <= {int, float}) and (
        len({choice for choice in choices if choice == choice}) == len(choices)
    )


def assemble(
    name: str,
    number: Any,
    state: Any,
    parameters: Sequence[tuple[str, Any]],
    objectives: Sequence[tuple[str, Any]],
    *,
    directions: Sequence[str | None],
    distributions: Sequence[Distribution] = (),
    constraints: Iterable[Mapping[str, Sequence[float]]] = (),
    attributes: Sequence[tuple[str, Any]] = (),
    assumed: str = "",
) -> Study:
    """A study from named columns, of which none displaces another.

    `constraints` has each trial's lists of values, by their name, or by "" if they have none.
    """
    columns = {"number": number, "state": state}
    wanted = {label for label, _ in (*parameters, *objectives)}
    renamed = {}

    def place(label: str, values: Any, role: str) -> str:
        free = label
        while free in columns or (free != label and free in wanted):
            free += f" ({role})"
        if free != label:
            renamed[free] = label
        columns[free] = values
        return free

    outputs = [place(*column, "objective") for column in objectives]
    inputs = [place(*column, "parameter") for column in parameters]
    limits = [_by_name(lists) for lists in constraints]
    limited = [place(n, x, "constraint") for n, x in pd.DataFrame(limits, dtype=float).items()]
    others = [place(*column, "attribute") for column in attributes]
    table = pd.DataFrame(columns)
    feasible = None
    if any(limits):  # as in Optuna, a complete trial breaks no constraint that it did not record
        met = pd.Series([all(x <= 0 for x in one.values()) for one in limits], dtype="boolean")
        feasible = met.where((table["state"] == "COMPLETE") | np.array(list(map(bool, limits))))
    return Study(
        name=name,
        trials=table[["number", "state", *inputs, *outputs]],
        parameters=inputs,
        objectives=outputs,
        directions=list(directions),
        distributions=dict(zip(inputs, distributions, strict=False)),
        feasible=feasible,
        constraints=table[limited],
        attributes=table[others],
        renamed=renamed,
        assumed=assumed,
    )


def _by_name(lists: Mapping[str, Sequence[float]]) -> dict[str, float]:
    named = {}
    for name, values in lists.items():
        for k, value in enumerate(values):
            parts = [name] if name and len(values) == 1 else [name, str(k)]
            named["_".join(["constraint", *filter(None, parts)])] = value
    return named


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
    """The conditions that account for every gap in a column, parents before their children.

    Studies do not record when a conditional parameter is in use, so that is inferred.
    """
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
