"""Models that do not say whether they give classes: functions, and PyTorch's modules."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from whatmatters.arrays import Array, from_tensor, is_tensor
from whatmatters.models import links
from whatmatters.models.links import Link
from whatmatters.models.predictor import (
    Predictor,
    by_output,
    class_targets,
    classifier,
    labels,
    numeric,
    probabilities,
    then,
)
from whatmatters.text import setting

_ERRORS, _ENOUGH = 4, 20  # standard errors, and the rows that they need
_BATCH = 8192  # rows, so that the hidden layers fit in a device's memory
_MODES = threading.RLock()  # a module's mode is shared by all threads


def are_probabilities(answer: Array) -> bool:
    return answer.dtype.kind == "f" and bool(((answer >= 0) & (answer <= 1)).all())


def suggests_classes(answer: Array) -> bool:
    """Whether an answer, (outputs, rows), is words, or shares that sum to 1 in each row."""
    if len(answer) == 1:
        return isinstance(answer[0, 0], str)
    return are_probabilities(answer) and np.allclose(answer.sum(axis=0), 1, atol=1e-4)


def is_clearly_closer(one: Array, other: Array, truth: Array) -> bool:
    """Whether one answer, (outputs, rows), has significantly less squared error than another."""
    gain = (np.square(other - truth) - np.square(one - truth)).sum(axis=0)
    return bool(gain.mean() > _ERRORS * gain.std() / np.sqrt(len(gain)) and len(gain) >= _ENOUGH)


def indicated(y: Array, classes: Sequence[Any]) -> Array:
    """(classes, rows): 1 where the row has the class."""
    return np.array([pd.Series(y.ravel()).isin([label]) for label in classes], float)


def check_order(predictor: Predictor, X: Any, y: Array) -> None:
    """We give y's labels to the model's columns in sorted order. Raise if another fits better."""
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


def as_network(model: Any, X: Any) -> Any:
    """A `Network` for a module, or for a function that is given tensors; else `model` itself."""
    torch = sys.modules.get("torch")
    if torch is None:
        return model
    is_call = getattr(model, "__name__", "") in ("forward", "_wrapped_call_impl")  # or __call__
    if isinstance(net := getattr(model, "__self__", model) if is_call else model, torch.nn.Module):
        weights = (t for t in chain(net.parameters(), net.buffers()) if t.is_floating_point())
        like = next(weights, X if is_tensor(X) else torch.zeros(0))
        looks_up = any(isinstance(part, torch.nn.Embedding) for part in net.modules())
        return Network(net, like.device, like.dtype, keeps_integers=looks_up)
    if is_tensor(X) and callable(model) and not hasattr(model, "predict"):
        return Network(model, X.device, X.dtype)
    return model


class Network:
    """Takes and gives arrays, and runs on the device that the module is on."""

    def __init__(
        self, module: Callable[[Any], Any], device: Any, dtype: Any, keeps_integers: bool = False
    ) -> None:
        self.module, self.device, self.dtype = module, device, dtype
        self.keeps_integers = keeps_integers
        self.__name__ = getattr(module, "__name__", type(module).__name__)

    def __call__(self, X: Any) -> Array:
        import torch

        cells = np.asarray(X.toarray() if hasattr(X, "toarray") else X)
        cells = cells.astype(float) if cells.dtype == object else cells
        dtype = torch.long if self.keeps_integers and cells.dtype.kind in "iu" else self.dtype
        answers = []
        with torch.no_grad(), evaluating(self.module):
            for first in range(0, len(cells), _BATCH):
                rows = np.ascontiguousarray(cells[first : first + _BATCH])
                answer = self.module(torch.tensor(rows, dtype=dtype, device=self.device))
                answers.append(from_tensor(answer[0] if isinstance(answer, tuple) else answer))
        return np.concatenate([np.atleast_1d(answer) for answer in answers])


def may_hold_modules(model: Any) -> bool:
    """Whether it is code of the user's own, which could call a module that we cannot see."""
    is_known = hasattr(model, "get_params") or isinstance(model, Network)
    return "torch" in sys.modules and not is_known


def evaluated(model: Any, ask: Callable[[Any], Array], X: Any) -> Array:
    with evaluating(model):
        return ask(X)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """With every module that it calls in evaluation mode, and put back afterwards.

    Otherwise dropout stays on, and batch normalisation learns from our made-up rows.
    """
    if not may_hold_modules(model):
        yield
        return
    from torch import nn

    thread, training = threading.get_ident(), []

    def settle(module: Any, _: Any = None) -> None:
        if threading.get_ident() == thread:
            training.extend(found := [part for part in module.modules() if part.training])
            for part in found:
                part.training = False

    def restore() -> None:
        for part in training:
            part.training = True

    with _MODES, ExitStack() as stack:
        stack.callback(restore)
        if isinstance(owner := getattr(model, "__self__", model), nn.Module):
            settle(owner)
        else:  # a function's modules show only as they are called
            stack.enter_context(nn.modules.module.register_module_forward_pre_hook(settle))
        yield


def _gives_classes(answer: Array, y: Any) -> bool:
    """Whether y holds labels that such scores, (outputs, rows), could choose among."""
    if y is None:
        return False
    frame = pd.DataFrame(np.asarray(y))
    if frame.shape[1] > 1 or len(answer) == 1:
        is_text = frame.shape[1] == 1 and isinstance(frame.iloc[0, 0], str)
        return is_text or bool(frame.isin([0, 1, False, True]).all(axis=None))
    seen = frame[0].dropna().unique().tolist()
    are_labels = all(isinstance(label, str) or label % 1 == 0 for label in seen)
    return are_labels and len(seen) <= len(answer)


def network_classifier(
    network: Network, X: Any, truth: Array | None, task: Any, classes: Any, y: Any
) -> Predictor | None:
    """The network's classes, or None if it gives numbers. `truth` is y for the rows X."""
    answer = by_output(network(X), X)
    if not (task or _gives_classes(answer, y)):
        return None
    n_scores, is_wide = len(answer), np.shape(y)[1:] not in ((), (1,))
    if not is_wide and answer.dtype.kind != "f":
        return as_classifier(network, answer, classes, y)
    is_final, adds_up = are_probabilities(answer), n_scores > 1 and suggests_classes(answer)
    is_one_hot = is_wide and bool((np.asarray(y).sum(axis=1) == 1).all())
    if is_one_hot and not adds_up:
        is_one_hot = not (is_final or _are_sigmoids(answer, truth))
    if is_multilabel := is_wide and not is_one_hot:
        targets = class_targets(*[(0, 1)] * n_scores)
    else:
        classes = classes or (is_wide and list(getattr(y, "columns", ()))) or None
        evenly = np.full(answer.shape, 1 / max(2, n_scores))
        targets = as_classifier(network, evenly, classes, None if is_wide else y).targets
    are_apart = is_multilabel or n_scores == 1
    link: Link = links.sigmoid if are_apart else links.softmax
    if not is_final and truth is not None:
        wanted = truth.T if is_wide else indicated(truth, targets[0].classes or ())[-n_scores:]
        is_final = _estimates_chances(answer, wanted.astype(float), are_apart, task)
        if is_final and not task and (is_wide or (n_scores == 1 and targets[0].classes == (0, 1))):
            return None  # y is numeric too, so the outputs are scored as a regression's
    raw = numeric(network)
    if is_final:
        chances = then(raw, _clipped if are_apart else _shares)
        raw = response = chances if is_multilabel else probabilities(chances, targets)
    else:
        response = then(raw, link)
    label = then(response, links.likeliest([len(target.classes or ()) for target in targets]))
    described = classifier(network, targets, label, response).with_scales(raw=raw)
    return replace(described, raw_for_each_class=n_scores == 2 and not (is_multilabel or is_final))


def _are_sigmoids(logits: Array, one_hot: Array | None) -> bool:
    """Whether each class has a sigmoid of its own. With two, that is just a steeper softmax."""
    if one_hot is None or logits.shape != one_hot.T.shape or len(logits) < 3:
        return False
    truth = one_hot.T.astype(float)
    rivals = softmax(logits, axis=0), logits, truth.mean(axis=1, keepdims=True)
    error = np.square(links.sigmoid(logits.astype(float)) - truth).sum()
    return all(error < np.square(rival - truth).sum() for rival in rivals)


def _estimates_chances(answer: Array, truth: Array, are_apart: bool, task: Any) -> bool:
    """Whether the scores estimate 0 and 1 directly, as under squared error, and are not logits."""
    if answer.shape != truth.shape:
        return False  # the mismatch gets an error of its own
    linked = links.sigmoid(answer.astype(float)) if are_apart else softmax(answer, axis=0)
    guesses = answer, linked, truth.mean(axis=1, keepdims=True)
    own, as_logits, constant = (np.square(guess - truth).mean() for guess in guesses)
    if constant <= own < as_logits and not task:
        raise ValueError(
            "It is not clear whether the network gives logits or numbers, since it predicts y "
            'poorly either way. Pass task="classification" for logits, or task="regression".'
        )
    return bool(own < min(as_logits, constant))


def _clipped(scores: Array) -> Array:
    return scores.clip(0, 1)


def _shares(scores: Array) -> Array:
    """Each class's own chance, as a share of their sum."""
    return links.normalise(scores.clip(np.finfo(float).tiny, 1))
