"""What an objective's values and name tell: its penalties, its best rows, and its direction."""

from __future__ import annotations

import math
import re
from itertools import takewhile

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats

_ABSURD = 1e30  # the largest floats of both widths are larger
_HUGE = 1e6
# How many times larger than every result a penalty must be, by whether it is a round number and
# whether it recurs.
_IF_BOTH, _IF_ROUND_OR_ALIKE, _IF_NEITHER = 3, 100, 1e6
_ALIKE = 0.01  # the spread of such values, over their size
_FEW, _SEVERAL = 3, 6  # distinct results

_BEST_SHARE, _BEST_ROWS = 0.1, 10
_GOOD_SHARE, _GOOD_ROWS = 0.3, 20
_NEAR, _FAR = 2, 10  # times the range of the better scores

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


def penalties(values: Floats, direction: str | None) -> Bools:
    """Which of an objective's values are penalties. Without a direction, either end may hold them.

    >>> penalties(np.array([3.2, 1e10, 4.1, 2.7, 9999, np.nan]), "minimize").tolist()
    [False, True, False, False, True, False]
    """
    found = np.abs(values) >= _ABSURD
    if len(np.unique(values[found])) > _FEW:  # the objective itself is on that scale
        found = np.abs(values) >= _ABSURD**5
    for sign in {"minimize": [1], "maximize": [-1], None: [1, -1]}[direction]:
        while start := _first_penalty(np.sort(sign * values[~found & ~np.isnan(values)])):
            found |= sign * values >= start
    return found


def _first_penalty(ordered: Floats) -> float:
    """Where the last run of penalties starts among sorted values, or 0 if there is none."""
    distinct = np.unique(ordered)
    if len(distinct) < 2:
        return 0
    above, n_results = distinct[1:], np.arange(1, len(distinct))
    size = np.maximum(np.abs(distinct[:-1]), abs(distinct[0]))
    n_above = len(ordered) - np.searchsorted(ordered, above)
    alike = (distinct[-1] - above <= _ALIKE * above) & (n_above > 1)
    is_round = (above == distinct[-1]) & _is_round(distinct[-1])
    starts = (is_round & alike & (n_results >= _SEVERAL)) & (above > _IF_BOTH * size)
    enough = (n_results >= _FEW) | (is_round & (above >= _HUGE))
    starts |= (is_round | alike) & enough & (above > _IF_ROUND_OR_ALIKE * size)
    # Results that close in on 0 are also far apart in ratio, but they are few.
    starts |= enough & (2 * n_above <= len(ordered)) & (above > _IF_NEITHER * size)
    starts &= above >= 99
    return float(above[starts][-1]) if starts.any() else 0


def _is_round(value: float) -> bool:
    return re.fullmatch(r"100|[1-9]0{3,}|9{2,}0*|[1-9]e\+\d+", f"{value:.15g}") is not None


def best_rows(score: pd.Series, most: float = np.inf) -> pd.Index:
    """The lowest tenth of the scores, or ten if that is more, up to `most`; and their equals."""
    count = min(max(_BEST_ROWS, _BEST_SHARE * score.count()), most)
    return score.index[score.rank(method="min") <= count]


def cliff(scores: Floats, least_share: float = 0) -> float:
    """The last score before the first jump of over twice the range of those below, or infinity.

    At least ten of the scores, and `least_share` of them, lie below the jump.
    """
    ordered = np.sort(scores)
    below = ordered[max(_BEST_ROWS, math.ceil(least_share * len(scores))) - 1 :]
    below, jumps = below[:-1], np.diff(below)
    return float(below[jumps > _NEAR * (below - ordered[:1])].min(initial=np.inf))


def near_the_best(scores: Floats, contenders: Floats) -> Bools:
    """The scores near the good `contenders`, if the worst would dwarf those. Otherwise all."""
    ordered = np.sort(contenders)
    good = ordered[: max(_GOOD_ROWS, round(_GOOD_SHARE * len(ordered)))]
    spread, gaps = np.ptp(good[good <= cliff(good)]), scores - good[0]
    if gaps.max() <= _FAR * spread:
        return np.ones(len(scores), bool)
    return gaps <= max(_NEAR * spread, ordered[int(_BEST_SHARE * len(ordered))] - good[0])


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
