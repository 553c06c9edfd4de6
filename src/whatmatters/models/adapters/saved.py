"""Giving a saved booster the types and categories that it was fitted on, which text has lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from whatmatters.arguments import spelling
from whatmatters.models.kinds import kind
from whatmatters.text import option


def with_fitted_types(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """X as the model takes it. What had to be assumed is added to `notes`."""
    convert = _TYPES.get(kind(model).partition(".")[0])
    return X if convert is None else convert(model, X, notes)


def _booster(model: Any) -> Any:
    return (
        model.get_booster() if hasattr(model, "get_booster") else getattr(model, "booster_", model)
    )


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


def _for_lightgbm(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    booster = _booster(model)
    stored = booster.pandas_categorical or []
    # LevelTrees are stored for each pandas category in turn, but not which columns those were.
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
            f"{len(categorical)}: {categorical}. Name any that look like numbers with "
            f"{option('text')}."
        )
    return _with_categories(X, dict(zip(categorical, stored, strict=False)), notes)


def _for_catboost(model: Any, X: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    words = X.columns[[*model.get_cat_feature_indices(), *model.get_text_feature_indices()]]
    X = _numeric(X, but=list(words))
    for name in words:
        if X[name].hasnans:
            notes.append(f"CatBoost takes no missing values in {name!r}, so it was given 'nan'.")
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
        column = respelt(X[name], known)
        if unseen := int((column.notna() & ~column.isin(known)).sum()):
            notes.append(
                f"{unseen:,} values of {name!r} are new to the model, so count as missing."
            )
        X[name] = pd.Categorical(column.where(column.isin(known)), known)
    return X


def dummies_of(frame: pd.DataFrame, inputs: Sequence[str]) -> dict[str, tuple[str, pd.Series]]:
    """Inputs such as `kind_p` that the table has as one column, `kind`: its name, and the flags."""
    present, taken = {spelling(name): name for name in frame}, set(map(spelling, inputs))
    stems = sorted(present.keys() - taken, key=len, reverse=True)
    levels = defaultdict[str, dict[str, str]](dict)
    for name in (name for name in inputs if spelling(name) not in present):
        if stem := next((stem for stem in stems if spelling(name).startswith(f"{stem}_")), None):
            levels[present[stem]][name] = name[len(present[stem]) + 1 :]
    made: dict[str, tuple[str, pd.Series]] = {}
    for source, named in levels.items():
        column = respelt(frame[source], list(named.values())).fillna("nan")
        # One level may have been dropped. With more unknown, these inputs are something else.
        if len(set(column) - {*named.values(), "nan"}) <= 1:
            made |= {name: (source, 1.0 * (column == level)) for name, level in named.items()}
    return made


def respelt(column: pd.Series, known: Sequence[Any]) -> pd.Series:
    """The column in the model's own spelling: a text file cannot tell 1 from "1"."""

    def key(value: Any) -> Any:
        with suppress(ValueError, TypeError):
            return float(value)
        return spelling(value)

    exact, alike = set(known), {key(value): value for value in known}
    theirs = {v: v if v in exact else alike.get(key(v), v) for v in column.dropna().unique()}
    return column.astype(object).map(theirs)
