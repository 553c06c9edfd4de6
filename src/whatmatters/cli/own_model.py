"""Giving a saved model the columns, categories and labels that it was fitted on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

import whatmatters as wm
from whatmatters.cli.model_files import load_model
from whatmatters.cli.request import Request
from whatmatters.data.spelling import meant, spelling
from whatmatters.data.table import as_table
from whatmatters.models.columns import fitted_columns
from whatmatters.models.kinds import kind, stages
from whatmatters.models.predictor import as_predictor


def explain_file(
    request: Request, frame: pd.DataFrame, target: str, drop: list[str], cluster: str | None
) -> wm.Explanation:
    """Explain the model in `request.model` on the rows of `frame` that have a target."""
    assert request.model is not None
    model = load_model(request.model, request.allow_pickle)
    try:
        return _explain(model, request, frame, target, drop, cluster)
    except ValueError:
        raise
    except Exception as error:  # the model's own code, which can raise anything
        raise ValueError(
            f"{str(request.model)!r} cannot predict this table: {type(error).__name__}: {error}"
        ) from error


def _explain(
    model: Any,
    request: Request,
    frame: pd.DataFrame,
    target: str,
    drop: list[str],
    cluster: str | None,
) -> wm.Explanation:
    known = frame[frame[target].notna() & ~frame[target].isin([np.inf, -np.inf])]
    notes: list[str] = []
    X, used = _columns(model, known, target, drop, cluster, notes)
    X = _TYPES.get(_library(model), lambda *_: X)(model, X, notes)
    if kind(model) == "xgboost.Booster":
        notes += _lost_missing_code(X, request)
    y, classes = _labels(model, X, known[target], request, notes)
    ex = wm.explain(
        model,
        X,
        y,
        task=request.task,
        classes=classes,
        cluster=known[cluster] if cluster else None,
        n_jobs=request.jobs,
        random_state=request.seed,
    )
    ex.notes += tuple(notes)
    ex.dropped = {"missing target": len(frame) - len(known)} if len(known) < len(frame) else {}
    ex.left_out = {name: "not in the model" for name in frame if name not in (*used, target)}
    _ = ex.fit  # the first prediction of every row, while a failure is still the model's
    return ex


def _library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def _booster(model: Any) -> Any:
    return (
        model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    )


def _columns(
    model: Any,
    frame: pd.DataFrame,
    target: str,
    drop: list[str],
    cluster: str | None,
    notes: list[str],
) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns in its order, and what the file calls them."""
    (inputs, count), names = fitted_columns(stages(model)[0]), list(frame.columns)
    if not inputs:
        used = [name for name in names if name not in (target, cluster, *drop)]
        if count and count != len(used):
            raise ValueError(
                f"The model takes {count} columns and has no names for them, but the table has "
                f"{len(used)} beside the target. Keep the model's, in order; --drop the others."
            )
        notes.append("The model has no column names, so it was given the table's, in order.")
        return frame[used], used
    try:
        used = [meant(name, names) for name in inputs]
    except ValueError as error:
        raise ValueError(f"The table lacks a column that the model needs. {error}") from error
    if needed := [name for name in (target, *drop) if name in used]:
        raise ValueError(
            f"{needed[0]!r} is an input of the model: it cannot be --target or --drop."
        )
    if _library(model) == "lightgbm":  # it writes spaces as underscores, and accepts either
        inputs = [
            ours if ours.replace(" ", "_") == theirs else theirs
            for ours, theirs in zip(used, inputs, strict=True)
        ]
    return frame[used].set_axis(inputs, axis=1), used


def _for_xgboost(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    booster, stored = _booster(model), {}
    kinds = dict(zip(X, booster.feature_types or [], strict=False))
    categorical = [name for name, letter in kinds.items() if letter == "c"]
    if categorical and hasattr(booster, "get_categories"):
        with suppress(ValueError):  # older files hold none
            found = booster.get_categories(export_to_arrow=True).to_arrow() or []
            stored = {
                name: levels.to_pylist()
                for name, (_, levels) in zip(X, found, strict=False)
                if levels
            }
    return _with_categories(X, {name: stored.get(name) for name in categorical}, notes)


def _lost_missing_code(X: pd.DataFrame, request: Request) -> list[str]:
    """XGBoost's `missing=` belongs to its wrapper or its data, and no model file has it."""
    lost = "An XGBoost file does not record missing=, so"
    for name, column in X.select_dtypes("number").items():
        for code in (column.min(), column.max()):
            if re.fullmatch(r"-99+|999+", text := f"{code:.15g}"):
                return [
                    f"{lost} {text} in {name!r} counts as a number. If the model was fitted with "
                    f"missing={text}, these results are wrong: pass --missing {text}."
                ]
    if request.reading["missing"]:
        return []
    return [f"{lost} if the model was fitted with such a code, pass it as --missing."]


def _for_lightgbm(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    booster = _booster(model)
    stored = booster.pandas_categorical or []
    # Levels are stored for each pandas category in turn, but not which columns those were.
    categorical = [name for name in X if not is_numeric_dtype(X[name])]
    if len(categorical) < len(stored):
        about = booster.dump_model(num_iteration=1)["feature_infos"]
        categorical = [
            name
            for name, theirs in zip(X, booster.feature_name(), strict=True)
            if name in categorical or about.get(theirs, {}).get("values")
        ]
    if stored and len(categorical) != len(stored):
        raise ValueError(
            f"The model has {len(stored)} columns of categories, but the table has "
            f"{len(categorical)}: {categorical}. Name any that look like numbers with --text."
        )
    return _with_categories(X, dict(zip(categorical, stored, strict=False)), notes)


def _for_catboost(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    words = X.columns[[*model.get_cat_feature_indices(), *model.get_text_feature_indices()]]
    X = _numeric(X, but=list(words))
    for name in words:
        if X[name].hasnans:
            notes.append(f"CatBoost takes no gaps in {name!r}, so they were given as 'nan'.")
        whole = X[name].convert_dtypes() if X[name].dtype.kind == "f" else X[name]
        X[name] = whole.astype(object).fillna("nan").map(str).astype(object)
    return X


_TYPES = {"xgboost": _for_xgboost, "lightgbm": _for_lightgbm, "catboost": _for_catboost}


def _numeric(X: pd.DataFrame, but: Sequence[str]) -> pd.DataFrame:
    for name, column in X.items():
        if name not in but and not is_numeric_dtype(column):
            raise ValueError(
                f"The model takes numbers in {name!r}, but the table has "
                f"{str(column.dropna().iloc[0])!r}. Save the table as the model was given it."
            )
    return X.astype({name: float for name in X if name not in but and X[name].dtype == "boolean"})


def _with_categories(X: pd.DataFrame, levels: dict[str, Any], notes: list[str]) -> pd.DataFrame:
    X = _numeric(X, but=list(levels))
    for name, known in levels.items():
        if known is None:
            notes.append(
                f"The model does not list the categories of {name!r}; the table's are used."
            )
            X[name] = X[name].astype("category")
            continue
        column = _respelt(X[name], known)
        if unseen := int((column.notna() & ~column.isin(known)).sum()):
            notes.append(f"{unseen:,} values of {name!r} are new to the model, and count as gaps.")
        X[name] = pd.Categorical(column.where(column.isin(known)), known)
    return X


def _respelt(column: pd.Series, known: Sequence[Any]) -> pd.Series:
    """The column in the model's own spelling: a text file cannot tell 1 from "1"."""

    def key(value: Any) -> Any:
        with suppress(ValueError, TypeError):
            return float(value)
        return spelling(value)

    exact, alike = set(known), {key(value): value for value in known}
    theirs = {v: v if v in exact else alike.get(key(v), v) for v in column.dropna().unique()}
    return column.astype(object).map(theirs)


def _labels(
    model: Any, X: pd.DataFrame, y: pd.Series, request: Request, notes: list[str]
) -> tuple[pd.Series, Sequence[Any] | None]:
    """The target, and the labels of the classes where the model has only their numbers."""
    if request.classes:
        return _respelt(y, request.classes), request.classes
    classes = as_predictor(model, as_table(X), task=request.task).targets[0].classes
    if classes is None:
        return y, None
    y = _respelt(y, classes)
    if y.isin(classes).all() or hasattr(model, "classes_"):
        return y, None
    labels = sorted(y.unique().tolist())
    if len(labels) != len(classes):
        raise ValueError(
            f"The model has {len(classes)} classes, and {y.name!r} has {len(labels)} labels. "
            "Give the model's labels in order, each with --class."
        )
    notes.append(f"The model's classes are taken to be {labels}, in that order (--class).")
    return y, labels
