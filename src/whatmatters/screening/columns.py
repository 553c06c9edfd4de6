"""Deciding what a table's columns are: features, labels for the rows, or the target."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from whatmatters.arguments import Task
from whatmatters.arrays import Bools, Floats
from whatmatters.data.columns import as_numbers, is_number, is_time
from whatmatters.data.study import Study
from whatmatters.data.target import Target

MAX_CLASSES = 200

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^index$|^unnamed: 0$)|[a-z]I[dD]$"
)
_COUNTER = re.compile(
    r"(?i)(number|index|code|order|(?<![a-z])(row|no|nr|num|seq)|#)\W?$|^(i|obs(ervation)?|case"
    r"|sample|specimen|record|entry|item|serial|run|trial|test|experiment|patient|subject|person"
    r"|participant|respondent|customer|unnamed.*|(?-i:X))?$"
)


def typed(column: pd.Series) -> pd.Series:
    """The same values as numbers, flags, times or categories; as objects if they are none."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return column
    if isinstance(dtype, pd.SparseDtype):
        return typed(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if dtype.kind in "biufmM" and not isinstance(dtype, pd.ArrowDtype):
        return column
    if not isinstance(dtype, pd.StringDtype):
        column = column.astype(object).where(column.notna(), None)
        kind = infer_dtype(column)
        if kind in _NUMBERS:
            return column.astype(float)
        if kind == "boolean":
            return column.astype("boolean")
        if kind in ("date", "datetime", "datetime64"):
            return pd.to_datetime(column, utc=bool(getattr(column.dropna().iloc[0], "tzinfo", 0)))
        if kind in ("timedelta", "timedelta64"):
            return pd.to_timedelta(column)
        if kind != "string" and not column.map(is_hashable).all():
            return column
    levels = column.astype("category")
    return _spelt(levels) if _mostly_distinct(levels) else levels


def _spelt(levels: pd.Series) -> pd.Series:
    """Numbers or dates that were held as text, which would otherwise pass for identifiers."""
    text = levels.astype("string").str.strip().replace("", None)
    if text.dropna().iloc[:100].str.fullmatch(r"\d{4}-\d\d-\d\d.*").all():
        zoned = text.str.contains(r":.*[Z+-]").any()
        values = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=zoned)
    else:
        values = pd.to_numeric(text, errors="coerce").astype(float)
    return values if values.count() >= 0.95 * text.count() > 0 else levels


def _mostly_distinct(column: pd.Series) -> bool:
    return column.nunique() > max(column.count() / 2, 8)


def why_no_feature(name: str, column: pd.Series) -> str | None:
    """Why a `typed` column only tells rows apart, if it does."""
    if column.dtype == object:
        return "not single values"
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered or not _mostly_distinct(column):
            return None
        words = column.dropna().iloc[:1000].astype(str).str.count(r"\s+") + 1
        if words.median() >= 3:
            return "free text"
        return "identifier" if column.nunique() > 0.9 * column.count() else "mostly distinct values"
    if not is_number(column) or not _mostly_distinct(column):
        return None
    values = column.dropna().to_numpy(float)
    if (values != values.round()).any():
        return None
    # Only the name tells a count of the rows from a sweep of whole numbers.
    counts_rows = np.ptp(values) + 1 == len(column) == column.nunique() and _COUNTER.search(name)
    return "identifier" if counts_rows or _IDENTIFIER.search(name) else None


def is_infinite(column: pd.Series) -> Bools:
    return np.isinf(as_numbers(column)) if is_number(column) else np.zeros(len(column), bool)


def is_constant(column: pd.Series) -> bool:
    """One value beside gaps is not constant: it is a flag."""
    return column.iloc[:100].nunique(dropna=False) < 2 and column.nunique(dropna=False) < 2


def guess_task(column: pd.Series) -> Task:
    """Classes for text, flags, two values, and a few codes that count from 0 or 1."""
    if not is_number(column):
        return "classification"
    values, count = np.unique(column.to_numpy(float), return_counts=True)
    if len(values) <= 2:
        return "classification"
    coded = values[0] in (0, 1) and (np.diff(values) == 1).all() and count.mean() >= 5
    # Counts also start at 0, but they thin out.
    few = len(values) <= 4 or (len(values) <= 10 and count.min() >= count.mean() / 4)
    return "classification" if coded and few else "regression"


def as_truth(name: str, column: pd.Series, task: str) -> tuple[Target, Floats]:
    """The target, and each row's number or the position of its class."""
    if column.dtype == object or is_time(column):
        raise ValueError(
            f"The target {name!r} holds {column.iloc[0]!r}, and must be numbers or classes. "
            "Convert it first, for example to a number of days."
        )
    if task == "regression":
        try:
            return Target(name), np.asarray(column, float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A regression needs numbers, but the target {name!r} holds text ({error})."
            ) from error
    codes, labels = pd.factorize(column, sort=True)
    if len(labels) > MAX_CLASSES or _mostly_distinct(column):
        raise ValueError(
            f"The target {name!r} has {len(labels):,} different values in {len(column):,} rows, "
            f"too many to be classes (the limit is {MAX_CLASSES}, or half the rows). "
            "Choose another target, merge its values, or give it as numbers for a regression."
        )
    return Target(name, tuple(labels.tolist())), codes.astype(float)


def looks_logarithmic(column: pd.Series) -> bool:
    """Whether positive numbers span decades and crowd at the low end, as learning rates do."""
    if not is_number(column) or not column.count():
        return False
    low, high = float(column.min()), float(column.max())
    return 0 < 100 * low <= high and column.median() < high / 8


def logged_columns(frame: pd.DataFrame, study: Study | None) -> list[int]:
    declared = {} if study is None else study.distributions
    return [
        j
        for j, (name, column) in enumerate(frame.items())
        if (declared[name].log if name in declared else looks_logarithmic(column))
    ]
