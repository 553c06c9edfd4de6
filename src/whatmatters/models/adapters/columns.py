"""Matching the user's columns to those that a model was fitted on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.table import Table
from whatmatters.models.kinds import THRESHOLDS, kind, stages
from whatmatters.models.readers.steps import is_elementwise
from whatmatters.text import listed


def match_columns(model: Any, table: Table) -> Ints | None:
    """The table's position of each of the model's columns; None if they are in order already.

    The position is -1 for a column that the table lacks and the model may not need.
    """
    takers, given = _takers(stages(model)), table.names
    if not takers:
        return None
    if isinstance(table.native, pd.DataFrame):  # its features may have been given other names
        given = tuple(map(str, table.native.columns))
    fitted, count = fitted_columns(takers[0], given)
    if fitted and hasattr(table.native, "columns"):
        # LightGBM writes an underscore for each space.
        position = {name.replace(" ", "_"): j for j, name in enumerate(given)}
        position |= {name: j for j, name in enumerate(given)}
        order = np.array([position.get(name, -1) for name in fitted])
        if np.array_equal(order, np.arange(len(given))):
            return None
        if order.max() >= 0 or not _are_positions(given):
            _check(takers, fitted, given, order)
            return order
    if count and count != len(given):
        raise ValueError(
            f"X has {len(given):,} columns, but the model was fitted on {count:,}. "
            "Pass the same columns."
        )
    return None


def takes_column(model: Any, name: str, names: Sequence[str]) -> bool | None:
    """Whether the model was fitted on that one of a table's columns; None if nothing says."""
    takers = _takers(stages(model))
    fitted, count = fitted_columns(takers[0], names) if takers else ([], None)
    if set(fitted) & {*names, *(n.replace(" ", "_") for n in names)}:
        return name in fitted or name.replace(" ", "_") in fitted
    return count >= len(names) if count else None


def _takers(steps: list[Any]) -> list[Any]:
    """The first estimators that know their columns; none if a function comes before them."""
    first, *rest = steps
    if kind(first) == "sklearn.FunctionTransformer":
        if not is_elementwise(first.func):
            return []
        keeps_names = not first.validate and not callable(first.feature_names_out)
        inner = [rest] if rest and keeps_names else []
    else:
        inner = [stages(member) for member in _members(first)]
    found = [_takers(member) if member else [first] for member in inner]
    if not all(found):
        return [] if kind(first) == "sklearn.FunctionTransformer" else [first]
    takers = [taker for each in found for taker in each]
    names = {tuple(fitted_columns(taker)[0]) for taker in takers}
    # Members that were fitted on arrays, or each on its own columns, leave it to their holder.
    agree = len(names) == 1 and (all(names) or not fitted_columns(first)[0])
    return takers if agree else [first]


def _members(model: Any) -> list[Any]:
    """The estimators to which a wrapper hands its rows as they are."""
    if kind(model) in THRESHOLDS:
        return [getattr(model, "estimator_", model.estimator)]
    match kind(model).removeprefix("sklearn."):
        case "VotingRegressor" | "VotingClassifier" | "OneVsRestClassifier":
            return model.estimators_
        case "MultiOutputRegressor" | "MultiOutputClassifier":
            return model.estimators_
        case "CalibratedClassifierCV":
            return [calibrated.estimator for calibrated in model.calibrated_classifiers_]
        case "TransformedTargetRegressor":
            return [model.regressor_]
        case "FeatureUnion":
            return [part for _, part in model.transformer_list if part != "drop"]
    return []


def reorder(order: Ints, X: Any) -> Any:
    """A frame's columns in the model's order."""
    present = order[order >= 0].tolist()
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, present]
    return nw.from_native(X, eager_only=True)[:, present].to_native()


def fitted_columns(model: Any, given: Sequence[str] = ()) -> tuple[list[str], int | None]:
    """The names of the columns that the model knows, if it knows any, and their number.

    Numbers that a library made up count as names only if the `given` names are the same.
    """
    match kind(model):
        case "xgboost.Booster":
            names, count = model.feature_names, model.num_features()
        case "lightgbm.Booster":
            names, count = model.feature_name(), model.num_feature()
        case name if name.startswith("catboost."):
            names, count = model.feature_names_, len(model.feature_names_ or ())
        case name if name.startswith("glum."):  # it names the column of each coefficient
            names, count = list(dict.fromkeys(getattr(model, "column_names_", ()))), None
            names = names if set(names) == set(given) and model.formula is None else None
        case _:
            names = getattr(model, "feature_names_in_", None)
            if names is None:  # as in LightGBM before 4.5
                names = getattr(model, "feature_name_", None)
            count = getattr(model, "n_features_in_", None)
    names = [] if names is None else list(map(str, names))
    made_up = _are_positions(names) or _are_positions(names, "Column_")
    return ([] if made_up and set(names) != set(given) else names), count


def _are_positions(names: Any, prefix: str = "") -> bool:
    return all(name == f"{prefix}{j}" for j, name in enumerate(names))


def _check(takers: list[Any], fitted: list[str], given: tuple[str, ...], order: Ints) -> None:
    picks_by_name = all(kind(taker) == "sklearn.ColumnTransformer" for taker in takers)
    needed = np.full(len(fitted), not picks_by_name)
    for taker in takers * picks_by_name:
        for name, part, _ in taker.transformers_:
            needed[taker._transformer_to_input_indices[name]] |= part != "drop"
    missing = [fitted[i] for i in np.flatnonzero(needed & (order < 0))]
    extra = [given[j] for j in np.setdiff1d(np.arange(len(given)), order)]
    if missing or (extra and not picks_by_name and not kind(takers[0]).startswith("catboost.")):
        both = {"lacks": missing, "also has": extra}
        faults = [f"{verb} {listed(names)}" for verb, names in both.items() if names]
        raise ValueError(
            f"X's columns are not those that the model was fitted on: X {' and '.join(faults)}. "
            "Pass the same columns, under the same names."
        )
