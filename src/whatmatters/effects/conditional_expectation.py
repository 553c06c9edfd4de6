"""The conditional expectation of the prediction, for contrast with partial dependence."""

from __future__ import annotations

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import Grid, nearest
from whatmatters.effects.question import Question, ask, tally, trace
from whatmatters.effects.scales import ScaleName
from whatmatters.engines.base import Engine
from whatmatters.results.effects import Effects
from whatmatters.source import Source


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
    return trace(source, "Conditional expectation", question, by, _measure)


def _measure(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
    scale, weight = question.scale, sample.weights
    terms = [*scale.convert(engine.predict(sample.table, scale.source)) * weight, weight]
    sums = {}
    for j, axis in question.axes.items():
        points = nearest(axis, sample.column(j))
        sums[j] = np.array([tally(points, len(axis), term) for term in terms])
    return sums
