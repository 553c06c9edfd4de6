"""The curve of features that go together, moved as they do in the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.columns import as_numbers
from whatmatters.data.curves import Curve
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import nearest
from whatmatters.effects.question import Question, trace
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.source import Source
from whatmatters.text import listed


def joint_curve(source: Source, question: Question, others: Sequence[str]) -> Curve:
    """Partial dependence on the question's one feature, with the `others` following it.

    At each point they have their medians among the rows nearest to it, so that, unlike each one's
    own curve, this keeps to combinations of them that occur.
    """
    ((lead, axis),), rows = question.axes.items(), source.data.in_memory()
    places, values = nearest(axis, rows.column(lead)), {lead: axis.values}
    # On a grid of quantiles, one point's few rows would make the others jitter.
    close = np.abs(np.subtract.outer(*[np.arange(len(axis))] * 2)) <= (axis.spread is not None)
    close &= np.equal.outer(axis.missing, axis.missing)
    for j in source.select(list(others)):
        keys = as_numbers(column := rows.column(j))
        order = np.argsort(keys, kind="stable")
        near = [order[np.isin(places[order], np.flatnonzero(points))] for points in close]
        near = [own if len(own) else order for own in near]
        values[j] = column.array[[own[np.isfinite(keys[own]).sum() // 2] for own in near]]

    def sums(question: Question, engine: Engine, sample: Sample) -> dict[int, Floats]:
        scale, points = question.scale, sample.table.points(values)
        request = TotalsRequest(sample.table, sample.weight, points, scale.source, scale.transform)
        totals = engine.totals(request.of([list(values)]))[:, 0]
        return {lead: np.vstack([totals, np.full(len(axis), sample.weights.sum())])}

    curve = trace(source, "Partial dependence", question, None, sums).curves[axis.name]
    return replace(curve, axis=replace(axis, name=f"{axis.name} (with {listed(others, 2, str)})"))
