"""Tables of trials, which are known by their headings."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.study import Study, assemble
from whatmatters.io.studies.record import USER_CONSTRAINT
from whatmatters.io.studies.roles import Named, Roles, named, numbers_only
from whatmatters.io.studies.sweeps import sweep_in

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
_STATES = {"FINISHED": "COMPLETE", "TERMINATED": "COMPLETE"}
_STATES |= dict.fromkeys(["FAILED", "CRASHED", "ERROR"], "FAIL")


def study_in(frame: pd.DataFrame, name: str = "trials", assumed: str = "") -> Study | None:
    """The study that a table's headings describe, or None for a plain table."""
    columns = [(str(key).strip(), column) for key, column in frame.reset_index(drop=True).items()]
    roles = _optimised(columns) or sweep_in(columns)
    if roles is None:
        return None
    limits = next(filter(None, (named(columns, pattern) for pattern in _CONSTRAINTS)), [])
    lists = zip(*([(key, _numbers(cell)) for cell in x] for key, x in limits), strict=True)
    return assemble(
        name,
        np.arange(len(frame)) if roles.number is None else roles.number,
        ["COMPLETE"] * len(frame) if roles.state is None else roles.state.map(_state),
        roles.parameters,
        roles.objectives,
        directions=[roles.direction] * len(roles.objectives),
        constraints=map(dict, lists),
        attributes=roles.attributes,
        assumed=" ".join(filter(None, [assumed, roles.assumed])),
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
    others = [(k, x) for k, x in columns if not any(re.fullmatch(p, k) for p in _CONSTRAINTS)]
    attributes = [(key, _unlisted(column)) for key, column in named(others, _ATTRIBUTE)]
    number, state = (
        next((column for _, column in named(columns, pattern)), None)
        for pattern in ("([Nn]umber|trial_id)", "([Ss]tate)")
    )
    return Roles(parameters, objectives, numbers_only(attributes), number=number, state=state)


def _state(cell: Any) -> str:
    state = str(cell).strip().upper().removeprefix("TRIALSTATE.")
    return _STATES.get(state, state)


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
