"""Partial dependence (Friedman 2001), each row's own curve (Goldstein et al. 2015), and for
contrast the conditional expectation.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.curves import Curve
from whatmatters.data.sample import OriginalRows, Sample
from whatmatters.data.table import as_table
from whatmatters.effects.grids import Grid, nearest
from whatmatters.effects.question import (
    OutputScale,
    Question,
    ScaleName,
    ask,
    check_size,
    tally,
    trace,
)
from whatmatters.engines.base import Block, Engine, TotalsRequest
from whatmatters.results.effects import Effects, IndividualEffects
from whatmatters.screening.other_rows import as_rows
from whatmatters.source import Source


def partial_dependence(
    source: Source,
    features: Features = None,
    *,
    grid: Grid = None,
    scale: ScaleName = "response",
    by: str | None = None,
) -> Effects:
    """The mean prediction when a feature is set to one value in every row.

    If the model is a sum of a part in this feature and a part in the others, the curve is the
    first part plus a constant. Where features are correlated, some of the altered rows are
    unlike any real one; `accumulated_local_effects` avoids that.

    Parameters
    ----------
    features : str or list of str, optional
        All of them by default.
    grid : int or dict, optional
        A number of points (50 by default), or ``{feature: values}``. Points are values that the
        column holds, at its quantiles; categories get their levels. Missing values get a point too.
    scale : {"response", "logit", "raw"}
        The prediction or probability; the log-odds (for more than two classes, the
        log-probabilities less their mean); or the model's sum before its link.
    by : str, optional
        A feature whose levels, or quartiles, each get a curve from their own rows.

    Returns
    -------
    Effects
        With the columns feature, value, output, effect and n_rows (the rows nearest the point),
        and by if it is given. From `analyze` or `cross_explain` it also has low and high: a 95%
        band, point by point, for how the model rests on its training rows.
    """
    return dependence_at(source, ask(source, features, grid, scale), by)


def dependence_at(source: Source, question: Question, by: str | None = None) -> Effects:
    """On grids that are laid out already, perhaps from more rows than these."""
    return trace(source, "Partial dependence", question, by, _partial_sums)


def _partial_sums(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
    scale = question.scale
    sums: dict[int, Floats] = {}
    for columns, points in question.batches(sample.table):
        request = TotalsRequest(sample.table, sample.weight, points, scale.source, scale.transform)
        totals = engine.totals(request.of([[j] for j in columns]))
        totals = np.concatenate([totals, np.full_like(totals[:1], sample.weights.sum())])
        sums |= {j: totals[:, g, : len(question.axes[j])] for g, j in enumerate(columns)}
    return sums


def ice(
    source: Source,
    features: Features = None,
    *,
    rows: Any = None,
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
    rows : frame, array, Series or dict, optional
        New rows with X's columns, to trace in place of X's own. The grids are still those of X.
        As in `shap`, they are at an offset of 0.
    centered : bool
        Start each curve at 0, by subtracting its value at the grid's first point.

    Returns
    -------
    IndividualEffects
        With the columns feature, row (the position in X or `rows`), value, output and effect.
        It may hold up to 200 million values.
    """
    question = ask(source, features, grid, scale)
    sample, axes, labels = source.data, question.axes, source.original_rows.labels
    if rows is not None:
        given = as_table(as_rows(rows, sample.like), "rows")
        sample = Sample(source.as_features(given, "rows"))
        labels = OriginalRows.of(Sample(given)).labels
    shape = (len(question.scale.outputs), len(sample))
    mend = "Name fewer features, pass a smaller grid, or explain fewer rows."
    check_size(shape[0] * shape[1] * sum(map(len, axes.values())), "ICE", mend)
    lines: dict[int, Floats] = {j: np.empty((*shape, len(axis))) for j, axis in axes.items()}
    share, stop = np.empty(len(sample)), 0
    for weight, piece in sample.map(partial(_trace, question, centered), source.engine):
        run = slice(stop, stop := stop + len(weight))
        share[run] = weight
        for j, own in piece.items():
            if len(weight) == len(sample):
                lines[j] = own
            else:
                lines[j][:, run] = own
    curves = {}
    for j, axis in axes.items():
        unused = sample.column(j).isna().to_numpy() if j in question.conditional else np.s_[:0]
        weight = share.copy()
        weight[unused] = 0
        mean = weight / (weight.sum() or np.nan) @ lines[j]
        lines[j][:, unused] = np.nan
        curves[axis.name] = Curve(axis, mean[None], axis.n_rows[None], lines[j])
    method, question = ("Centred ICE", question.relative()) if centered else ("ICE", question)
    whose: Any = {"rows": getattr(sample, "position", None), "given_labels": labels}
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


def _store(scale: OutputScale, centered: bool, lines: list[Floats], block: Block) -> None:
    for g, own in enumerate(lines[block.groups]):
        values = scale.convert(block.values[:, g, :, : own.shape[2]])
        own[:, block.rows] = values - values[..., :1] if centered else values


def conditional_expectation(
    source: Source,
    features: Features = None,
    *,
    grid: Grid = None,
    scale: ScaleName = "response",
    by: str | None = None,
) -> Effects:
    """The mean prediction of the rows that are nearest each value of a feature.

    No row is altered, so the curve also carries the effects of everything that goes with the
    feature: it slopes for a feature that the model ignores, if that follows one that it uses.
    Draw the contrast with ``partial_dependence().plot(against=conditional_expectation())``.

    Parameters
    ----------
    features, grid, scale, by
        As in `partial_dependence`.

    Returns
    -------
    Effects
        As `partial_dependence`. The effect is NaN at a point that has no rows.
    """
    question = ask(source, features, grid, scale)
    return trace(source, "Conditional expectation", question, by, _conditional_sums)


def _conditional_sums(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
    scale, weight = question.scale, sample.weights
    terms = [*scale.convert(engine.predict(sample.table, scale.source)) * weight, weight]
    sums = {}
    for j, axis in question.axes.items():
        points = nearest(axis, sample.column(j))
        sums[j] = np.array([tally(points, len(axis), term) for term in terms])
    return sums
