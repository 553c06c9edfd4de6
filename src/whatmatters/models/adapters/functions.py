"""Classes from a function, or from a model that does not say that it gives them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array
from whatmatters.models import links
from whatmatters.models.predictor import (
    Predictor,
    class_targets,
    classifier,
    labels,
    numeric,
    probabilities,
    then,
)
from whatmatters.text import setting

_ERRORS, _ENOUGH = 4, 20  # standard errors, and the rows that they need


def are_probabilities(answer: Array) -> bool:
    return answer.dtype.kind == "f" and bool(((answer >= 0) & (answer <= 1)).all())


def suggests_classes(answer: Array) -> bool:
    """Whether an answer, (outputs, rows), is words, or shares that sum to 1 in each row."""
    if len(answer) == 1:
        return isinstance(answer[0, 0], str)
    return are_probabilities(answer) and np.allclose(answer.sum(axis=0), 1, atol=1e-4)


def is_clearly_closer(one: Array, other: Array, truth: Array) -> bool:
    """Whether one answer, (outputs, rows), is nearer the truth than another beyond all chance."""
    gain = (np.square(other - truth) - np.square(one - truth)).sum(axis=0)
    return bool(gain.mean() > _ERRORS * gain.std() / np.sqrt(len(gain)) and len(gain) >= _ENOUGH)


def indicated(y: Array, classes: Sequence[Any]) -> Array:
    """(classes, rows): 1 where the row has the class."""
    return np.array([pd.Series(y.ravel()).isin([label]) for label in classes], float)


def check_order(predictor: Predictor, X: Any, y: Array) -> None:
    """Labels are given to a model's columns in sorted order, which y must not speak against."""
    from scipy.optimize import linear_sum_assignment

    classes, chances = predictor.targets[0].classes or (), predictor.scales["response"](X)
    chances = np.vstack([1 - chances, chances]) if len(chances) == 1 else chances
    truth = indicated(y, classes)
    best = linear_sum_assignment(np.nan_to_num(chances) @ truth.T, maximize=True)[1]
    if is_clearly_closer(chances[np.argsort(best)], chances, truth):
        raise ValueError(
            "The model does not name its classes, and its probabilities do not fit y's labels in "
            f"sorted order. They fit {[classes[k] for k in best][:8]}. Pass the labels as "
            f"{setting('classes', '--class')}, in the model's order."
        )


def own_classes(names: Sequence[Any], y: Any) -> list[Any] | None:
    """A model's classes as y has them, if it does. A formula keeps only their text."""
    told = [] if y is None else pd.Series(np.asarray(y).ravel()).dropna().unique().tolist()
    by_text = {str(label): label for label in told}
    classes = [by_text.get(name, name) for name in names]
    return classes if set(told) <= set(classes) else None


def as_classifier(
    function: Callable[[Any], Any], answer: Array, classes: Sequence[Any] | None, y: Any
) -> Predictor:
    """`answer` is what the function gave for some rows; y's labels stand in for `classes`."""
    seen, soft = set(answer.ravel().tolist()), are_probabilities(answer)
    if classes is None:
        classes = range(max(2, len(answer)))
        told = set() if y is None else set(pd.Series(np.asarray(y).ravel()).dropna().tolist())
        if not soft and seen & told and (seen <= told or answer.dtype.kind != "f"):
            classes = sorted(told | seen, key=_order)
        elif soft and not told <= set(classes) and len(told) == len(classes):
            classes = sorted(told, key=_order)  # as scikit-learn orders them
    targets = class_targets(classes)
    # Zeros and ones are taken as probabilities only where that gives the same classes.
    if len(answer) == 1 and seen <= set(classes) and not (soft and list(classes) == [0, 1]):
        return classifier(function, targets, labels(function, targets), None)
    if not soft:
        raise ValueError(
            f"The model gives {answer[:, 0].tolist()[:8]} for a row: neither probabilities nor one "
            f"of the classes {list(classes)[:8]}. Pass its labels as classes=, or pass a function "
            "that gives probabilities."
        )
    if max(2, len(answer)) != len(classes):
        raise ValueError(
            f"The model gives the probabilities of {max(2, len(answer))} classes, but classes "
            f"names {len(classes)}. Name each one, in the order of the model's columns."
        )
    response = probabilities(numeric(function), targets)
    label = then(response, links.likeliest([len(classes)]))
    return classifier(function, targets, label, response)


def _order(label: Any) -> tuple[bool, Any]:
    return isinstance(label, str), label
