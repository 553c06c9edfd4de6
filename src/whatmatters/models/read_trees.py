"""Choosing the reader for a model."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.table import Table
from whatmatters.models import links
from whatmatters.models.adapters.columns import match_columns, reorder
from whatmatters.models.kinds import THRESHOLDS, configured, kind, stages, transform
from whatmatters.models.predictor import Predictor, certainty
from whatmatters.models.readers import (
    catboost,
    catboost_statistics,
    lightgbm,
    scikit,
    wrappers,
    xgboost,
)
from whatmatters.models.readers.steps import trace
from whatmatters.models.trees import TreeModel, Trees, Unreadable


def _both(*names: str) -> list[str]:
    return [f"sklearn.{name}{task}" for name in names for task in ("Regressor", "Classifier")]


_READERS: dict[str, Callable[[Any], TreeModel]] = {
    **dict.fromkeys((*scikit.TREES, *_both("RandomForest", "ExtraTrees")), scikit.read_forest),
    **dict.fromkeys(_both("GradientBoosting"), scikit.read_boosting),
    **dict.fromkeys(_both("HistGradientBoosting"), scikit.read_histograms),
    "sklearn.AdaBoostClassifier": scikit.read_adaboost,
    "sklearn.IsolationForest": scikit.read_isolation,
    **dict.fromkeys(xgboost.KINDS, xgboost.read),
    **dict.fromkeys(lightgbm.KINDS, lightgbm.read),
    **dict.fromkeys(catboost.KINDS, catboost_statistics.read),
}
WRAPPERS: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(_both("Voting"), wrappers.read_voting),
    **dict.fromkeys(_both("Bagging"), wrappers.read_bagging),
    **dict.fromkeys(_both("MultiOutput"), wrappers.read_multioutput),
    **dict.fromkeys(THRESHOLDS, wrappers.read_threshold),
    **dict.fromkeys(("sklearn.RFE", "sklearn.RFECV"), wrappers.read_elimination),
    "sklearn.OneVsRestClassifier": wrappers.read_one_vs_rest,
    "sklearn.CalibratedClassifierCV": wrappers.read_calibrated,
    "sklearn.TransformedTargetRegressor": wrappers.read_transformed_target,
}


def read_trees(predictor: Predictor, table: Table) -> TreeModel:
    """The model's trees, for rows with `table`'s columns and dtypes. Raises `Unreadable`."""
    try:
        found = _read(predictor.model)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        # Readers rely on layouts that a library's next version is free to change.
        raise Unreadable(f"The model is stored in a way that we do not know: {error!r}.") from error
    if (order := match_columns(predictor.model, table)) is not None:
        found = found.after(partial(reorder, order), order[found.source])
    scales = with_scales(found.links, predictor)
    return replace(found, encode=configured(found.encode), links=scales)


def with_scales(known: Mapping[str, links.Link], predictor: Predictor) -> dict[str, links.Link]:
    """A link for each of the predictor's scales, from those that a reader knows."""
    scales = dict(known)
    if predictor.has_probabilities and "label" not in scales:  # a regressor, asked for classes
        counts = [len(target.classes or ()) for target in predictor.targets]
        scales["label"] = links.chain(scales["response"], links.likeliest(counts))
    if unknown := [scale for scale in predictor.scales if scale not in scales]:
        raise Unreadable(f"We do not know how the model's {unknown[0]} follows from its sums.")
    if predictor.is_classifier and not predictor.has_probabilities:
        scales["response"] = links.chain(scales["label"], certainty(predictor.targets))
    if predictor.scales["raw"] is predictor.scales["response"]:
        scales["raw"] = scales["response"]
    return {scale: scales[scale] for scale in predictor.scales}


def _read(model: Any) -> TreeModel:
    *steps, last = stages(model)
    name = kind(last)
    if name in _READERS:
        found = _READERS[name](last)
        if "label" not in found.links:  # votes stay as they are, so that ties do
            found = replace(found, trees=_centred(found.trees))
    elif name in WRAPPERS:
        found = WRAPPERS[name](last, _read)
    else:
        raise Unreadable(_refusal(last))
    return found.after(partial(transform, steps), trace(steps, found.source)) if steps else found


def _centred(trees: Trees) -> Trees:
    """With a large common offset moved from the leaves to the base, so that no digits are lost."""
    first_trees = trees.start[: len(trees.base) + 1]  # which would have it too
    if not _offsets(trees, first_trees).any():
        return trees
    offsets, base = _offsets(trees, trees.start), trees.base.copy()
    outputs = trees.output[:, None] + np.arange(offsets.shape[1])
    np.add.at(base, outputs, offsets / trees.divisor)
    value = trees.value - np.repeat(offsets, np.diff(trees.start), axis=0)
    return replace(trees, value=value, base=base)


def _offsets(trees: Trees, start: Ints) -> Floats:
    """(trees, width): the lowest leaf, where all the others are close to it, and else 0."""
    leaves = np.where(trees.left[: start[-1], None] < 0, trees.value[: start[-1]], np.nan)
    low, high = (extreme.reduceat(leaves, start[:-1]) for extreme in (np.fmin, np.fmax))
    return np.where(high - low < 1e-4 * np.abs(low), low, 0)


def _refusal(model: Any) -> str:
    name = type(model).__name__
    if not hasattr(model, "predict"):
        return "The model is a function, whose inside we cannot see."
    if kind(model) == "sklearn.AdaBoostRegressor":
        return "AdaBoostRegressor takes the median of its trees, not their sum."
    for base in type(model).__mro__:
        if f"{base.__module__.partition('.')[0]}.{base.__name__}" in {*_READERS, *WRAPPERS}:
            return f"{name} alters {base.__name__}, so it may not predict what its trees say."
    return f"{name} is not a sum of trees that we can read."
