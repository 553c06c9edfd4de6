"""The predictions behind the fit, beside the truth."""

from __future__ import annotations

from typing import NamedTuple

from whatmatters.arrays import Floats
from whatmatters.source import Source
from whatmatters.statistics.held_out import gather


class Predictions(NamedTuple):
    truth: Floats  # (targets, rows); a class is its position
    predicted: Floats  # (outputs, rows), on the response's scale
    weight: Floats


def judged_predictions(source: Source, n_rows: int) -> Predictions:
    """Of about `n_rows` random rows, each by the model that is judged on it."""
    whole = sum(len(fold.data) for fold in source.models.scored)
    parts = [
        (fold.engine, fold.data.draw(max(1, len(fold.data) * n_rows // whole), source.seed))
        for fold in source.models.scored
    ]
    truth, weight, _, predicted = gather(parts, "response", source.seed)
    counts = weight > 0
    return Predictions(truth[:, counts], predicted[:, counts], weight[counts])
