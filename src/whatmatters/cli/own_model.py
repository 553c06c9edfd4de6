"""Explaining a saved model on a table file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import whatmatters as wm
from whatmatters.arguments import match_name
from whatmatters.cli.options import Options
from whatmatters.data.table import as_table
from whatmatters.explanation import source_of
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.adapters.columns import fitted_columns
from whatmatters.models.files import dummies_of, load_model, respelt, with_fitted_types
from whatmatters.models.kinds import kind, stages
from whatmatters.screening.dependence import ROWS
from whatmatters.source import Source
from whatmatters.text import listed


def explain_file(
    options: Options,
    frame: pd.DataFrame,
    target: str,
    drop: list[str],
    cluster: str | None,
    train: pd.DataFrame | None,
) -> Source:
    """Explain the model in `options.model` on the rows of `frame` that have a target."""
    assert options.model is not None
    model = load_model(options.model, options.allow_pickle)
    try:
        return _explain(model, options, frame, target, drop, cluster, train)
    except ValueError:
        raise
    except Exception as error:  # the model's own code, which can raise anything
        raise ValueError(
            f"{str(options.model)!r} cannot predict this table: {type(error).__name__}: {error}"
        ) from error


def _explain(
    model: Any,
    options: Options,
    frame: pd.DataFrame,
    target: str,
    drop: list[str],
    cluster: str | None,
    train: pd.DataFrame | None,
) -> Source:
    known = _with_target(frame, target)
    notes: list[str] = []
    offset = options.offset and match_name(options.offset, list(frame.columns))
    time = match_name(options.time, [*frame.columns, ROWS]) if options.time else None
    # Both tables are typed as one, so that their categories have the same codes.
    both = known if train is None else _with_training_rows(known, train, target, [*drop, cluster])
    X, used = _columns(model, both, target, drop, [cluster, offset, time], notes)
    X = with_fitted_types(model, X, notes)
    if kind(model) == "xgboost.Booster":
        notes += _lost_missing_code(X, options)
    y, classes = _labels(model, X, both[target], options, notes)
    n_rows, columns = len(known), (X, y, *([both[offset]] if offset else []))
    explanation = wm.explain(
        model,
        X.iloc[:n_rows],
        y.iloc[:n_rows],
        train=None if train is None else tuple(own.iloc[n_rows:] for own in columns),
        classes=classes,
        cluster=known[cluster] if cluster else False if options.independent else None,
        time=known[time] if time in known and time not in X else time,
        offset=known[offset] if offset else None,
        **options.shared,
    )
    source = source_of(explanation)
    dropped = {"missing target": len(frame) - len(known)} if len(known) < len(frame) else {}
    left_out = {name: "not in the model" for name in frame if name not in (*used, target)}
    if offset and offset not in used:
        left_out[offset] = "the offset"
    dropped |= source.dropped
    source = replace(source, notes=(*source.notes, *notes), dropped=dropped, left_out=left_out)
    named = f"{source.origin.model} in {options.model and options.model.name}"
    source = replace(source, origin=replace(source.origin, model=named))
    _ = source.fit  # the first prediction of every row, while a failure is still the model's
    return source


def _with_target(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    return frame[frame[target].notna() & ~frame[target].isin([np.inf, -np.inf])]


def _with_training_rows(
    known: pd.DataFrame, train: pd.DataFrame, target: str, optional: list[str | None]
) -> pd.DataFrame:
    if lacking := [name for name in known if name not in (*train, *optional)]:
        raise ValueError(f"--train lacks {listed(lacking)}. Give it the same columns, or --drop.")
    train = _with_target(train, target).filter(known.columns)
    return pd.concat([known, train.set_axis(-1 - np.arange(len(train)))])


def _columns(
    model: Any,
    frame: pd.DataFrame,
    target: str,
    drop: list[str],
    beside: list[str | None],
    notes: list[str],
) -> tuple[pd.DataFrame, list[str]]:
    """The model's columns in its order, and what the file calls them."""
    (inputs, count), names = fitted_columns(stages(model)[0]), list(frame.columns)
    if not inputs:
        used = [name for name in names if name not in (target, *beside, *drop)]
        if count and count != len(used):
            raise ValueError(
                f"The model takes {count} columns and has no names for them, but the table has "
                f"{len(used)} beside the target. Keep the model's, in order; --drop the others."
            )
        notes.append("The model has no column names, so it was given the table's, in order.")
        return frame[used], used
    made = dummies_of(frame.drop(columns=[target, *drop]), inputs)
    frame = frame.assign(**{name: flags for name, (_, flags) in made.items()})
    try:
        used = [match_name(name, [*names, *made]) for name in inputs]
    except ValueError as error:
        raise ValueError(f"The table lacks a column that the model needs. {error}") from error
    if needed := [name for name in (target, *drop) if name in used]:
        raise ValueError(
            f"{needed[0]!r} is an input of the model: it cannot be --target or --drop."
        )
    if kind(model).startswith("lightgbm."):  # it writes spaces as underscores, and accepts either
        inputs = [
            ours if ours.replace(" ", "_") == theirs else theirs
            for ours, theirs in zip(used, inputs, strict=True)
        ]
    return frame[used].set_axis(inputs, axis=1), [made[n][0] if n in made else n for n in used]


def _lost_missing_code(X: pd.DataFrame, options: Options) -> list[str]:
    """XGBoost's `missing=` belongs to its wrapper or its data, and no model file has it."""
    lost = "An XGBoost file does not record missing=, so"
    for name, column in X.select_dtypes("number").items():
        for code in (column.min(), column.max()):
            if re.fullmatch(r"-99+|999+", text := f"{code:.15g}"):
                return [
                    f"{lost} {text} in {name!r} counts as a number. If the model was fitted with "
                    f"missing={text}, these results are wrong: pass --missing {text}."
                ]
    if options.missing:
        return []
    return [f"{lost} if the model was fitted with such a code, pass it as --missing."]


def _labels(
    model: Any, X: pd.DataFrame, y: pd.Series, options: Options, notes: list[str]
) -> tuple[pd.Series, Sequence[Any] | None]:
    """The target, and the labels of the classes where the model has only their numbers."""
    if options.classes:
        return respelt(y, options.classes), options.classes
    classes = as_predictor(model, as_table(X), task=options.shared["task"]).targets[0].classes
    if classes is None:
        return y, None
    y = respelt(y, classes)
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
