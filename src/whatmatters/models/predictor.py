"""The user's model behind one call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.data.table import Table
from whatmatters.models import answers
from whatmatters.models.answers import Predictor
from whatmatters.models.estimators import describe

__all__ = ["Predictor", "as_predictor"]


def as_predictor(
    model: Any,
    table: Table,
    *,
    names: Sequence[str] = (),
    task: str | None = None,
    classes: Sequence[Any] | None = None,
) -> Predictor:
    """Check that `model` is fitted and takes `table`'s columns. `names` are those of y, if any."""
    if hasattr(model, "predict"):
        found = describe(model, lambda: table.take(np.arange(min(2, len(table)))).native)
    else:
        found = answers.regressor(model, answers.numeric(model), [""])
    targets = tuple(replace(t, name=names[0] if names else "y") for t in found.targets)
    return replace(found, model=model, targets=targets)
