"""A study's trials, whatever they were read from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.conditions import Condition, find_conditions
from whatmatters.data.distribution import Distribution
from whatmatters.text import printable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study:
    """The trials of an optimisation or a designed experiment. Made by `read_study`.

    Attributes
    ----------
    name : the study's name, or the file's for a table.
    parameters, objectives : their names, which are columns of `to_frame()`.
    directions : ``"minimize"`` or ``"maximize"`` for each objective; None where the source does
        not say, as in a table.
    distributions : each parameter's declared range or choices, widened over any changes midway.
        Empty for a table.
    feasible : for each trial, whether all its constraints are at most 0, or NA if it recorded
        none. None for a study without constraints.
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
    renamed: dict[str, str] = field(default_factory=dict)
    assumed: str = ""

    def to_frame(self) -> pd.DataFrame:
        """One row a trial: `number`, `state`, the parameters and the objectives."""
        return self.trials.copy()

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """The parameters as a model needs them: choices are categories, and a gap means unused."""
        inputs = self.trials[self.parameters].copy()
        for name, distribution in self.distributions.items():
            if distribution.choices is not None:
                inputs[name] = _categories(inputs[name], distribution.choices)
        return inputs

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
        return self.inputs[self.trials["state"] == "COMPLETE"]

    def __repr__(self) -> str:
        return printable(
            f"Study {self.name!r}: {len(self.trials):,} trials ({len(self._complete):,} complete), "
            f"{len(self.parameters):,} parameters, objectives {self.objectives}"
        )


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
    constraints: Iterable[Sequence[float]] = (),
    assumed: str = "",
) -> Study:
    """A study from named columns, and each trial's constraints. No column displaces another."""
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
    met = [all(value <= 0 for value in values) if values else None for values in constraints]
    feasible = pd.Series(met, dtype="boolean")
    return Study(
        name=name,
        trials=pd.DataFrame({key: columns[key] for key in ("number", "state", *inputs, *outputs)}),
        parameters=inputs,
        objectives=outputs,
        directions=list(directions),
        distributions=dict(zip(inputs, distributions, strict=False)),
        feasible=feasible if feasible.notna().any() else None,
        renamed=renamed,
        assumed=assumed,
    )
