"""Tables of trials, which are known by their headings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.study import Study, assemble

# The headings of parameters and of objectives; the group is the name.
_DIALECTS = (
    # DesignExplorer. Tunny exports results as in:attr_*, which would leak the objective.
    (r"(?i)in:\s*+(?!attr_)(.+)", r"(?i)out:\s*(.+)"),
    (r"param_(.+)", r"(v\d+)"),  # the same, exported again
    (r"params_(.+)", r"(?:values?_)?((?<=_).+|value)"),  # Optuna's trials_dataframe()
)
_CONSTRAINT = r"(?i)(in:attr_|attr_|UserAttribute |system_attrs_)constraints?([_: ].+)?"

Named = list[tuple[str, pd.Series]]


def study_in(frame: pd.DataFrame, name: str = "trials", assumed: str = "") -> Study | None:
    """The study that a table's headings describe, or None for a plain table."""
    columns = [(str(key).strip(), column) for key, column in frame.reset_index(drop=True).items()]
    parameters, objectives = _roles(columns)
    if not parameters or not objectives:
        return None
    numbers, states = _named(columns, "([Nn]umber|trial_id)"), _named(columns, "([Ss]tate)")
    constraints = [column for key, column in columns if re.fullmatch(_CONSTRAINT, key)]
    return assemble(
        name,
        numbers[0][1] if numbers else np.arange(len(frame)),
        states[0][1].map(_state) if states else ["COMPLETE"] * len(frame),
        parameters,
        objectives,
        directions=[None] * len(objectives),
        constraints=map(_constraints, zip(*constraints, strict=True)),
        assumed=assumed,
    )


def _roles(columns: Named) -> tuple[Named, Named]:
    """The parameters and the objectives."""
    for dialect in _DIALECTS:
        parameters, objectives = (_named(columns, pattern) for pattern in dialect)
        if parameters and objectives:
            return parameters, [("value_" * key.isdigit() + key, c) for key, c in objectives]
    # optuna-dashboard marks its objectives only by their place.
    keys = [key for key, _ in columns]
    first = next((j for j, key in enumerate(keys) if key.startswith("Param ")), 0)
    start = keys.index("State") + 1 if "State" in keys else first
    return _named(columns, "Param (.+)"), columns[start:first]


def _named(columns: Named, pattern: str) -> Named:
    matches = ((re.fullmatch(pattern, key, re.DOTALL), column) for key, column in columns)
    return [(match[1], column) for match, column in matches if match]


def _state(cell: Any) -> str:
    return str(cell).strip().upper().removeprefix("TRIALSTATE.")


def _constraints(cells: Sequence[Any]) -> list[float]:
    """The numbers in a trial's cells, each of which holds one or a list."""
    text = " ".join(str(cell) for cell in cells if pd.isna(cell) is not True)
    return list(
        map(float, re.findall(r"(?i)(?<![\w.])-?(?:inf|nan|\d+\.?\d*(?:e[-+]?\d+)?)", text))
    )
