"""scikit-learn's `partial_dependence`, on our engines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from whatmatters.arrays import Array
from whatmatters.data.names import choose, find
from whatmatters.data.table import Table, as_table
from whatmatters.data.truth import as_sample
from whatmatters.effects.grids import automatic
from whatmatters.effects.question import check_size, weights
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.threads import count_threads
from whatmatters.models.predictor import Predictor, as_predictor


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
    """A drop-in for `sklearn.inspection.partial_dependence`, with the same parameters.

    The grids are scikit-learn's, and the numbers are always those of its ``method="brute"``.
    ``method="recursion"`` only keeps its meaning of reading the decision function. Integer
    columns, which scikit-learn refuses, give what it gives for the same numbers as floats.

    Returns
    -------
    Bunch
        `grid_values`, a list with an array for each feature; `average`, of the shape (outputs,
        *grid), unless `kind` is "individual"; and `individual`, of the shape (outputs, rows,
        *grid), unless `kind` is "average".
    """
    choose(kind, ("average", "individual", "both"), "kind")
    choose(method, ("auto", "recursion", "brute"), "method")
    if method == "recursion" and kind != "average":
        raise ValueError("The 'recursion' method only applies when 'kind' is set to 'average'.")
    if len(percentiles) != 2 or not 0 <= percentiles[0] < percentiles[1] <= 1:
        raise ValueError(f"'percentiles' must be two rising values in [0, 1]; got {percentiles}.")
    if grid_resolution <= 1:
        raise ValueError("'grid_resolution' must be strictly greater than 1.")
    check_is_fitted(estimator)
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise ValueError("'estimator' must be a fitted regressor or classifier.")

    table = as_table(np.array(X, object) if isinstance(X, list | tuple) else X)
    names = table.names if feature_names is None else list(feature_names)
    columns = _positions(features, names, "features")
    levels = [] if categorical_features is None else _positions(categorical_features, names)
    custom = {_positions(key, names)[0]: values for key, values in (custom_values or {}).items()}
    grids = [
        _custom(custom[j], names[j])
        if j in custom
        else _grid(table.column(j), j in levels, percentiles, grid_resolution)
        for j in columns
    ]
    table = _widened(table, dict(zip(columns, grids, strict=True)))

    predictor = as_predictor(estimator, table)
    scale = _scale(predictor, response_method, method)
    engine = choose_engine(predictor, table, "auto", count_threads(-1))
    weight = None if sample_weight is None else np.asarray(sample_weight)
    sample = as_sample(table, None, predictor.targets, weight)
    shape = [len(grid) for grid in grids]
    n_values = int(np.prod(shape, dtype=object)) * len(predictor.outputs(scale))
    mend = "Pass a smaller grid_resolution, or fewer features or rows."
    check_size(n_values * (1 if kind == "average" else len(table)), "The result", mend)
    mesh = np.indices(shape).reshape(len(shape), -1)
    points = table.points({j: g[at] for j, g, at in zip(columns, grids, mesh, strict=True)})

    result = Bunch(grid_values=grids)
    if kind == "average":
        totals = engine.totals(table, sample.weight, points, [columns], scale)[:, 0]
    else:
        index = np.arange(len(points))[None, None]
        lines = engine.swapped(table, points, index, [columns], scale)[:, 0]
        totals, result["individual"] = (
            weights(sample) @ lines,
            lines.reshape(-1, len(table), *shape),
        )
    if kind != "individual":
        result["average"] = totals.reshape(-1, *shape) / weights(sample).sum()
    return result


def _positions(keys: Any, names: Sequence[str], what: str = "categorical_features") -> list[int]:
    """Columns given by position, by name or as a mask."""
    if np.asarray(keys).dtype == bool and np.size(keys) == len(names):
        keys = np.flatnonzero(keys)
    keys = np.ravel(np.array(keys, object)).tolist()
    found = [find(key, names) if isinstance(key, str) else key for key in keys]
    if not found or any(np.asarray(j).dtype.kind not in "iu" for j in found):
        raise ValueError(f"{what} must hold positions, names, or a boolean for each column.")
    if not all(0 <= j < len(names) for j in found):
        raise ValueError(f"all features must be in [0, {len(names) - 1}]; got {found}.")
    return found


def _custom(values: Any, name: str) -> Array:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"The custom grid for {name!r} is not a one-dimensional array of values.")
    return np.asarray(values, object if any(isinstance(v, str) for v in values) else None)


def _grid(column: pd.Series, is_level: bool, percentiles: Sequence[float], size: int) -> Array:
    values = np.asarray(column)
    if values.dtype.kind not in "fiub":
        column = pd.Series(values, dtype=values.dtype)  # in sorted order, not the categories'
        return np.asarray(automatic(str(column.name), column, size).values)
    distinct = np.unique(values)
    if is_level or len(distinct) < size or isinstance(column.dtype, pd.CategoricalDtype):
        return distinct
    values = values.astype(float) if values.dtype.kind == "b" else values[np.isfinite(values)]
    # scikit-learn changed its definition of a quantile in 1.10.
    if tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10):
        low, high = np.quantile(values, percentiles)
    else:
        from scipy.stats.mstats import mquantiles

        low, high = mquantiles(values, percentiles)
    if np.allclose(low, high):
        raise ValueError(
            "percentiles are too close to each other, unable to build the grid. Choose "
            "percentiles that are further apart."
        )
    return np.linspace(low, high, size)


def _widened(table: Table, grids: Mapping[int, Array]) -> Table:
    """The table with floats in those integer columns whose grids fall between the integers."""
    narrow = [
        j
        for j, grid in grids.items()
        if grid.dtype.kind == "f" and (grid % 1 > 0).any() and table.column(j).dtype.kind in "iu"
    ]
    X = table.native
    if not narrow:
        return table
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return as_table(X.astype(float))
    frame = nw.from_native(X)
    return as_table(frame.with_columns(nw.nth(*narrow).cast(nw.Float64)).to_native())


def _scale(predictor: Predictor, response_method: str, method: str) -> str:
    choose(response_method, ("auto", "predict_proba", "decision_function"), "response_method")
    if not predictor.is_classifier:
        if response_method != "auto":
            raise ValueError("response_method is ignored for regressors and must be 'auto'.")
        return "response"
    if len(predictor.targets) > 1:
        raise ValueError("Multiclass-multioutput estimators are not supported.")
    offered = {}
    if predictor.has_probabilities and method != "recursion":
        offered["predict_proba"] = "response"
    if "decision" in predictor.scales:
        offered["decision_function"] = "decision"
    for name, scale in offered.items():
        if response_method in ("auto", name):
            return scale
    raise ValueError(
        f"This estimator cannot give response_method={response_method!r} with method={method!r}. "
        f"It offers {' and '.join(offered) or 'neither predict_proba nor decision_function'}."
    )
