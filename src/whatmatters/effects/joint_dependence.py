"""Partial dependence on two features at once."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from itertools import combinations

import numpy as np

from whatmatters.arguments import find
from whatmatters.arrays import Array
from whatmatters.data.curves import Surface
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import Grid, nearest
from whatmatters.effects.question import Question, ScaleName, ask, check_size, using
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.results.effects import JointEffects
from whatmatters.source import Source

Pair = tuple[int, int]

_MAX_FEATURES = 1000  # for all pairs


def joint_dependence(
    source: Source,
    feature: str | None = None,
    other: str | None = None,
    *,
    grid: Grid = None,
    scale: ScaleName = "response",
) -> JointEffects:
    """The mean prediction when two features are set to a pair of values in every row.

    A study's conditional parameters count only in the trials that use both.

    Parameters
    ----------
    feature, other : str, optional
        One name gives its pairs with every other feature, and no name gives all pairs.
    grid, scale
        As in `partial_dependence`, but with 25 points a feature by default.

    Returns
    -------
    JointEffects
        With the columns value, other_value, output, effect and n_rows (the rows nearest the
        point), after feature and other unless both were named.
    """
    named = [name for name in (feature, other) if name is not None]
    pairs = _pairs([find(name, source.features) for name in named], len(source.features))
    question = ask(source, named if len(named) == 2 else None, grid, scale, size=25)
    axes = question.axes
    cells = sum(len(axes[j]) * len(axes[k]) for j, k in pairs) * len(question.scale.outputs)
    check_size(cells, "Joint dependence", "Name one pair, or pass a smaller grid.")
    pieces = source.map(partial(_measure, question, pairs))
    totals, sums = next(pieces)
    for weights, more in pieces:
        for pair in pairs:
            totals[pair] += weights[pair]
            sums[pair] += more[pair]
    surfaces = {
        (axes[j].name, axes[k].name): Surface(
            axes[j],
            axes[k],
            question.scale.finish(sums[j, k][:-1] / totals[j, k]),
            sums[j, k][-1].astype(np.int64),
        )
        for j, k in pairs
        if totals[j, k]
    }
    if not surfaces:
        raise ValueError(
            f"No trial uses {axes[pairs[0][0]].name!r} together with {axes[pairs[0][1]].name!r}. "
            "Name parameters that are used together, or call partial_dependence for each."
        )
    return JointEffects(surfaces=surfaces, named=len(named) == 2, **question.describe(source))


def _pairs(named: list[int], n_features: int) -> list[Pair]:
    if n_features < 2 or len(set(named)) < len(named):
        raise ValueError(
            "Joint dependence needs two different features. For one, use partial_dependence."
        )
    if named:
        return [(named[0], k) for k in named[1:] or range(n_features) if k != named[0]]
    if n_features > _MAX_FEATURES:
        raise ValueError(
            f"All pairs of {n_features:,} features are too many; the limit is "
            f"{_MAX_FEATURES:,} features. Name a pair, which interactions() helps to find."
        )
    return list(combinations(range(n_features), 2))


def _measure(
    question: Question, pairs: list[Pair], engine: Engine, sample: Sample
) -> tuple[dict[Pair, float], dict[Pair, Array]]:
    """For each pair, the weight of the rows that use both, and its sums above the rows' counts."""
    axes, scale = question.axes, question.scale
    points = question.points(sample.table, list(axes))
    # Shifted by one, so that rows with no point fall in a margin that is then cut off.
    near = {j: nearest(axis, sample.column(j)) + 1 for j, axis in axes.items()}
    batches, weights, sums = defaultdict(list), dict[Pair, float](), {}
    for j, k in pairs:
        batches[question.conditional & {j, k}, question.tier(j), question.tier(k)].append((j, k))
    for (conditional, *_), batch in batches.items():
        rows = using(sample, conditional)
        request = TotalsRequest(rows.table, rows.weight, points, scale.source, scale.transform)
        weights |= dict.fromkeys(batch, float(rows.weights.sum()))
        mesh = [max(len(axes[j]) for j in side) for side in zip(*batch, strict=True)]
        at = np.indices(mesh).reshape(2, -1)
        totals = engine.totals(request.of_pairs(batch, at)).reshape(-1, len(batch), *mesh)
        for p, (j, k) in enumerate(batch):
            height, width = len(axes[j]), len(axes[k])
            counts = np.bincount(near[j] * (width + 1) + near[k], None, (height + 1) * (width + 1))
            counts = counts.reshape(1, height + 1, width + 1)[:, 1:, 1:]
            sums[j, k] = np.concatenate([totals[:, p, :height, :width], counts])
    return weights, sums
