"""The model as it is now, kept apart from whatever its owner does with it next.

Estimators, their lists and their arrays are copied. What a refit replaces but never alters, such
as a tree, is shared, so a forest's copy takes next to no memory or time.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_LIBRARIES = {"sklearn", "imblearn", "xgboost", "lightgbm", "catboost"}
_NEVER_ALTERED = {"builtins", "collections", "datetime", "numpy", "pandas", "scipy", "sklearn"}
_PLAIN = {type(None), bool, int, float, str}
_COPIED_BYTES = 1 << 24  # a larger array is likely to be the training rows


class ModelSnapshot:
    """`model` is the copy. It `may_change` through what it shares, such as a Booster."""

    def __init__(self, model: Any, *, libraries_only: bool = False) -> None:
        self._libraries_only = libraries_only
        self._copies: dict[int, Any] = {}
        self.may_change = False
        self.model = self._copy(model)

    def _copy(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN:
            return value
        if id(value) in self._copies:
            return self._copies[id(value)]
        if cls is tuple:
            return tuple(map(self._copy, value))
        if cls is list:
            items = self._copies[id(value)] = []
            items.extend(map(self._copy, value))
            return items
        if cls is dict:
            entries = self._copies[id(value)] = {}
            entries.update(zip(value, map(self._copy, value.values()), strict=True))
            return entries
        if cls is np.ndarray and value.nbytes <= _COPIED_BYTES:
            return value.copy("K")
        if self._is_estimator(cls):
            return self._estimator(value)
        if cls.__name__ == "Bunch" and _library(cls) == "sklearn":  # members by name
            return cls(**self._copy(dict(value)))
        maker = value if callable(value) and not isinstance(value, np.ufunc) else cls
        self.may_change |= cls is np.ndarray or _library(maker) not in _NEVER_ALTERED
        self.may_change |= hasattr(cls, "__self__")  # a method, whose owner can be fitted again
        return value

    def _is_estimator(self, cls: type) -> bool:
        if self._libraries_only and _library(cls) not in _LIBRARIES:
            return False
        is_plain_object = cls.__new__ is object.__new__ and not getattr(cls, "__slots__", ())
        fits = hasattr(cls, "get_params") or (hasattr(cls, "fit") and hasattr(cls, "transform"))
        # Two owners would free one resource twice.
        return fits and is_plain_object and not hasattr(cls, "__del__")

    def _estimator(self, model: Any) -> Any:
        cls, state = _local(model)
        copy: Any = object.__new__(cls)
        self._copies[id(model)] = copy
        # Such an ensemble makes its own members, and fits each only once.
        owns_members = any(base.__name__ == "BaseEnsemble" for base in cls.__mro__)
        for name, value in state.items():
            shared = owns_members and name == "estimators_"
            vars(copy)[name] = value.copy() if shared else self._copy(value)
        if _library(cls) == "sklearn" and state.get("copy") is False:
            copy.copy = True  # or it would write to the user's rows
        return copy


def _library(maker: Any) -> str:
    return str(getattr(maker, "__module__", "")).partition(".")[0]


def _local(model: Any) -> tuple[type, dict[str, Any]]:
    """Its class and attributes; for a Dask booster, those of the twin that takes rows in memory."""
    cls, library = type(model), _library(type(model))
    if library not in ("xgboost", "lightgbm") or not cls.__name__.startswith("Dask"):
        return cls, vars(model)
    state = {name: value for name, value in vars(model).items() if name.strip("_") != "client"}
    if "_other_params" in state:
        state["_other_params"] = {k: v for k, v in state["_other_params"].items() if k != "client"}
    return getattr(sys.modules[library], cls.__name__.removeprefix("Dask")), state
