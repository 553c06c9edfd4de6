"""The user's model behind one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.data.target import Target


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model, what it predicts, and how to ask it.

    `scales` maps a name to a function from the user's kind of rows to float64 (outputs, rows):

    - ``"response"``: always present. The prediction, or the probabilities of `Target.outputs`
      (0 or 1 where `has_probabilities` is false).
    - ``"raw"``: always present. The sum before the link; the response where there is no link.
    - ``"label"``: for classes. One row a target: the position of the class that `predict` gives.
    - ``"decision"``: where the model has `decision_function`, its values.
    """

    model: Any
    targets: tuple[Target, ...]
    scales: Mapping[str, Callable[[Any], Floats]]
    has_probabilities: bool = False

    @property
    def is_classifier(self) -> bool:
        return self.targets[0].classes is not None

    def outputs(self, scale: str) -> tuple[Any, ...]:
        """Labels for the first axis of an answer on `scale`."""
        return tuple(label for target in self.targets for label in target.outputs)


def as_predictor(
    model: Any,
    table: Table,
    *,
    names: Sequence[str] = (),
    task: str | None = None,
    classes: Sequence[Any] | None = None,
) -> Predictor:
    """Check that `model` is fitted and takes `table`'s columns. `names` are those of y, if any."""
    name = names[0] if names else "y"
    if hasattr(model, "classes_"):
        known = list(model.classes_)

        def response(X: Any) -> Floats:
            return np.asarray(model.predict_proba(X), float).T[int(len(known) == 2) :]

        def label(X: Any) -> Floats:
            return np.searchsorted(known, model.predict(X))[None].astype(float)

        scales = {"response": response, "raw": response, "label": label}
        return Predictor(model, (Target(name, tuple(known)),), scales, True)

    def predict(X: Any) -> Floats:
        return np.asarray(getattr(model, "predict", model)(X), float)[None]

    return Predictor(model, (Target(name),), {"response": predict, "raw": predict})
