"""Partial dependence (Friedman 2001)."""

from __future__ import annotations

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import Grid
from whatmatters.effects.question import Question, ask, trace
from whatmatters.effects.scales import ScaleName
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.results.effects import Effects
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
    return trace(source, "Partial dependence", question, by, _measure)


def _measure(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
    scale = question.scale
    sums: dict[int, Floats] = {}
    for columns, points in question.batches(sample.table):
        request = TotalsRequest(sample.table, sample.weight, points, scale.source, scale.transform)
        totals = engine.totals(request.of([[j] for j in columns]))
        totals = np.concatenate([totals, np.full_like(totals[:1], sample.weights.sum())])
        sums |= {j: totals[:, g, : len(question.axes[j])] for g, j in enumerate(columns)}
    return sums
