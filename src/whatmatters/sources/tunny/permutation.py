"""The recipe's permutation importance: five seeded shuffles a feature, each rise clipped at 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Groups
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.importance.permutation.shuffles import Shuffle
from whatmatters.results.importance import Importance, shares
from whatmatters.source import Source
from whatmatters.statistics.losses import EPSILON

_REPEATS, _SEED = 5, 42
_NOTE = (
    "Tunny's recipe always takes 5 repeats and clips each at 0, which flatters features that "
    "do nothing. The interval and the verdict use the rises as they are."
)


def clipped_importance(
    forest: Source,
    *,
    loss: Any = None,
    features: Features = None,
    groups: Grouping = None,
    n_repeats: Any = None,
) -> Importance:
    chosen = choose_groups(forest, features, groups)
    shuffle = Shuffle(choose_loss(forest, loss), list(chosen.values()), _REPEATS, _seeded)
    moments = shuffle.measure(forest.folds, None)
    rises = np.maximum(moments.repeats - max(EPSILON - abs(moments.base), 0), 0)
    importance = rises.mean(axis=1)
    return with_verdicts(
        forest,
        "Permutation importance",
        shuffle.loss,
        chosen,
        moments,
        notes=[*forest.notes, _NOTE],
        importance=importance,
        std=rises.std(axis=1),
        share=shares(importance) * (importance.sum() >= EPSILON),
    )


def _seeded(piece: Sample, groups: Groups, repeats: range) -> Ints:
    seeds = [[_SEED + _REPEATS * group[0] + r for r in repeats] for group in groups]
    orders = [[np.random.default_rng(s).permutation(len(piece)) for s in row] for row in seeds]
    return np.swapaxes(orders, 1, 2)
