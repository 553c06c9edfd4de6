"""Opening a comparison of models that was pickled in format 2.

It holds whole explanations, in the private classes of its day. Those that have since gone are read
as bare records. The user's models and rows are then taken out, and explained again by today's code.
"""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import whatmatters as wm
from whatmatters.data.dummies import Dummies
from whatmatters.data.table import as_table
from whatmatters.data.truth import as_records
from whatmatters.explanation import Explanation
from whatmatters.homes import GoneModules
from whatmatters.statistics.losses import as_labels

# Where those private classes were.
_PLACES = (
    "comparing",
    "data",
    "engines",
    "kernels",
    "models",
    "sources",
    "statistics",
    "surrogate",
)
_ALSO = ("refits", "source")


class _Record:
    """Stands for any class or function, and keeps an instance's fields."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return _as_record(name)  # a bound method is pickled by its name


def _as_record(name: str) -> Any:
    if name == "__path__":  # the module was a package
        return []
    if name.startswith("__"):
        raise AttributeError(name)
    return _Record


_FINDER = GoneModules(lambda module: True, _as_record)


def _modules() -> Iterator[ModuleType]:
    """Not the packages, whose unknown names must go on to be imported."""
    yield from (import_module(f"whatmatters.{name}") for name in _ALSO)
    for package in (import_module(f"whatmatters.{name}") for name in _PLACES):
        found = pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}.")
        yield from (import_module(module.name) for module in found if not module.ispkg)


def start_reading() -> None:
    """Until `finish_reading`, each name of ours that no longer exists is a bare record."""
    for module in _modules():
        vars(module).setdefault("__getattr__", _as_record)
    sys.meta_path.append(_FINDER)


def finish_reading(state: dict[str, Any]) -> dict[str, Any]:
    """The comparison's fields, with curves and a page that today's code works out when asked."""
    sys.meta_path.remove(_FINDER)
    for module in _modules():
        if vars(module).get("__getattr__") is _as_record:
            del vars(module)["__getattr__"]
    sources = state["_curves"].args[0]

    @cache
    def again() -> Any:
        return wm.compare_models({name: _explained(old) for name, old in sources.items()})

    return state | {
        "_curves": lambda *arguments: again()._curves(*arguments),
        "_page": lambda *arguments: again()._page(*arguments),
    }


def _explained(old: Any) -> Explanation:
    rows, targets = old.data, old.targets
    classes, is_named = targets[0].classes, targets[0].positive_is_named
    X, y = _own_rows(old, rows), _truth(rows, targets)
    options: dict[str, Any] = {
        "task": "classification" if classes else "regression",
        "loss": old.loss,
        "positive": classes[1] if is_named else None,
        "cluster": rows.cluster if old.study is None else None,
    }
    if old.origin.is_surrogate:
        if not (isinstance(old.loss, str) or callable(old.loss)):  # it came with the transform
            options["loss"] = None
        options["features"] = None if old.dummies else rows.table.names
        table = X.assign(**{targets[0].name: y}) if old.study is None else old.study
        return wm.analyze(table, targets[0].name, transform=old.origin.transform, **options)
    own = [_predictor(fold.engine) for fold in old.held_out]
    options |= {
        "sample_weight": rows.weight,
        "offset": rows.table.offset,
        "dummies": bool(old.dummies),
    }
    options |= {"classes": own[0].targets[0].classes if len(targets) == 1 else None}
    options |= {"feature_names": None if old.dummies else rows.table.names}
    if not old.origin.cross_fitted:
        return wm.explain(own[0].model, X, y, **options)
    indices = {"train": [fold.learner.rows for fold in old.held_out], "test": old.tests}
    return wm.cross_explain(
        {"estimator": [p.model for p in own], "indices": indices}, X, y, **options
    )


def _predictor(engine: Any) -> Any:
    """The user's model, from within the engines that wrap it."""
    return _predictor(engine.inner) if "inner" in vars(engine) else engine.predictor


def _own_rows(old: Any, rows: Any) -> Any:
    if old.dummies is None:
        return rows.table.native
    dummies = Dummies(old.dummies.sets, as_table(old.dummies.like.native))
    return dummies.unfold(as_table(rows.table.native)).native


def _truth(rows: Any, targets: Any) -> Any:
    y = as_labels(rows.y, targets)
    return as_records(y) if targets[0].censored else y
