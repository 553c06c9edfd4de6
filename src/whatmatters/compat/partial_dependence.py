"""scikit-learn's `partial_dependence`: it makes the grids, and our engines make the numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn import ensemble, inspection, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from whatmatters.arrays import Array, Floats
from whatmatters.compat import need
from whatmatters.data.table import Table, as_table
from whatmatters.data.truth import as_sample
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.threads import count_threads
from whatmatters.kernels.leaves import add_dependence
from whatmatters.models.adapters.adapt import as_predictor

_PROBE_ROWS = 64
_SCALES = {"predict": "response", "predict_proba": "response", "decision_function": "decision"}
_BOOSTERS = ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor
_HISTOGRAMS = ensemble.HistGradientBoostingClassifier | ensemble.HistGradientBoostingRegressor
_AVERAGES = tree.DecisionTreeRegressor | ensemble.RandomForestRegressor


def partial_dependence(
    estimator: Any,
    X: Any,
    features: Any,
    *,
    sample_weight: Any = None,
    categorical_features: Any = None,
    feature_names: Sequence[str] | None = None,
    response_method: str = "auto",
    percentiles: tuple[float, float] = (0.05, 0.95),
    grid_resolution: int = 100,
    custom_values: Mapping[Any, Any] | None = None,
    method: str = "auto",
    kind: str = "average",
) -> Bunch:
    """`sklearn.inspection.partial_dependence`, with its grids and numbers for the same call.

    Whatever the engines cannot reproduce is passed on to scikit-learn, as is bad input. Integer
    columns and sparse matrices, which scikit-learn refuses, give what it gives for the same
    numbers as an array of floats.

    Returns
    -------
    Bunch
        `grid_values`, a list with an array for each feature; `average`, of the shape (outputs,
        *grid), unless `kind` is "individual"; and `individual`, of the shape (outputs, rows,
        *grid), unless `kind` is "average".
    """
    if method == "auto" and _misleads_recursion(estimator):
        method = "brute"
    layout = {
        "categorical_features": categorical_features,
        "feature_names": feature_names,
        "percentiles": percentiles,
        "grid_resolution": grid_resolution,
        "custom_values": custom_values,
    }
    options: dict[str, Any] = {
        "sample_weight": sample_weight,
        "response_method": response_method,
        "method": method,
        "kind": kind,
    }
    with suppress(ValueError, TypeError, AttributeError):
        return _result(estimator, X, features, layout, **options)
    return inspection.partial_dependence(estimator, X, features, **layout, **options)


def _result(
    estimator: Any,
    X: Any,
    features: Any,
    layout: Mapping[str, Any],
    sample_weight: Any,
    response_method: str,
    method: str,
    kind: str,
) -> Bunch:
    """scikit-learn's result. It raises where only scikit-learn can give that, or say why not."""
    check_is_fitted(estimator)
    need(kind in ("average", "individual", "both") and method in ("auto", "recursion", "brute"))
    response = _response(estimator, response_method)
    grid = _Grid(X, features, layout)
    shape = [len(values) for values in grid.values]

    if kind == "average" and sample_weight is None and _takes_recursion(estimator, method):
        need(response_method != "predict_proba")
        found = {"average": _recursion(estimator, grid.points, grid.columns)}
    else:
        need(method != "recursion")
        found = _brute(estimator, X, grid, sample_weight, response, kind)
    shaped = {name: flat.reshape(*flat.shape[:-1], *shape) for name, flat in found.items()}
    return Bunch(grid_values=grid.values, **shaped)


def _response(estimator: Any, response_method: str) -> str:
    """The name of the model's method that the brute method reads."""
    if is_regressor(estimator):
        need(response_method == "auto")
        return "predict"
    need(is_classifier(estimator) and np.ndim(estimator.classes_[0]) == 0)
    offered = [
        name
        for name in ("predict_proba", "decision_function")
        if response_method in ("auto", name) and hasattr(estimator, name)
    ]
    need(offered)
    return offered[0]


class _Grid:
    """The columns and values that scikit-learn would ask a model about."""

    def __init__(self, X: Any, features: Any, layout: Mapping[str, Any]) -> None:
        recorder = _Recorder()
        X = _DenseColumns(X) if sparse.issparse(X) else X
        try:
            result = inspection.partial_dependence(recorder, X, features, **layout)
        except ValueError:  # it may be the integers
            result = inspection.partial_dependence(recorder, _as_floats(X), features, **layout)
        self.values = result.grid_values
        self.points, self.columns = recorder.asked_


class _Recorder(DecisionTreeRegressor):
    """Stands in for a model, and notes what scikit-learn asks of it."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def _compute_partial_dependence_recursion(self, points: Array, columns: Array) -> Floats:
        self.asked_ = points, columns
        return np.zeros(len(points))


class _DenseColumns(sparse.csc_matrix):
    def __getitem__(self, key: Any) -> Array:
        return super().__getitem__(key).toarray()


def _as_floats(X: Any, columns: Sequence[int] | None = None) -> Any:
    """X with floats for its integers: in a frame, for those among `columns`, if given."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X.astype(float) if X.dtype.kind in "iu" else X
    frame = nw.from_native(X)
    dtypes = frame.schema.dtypes()
    whole = [j for j in columns or range(len(dtypes)) if dtypes[j].is_integer()]
    need(whole)
    return frame.with_columns(nw.nth(*whole).cast(nw.Float64)).to_native()


def _brute(
    estimator: Any, X: Any, grid: _Grid, sample_weight: Any, response: str, kind: str
) -> dict[str, Floats]:
    """The average (outputs, points) and the individual lines (outputs, rows, points)."""
    columns, scale = grid.columns.tolist(), _SCALES[response]
    need(len(set(columns)) == len(columns))
    axes = dict(zip(columns, grid.values, strict=True))
    table = _widened(as_table(np.array(X, object) if isinstance(X, list | tuple) else X), axes)
    predictor = as_predictor(estimator, table)
    need(scale in predictor.scales)
    engine = choose_engine(predictor, table, "auto", count_threads(-1))
    if engine.calls_model:
        _probe(engine, table, response)
    weight = None if sample_weight is None else np.asarray(sample_weight)
    sample = as_sample(table, None, predictor.targets, weight)
    mesh = np.indices([len(values) for values in grid.values]).reshape(len(columns), -1)
    points = table.points({j: axes[j][at] for j, at in zip(columns, mesh, strict=True)})

    found = {}
    if kind == "average":
        totals = engine.totals(TotalsRequest(table, sample.weight, points, scale).of([columns]))[
            :, 0
        ]
    else:
        index = np.arange(len(points))[None, None]
        found["individual"] = engine.swapped(table, points, index, [columns], scale)[:, 0]
        totals = sample.weights @ found["individual"]
    if kind != "individual":
        found["average"] = totals / sample.weights.sum()
    return found


def _widened(table: Table, axes: Mapping[int, Array]) -> Table:
    """The table with floats in those integer columns whose grids fall between the integers."""
    narrow = [
        j
        for j, values in axes.items()
        if values.dtype.kind == "f" and (values % 1).any() and table.column(j).dtype.kind in "iu"
    ]
    return as_table(_as_floats(table.native, narrow)) if narrow else table


def _probe(engine: Engine, table: Table, response: str) -> None:
    """On a few rows: the model treats each by itself, and the engine has its very outputs."""
    few = table.take(np.arange(min(len(table), _PROBE_ROWS)))
    ours = engine.predict(few, _SCALES[response])
    again = np.arange(len(few))[::-2]
    answer = getattr(engine.predictor.model, response)(few.take(again).native)
    theirs = np.reshape(np.asarray(answer), (len(again), -1)).T
    if response == "predict_proba" and len(theirs) == 2:
        theirs = theirs[1:]
    need(len(ours) == len(theirs))
    need(np.allclose(theirs, ours[:, again], 1e-6, 1e-5 * np.ptp(ours)))


def _misleads_recursion(estimator: Any) -> bool:
    """Histograms see their categorical columns first, so recursion follows the wrong ones."""
    return bool(np.any(getattr(estimator, "is_categorical_", None)))


def _takes_recursion(estimator: Any, method: str) -> bool:
    """Whether scikit-learn would use recursion for an unweighted average, and be right."""
    if _misleads_recursion(estimator):
        return False
    if isinstance(estimator, _BOOSTERS) and method == "auto":
        return estimator.init is None
    return method != "brute" and isinstance(estimator, _BOOSTERS | _HISTOGRAMS | _AVERAGES)


def _recursion(estimator: Any, points: Array, columns: Array) -> Floats:
    """method="recursion", which averages over the trees' training rows: (outputs, points).

    scikit-learn walks each tree once for each point; this walks it once for all.
    """

    def theirs(chosen: Array) -> Floats:
        return np.atleast_2d(estimator._compute_partial_dependence_recursion(chosen, columns))

    middle = len(points) // 2
    expected = theirs(points[[middle]])[:, 0]  # and its warnings and errors
    rounded = points.astype(float if isinstance(estimator, _HISTOGRAMS) else np.float32)
    repeats = len(set(columns)) < len(columns)
    if repeats or np.isnan(rounded).any() or getattr(estimator, "n_outputs_", 1) > 1:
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
