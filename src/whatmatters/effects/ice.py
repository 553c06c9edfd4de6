"""Individual conditional expectation (Goldstein et al. 2015)."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.curves import Curve
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import Grid
from whatmatters.effects.question import Question, ask, check_size
from whatmatters.effects.scales import Scale, ScaleName
from whatmatters.engines.base import Block, Engine
from whatmatters.results.effects import IndividualEffects
from whatmatters.source import Source


def ice(
    source: Source,
    features: Features = None,
    *,
    grid: Grid = None,
    scale: ScaleName = "response",
    centered: bool = False,
) -> IndividualEffects:
    """Each row's prediction as one feature moves over a grid.

    The mean of these curves is the partial dependence. Where they are not parallel, the feature
    interacts with others, and the mean hides it.

    Parameters
    ----------
    features, grid, scale
        As in `partial_dependence`.
    centered : bool
        Start each curve at 0, by subtracting its value at the grid's first point.

    Returns
    -------
    IndividualEffects
        With the columns feature, row (the position in X), value, output and effect. It may hold
        up to 200 million values.
    """
    question = ask(source, features, grid, scale)
    sample, axes = source.data, question.axes
    shape = (len(question.scale.outputs), len(sample))
    mend = "Name fewer features, pass a smaller grid, or explain fewer rows."
    check_size(shape[0] * shape[1] * sum(map(len, axes.values())), "ICE", mend)
    lines: dict[int, Floats] = {j: np.empty((*shape, len(axis))) for j, axis in axes.items()}
    share, stop = np.empty(len(sample)), 0
    for weight, piece in source.map(partial(_trace, question, centered)):
        rows = slice(stop, stop := stop + len(weight))
        share[rows] = weight
        for j, own in piece.items():
            if len(weight) == len(sample):
                lines[j] = own
            else:
                lines[j][:, rows] = own
    curves = {}
    for j, axis in axes.items():
        unused = sample.column(j).isna().to_numpy() if j in question.conditional else np.s_[:0]
        weight = share.copy()
        weight[unused] = 0
        mean = weight / weight.sum() @ lines[j]
        lines[j][:, unused] = np.nan
        curves[axis.name] = Curve(axis, mean[None], axis.n_rows[None], lines[j])
    method, question = ("Centred ICE", question.relative()) if centered else ("ICE", question)
    whose: Any = {
        "rows": getattr(sample, "position", None),
        "given_labels": source.original_rows.labels,
    }
    return IndividualEffects(method=method, curves=curves, **whose, **question.describe(source))


def _trace(
    question: Question, centered: bool, engine: Engine, piece: Sample
) -> tuple[Floats, dict[int, Floats]]:
    """The rows' weights, and each feature's lines, (outputs, rows, points)."""
    scale = question.scale
    lines: dict[int, Floats] = {
        j: np.empty((len(scale.outputs), len(piece), len(a))) for j, a in question.axes.items()
    }
    for columns, points in question.batches(piece.table):
        index, groups = np.arange(len(points))[None, None], [[j] for j in columns]
        fold = partial(_store, scale, centered, [lines[j] for j in columns])
        list(engine.swap(piece.table, points, index, groups, scale.source, fold))
    return piece.weights, lines


def _store(scale: Scale, centered: bool, lines: list[Floats], block: Block) -> None:
    for g, own in enumerate(lines[block.groups]):
        values = scale.convert(block.values[:, g, :, : own.shape[2]])
        own[:, block.rows] = values - values[..., :1] if centered else values
