"""From a source to the rows and columns that a surrogate learns from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.spelling import meant
from whatmatters.data.studies import Study
from whatmatters.data.table import as_table
from whatmatters.surrogate.columns import typed


class TooFewRows(ValueError):
    """There is too little to learn from, so nothing is ranked."""


@dataclass(eq=False)
class Material:
    """Candidate features and a target, with a record of what has been left out."""

    columns: dict[str, pd.Series]
    name: str
    target: pd.Series
    study: Study | None = None
    task: str | None = None  # where the source settles it
    notes: list[str] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kept = np.ones(len(self.target), bool)

    @property
    def rows(self) -> Ints:
        return np.flatnonzero(self.kept)

    def drop(self, rows: Any, reason: str) -> None:
        """Leave out the marked rows. Each counts under the first reason that applies to it."""
        marked = np.asarray(rows, bool) & self.kept
        if marked.any():
            self.dropped[reason] = int(marked.sum())
            self.kept &= ~marked

    def require(self, n_rows: int) -> None:
        if (left := len(self.rows)) >= n_rows:
            return
        what = "rows" if self.study is None else "complete trials"
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
        raise TooFewRows(
            f"There are too few {what} to rank anything: {left} can be used for {self.name!r}, "
            f"and at least {n_rows} are needed."
            + f" Left out: {reasons}." * bool(reasons)
            + " Collect more; 30 give a first answer."
        )


def from_table(frame: pd.DataFrame, target: Any) -> Material:
    columns = {str(name): column for name, column in frame.items()}
    if target is None:
        raise ValueError(f"Name the column to explain as the target. {listing(list(columns))}")
    name = meant(target, list(columns), "column")
    return Material(columns, name, typed(columns.pop(name)))


def as_frame(data: Any) -> pd.DataFrame:
    """Any kind of table in pandas, under a fresh index and with its names checked."""
    if isinstance(data, dict):
        data = pd.DataFrame(data)
    elif not hasattr(data, "shape") and not hasattr(data, "collect"):
        raise TypeError(
            "data must be a table (pandas, polars or Arrow), a study, or the path of either; "
            f"got {type(data).__name__}. For a model, use explain(model, X, y)."
        )
    table = as_table(data, "data")
    if isinstance(data, pd.DataFrame):
        return data.reset_index(drop=True)
    return pd.DataFrame({name: table.column(j) for j, name in enumerate(table.names)})


def listing(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return f"Choose from {', '.join(map(repr, names[:limit]))}{more}."
