"""Fitting a clone of the user's estimator, with each library's own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.data.table import Table
from whatmatters.errors import Unavailable
from whatmatters.models.kinds import PIPELINES, kind

QUERIES = "the ranker's queries"  # a key of `params`, which each library has its own name for

_OFFSETS = {"xgboost": "base_margin", "lightgbm": "init_score", "catboost": "baseline"}


def clone(model: Any) -> Any:
    from sklearn import base

    try:
        return base.clone(model)
    except RuntimeError:  # CatBoost copies a list such as cat_features, and so fails clone's check
        if not kind(last_step(model)).startswith("catboost."):
            raise
        return deepcopy(model)


def names_column(model: Any, name: str) -> bool:
    """Whether a setting picks this column by name, as a ColumnTransformer's may."""

    def holds(value: Any) -> bool:
        return isinstance(value, list | tuple) and any(
            part == name if isinstance(part, str) else holds(part) for part in value
        )

    settings = model.get_params().items()
    picks = [part[2] for key, parts in settings if key.endswith("transformers") for part in parts]
    return holds([*picks, *(value for key, value in settings if key.endswith("_features"))])


def seeded_clone(model: Any, seed: int, what: str) -> tuple[Any, tuple[str, ...]]:
    """An unfitted copy, and the settings in which it has `seed` for the model's None."""
    from sklearn.frozen import FrozenEstimator

    model = clone(model.estimator if isinstance(model, FrozenEstimator) else model)
    settings = model.get_params()
    if any(isinstance(value, FrozenEstimator) for value in settings.values()):
        raise Unavailable(f"{what} refits the model, but part of it is frozen. Pass it unfrozen.")
    seeds = {k: seed for k, v in settings.items() if k.endswith("random_state") and v is None}
    return model.set_params(**seeds) if seeds else model, tuple(seeds)


def fit_clone(model: Any, table: Table, y: Any, params: Mapping[str, Any]) -> tuple[Any, Any]:
    """A fitted copy and, if it had to be given its classes as numbers, their labels."""
    from sklearn.base import is_classifier

    model, classes, library = clone(model), None, kind(last_step(model)).partition(".")[0]
    if library == "xgboost" and is_classifier(model) and np.ndim(y) == 1:  # takes only 0, 1, ...
        labels, y = np.unique(np.asarray(y), return_inverse=True)
        classes = None if labels.tolist() == list(range(len(labels))) else labels.tolist()
    given: dict[str, Any] = (
        {} if table.offset is None else {_OFFSETS.get(library, "offset"): table.offset}
    )
    params = dict(params)
    if (query := params.pop(QUERIES, None)) is not None:
        given |= _queries(library, query)
    model.fit(table.native, y, **{for_last_step(model, k): v for k, v in given.items()} | params)
    return model, classes


def _queries(library: str, query: Ints) -> dict[str, Ints]:
    """A ranker's queries as its library takes them, from rising codes."""
    if library == "lightgbm":
        return {"group": np.unique(query, return_counts=True)[1]}
    return {"qid" if library == "xgboost" else "group_id": query}


def for_last_step(model: Any, argument: str) -> str:
    """What the model's `fit` calls an argument that is meant for its last step."""
    if (inner := inner_estimator(model)) is None:
        return argument
    prefix = f"{model.steps[-1][0]}__" if kind(model) in PIPELINES else ""
    return prefix + for_last_step(inner, argument)


def inner_estimator(model: Any) -> Any:
    """The estimator to which a wrapper hands the arguments of its `fit`, if it is one."""
    if kind(model) in PIPELINES:
        return model.steps[-1][1]
    if kind(model) == "sklearn.TransformedTargetRegressor":
        return model.regressor
    return model.estimator if kind(model).endswith("SearchCV") else None


def last_step(model: Any) -> Any:
    inner = inner_estimator(model)
    return model if inner is None else last_step(inner)


def params_of(params: Mapping[str, Any], rows: Ints, n_rows: int) -> dict[str, Any]:
    """The arguments of a fit to some rows: those with a value for each row are cut."""
    from sklearn.utils import _safe_indexing

    def is_by_row(value: Any) -> bool:
        return len(value) == n_rows if isinstance(value, list) else np.shape(value)[:1] == (n_rows,)

    return {k: _safe_indexing(v, rows) if is_by_row(v) else v for k, v in params.items()}
