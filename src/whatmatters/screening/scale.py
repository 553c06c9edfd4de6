"""Choosing the scale on which a long-tailed target is fitted and judged."""

from __future__ import annotations

import numpy as np

from whatmatters.arguments import Transform
from whatmatters.arrays import Floats
from whatmatters.data.table import Table
from whatmatters.screening.excerpt import Excerpt
from whatmatters.statistics.scales import Logarithm, Ranks, TargetScale

_SKEWED, _HEAVY = 2.0, 9.0  # skewness and kurtosis from which the usual scale is in doubt
_BETTER = 0.1  # in log-likelihood a row
_ADDS_UP = 0.15  # what a sum of curves leaves of the target's spread, if that is its true form


def choose_scale(
    wanted: Transform, y: Floats, table: Table, is_table: bool, is_planned: bool = False
) -> TargetScale | None:
    """For a study, unlike a table, the answer does not change with the target's offset."""
    if wanted == "log":
        return Logarithm() if y.min() > 0 else _symmetrising(y, 1)
    if wanted != "auto":
        return Ranks.of(y) if wanted else None
    skew, kurtosis = _shape(y)
    is_tailed = abs(skew) >= _SKEWED or kurtosis >= _HEAVY
    spans_a_decade = is_planned and 0 < 10 * y.min() <= y.max()  # Box, Hunter and Hunter's sign
    if not (is_tailed or spans_a_decade) or len(np.unique(y)) < 15:
        return None
    excerpt = Excerpt(table, len(table.names), y, False)
    some = excerpt.rows

    def errors(values: Floats) -> Floats:
        values = (values[None, some] - values.mean()) / (size := np.ptp(values))
        return size * excerpt.errors(excerpt.features, np.arange(len(some)), values)[0]

    def neg_log_likelihood(scale: Logarithm) -> float:
        return np.log(_size(errors(scale(y)))) - scale.log_slope(y[some]).mean()

    plain = errors(y)
    if spans_a_decade and neg_log_likelihood(Logarithm()) < np.log(_size(plain)) - _BETTER:
        return Logarithm()
    if not is_tailed:
        return None
    if not is_table and _size(plain) < _ADDS_UP * _size(y):  # skewed only by the sampler
        return None
    best: TargetScale | None = None
    low, middle, high = np.quantile(y, [0.05, 0.5, 0.95])
    if abs(low + high - 2 * middle) > 0.25 * (high - low) or low == high:
        lopsided = np.sign(low + high - 2 * middle or skew)
        scales = [_symmetrising(y, lopsided)]
        if is_table and lopsided > 0 and y.min() > 0:
            scales.insert(0, Logarithm())
        costs = [neg_log_likelihood(scale) + _BETTER * k for k, scale in enumerate(scales)]
        if min(costs) < np.log(_size(plain)) - _BETTER:
            best = scales[int(np.argmin(costs))]
    left = plain if best is None else errors(best(y))
    # Errors that are small beside the signal do no harm, however long their tails.
    whole = y if best is None else best(y)
    troubled = _shape(left)[1] > _HEAVY and _size(left) > 0.5 * _size(whole)
    return Ranks.of(y) if troubled else best


def _size(values: Floats) -> float:
    """The standard deviation, of any magnitude."""
    span = float(np.ptp(values)) or 1e-300
    return span * max(float(np.std(values / span)), 1e-15)


def _shape(values: Floats) -> tuple[float, float]:
    score = (values - values.mean()) / _size(values)
    return float(np.mean(score**3)), float(np.mean(score**4))


def _symmetrising(y: Floats, sign: float) -> Logarithm:
    """The logarithm that makes the tails equally long, as far as the nearest value allows."""
    edge = (sign * y).min()
    beyond = sign * y - edge
    low, middle, high = np.quantile(beyond, [0.05, 0.5, 0.95])
    least = np.quantile(beyond[beyond > 0], 0.1)
    lean = low + high - 2 * middle
    shift = (middle**2 - low * high) / lean if lean > 0 else beyond.max()
    return Logarithm(sign * (edge - max(shift, least)), sign)
