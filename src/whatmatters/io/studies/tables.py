"""Tables of trials, which are known by their headings."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.study import Study, assemble
from whatmatters.io.studies.record import USER_CONSTRAINT
from whatmatters.io.studies.roles import Named, Roles, as_state, named, numbers_only, with_none
from whatmatters.io.studies.sweeps import sweep_in
from whatmatters.text import listed

# The headings of parameters and of objectives; the group is the name.
_DIALECTS = (
    # DesignExplorer. Tunny exports results as in:attr_*, which would leak the objective.
    (r"(?i)in:\s*+(?!attr_)(.+)", r"(?i)out:\s*(.+)"),
    (r"param_(.+)", r"(v\d+)"),  # the same, exported again
    (r"params_(.+)", r"(?:values?_)?((?<=_).+|value)"),  # Optuna's trials_dataframe()
)
_ATTRIBUTE = r"(?i)(?:in:\s*attr_|attr_|UserAttribute |user_attrs_)(.+)"
_CONSTRAINTS = (
    r"(?i)(?:in:attr_|attr_|UserAttribute |system_attrs_)constraints?(?:[_: ](.+))?",
    f"user_attrs_{USER_CONSTRAINT}",
)


def study_in(frame: pd.DataFrame, name: str = "trials", assumed: str = "") -> Study | None:
    """The study that a table's headings describe, or None for a plain table."""
    columns = [(str(key).strip(), column) for key, column in frame.reset_index(drop=True).items()]
    optimised = _optimised(columns)
    if (roles := optimised or sweep_in(columns)) is None:
        return None
    study = _assembled(roles, columns, name, assumed)
    # Tables leave a cell empty for None, as for a parameter that is not in use. But whether one
    # is in use follows from the others. Optuna's trials may also stop before they ask for it.
    gaps, is_complete = study.inputs.isna(), study.endings == "complete"
    unexplained = [n for n in study.conditional if n not in study.conditions]
    unexplained = [n for n in unexplained if 1 < gaps[n][is_complete].sum() < is_complete.sum()]
    if not unexplained:
        return study
    parameters, has_asked = [], is_complete | (optimised is None)
    for key, given in zip(study.parameters, roles.parameters, strict=True):
        parameters += with_none(*given, gaps[key] & has_asked & (key in unexplained))
    note = f"Empty cells of {listed(unexplained)} were taken for the value None."
    return _assembled(replace(roles, parameters=parameters), columns, name, assumed, note)


def _assembled(roles: Roles, columns: Named, name: str, *notes: str) -> Study:
    size = len(columns[0][1])
    limits = next(filter(None, (named(columns, pattern) for pattern in _CONSTRAINTS)), [])
    lists = zip(*([(key, _numbers(cell)) for cell in x] for key, x in limits), strict=True)
    return assemble(
        name,
        np.arange(size) if roles.number is None else roles.number,
        ["COMPLETE"] * size if roles.state is None else roles.state.map(as_state),
        roles.parameters,
        roles.objectives,
        directions=[roles.direction] * len(roles.objectives),
        constraints=map(dict, lists),
        attributes=roles.attributes,
        assumed=" ".join(filter(None, [*notes, roles.assumed])),
    )


def _optimised(columns: Named) -> Roles | None:
    """The roles in a table from Optuna or a tool built on it."""
    for dialect in _DIALECTS:
        parameters, objectives = (named(columns, pattern) for pattern in dialect)
        if parameters and objectives:
            objectives = [("value_" * key.isdigit() + key, column) for key, column in objectives]
            break
    else:  # optuna-dashboard marks its objectives only by their place
        keys = [key for key, _ in columns]
        first = next((j for j, key in enumerate(keys) if key.startswith("Param ")), 0)
        start = keys.index("State") + 1 if "State" in keys else first
        parameters, objectives = named(columns, "Param (.+)"), columns[start:first]
    if not parameters or not objectives:
        return None
    parameters = [
        (k, x.where(x.notna(), np.nan) if x.dtype == object else x) for k, x in parameters
    ]
    others = [(k, x) for k, x in columns if not any(re.fullmatch(p, k) for p in _CONSTRAINTS)]
    attributes = [(key, _unlisted(column)) for key, column in named(others, _ATTRIBUTE)]
    number, state = (
        next((column for _, column in named(columns, pattern)), None)
        for pattern in ("([Nn]umber|trial_id)", "([Ss]tate)")
    )
    return Roles(parameters, objectives, numbers_only(attributes), number=number, state=state)


def _unlisted(column: pd.Series) -> pd.Series:
    """Tunny puts even one value in a list."""
    if column.dtype.kind in "biuf":
        return column
    return column.astype(object).map(lambda cell: str(cell).strip("[]'\""), na_action="ignore")


def _numbers(cell: Any) -> list[float]:
    """The numbers in a cell that holds one or a list."""
    text = "" if pd.isna(cell) is True else str(cell)
    return list(
        map(float, re.findall(r"(?i)(?<![\w.])-?(?:inf|nan|\d+\.?\d*(?:e[-+]?\d+)?)", text))
    )
