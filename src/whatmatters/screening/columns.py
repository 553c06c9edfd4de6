"""Deciding what a table's columns are: features, labels for the rows, or the target."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from whatmatters.arguments import Task
from whatmatters.arrays import Bools, Floats
from whatmatters.data.columns import as_numbers, is_number, is_time, kind_of
from whatmatters.data.study import Study
from whatmatters.data.target import Target

MAX_CLASSES = 200

# The names of identifiers; of columns that are one only if they count the rows; and, without
# spaces or signs, of a run sheet's own columns as Minitab, JMP and Design-Expert write them.
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^index$|^unnamed: 0$)|[a-z]I[dD]$"
)
_COUNTER = re.compile(
    r"(?i)(number|index|code|order|(?<![a-z])(row|no|nr|num|seq)|#)\W?$|^(i|obs(ervation)?|case"
    r"|sample|specimen|record|entry|item|serial|run|trial|test|experiment|patient|subject|person"
    r"|participant|respondent|customer|unnamed.*|(?-i:X))?$"
)
_RUN_ORDER = re.compile(
    r"(std|standard|run|random|test|trial|exp|expt|experiment)(order|no|nr|num|number|id|index)?"
    r"(stdrp)?|order"
)
_RUN_COUNTER = re.compile(r"(row|sample)?(id|no|nr|num|number|index|unnamed0)?")
_POINT_TYPE = re.compile(r"(center|centre|ctr)(pt|point)s?|(pt|point|space)type")
_BLOCK = re.compile(r"bl(oc)?ks?(no|nr|num|number|id)?")
_POINT_TYPES = 6
_FEW_VALUES = 8  # however distinct, so few may be a factor's levels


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
        if kind_of(column) == "number":
            return column.astype(float)
        if kind == "boolean":
            return column.astype("boolean")
        if kind_of(column) == "date":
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
    return column.nunique() > max(column.count() / 2, _FEW_VALUES)


def why_no_feature(name: str, column: pd.Series) -> str | None:
    """Why a `typed` column only tells rows apart, if it does."""
    if column.dtype == object:
        return "not single values"
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered or not _mostly_distinct(column):
            return None
        words = column.dropna().iloc[:1000].astype(object).astype(str).str.count(r"\s+") + 1
        if words.median() >= 3:
            return "free text"
        return "identifier" if column.nunique() > 0.9 * column.count() else "mostly distinct values"
    if not _mostly_distinct(column) or not _is_whole(column):
        return None
    # Only the name tells a count of the rows from a sweep of whole numbers.
    counts_rows = np.ptp(column.dropna().to_numpy(float)) + 1 == len(column) == column.nunique()
    is_identifier = _IDENTIFIER.search(name) or (counts_rows and _COUNTER.search(name))
    return "identifier" if is_identifier else None


def why_bookkeeping(name: str, column: pd.Series) -> str | None:
    """Why a column only describes a run sheet, if both its name and its values say so."""
    name, values = _bare(name), column.dropna()
    if _POINT_TYPE.fullmatch(name) and column.astype(str).nunique() <= _POINT_TYPES:
        return "point type"
    if name == "pattern":
        text = values.astype(str).str.strip()
        spelt = text.str.fullmatch(r"[-+−0-9aA]{2,}").all() and text.str.len().nunique() == 1
        return "run pattern" if spelt and text.nunique() >= 4 else None
    # In a longer table, `why_no_feature` finds a plain counter.
    named = _RUN_ORDER.fullmatch(name) or (
        len(column) <= _FEW_VALUES and _RUN_COUNTER.fullmatch(name)
    )
    if named and _is_whole(column) and len(values) > 1 and values.is_unique:
        # Runs may have been lost since the sheet was numbered.
        return "identifier" if values.between(0, 2 * len(column)).all() else None
    return None


def is_block(name: str) -> bool:
    return _BLOCK.fullmatch(_bare(name)) is not None


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _is_whole(column: pd.Series) -> bool:
    return is_number(column) and bool(((values := column.dropna()) == values.round()).all())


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
