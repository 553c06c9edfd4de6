"""Noticing that a model which could not be copied has changed."""

from __future__ import annotations

import warnings
from contextlib import suppress

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.models.predictor import Predictor

_ROWS = 64
_CHANGED = (
    "The model has changed since explain() was called: it no longer predicts the same for the "
    "same rows. Call explain() again, or explain a copy of the model."
)


class ModelFingerprint:
    """A few rows, and what the model said of them at first."""

    def __init__(self, predictor: Predictor, table: Table) -> None:
        self._scales = predictor.scales
        self._rows = table.take(np.linspace(0, len(table) - 1, min(_ROWS, len(table)), dtype=int))
        self._said: dict[str, Floats] = {}
        # A model that refuses the rows says so when a method needs them.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            self._said = predictor.answers(self._copy().native)

    def check(self, scale: str) -> None:
        """Raise if the model now gives other answers, unless it never gives the same twice."""
        if scale not in self._said:
            return
        try:
            now = self._ask(scale)
        except Exception as error:
            raise RuntimeError(f"{_CHANGED} It now fails with {error!r}.") from error
        if not _same(now, self._said[scale]) and all(
            _same(now, self._ask(scale)) for _ in range(3)
        ):
            raise RuntimeError(_CHANGED)

    def _copy(self) -> Table:
        return self._rows.take(np.arange(len(self._rows)))  # in case the model writes to its input

    def _ask(self, scale: str) -> Floats:
        return self._scales[scale](self._copy().native)


def _same(a: Floats, b: Floats) -> bool:
    """But for the rounding of a sum in another order."""
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
