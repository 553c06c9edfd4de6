"""A study's trials, whatever they were read from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.conditions import Condition, find_conditions
from whatmatters.data.distribution import Distribution
from whatmatters.data.penalties import penalties
from whatmatters.stored import Stored
from whatmatters.text import printable, writable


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
        return find_conditions(self._complete)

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
