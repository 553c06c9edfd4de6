"""The sections below the first screen, as plain values for the templates."""

from __future__ import annotations

import numpy as np

from whatmatters.diagnostics.evidence import nouns
from whatmatters.diagnostics.pairs import pairs
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.reporting import charts
from whatmatters.reporting.charts import Ruler, View
from whatmatters.reporting.parts import Part
from whatmatters.reporting.summary import effect_source, has_grid, predicted
from whatmatters.reporting.tables import Cell
from whatmatters.results.effects import Effects
from whatmatters.source import Source
from whatmatters.text import value_texts

_MESH = 7  # points along each side of a pair's map
_WEAK = 0.005  # of the prediction's variance: an interaction not worth a map
_HEAT_ROWS = 30


def per_output(source: Source, effects: Effects) -> Part | None:
    """How far each feature moves each class's probability."""
    if len(effects.outputs) < 2 or not source.is_classifier:
        return None
    curves = effects.curves.values()
    swing = np.array([np.ptp(c.effect[0][:, charts.typical(c.axis)], axis=1) for c in curves])
    kept = np.sort(np.argsort(-swing.max(axis=0), kind="stable")[:_HEAT_ROWS])
    swing = swing[:, kept].T
    depth = Ruler(0, swing.max() or 1).at(swing)
    rows = [
        [effects.outputs[k], *(Cell(f"{100 * v:.0f}", d) for v, d in zip(*cells, strict=True))]
        for k, *cells in zip(kept, swing, depth, strict=True)
    ]
    view = {
        "columns": ["", *effects.curves],
        "rows": rows,
        "hidden": len(effects.outputs) - len(kept),
        "column": nouns(source)[1],
    }
    return Part("Class by class", "classes.html", view)


def interplay(source: Source) -> Part | None:
    """The strongest pairs, and a map of the prediction over the first two."""
    if (table := pairs(source)).empty:
        return None
    strong = table[table["share"] >= _WEAK].head(6)
    bars = Ruler(0, max(table["share"].max(), 0.1))
    view = {
        "column": nouns(source)[1],
        "among": len({*table["feature"], *table["other"]}),
        "pairs": [{**row, "at": bars.at(row["share"])} for row in strong.to_dict("records")],
        "maps": [
            _pair_map(source, *pair)
            for pair in strong[["feature", "other"]].values[:2]
            if all(has_grid(source, name) for name in pair)
        ],
    }
    return Part("Interactions", "interactions.html", view, table)


def _pair_map(source: Source, feature: str, other: str) -> View:
    small = effect_source(source).sampled(1000)
    result = joint_dependence(small, feature, other, grid=_MESH)
    surface = result.surfaces[feature, other]
    down, across = (
        np.sort(np.argsort(-axis.n_rows, kind="stable")[:_MESH])
        for axis in (surface.axis, surface.other)
    )
    effect = surface.effect[:, down][:, :, across]
    k = np.ptp(effect, axis=(1, 2)).argmax()
    texts = value_texts(effect[k].ravel(), source.is_classifier, exact=False)
    depth, empty = Ruler.around(effect[k]).at(effect[k]), surface.n_rows[down][:, across] == 0
    cells = np.reshape(
        [Cell(t, d, faint=e) for t, d, e in zip(texts, depth.flat, empty.flat, strict=True)],
        depth.shape,
    )  # type: ignore
    labels = value_texts(surface.axis.values[down])
    return {
        "what": predicted(source, result.outputs[k]),
        "columns": [f"{feature} by {other}", *value_texts(surface.other.values[across])],
        "rows": [[label, *row] for label, row in zip(labels, cells, strict=True)],
    }
