"""Accumulated local effects (Apley and Zhu 2020).

Every point of a grid has a parent, and a step up from it that is measured only on the rows
that lie there. Along a number or ordered levels the parent is the point before. Unordered
levels and "missing" have no neighbour, so theirs is the point with the most rows.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_numbers
from whatmatters.data.curves import Axis
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import Grid, gap_point, nearest, rising
from whatmatters.effects.question import OutputScale, Question, ScaleName, ask, means, tally, trace
from whatmatters.engines.base import Block, Engine
from whatmatters.kernels.pack import count_under
from whatmatters.results.effects import Effects
from whatmatters.source import Source


def accumulated_local_effects(
    source: Source,
    features: Features = None,
    *,
    grid: Grid = None,
    scale: ScaleName = "response",
    by: str | None = None,
) -> Effects:
    """A feature's effect, added up from small changes to the rows that really lie there.

    The rows between two neighbouring points are moved to each of them, and the mean differences
    are summed along the grid. The model is thus never asked about rows far from the data, as it
    is by `partial_dependence` when features are correlated. The curve averages 0 over the rows.

    Unordered levels and missing values are compared on their own rows with the commonest value, so
    that the result does not depend on the levels' names, as it does on the paper's ordering.

    Parameters
    ----------
    features, grid, scale, by
        As in `partial_dependence`. Rows beyond the ends of a given grid are not used.

    Returns
    -------
    Effects
        As `partial_dependence`. An interval with no rows takes its slope from those around it,
        and is flat beyond the last of them. An unordered level with no rows has the effect NaN.
    """
    question = ask(source, features, grid, scale).relative()
    return trace(source, "Accumulated local effects", question, by, _measure, _accumulate)


def _chain(axis: Axis) -> Ints:
    """The points that follow one another. The first is the root, which has no parent."""
    if axis.ordered and not axis.missing.all():
        return rising(axis.keys)
    return np.array([_commonest(axis)])


def _commonest(axis: Axis) -> int:
    return int(np.where(axis.missing, -1, axis.n_rows).argmax())


def _steps(axis: Axis, column: pd.Series) -> Ints:
    """For each row, the parent and the point whose step it measures, (rows, 2); -1 for none."""
    chain = _chain(axis)
    if axis.kind == "level":
        point = nearest(axis, column)
        if len(chain) > 1:
            point[point == chain[0]] = chain[1]
    else:
        keys, edges = as_numbers(column, axis.kind), axis.keys[chain]
        point = chain[np.arange(len(chain) + 1).clip(1, len(chain) - 1)][count_under(edges, keys)]
        point[~((edges[0] <= keys) & (keys <= edges[-1]))] = -1
        point[np.isnan(keys)] = gap_point(axis)
    parent = np.full(len(axis), _commonest(axis))
    parent[chain[1:]] = chain[:-1]
    return np.column_stack([parent[point], point])


def _measure(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
    """At each point: the summed differences, their weight, and the weight nearest the point."""
    scale, weight, sums = question.scale, sample.weights, {}
    for columns, points in question.batches(sample.table):
        steps = np.array([_steps(question.axes[j], sample.column(j)) for j in columns])
        fold = partial(_fold, scale, steps[..., 1], weight, len(points))
        index, groups = np.maximum(steps, 0), [[j] for j in columns]
        totals = np.zeros((len(scale.outputs) + 1, len(columns), len(points)))
        for chosen, part in engine.swap(sample.table, points, index, groups, scale.source, fold):
            totals[:, chosen] += part
        for g, j in enumerate(columns):
            axis = question.axes[j]
            near = tally(nearest(axis, sample.column(j)), len(axis), weight)
            sums[j] = np.vstack([totals[:, g, : len(axis)], near])
    return sums


def _fold(
    scale: OutputScale, point: Ints, weight: Floats, size: int, block: Block
) -> tuple[slice, Floats]:
    values, point = scale.convert(block.values), point[block.groups, block.rows]
    weight = (point >= 0) * weight[block.rows]
    cell = (np.maximum(point, 0) + size * np.arange(len(point))[:, None]).ravel()
    terms = [*(values[..., 1] - values[..., 0]) * weight, weight]
    sums = [np.bincount(cell, term.ravel(), len(point) * size) for term in terms]
    return block.groups, np.reshape(sums, (len(terms), len(point), size))


def _accumulate(axis: Axis, sums: Floats) -> Floats:
    steps, near, chain = means(sums[:-1]), sums[-1], _chain(axis)
    climb = np.zeros((len(steps), len(axis)))
    climb[:, chain[1:]] = _bridged(steps[:, chain[1:]], axis.keys[chain]).cumsum(axis=1)
    effect = climb[:, [_commonest(axis)]] + steps
    effect[:, chain] = climb[:, chain]
    known = (near > 0) & ~np.isnan(effect[0])
    return effect - means(np.append(effect[:, known] @ near[known], near[known].sum()))[:, None]


def _bridged(steps: Floats, edges: Floats) -> Floats:
    """The steps between `edges`, with those that no row measured read off their neighbours."""
    widths, empty = np.diff(edges), np.isnan(steps[0])
    known = ~empty & (widths > 0) & (widths < np.inf)
    steps[:, empty] = 0
    if empty.any() and known.any():
        empty &= np.isfinite(widths)
        for row in steps:
            slopes = np.interp(edges[1:][empty], edges[1:][known], row[known] / widths[known], 0, 0)
            row[empty] = slopes * widths[empty]
    return steps
