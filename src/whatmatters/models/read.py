"""Choosing the reader for a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from whatmatters.data.table import Table
from whatmatters.models import histogram, lightgbm, scikit, xgboost
from whatmatters.models.kinds import kind
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel, Unreadable


def _both(*names: str) -> list[str]:
    return [f"sklearn.{name}{task}" for name in names for task in ("Regressor", "Classifier")]


_READERS: dict[str, Callable[[Any], TreeModel]] = {
    **dict.fromkeys((*scikit.TREES, *_both("RandomForest", "ExtraTrees")), scikit.read_forest),
    **dict.fromkeys(_both("GradientBoosting"), scikit.read_boosting),
    **dict.fromkeys(_both("HistGradientBoosting"), histogram.read),
    "sklearn.AdaBoostClassifier": scikit.read_adaboost,
    "sklearn.IsolationForest": scikit.read_isolation,
    **dict.fromkeys(xgboost.KINDS, xgboost.read),
    **dict.fromkeys(lightgbm.KINDS, lightgbm.read),
}


def read_trees(predictor: Predictor, table: Table) -> TreeModel:
    """The model's trees, for rows with `table`'s columns and dtypes. Raises `Unreadable`."""
    if kind(predictor.model) not in _READERS:
        raise Unreadable(f"{type(predictor.model).__name__} is not a tree model that we read.")
    read = _READERS[kind(predictor.model)](predictor.model)
    return replace(read, links={scale: read.links[scale] for scale in predictor.scales})
