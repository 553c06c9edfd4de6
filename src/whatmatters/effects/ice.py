"""Individual conditional expectation (Goldstein et al. 2015)."""

from __future__ import annotations

from functools import partial

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.table import Features
from whatmatters.effects.grids import Grid
from whatmatters.effects.question import ask, check_size, weights
from whatmatters.effects.scales import Scale
from whatmatters.engines.base import Block
from whatmatters.plots.axis import Curve
from whatmatters.results.effects import IndividualEffects
from whatmatters.subject import Subject


def ice(
    subject: Subject,
    features: Features = None,
    *,
    grid: Grid = None,
    scale: str = "response",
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
    question = ask(subject, features, grid, scale)
    engine, sample, axes = subject.whole.engine, subject.whole.sample, question.axes
    shape = (len(question.scale.outputs), len(sample))
    mend = "Name fewer features, pass a smaller grid, or explain fewer rows."
    check_size(shape[0] * shape[1] * sum(map(len, axes.values())), "ICE", mend)
    lines = {j: np.empty((*shape, len(axis))) for j, axis in axes.items()}
    for columns, points in question.batches(sample.table):
        index, groups = np.arange(len(points))[None, None], [[j] for j in columns]
        fold = partial(_store, question.scale, centered, [lines[j] for j in columns])
        list(engine.swap(sample.table, points, index, groups, question.scale.source, fold))
    share = weights(sample) / weights(sample).sum()
    curves = {
        axis.name: Curve(axis, (share @ lines[j])[None], axis.n_rows[None], lines[j])
        for j, axis in axes.items()
    }
    method, question = ("Centred ICE", question.relative()) if centered else ("ICE", question)
    return IndividualEffects(method=method, curves=curves, **question.describe(subject))


def _store(scale: Scale, centered: bool, lines: list[Floats], block: Block) -> None:
    for g, own in enumerate(lines[block.groups]):
        values = scale.convert(block.values[:, g, :, : own.shape[2]])
        own[:, block.rows] = values - values[..., :1] if centered else values
