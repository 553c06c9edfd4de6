"""Losses that take the logarithm of a prediction, for our own models, which can go below 0."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.statistics.held_out import Parts, gather
from whatmatters.statistics.losses import Loss, RowLoss
from whatmatters.statistics.metrics import Metric
from whatmatters.text import option

_GAMMA = ("gamma_deviance", "neg_mean_gamma_deviance")
LOGARITHMIC = {*_GAMMA, "poisson_deviance", "neg_mean_poisson_deviance", "tweedie_deviance"}
LOGARITHMIC |= {f"{prefix}squared_log_error" for prefix in ("", "neg_mean_", "neg_root_mean_")}


def floored(loss: Loss, parts: Parts, seed: int) -> Loss:
    """The same loss, of predictions that are raised to the lowest level that the rows bear out."""
    (y,), _, _, (prediction,) = gather(parts, "response", seed)
    _check_truth(loss, y)
    floor = _lowest_level(y, prediction)
    if isinstance(loss, RowLoss):
        return replace(loss, each=partial(_from_floor, loss.each, floor))
    assert isinstance(loss, Metric)
    return replace(loss, measure=partial(_from_floor, loss.measure, floor))


def _check_truth(loss: Loss, y: Floats) -> None:
    if (y < 0).any():
        count, what, other = (y < 0).sum(), "below 0", "absolute_error"
    elif loss.name in _GAMMA and not y.all():
        count, what, other = (y == 0).sum(), "0", "tweedie_deviance"
    else:
        return
    raise ValueError(
        f"{loss.targets[0].name!r} is {what} in {count:,} of the rows, where the loss "
        f"{loss.name!r} is not defined. Try {option('loss', other)}."
    )


def _lowest_level(y: Floats, prediction: Floats) -> float:
    """The mean of y over the lowest predictions, as far up as those fall short of that mean.

    A fixed small floor would let the few rows that reach it decide every importance.
    """
    order = np.argsort(prediction, kind="stable")
    # One more row, of half the least value, keeps the mean of zeros above 0.
    means = (y[order].cumsum() + y[y > 0].min() / 2) / np.arange(2, len(y) + 2)
    return float(means[(prediction[order] < means).nonzero()[0].max(initial=0)])


def _from_floor(
    loss: Callable[..., Floats], floor: float, y: Floats, prediction: Floats, *rest: Any
) -> Floats:
    return loss(y, np.maximum(prediction, floor), *rest)
