"""A PyTorch module as a function of rows, whose logits become probabilities."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, from_tensor, is_tensor
from whatmatters.models import links
from whatmatters.models.adapters.functions import are_probabilities, as_classifier, suggests_classes
from whatmatters.models.predictor import Predictor, class_targets, classifier, numeric, then

_BATCH = 8192  # rows, so that the hidden layers fit in a device's memory
_MODES = threading.RLock()  # a module's mode is shared by all threads


def as_network(model: Any, X: Any) -> Any:
    """A `Network` for a module, or for a function that is given tensors; else `model` itself."""
    torch = sys.modules.get("torch")
    if torch is None:
        return model
    if isinstance(model, torch.nn.Module):
        weights = (t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point())
        like = next(weights, X if is_tensor(X) else torch.zeros(0))
        looks_up = any(isinstance(part, torch.nn.Embedding) for part in model.modules())
        return Network(model, like.device, like.dtype, keeps_integers=looks_up)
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
        with torch.no_grad(), _evaluating(self.module):
            for first in range(0, len(cells), _BATCH):
                rows = np.ascontiguousarray(cells[first : first + _BATCH])
                answer = self.module(torch.tensor(rows, dtype=dtype, device=self.device))
                answers.append(from_tensor(answer[0] if isinstance(answer, tuple) else answer))
        return np.concatenate([np.atleast_1d(answer) for answer in answers])


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Without dropout, and leaving the statistics of batch normalisation as they are."""
    with _MODES:
        training = [part for part in getattr(module, "modules", tuple)() if part.training]
        try:
            for part in training:
                part.training = False
            yield
        finally:
            for part in training:
                part.training = True


def gives_classes(answer: Array, y: Any) -> bool:
    """Whether y holds labels that such scores, (outputs, rows), could choose among."""
    if y is None:
        return False
    frame = pd.DataFrame(np.asarray(y))
    if frame.shape[1] > 1 or len(answer) == 1:
        is_text = frame.shape[1] == 1 and isinstance(frame.iloc[0, 0], str)
        return is_text or bool(frame.isin([0, 1, False, True]).all(axis=None))
    seen = frame[0].dropna().unique().tolist()
    return all(isinstance(label, str) or label % 1 == 0 for label in seen) and len(seen) <= len(
        answer
    )


def network_classifier(
    network: Network, answer: Array, classes: Sequence[Any] | None, y: Any
) -> Predictor:
    """Scores that are not probabilities already are logits, or the logarithms of probabilities."""
    n_scores, is_multilabel = len(answer), np.shape(y)[1:] not in ((), (1,))
    is_final = are_probabilities(answer) and (n_scores == 1 or is_multilabel)
    if not is_multilabel and (is_final or suggests_classes(answer) or answer.dtype.kind != "f"):
        return as_classifier(network, answer, classes, y)
    link = None if is_final else links.sigmoid if n_scores == 1 or is_multilabel else links.softmax
    raw = numeric(network)
    response = then(raw, link)
    if is_multilabel:
        targets = class_targets(*[(0, 1)] * n_scores)
    else:
        evenly = np.full(answer.shape, 1 / max(2, n_scores))
        targets = as_classifier(network, evenly, classes, y).targets
    label = then(response, links.likeliest([len(target.classes or ()) for target in targets]))
    described = classifier(network, targets, label, response).with_scales(raw=raw)
    return replace(described, raw_for_each_class=n_scores == 2 and not is_multilabel)
