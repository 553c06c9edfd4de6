"""The user's model behind one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from whatmatters.arguments import Task, choose
from whatmatters.arrays import Array, Ints
from whatmatters.data.table import Table, TextTable
from whatmatters.data.target import Target
from whatmatters.models.adapters.columns import match_columns, reorder
from whatmatters.models.adapters.estimators import LIBRARIES, describe
from whatmatters.models.adapters.functions import (
    Network,
    as_classifier,
    check_order,
    evaluated,
    evaluating,
    may_hold_modules,
    network_classifier,
    own_classes,
    suggests_classes,
)
from whatmatters.models.adapters.snapshot import ModelSnapshot
from whatmatters.models.adapters.statistical import DESCRIBERS
from whatmatters.models.kinds import (
    THRESHOLDS,
    after_texts,
    configured,
    kind,
    library_of,
    only_column,
    stages,
)
from whatmatters.models.links import compose
from whatmatters.models.predictor import (
    Predictor,
    TrialRows,
    by_output,
    class_targets,
    classifier,
    labels,
    numeric,
    regressor,
)
from whatmatters.text import commanded, option, setting

_TRIAL_ROWS = 256  # enough to tell labels from probabilities
_LABELLED_ROWS = 2048


def as_predictor(
    model: Any,
    table: Table,
    *,
    names: Sequence[str] = (),
    task: Task | None = None,
    classes: Sequence[Any] | None = None,
    y: Any = None,
) -> Predictor:
    """`model` as it is now, checked to be fitted and to take `table`'s columns.

    `names` are those of y, if any. `y` is used only for its labels, where neither the model nor
    `classes` gives them.
    """
    choose(task, Task | None, "task")
    if classes is not None:
        _check_classes(classes := list(classes), task)
        task = "classification"
    is_of_texts = isinstance(table, TextTable) and not hasattr(model, "get_params")
    model = after_texts(model, table)
    # Objects of the user's own classes are called uncopied. Trees are read from a full copy.
    called = ModelSnapshot(model, libraries_only=True)
    kept = ModelSnapshot(model).model if called.may_change else called.model
    model = called.model
    _check_fitted(model)
    order = match_columns(model, table)

    def places(count: int) -> Ints:
        return np.linspace(0, len(table) - 1, min(count, len(table)), dtype=int)

    def rows(count: int) -> Any:
        taken = table.take(places(count)).native
        taken = only_column(taken) if is_of_texts else taken
        return taken if order is None else reorder(order, taken)

    def labelled_rows() -> tuple[Any, Array] | None:
        """Some rows with their y, on which a guess about the model can be tested."""
        if y is None or np.ndim(y) == 0 or len(y) != len(table):
            return None
        return rows(_LABELLED_ROWS), np.asarray(y)[places(_LABELLED_ROWS)]

    with evaluating(model):
        if _is_estimator(model):
            found = describe(model, cache(partial(rows, 2)))
            own = found.objective
            if own.gives_chances and task is None and (own.classes or not _are_shares(y)):
                task = "classification"
            found = _with_task(found, model, cache(partial(rows, _TRIAL_ROWS)), task, classes, y)
        elif isinstance(model, Network) and task != "regression":
            X, truth = labelled_rows() or (rows(_TRIAL_ROWS), None)
            of_classes = network_classifier(model, X, truth, task, classes, y)
            found = of_classes or _function(model, rows(_TRIAL_ROWS), None, None, y)
        else:
            found = _function(model, rows(_TRIAL_ROWS), task, classes, y)
        if classes is None and _has_guessed_labels(found, model, y) and (some := labelled_rows()):
            check_order(found, *some)
    if may_hold_modules(model):
        found = found.wrapped(lambda ask: partial(evaluated, model, ask))
    if is_of_texts:
        found = found.after(only_column)
    if order is not None:
        found = found.after(partial(reorder, order))
    targets = _named(found.targets, names)
    targets = tuple(replace(t, censored=found.objective.censored) for t in targets)
    found = found.wrapped(configured)
    return replace(found, model=kept, targets=targets, may_change=called.may_change)


def _is_estimator(model: Any) -> bool:
    return hasattr(model, "predict") or library_of(model) in DESCRIBERS


def _has_guessed_labels(found: Predictor, model: Any, y: Any) -> bool:
    """Whether y's labels were given to probabilities that came with none."""
    owner, known = getattr(model, "__self__", model), found.targets[0].classes or ()
    if not found.has_probabilities or hasattr(owner, "classes_") or len(found.targets) > 1:
        return False
    if found.objective.classes and own_classes(found.objective.classes, y):
        return False
    return known != tuple(range(len(known))) and np.shape(y)[1:] in ((), (1,))


def _are_shares(y: Any) -> bool:
    values = np.asarray(y)
    return values.dtype.kind == "f" and bool((values % 1 > 0).any())


def _check_classes(classes: list[Any], task: Task | None) -> None:
    name = setting("classes", "--class")
    if task == "regression":
        raise ValueError(
            f"{name} has no meaning with {option('task', 'regression')}. Leave one of them out."
        )
    if len(set(classes)) != len(classes) or len(classes) < 2:
        raise ValueError(f"{name} must be two or more different labels; got {classes[:8]}.")


def _check_fitted(model: Any) -> None:
    if isinstance(model, type) or not (_is_estimator(model) or callable(model)):
        got = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise TypeError(
            "model must be a fitted estimator with a predict method, or a function from rows to "
            f"predictions; got {got}."
        )
    last = stages(model)[-1]
    library = library_of(last)
    if library == "catboost":
        fitted = last.is_fitted()
    elif kind(last) in THRESHOLDS and not hasattr(last, "scoring"):  # a fixed one needs no fit
        return _check_fitted(getattr(last, "estimator_", last.estimator))
    elif library in ("sklearn", "xgboost", "lightgbm") and hasattr(last, "fit"):
        from sklearn.utils.validation import _is_fitted

        fitted = _is_fitted(last)
    else:
        fitted = True  # unknown; if it is not, its own predict will raise
    if not fitted:
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"The {type(last).__name__} is not fitted. Call its fit method first.")
    return None


def _function(
    function: Any, X: Any, task: Task | None, classes: list[Any] | None, y: Any
) -> Predictor:
    answer = by_output(function(X), X)
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if task != "regression" and classes is None and name in ("predict", "predict_proba"):
        classes = list(getattr(owner, "classes_", ())) or None
    suggested = task is None and np.shape(y)[1:] in ((), (1,)) and suggests_classes(answer)
    if task == "classification" or classes is not None or suggested:
        return as_classifier(function, answer, classes, y)
    return regressor(function, numeric(function), [""] * len(answer))


def _with_task(
    found: Predictor,
    model: Any,
    rows: TrialRows,
    task: Task | None,
    classes: list[Any] | None,
    y: Any,
) -> Predictor:
    """Apply `task` and `classes` to what the model says of itself."""
    last = stages(model)[-1]
    if found.is_classifier and task == "regression":
        if hasattr(last, "predict_proba") or hasattr(last, "score") or found.raw_for_each_class:
            raise ValueError(
                f"The {type(last).__name__} predicts classes, but {setting('task')} is regression. "
                "Leave it out"
                + ("." if commanded() else ", or pass a function that gives the number to explain.")
            )
        names = [""] * len(found.outputs("response"))
        return regressor(model, found.scales["response"], names, found.scales["raw"])
    if not found.is_classifier and task == "classification":
        if kind(last) == "sklearn.IsolationForest":
            targets = class_targets((-1, 1))
            made = classifier(model, targets, labels(model.predict, targets), None)
        elif kind(last) in LIBRARIES or library_of(last) in DESCRIBERS:
            response = found.scales["response"]
            objective = found.objective
            own = own_classes(objective.classes, classes or y) if objective.classes else None
            made = _function(compose(response, np.transpose), rows(), task, own or classes, y)
            made = replace(made, objective=replace(objective, loss=None))
            if objective.counts_first and (own or classes is None):
                made = replace(made, targets=class_targets((made.targets[0].classes or ())[::-1]))
        else:
            method = getattr(model, "predict_proba", model.predict)
            made = _function(method, rows(), task, classes, y)
        if found.scales["raw"] is found.scales["response"]:
            return made
        return replace(made.with_scales(raw=found.scales["raw"]), link=found.link)
    known = found.targets[0].classes
    if classes is None or known is None or (hasattr(last, "fit") and set(classes) == set(known)):
        return found
    if len(found.targets) > 1 or len(classes) != len(known):
        raise ValueError(
            f"classes names {len(classes)} labels, but the model's classes are {list(known)[:8]}. "
            "Name each one, in the model's order."
        )
    return replace(found, targets=class_targets(classes))


def _named(targets: tuple[Target, ...], names: Sequence[str]) -> tuple[Target, ...]:
    """y's names where there is one for each target, or else its one name with a suffix."""
    if len(names) != len(targets):
        stem = names[0] if len(names) == 1 else "y"
        names = [f"{stem} ({t.name})" if t.name else f"{stem}_{k}" for k, t in enumerate(targets)]
        names = names if len(targets) > 1 else [stem]
    return tuple(replace(target, name=name) for target, name in zip(targets, names, strict=True))
