"""Choosing the rows and the columns, with a record of what is left out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, Task, as_list, match_name
from whatmatters.arrays import Ints
from whatmatters.data.columns import is_number
from whatmatters.data.sample import OriginalRows, Sample
from whatmatters.data.study import Study
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.errors import TooFewRows
from whatmatters.results.findings import Finding
from whatmatters.screening import columns as screening
from whatmatters.screening.dependence import Declared
from whatmatters.text import commanded, listed, option

MIN_ROWS = 10


@dataclass(eq=False)
class Draft:
    """Candidate features and a target, and what the user asked of them."""

    columns: dict[str, pd.Series]
    name: str
    target: pd.Series
    study: Study | None = None
    task: Task | None = None
    notes: list[str] = field(default_factory=list)
    labels: pd.Index | None = None  # of the rows, if not their positions
    original_rows: OriginalRows | None = None  # made with the features
    wanted: Features = None
    roles: dict[str, str] = field(default_factory=dict)  # "factor" or "response", as a file says
    positive: Any = None
    cluster_column: str | None = None
    declared: Declared = field(default_factory=Declared)  # of all the rows
    findings: list[Finding] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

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

    def check_target(self, n_rows: int = MIN_ROWS) -> None:
        """Refuse a target with too few values, or only one."""
        values = self.target[self.kept]
        check_size(len(values), n_rows, self.name, self.dropped, self.study)
        if screening.is_constant(values):
            raise ValueError(
                f"The target {self.name!r} is constant ({values.iloc[0]} in all "
                f"{len(values):,} usable rows), so there is nothing to explain."
            )

    def features(self, keep_constants: bool = False) -> pd.DataFrame:
        """The typed columns that are features, on all the rows. The others go to `left_out`."""
        found = {}
        for name in list(self.columns) if self.wanted is None else self._named():
            column = screening.typed(self.columns[name])
            if self.wanted is None and (why := self._why_not(name, column, keep_constants)):
                self.left_out[name] = why
                continue
            if column.dtype == object:
                raise ValueError(f"{name!r} holds lists or the like. Split it into columns first.")
            found[name] = column
            if stray := self.columns[name].count() - column.count():
                self.notes.append(f"Cells of {name!r} that are only text ({stray:,}) are missing.")
            self.columns[name] = column  # which need not be typed again
        if not found:
            reasons = listed([f"{name!r}: {why}" for name, why in self.left_out.items()], 10, str)
            raise ValueError(
                f"No column is left to explain {self.name!r} with{'; ' * bool(reasons)}{reasons}. "
                f"Name those to use in {option('features', flag='--feature')}."
            )
        unfit = {*found, *self.left_out} - {self.cluster_column}
        beside = {name: column for name, column in self.columns.items() if name not in unfit}
        labels = pd.RangeIndex(len(self.kept)) if self.labels is None else self.labels
        self.original_rows = OriginalRows(labels, {self.name: self.target, **beside})
        return pd.DataFrame(found)

    def _why_not(self, name: str, column: pd.Series, keep_constants: bool) -> str | None:
        if name == self.cluster_column:
            return "cluster"
        if self.roles.get(name) == "response":
            return "another response"
        # A study says what its parameters are.
        if self.study is None and (reason := screening.why_no_feature(name, column)):
            return reason
        constant = not keep_constants and screening.is_constant(column[self.kept])
        return "constant" if constant else None

    def _named(self) -> list[str]:
        names = [match_name(name, [*self.columns, self.name]) for name in as_list(self.wanted)]
        if not names:
            raise ValueError("features is empty. Name at least one, or pass None for all.")
        if self.name in set(names) - self.columns.keys():
            raise ValueError(f"{self.name!r} is the target. Take it out of features.")
        return list(dict.fromkeys(names))

    def sample(self, frame: pd.DataFrame) -> tuple[Target, Sample]:
        """The target, and the kept rows of `frame` in the user's order."""
        rows, values, task = self.rows, self.target[self.kept], self.task
        if task is None:
            task, count = screening.guess_task(values), is_number(values) and values.nunique()
            if 2 < count <= min(10, len(rows) / 5):
                self.notes.append(
                    f"{self.name!r} has {count} values, and the task was taken to be {task}."
                )
        target, y = screening.as_truth(self.name, values, task)
        if self.positive is not None:
            found, target = target, target.with_positive(self.positive)
            y = y if target.classes == found.classes else 1 - y
        cluster = self.declared.take(rows).cluster
        return target, Sample(as_table(frame).take(rows), y[None], None, cluster, rows)


def check_size(
    n_rows: int, needed: int, target: str, dropped: dict[str, int], study: Study | None
) -> None:
    if n_rows < needed:
        what = "rows" if study is None else "complete trials"
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        raise TooFewRows(
            f"There are too few {what} to rank anything: {n_rows} can be used for "
            f"{target!r}, and at least {needed} are needed."
            + f" Left out: {reasons}." * bool(reasons)
            + " Collect more; 30 give a first answer."
            + " Until then, advise() shows the best." * bool(study and not commanded())
        )
