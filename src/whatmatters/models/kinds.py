"""Recognising a model and its parts, without importing its library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, TypeVar

from whatmatters.data.table import Table, TextTable, as_table

_METHODS = {"predict", "predict_proba", "decision_function", "transform"}
_HOLDERS = {
    "sklearn.FrozenEstimator": "estimator",
    "sklearn.GridSearchCV": "best_estimator_",
    "sklearn.RandomizedSearchCV": "best_estimator_",
    "sklearn.HalvingGridSearchCV": "best_estimator_",
    "sklearn.HalvingRandomSearchCV": "best_estimator_",
    "optuna_integration.OptunaSearchCV": "best_estimator_",
    "skopt.BayesSearchCV": "best_estimator_",
}
PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
THRESHOLDS = ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV")
T = TypeVar("T")


def kind(model: Any) -> str:
    """``"library.Class"`` of the exact type, since a subclass or a patch may predict otherwise."""
    if _METHODS.intersection(getattr(model, "__dict__", ())):
        return f"patched.{type(model).__name__}"
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"


def library_of(model: Any) -> str:
    return kind(model).partition(".")[0]


def booster_of(model: Any) -> Any:
    """The Booster inside a scikit-learn wrapper of XGBoost or LightGBM, or else the model."""
    if hasattr(model, "get_booster"):
        return model.get_booster()
    return getattr(model, "booster_", model)


def _unwrap(model: Any) -> Any:
    """The estimator to which search and frozen wrappers pass every call."""
    while (name := _HOLDERS.get(kind(model))) and hasattr(model, name):
        model = getattr(model, name)
    return model


def stages(model: Any) -> list[Any]:
    """What the rows pass through in a prediction, in order, with nested pipelines laid flat."""
    model = _unwrap(model)
    if kind(model) not in PIPELINES:
        return [] if model is None or isinstance(model, str) else [model]  # "passthrough"
    return [
        stage
        for _, step in model.steps
        # A resampler acts only in training.
        if not hasattr(step, "fit_resample")
        for stage in stages(step)
    ]


def some_members(ensemble: Any, which: slice) -> Any:
    """A forest or a bagged ensemble of only those, which still knows their columns and draws."""
    some = copy(ensemble)
    for name in vars(some).keys() & {"estimators_", "estimators_features_", "_seeds"}:
        setattr(some, name, getattr(some, name)[which])
    some.n_estimators, some.n_jobs, some.verbose = len(some.estimators_), None, 0
    return some


def transform(steps: list[Any], X: Any) -> Any:
    """The rows after each of the fitted steps."""
    for step in steps:
        X = step.transform(X)
    return X


def only_column(X: Any) -> Any:
    return as_table(X).column(0)


def takes_texts(model: Any, table: Table) -> bool:
    """Whether the rows came as bare texts, or the estimator's tags say that it takes only texts."""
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
    """An estimator that takes bare texts, made to take their table. Others stay as they are."""
    if not takes_texts(model, table):
        return model
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer

    steps = model.steps if kind(model) == "sklearn.Pipeline" else [("model", model)]
    return Pipeline([("the texts", FunctionTransformer(only_column)), *steps])


def configured(function: Callable[..., T]) -> Callable[..., T]:
    """`function` under scikit-learn's present settings, which other threads would not have."""
    if "sklearn" not in sys.modules:
        return function
    from sklearn import get_config

    return partial(_under, get_config(), function)


def _under(config: dict[str, Any], function: Callable[..., T], *given: Any) -> T:
    from sklearn import config_context

    with config_context(**config):
        return function(*given)
