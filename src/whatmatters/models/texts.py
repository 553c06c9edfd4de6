"""Models of texts alone, which take one column and no table."""

from __future__ import annotations

from typing import Any

from whatmatters.data.table import Table, TextTable, as_table
from whatmatters.models.kinds import kind, stages


def only_column(X: Any) -> Any:
    return as_table(X).column(0)


def takes_texts(model: Any, table: Table) -> bool:
    """Whether the rows came as bare texts, or the estimator says that it takes nothing else."""
    if len(table.names) > 1 or not hasattr(model, "get_params"):
        return False
    first = stages(model)[0]
    if getattr(first, "func", None) is only_column:
        return False
    if isinstance(table, TextTable) or not hasattr(first, "__sklearn_tags__"):
        return isinstance(table, TextTable)
    tags = first.__sklearn_tags__().input_tags
    return bool(tags.string and not tags.two_d_array)


def after_texts(model: Any, table: Table) -> Any:
    """An estimator of texts as one of their table. Any other model stays as it is."""
    if not takes_texts(model, table):
        return model
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer

    steps = model.steps if kind(model) == "sklearn.Pipeline" else [("model", model)]
    return Pipeline([("the texts", FunctionTransformer(only_column)), *steps])
