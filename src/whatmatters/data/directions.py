"""Whether an objective was minimised or maximised, which a table of trials does not say."""

from __future__ import annotations

import re
from itertools import takewhile

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats

JUDGED = {"val", "valid", "validation", "test", "eval", "cv", "dev"}
TRAINING = {"train", "training"}
DERIVED = {"std", "sd", "se", "sem", "var", "rank", "minus", "inverse", "inv"}  # from a measure

_WORDS = {
    "minimize": "loss error err mse rmse rmsle mae mape smape logloss nll perplexity ppl wer cer "
    "brier crps ece fid lpips aic bic cost mass weight latency regret stress displacement "
    "deflection drag eui",
    "maximize": "accuracy acc auc auroc f1 r2 precision recall mcc reward iou miou dice psnr ssim "
    "bleu rouge ndcg mrr efficiency profit throughput yield",
}
_MEASURES = {word: direction for direction, words in _WORDS.items() for word in words.split()}
# These say nothing of a direction: a Brier score is minimised, and an F1 score maximised.
_NEUTRAL = re.compile(
    r"score|rate|value|mean|avg|average|median|min|max|best|final|last|total|sum|macro|micro"
    r"|weighted|top\d?|epoch|step|percent|pct|usd|eur|[a-z]{1,2}"  # the last are units
)
_PREPOSITIONS = {"of", "on", "at", "in", "per", "for"}
_FIRST = 10  # trials, which an optimiser draws at random
_CLEAR = 3  # standard errors
_CLOSER = 0.85  # the spread of the late trials, over that of the early ones


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d?|[A-Z]+\d?(?![a-z])", name)]


def direction_by_name(name: str) -> str | None:
    """The direction of a well-known measure. It must be what the name is of, and so come last.

    >>> direction_by_name("val/MeanLoss"), direction_by_name("neg_log_loss")
    ('minimize', 'maximize')
    >>> direction_by_name("accuracy_drop"), direction_by_name("score")
    (None, None)
    """
    words = words_in(re.sub(r"\[.*?]|(?<= )\(.*?\)", "", name))  # without its unit
    if DERIVED.intersection(words) or re.match(r"1?\s*-", name):
        return None
    telling = [
        word
        for word in takewhile(lambda word: word not in _PREPOSITIONS, words)
        if word not in JUDGED | TRAINING and not _NEUTRAL.fullmatch(word)
    ]
    found = {_MEASURES[word] for word in telling if word in _MEASURES}
    if len(found) != 1 or telling[-1] not in _MEASURES:
        return None
    return next(way for way in _WORDS if (way in found) != (telling[0] in ("neg", "negative")))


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
