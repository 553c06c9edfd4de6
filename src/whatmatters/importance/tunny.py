"""Tunny Dashboard's own estimators, for its recipe."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Groups
from whatmatters.importance.judging import Grouping, choose_groups, choose_loss, with_verdicts
from whatmatters.importance.shuffles import Shuffle
from whatmatters.models.trees import Trees
from whatmatters.results.importance import Importance, VarianceImportance, shares
from whatmatters.source import Source
from whatmatters.statistics.losses import EPSILON

_REPEATS, _SEED = 5, 42
_CLIPPED = (
    "Tunny's recipe always takes 5 repeats and clips each at 0, which flatters features that "
    "do nothing. The interval and the verdict use the rises as they are."
)
_SCALED = (
    "Tunny's procedure: main effects are scaled to sum to 1, and there are no totals. "
    "The intervals cover only the randomness of the forest."
)


def clipped_importance(
    forest: Source, loss: Any, features: Features, groups: Grouping
) -> Importance:
    """Five seeded shuffles a feature, each rise clipped at 0."""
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
        notes=[*forest.notes, _CLIPPED],
        importance=importance,
        std=rises.std(axis=1),
        share=shares(importance) * (importance.sum() >= EPSILON),
    )


def _seeded(piece: Sample, groups: Groups, repeats: range) -> Ints:
    seeds = [[_SEED + _REPEATS * group[0] + r for r in repeats] for group in groups]
    orders = [[np.random.default_rng(s).permutation(len(piece)) for s in row] for row in seeds]
    return np.swapaxes(orders, 1, 2)


def forest_anova(source: Source) -> VarianceImportance:
    """RF-ANOVA: exact main effects of each tree, uniform on the observed ranges."""
    assert source.fit is not None
    engine, names = source.engine, source.features
    model = engine.need_trees("RF-ANOVA")
    trees = model.trees
    shares = np.zeros((len(trees.start) - 1, len(names)))
    if (trees.left >= 0).any():
        tables = [data.like for data in (source.data, source.folds[0].data)]
        rows = np.concatenate([model.encode(table.native) for table in tables]).astype(float)
        ranges = np.array([rows.min(axis=0), rows.max(axis=0)])
        for tree, row in enumerate(shares):
            row[model.source] = _main_effects(*_leaves(trees, tree, ranges))
    whole = shares.mean(axis=0).sum()
    shares = shares / whole if whole >= np.finfo(float).eps else np.zeros_like(shares)
    main, margin = shares.mean(axis=0), 2 * shares.std(axis=0) / len(shares) ** 0.5
    return VarianceImportance.of(
        names,
        engine.predictor.outputs("response"),
        np.array([[main], [main * np.nan]]),
        margin,
        False,
        over="ranges",
        fit=replace(source.fit, score=max(source.fit.score, 0.0)),
        notes=(*source.notes, _SCALED),
    )


def _leaves(trees: Trees, tree: int, ranges: Floats) -> tuple[Floats, Floats]:
    """A tree's leaf boxes within the unit cube, (leaves, 2, inputs), and their values."""
    root = trees.start[tree]
    nodes, boxes = np.array([root]), ranges[None]
    found, values = [], []
    while len(nodes):  # a level at a time
        leaf = trees.left[nodes] < 0
        found.append(boxes[leaf])
        values.append(trees.value[nodes[leaf], 0])
        nodes, left, right = nodes[~leaf], boxes[~leaf], boxes[~leaf]
        at, feature = np.arange(len(nodes)), trees.feature[nodes]
        left[at, 1, feature] = right[at, 0, feature] = trees.threshold[nodes]
        nodes = root + np.concatenate([trees.left[nodes], trees.right[nodes]])
        boxes = np.concatenate([left, right])
    width = ranges[1] - ranges[0]
    boxes = (np.concatenate(found) - ranges[0]) / np.where(width > 0, width, 1)
    boxes[:, 1, width == 0] = 1
    return boxes, np.concatenate(values)


def _main_effects(boxes: Floats, values: Floats) -> Floats:
    """Each input's share of the variance of a function that is constant on each box."""
    sides = boxes[:, 1] - boxes[:, 0]
    volume = sides.prod(axis=1)
    values = values - values[0]  # so that a constant tree has no variance at all
    values = values - volume @ values
    if (variance := volume @ values**2) == 0:
        return np.zeros(sides.shape[1])
    # Along one input, the mean over the others steps up at a box's start and down at its end.
    heights = np.divide(
        (volume * values)[:, None], sides, out=np.zeros_like(sides), where=sides > 0
    )
    edges = np.concatenate([boxes[:, 0], boxes[:, 1]])
    order = edges.argsort(axis=0)
    means = np.take_along_axis(np.concatenate([heights, -heights]), order, axis=0).cumsum(axis=0)
    lengths = np.diff(np.take_along_axis(edges, order, axis=0), axis=0)
    is_split = (sides < 1).any(axis=0)
    return (lengths * means[:-1] ** 2).sum(axis=0) * is_split / variance
