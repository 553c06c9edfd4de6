"""Whatever `analyze` is given, as a draft of the rows and columns to use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pandas as pd

from whatmatters.arguments import Features, Task, choose, match_name
from whatmatters.data.study import Study
from whatmatters.data.table import as_table
from whatmatters.data.truth import as_sample
from whatmatters.io.studies import is_optuna_study, open_source, read_study, study_in
from whatmatters.io.tables import TableFile
from whatmatters.io.tables.read import ROLES
from whatmatters.screening.columns import is_infinite, typed
from whatmatters.screening.dependence import ROWS, Declared, as_order
from whatmatters.screening.draft import Draft
from whatmatters.screening.trials import from_study, target_name
from whatmatters.text import choices, option


def take_in(
    data: Any,
    target: Any,
    features: Features,
    task: Task | None,
    cluster: Any,
    time: Any,
    feasible_only: bool,
    seed: int,
) -> Draft:
    """The rows that have a target. The arguments are those of `analyze`."""
    choose(task, Task | None, "task")
    draft = _open(data, target, feasible_only, seed)
    if draft.study is not None and "number" in draft.study.trials:
        draft.labels = pd.Index(draft.study.trials["number"], name="trial")
    elif draft.study is None and isinstance(data, pd.DataFrame):
        draft.labels = data.index
    draft.wanted, draft.task = features, task or draft.task
    is_independent, cluster = cluster is False, None if cluster is False else cluster
    if not len(draft.kept):
        return draft
    rows = as_table(data if isinstance(data, pd.DataFrame) else draft.kept[:, None])
    if isinstance(cluster, str):
        draft.cluster_column = match_name(cluster, list(draft.columns))
        cluster = draft.columns[draft.cluster_column].to_numpy()
    if cluster is not None:
        cluster = as_sample(rows, None, (), cluster=cluster).cluster
    name = "time"
    if isinstance(time, str) and time != ROWS:
        name = match_name(time, list(draft.columns))
        time = typed(draft.columns[name]).array
    order = as_order(time, rows, is_independent, name)
    draft.declared = Declared(cluster, order, is_independent)
    draft.drop(draft.target.isna(), "missing target")
    draft.drop(is_infinite(draft.target), "infinite target")
    return draft


def opened(data: Any, targets: Sequence[Any]) -> Study | TableFile:
    """A study, or else a plain table, from whatever holds it."""
    if isinstance(data, str | os.PathLike):
        return open_source(data)
    if is_optuna_study(data):
        return read_study(data)
    if isinstance(data, Study | TableFile):
        return data
    frame = _as_frame(data)
    return _study_of(frame, targets) or TableFile(frame, "")


def _open(data: Any, target: Any, feasible_only: bool, seed: int) -> Draft:
    data = opened(data, [target])
    if isinstance(data, Study):
        return from_study(data, target, feasible_only, seed)
    if feasible_only:
        raise ValueError(
            f"{option('feasible_only', True)} is for a study, and this is a plain table. "
            "Leave it out."
        )
    columns = {str(name): column for name, column in data.frame.items()}
    if target is None:
        raise ValueError(
            f"Name the column to explain as the target. Choose from {choices(list(columns))}."
        )
    name = match_name(target, list(columns))
    notes = [data.assumed] * bool(data.assumed)
    roles = data.frame.attrs.get(ROLES, {})
    return Draft(columns, name, typed(columns.pop(name)), notes=notes, roles=roles)


def _as_frame(data: Any) -> pd.DataFrame:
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


def _study_of(frame: pd.DataFrame, targets: Sequence[Any]) -> Study | None:
    """The study that the headings describe, unless a target is one of the other columns."""
    study = study_in(frame)
    for target in targets:
        if study is not None and str(target) in map(str, frame.columns):
            try:
                target_name(study, target)
            except ValueError:
                return None
    return study
