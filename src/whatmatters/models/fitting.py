"""Fitting a clone of the user's estimator, with each library's own arguments."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table, as_table
from whatmatters.errors import Unavailable
from whatmatters.models.kinds import PIPELINES, kind, library_of, only_column, takes_texts

_OFFSETS = ("base_margin", "init_score", "baseline", "offset")  # what the libraries call it
_IN_TURN = threading.RLock()
_FOR_NEW_LEVELS: dict[str, dict[str, Any]] = {
    "sklearn.OneHotEncoder": {"handle_unknown": "ignore"},
    "sklearn.OrdinalEncoder": {"handle_unknown": "use_encoded_value", "unknown_value": -1},
}


@dataclass(frozen=True, eq=False)
class FitArguments:
    """All that a fit is given besides the rows and their truth."""

    params: Mapping[str, Any] = field(default_factory=dict)  # the user's, for the model's `fit`
    weight: Floats | None = None  # for its last step, as are the queries
    queries: Ints | None = None
    columns: Ints | None = None  # each row's own, where X is a kernel or distances between rows
    settings: Mapping[str, Any] = field(default_factory=dict)  # scikit-learn's global ones

    def take(self, rows: Ints, n_rows: int) -> FitArguments:
        """Those of a fit to some rows: whatever has a value for each row is cut."""
        own = {name: of_rows(value, rows, n_rows) for name, value in vars(self).items()}
        own["params"] = {name: of_rows(value, rows, n_rows) for name, value in self.params.items()}
        return replace(self, **own)


def of_rows(value: Any, rows: Ints, n_rows: int) -> Any:
    """Some rows of what has a value for each row; anything else as it is."""
    from sklearn.utils import _safe_indexing

    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return _safe_indexing(value, rows) if tuple(shape[:1]) == (n_rows,) else value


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


def allow_new_levels(estimator: Any) -> bool:
    """Let our own clone's encoders take levels that they have not met; say if any refused them."""
    parts = [estimator, *estimator.get_params().values()]
    strict = [p for p in parts if kind(p) in _FOR_NEW_LEVELS and p.handle_unknown == "error"]
    for encoder in strict:
        encoder.set_params(**_FOR_NEW_LEVELS[kind(encoder)])
    return bool(strict)


def fit_clone(model: Any, table: Table, y: Any, arguments: FitArguments) -> tuple[Any, Any]:
    """A fitted copy and, if it had to be given its classes as numbers, their labels."""
    from sklearn import config_context
    from sklearn.base import is_classifier

    model, classes, library = clone(model), None, library_of(last_step(model))
    if library == "xgboost" and is_classifier(model) and np.ndim(y) == 1:  # takes only 0, 1, ...
        labels, y = np.unique(np.asarray(y), return_inverse=True)
        classes = None if labels.tolist() == list(range(len(labels))) else labels.tolist()
    given: dict[str, Any] = {} if table.offset is None else {offset_name(model): table.offset}
    if arguments.weight is not None:
        given["sample_weight"] = arguments.weight
    if arguments.queries is not None:
        given |= _queries(library, arguments.queries)
    shared: list[Any] = []
    params, columns = _copied(dict(arguments.params), shared), arguments.columns
    X = table.native if columns is None else _columns(table.native, columns)
    X = only_column(X) if takes_texts(model, table) else X
    with config_context(**arguments.settings), _IN_TURN if shared else nullcontext():
        model.fit(X, y, **_for_last_step(model, given) | params)
    return model if columns is None else after_columns(model, columns), classes


def _copied(value: Any, shared: list[Any]) -> Any:
    """Callbacks keep state, so each fit gets its own. Any that cannot be copied go in `shared`."""
    if type(value) in (list, tuple):
        return type(value)(_copied(part, shared) for part in value)
    if type(value) is dict:
        return {name: _copied(part, shared) for name, part in value.items()}
    if hasattr(value, "shape"):  # data, which a fit only reads
        return value
    if not getattr(value, "__closure__", None):  # deepcopy would leave its variables shared
        try:
            return deepcopy(value)
        except Exception:  # it holds a lock or an open file, and each has errors of its own
            pass
    shared.append(value)
    return value


def after_columns(model: Any, columns: Ints) -> Any:
    """A model of a kernel's columns for its training rows, as one that takes all the columns."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    return make_pipeline(FunctionTransformer(_columns, kw_args={"columns": columns}), model)


def _columns(X: Any, columns: Ints) -> Any:
    return as_table(X).with_only(columns.tolist()).native


def offset_name(model: Any) -> str:
    """What the `fit` of the model's last step calls an offset."""
    from sklearn.utils.validation import has_fit_parameter

    last = last_step(model)
    for name in _OFFSETS:
        if has_fit_parameter(last, name):
            return name
    raise ValueError(
        f"{type(last).__name__} cannot be fitted with an offset. Leave out offset, and pass "
        "y - offset as y; or, for counts, y / exposure as y and the exposure as sample_weight. "
        "XGBoost, LightGBM, CatBoost and glum take an offset."
    )


def _queries(library: str, query: Ints) -> dict[str, Ints]:
    """A ranker's queries as its library takes them, from rising codes."""
    if library == "lightgbm":
        return {"group": np.unique(query, return_counts=True)[1]}
    return {"qid" if library == "xgboost" else "group_id": query}


def _for_last_step(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Arguments that are meant for the last step of our own clone, as its `fit` takes them."""
    from sklearn import get_config

    if not given or (inner := inner_estimator(model)) is None:
        return given
    if get_config()["enable_metadata_routing"]:  # under names that no other step asks for
        last_step(model).set_fit_request(**{name: f"last_{name}" for name in given})
        return {f"last_{name}": value for name, value in given.items()}
    prefix = f"{model.steps[-1][0]}__" if kind(model) in PIPELINES else ""
    return {prefix + name: value for name, value in _for_last_step(inner, given).items()}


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
