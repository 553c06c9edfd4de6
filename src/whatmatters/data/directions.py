"""Whether an objective was minimised or maximised, which a table of trials does not say."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats

_WORDS = {
    "minimize": "loss error err mse rmse mae mape logloss nll perplexity ppl wer cost mass weight "
    "latency regret stress displacement deflection drag eui",
    "maximize": "accuracy acc auc auroc f1 r2 precision recall score reward iou miou bleu ndcg "
    "efficiency profit throughput yield",
}
_FIRST = 10  # trials, which an optimiser draws at random
_CLEAR = 3  # standard errors
_CLOSER = 0.85  # the spread of the late trials, over that of the early ones


def words_in(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d?|[A-Z]+\d?(?![a-z])", name)}


def direction_by_name(name: str) -> str | None:
    """The direction of a well-known measure.

    >>> direction_by_name("val/MeanLoss"), direction_by_name("neg_log_loss"), direction_by_name("y")
    ('minimize', 'maximize', None)
    """
    words = words_in(name)
    found = [direction for direction, known in _WORDS.items() if words & set(known.split())]
    if len(found) != 1:
        return None
    return next(d for d in _WORDS if (d == found[0]) != bool(words & {"neg", "negative"}))


def direction_by_trend(points: Floats, values: Floats) -> str | None:
    """The way the values went while the trials closed in on one place. The newest may come first.

    A grid also has a trend, but its last trials are no closer together than its first.
    """
    steps = np.diff(values)
    if len(values) < 2 * _FIRST or (steps >= 0).all() or (steps <= 0).all():
        return None  # sorted by value, the trials have lost their order
    return _trend(points, values) or _trend(points[::-1], values[::-1])


def _trend(points: Floats, values: Floats) -> str | None:
    size = max(_FIRST, len(values) // 6)
    late = values[len(values) // 2 :]
    ranks = pd.Series(np.concatenate([values[:size], late])).rank()
    error = ranks.std() * np.sqrt(1 / size + 1 / len(late))
    rise = (ranks[size:].mean() - ranks[:size].mean()) / (error or np.inf)
    first, last = (pd.DataFrame(x) for x in (points[:size], points[-size:]))
    before, after = ((x - x.median()).abs().mean().mean() for x in (first, last))
    if abs(rise) < _CLEAR or not after < _CLOSER * before:
        return None
    return "maximize" if rise > 0 else "minimize"
