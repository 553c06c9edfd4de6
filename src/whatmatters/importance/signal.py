"""The part of the truth that a model's sums should rise with."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.statistics.losses import mean


def signal(engine: Engine, sample: Sample, truth: Floats) -> Floats:
    """`truth`, (sums, rows), without what censoring and the offset put there."""
    objective, table, weight = engine.predictor.objective, sample.table, sample.weights
    if objective.censored:
        truth = _excess_events(truth[0], weight)[None] * (1 if objective.is_risk else -1)
    if table.offset is None or not weight.any():
        return truth
    alike = table.take(np.zeros(len(table), int)).with_offset(table.offset)
    expected = engine.predict(alike, "response")[0]
    expected = expected - mean(expected, weight)
    slope = mean(truth * expected, weight) / (mean(expected**2, weight) or np.inf)
    return truth - slope[:, None] * expected


def _excess_events(times: Floats, weight: Floats) -> Floats:
    """Martingale residuals: a row's event, less the Nelson-Aalen hazard up to its time."""
    event, when = ~np.signbit(times), np.unique_inverse(np.abs(times))[1]
    at_risk = np.bincount(when, weight)[::-1].cumsum()[::-1]
    hazard = np.bincount(when, weight * event) / np.where(at_risk > 0, at_risk, np.inf)
    return event - hazard.cumsum()[when]
