"""scikit-learn's method="recursion", which averages over the training rows that trees count."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import ensemble, tree

from whatmatters.arrays import Array, Floats
from whatmatters.kernels.leaves import add_dependence

_BOOSTERS = ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor
_HISTOGRAMS = ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
_AVERAGES = tree.DecisionTreeRegressor | ensemble.RandomForestRegressor


def misleads_recursion(estimator: Any) -> bool:
    """Histograms see their categorical columns first, so recursion follows the wrong ones."""
    return bool(np.any(getattr(estimator, "is_categorical_", None)))


def takes_recursion(estimator: Any, method: str) -> bool:
    """Whether scikit-learn would use recursion for an unweighted average, and be right."""
    if misleads_recursion(estimator):
        return False
    if isinstance(estimator, _BOOSTERS) and method == "auto":
        return estimator.init is None
    return method != "brute" and isinstance(estimator, _BOOSTERS | _HISTOGRAMS | _AVERAGES)


def recursion(estimator: Any, points: Array, columns: Array) -> Floats:
    """(outputs, points). scikit-learn walks each tree once a point; this walks it once."""

    def theirs(chosen: Array) -> Floats:
        return np.atleast_2d(estimator._compute_partial_dependence_recursion(chosen, columns))

    middle = len(points) // 2
    expected = theirs(points[[middle]])[:, 0]  # and its warnings and errors
    rounded = points.astype(float if isinstance(estimator, _HISTOGRAMS) else np.float32)
    if (
        np.isnan(rounded).any()
        or getattr(estimator, "n_outputs_", 1) > 1
        or len(set(columns)) < len(columns)
    ):
        return theirs(points)

    axes = np.full(estimator.n_features_in_, -1)
    axes[columns] = range(len(columns))
    by_axis = np.ascontiguousarray(rounded.T, float)
    found = np.zeros((len(expected), len(points)))
    for output, (left, right, feature, *numbers) in _trees(estimator):
        links = [np.ascontiguousarray(a, np.int64) for a in (left, right)]
        numbers = [np.ascontiguousarray(a, float) for a in numbers]
        add_dependence(*links, axes.take(feature, mode="clip"), *numbers, by_axis, found[output])
    agrees = np.allclose(found[:, middle], expected, 0, 1e-10 * np.abs(found).max())
    return found if agrees else theirs(points)


def _trees(estimator: Any) -> Iterator[tuple[int, list[Array]]]:
    """Each tree's output, and its nodes' left, right, feature, threshold, cover and value."""
    if isinstance(estimator, _HISTOGRAMS):
        fields = "left", "right", "feature_idx", "num_threshold", "count", "value"
        for stage in estimator._predictors:
            for output, predictor in enumerate(stage):
                yield output, [predictor.nodes[field] for field in fields]
        return
    if isinstance(estimator, _BOOSTERS):
        stages, factor = estimator.estimators_, estimator.learning_rate
    else:
        stages = [[member] for member in getattr(estimator, "estimators_", [estimator])]
        factor = 1 / len(stages)
    for stage in stages:
        for output, member in enumerate(stage):
            t = member.tree_
            splits = [t.children_left, t.children_right, t.feature, t.threshold]
            yield output, [*splits, t.weighted_n_node_samples, factor * t.value.ravel()]
