"""The sections below the first screen, as plain values for the templates."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from whatmatters.data.numerals import apart, number, percent
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.importance.association import code, quantiles
from whatmatters.importance.compare import compare, some_shap
from whatmatters.importance.region import Levels, find_region
from whatmatters.reporting import charts
from whatmatters.reporting.charts import Ruler, View
from whatmatters.reporting.output import csv_link
from whatmatters.reporting.shared import has_skill, leading, pairs, ranking, sampled
from whatmatters.reporting.summary import CURVES, effect_subject, has_grid, predicted
from whatmatters.reporting.words import listed
from whatmatters.results.effects import Effects
from whatmatters.subject import Subject

_COMPARED_ROWS = 3000
_NARROW = 300  # features; beyond, measures that cost every feature are left out
_DOTS = 300  # in one strip
_MESH = 7  # points along each side of a pair's map
_WEAK = 0.005  # of the prediction's variance: an interaction not worth a map
_HEAT_ROWS = 30


def per_output(subject: Subject, effects: Effects) -> View | None:
    """How far each feature moves each class's probability."""
    if len(effects.outputs) < 2 or not subject.whole.engine.predictor.is_classifier:
        return None
    curves = effects.curves.values()
    swing = np.array([np.ptp(c.effect[0][:, charts.typical(c.axis)], axis=1) for c in curves])
    kept = np.sort(np.argsort(-swing.max(axis=0), kind="stable")[:_HEAT_ROWS])
    swing = swing[:, kept].T
    texts = [f"{100 * value:.0f}" for value in swing.ravel()]
    return {
        "rows": [effects.outputs[k] for k in kept],
        "columns": list(effects.curves),
        "cells": charts.heat(swing, texts, Ruler(0, swing.max())),
        "hidden": len(effects.outputs) - len(kept),
    }


def interplay(subject: Subject) -> View | None:
    """The strongest pairs, and a map of the prediction over the first two."""
    if (table := pairs(subject)).empty:
        return None
    strong = table[table["share"] >= _WEAK].head(6)
    bars = Ruler(0, max(table["share"].max(), 0.1))
    return {
        "among": len({*table["feature"], *table["other"]}),
        "pairs": [{**row, "at": bars.at(row["share"])} for row in strong.to_dict("records")],
        "maps": [
            _pair_map(subject, *pair)
            for pair in strong[["feature", "other"]].values[:2]
            if all(has_grid(subject, name) for name in pair)
        ],
        "csv": csv_link(table),
    }


def _pair_map(subject: Subject, feature: str, other: str) -> View:
    small = sampled(effect_subject(subject), 1000)
    result = joint_dependence(small, feature, other, grid=_MESH)
    surface = result.surfaces[feature, other]
    down, across = (
        np.sort(np.argsort(-axis.n_rows, kind="stable")[:_MESH])
        for axis in (surface.axis, surface.other)
    )
    effect = surface.effect[:, down][:, :, across]
    k = np.ptp(effect, axis=(1, 2)).argmax()
    texts = apart(effect[k].ravel(), subject.whole.engine.predictor.is_classifier, exact=False)
    cells = charts.heat(effect[k], texts, Ruler.around(effect[k]))
    for i, j in np.argwhere(surface.n_rows[down][:, across] == 0):
        cells[i][j]["faint"] = True
    return {
        "down": feature,
        "across": other,
        "what": predicted(subject, result.outputs[k]),
        "rows": apart(surface.axis.values[down]),
        "columns": apart(surface.other.values[across]),
        "cells": cells,
    }


def side_by_side(subject: Subject) -> View:
    """The measures that need no refit, for the leading features."""
    n_features, trees = len(subject.features), subject.whole.engine.trees is not None
    related = subject.fit is not None and 1 < n_features <= _NARROW and not subject.recipe
    wanted = {
        "permutation": subject.fit is not None,
        "grouped": related,
        "conditional": related,
        "variance": bool(subject.study or subject.recipe or subject.fit is None),
        "shap": trees,
        "impurity": trees,
    }
    small = sampled(subject, subject.whole.engine.afford(_COMPARED_ROWS))
    if trees:  # on all the rows, and then shared with the SHAP section
        small.remember("some shap", lambda: some_shap(subject))
    measures = [name for name, available in wanted.items() if available]
    result = compare(small, features=leading(subject, CURVES), measures=measures)
    values, relative = result.table.set_index("feature"), result.relative().clip(0)
    texts = values.map(lambda value: number(value, 3 if abs(value) >= 100 else 2))
    for name, measure in result.measures.items():
        if "share" in measure.unit:
            texts[name] = values[name].map(percent)
    return {
        "measures": result.measures,
        "rows": {
            name: list(zip(texts.loc[name], 100 * relative.loc[name], strict=True))
            for name in texts.index
        },
        "n_rows": len(small.whole.sample),
        "csv": csv_link(result.table),
    }


def swarm(subject: Subject) -> View | None:
    """A dot for each row's SHAP value, shaded by the feature's value."""
    if subject.whole.engine.trees is None:
        return None
    result = some_shap(subject)
    assert result.data is not None
    rows = np.random.default_rng(subject.seed).permutation(len(result.values))[:_DOTS]
    size = np.abs(result.values).mean(axis=0)
    k = result.base_values.argmax()  # the likeliest class
    columns = [j for j in np.argsort(-size[:, k], kind="stable")[:CURVES] if size[j, k] > 0]
    values = result.values[rows, :, k]
    ruler, strips = Ruler.around(np.append(values[:, columns], 0)), {}
    for j in columns:
        column = result.data.column(j)
        (codes, ordered), key = code(column), []
        if not ordered and codes.max() == 1:
            key = apart(column[(codes == level).argmax()] for level in (0, 1))
        shade = Ruler.around(quantiles(codes)).at(quantiles(codes)) // 20.1 + 1
        shade = (shade * (codes >= 0) * bool(ordered or key)).astype(int)
        strips[result.features[j]] = charts.dots(ruler.at(values[:, j]), shade[rows]), key
    return {
        "strips": strips,
        "zero": ruler.at(0),
        "ticks": ruler.ticks(),
        "what": predicted(subject, result.outputs[k]),
        "n_rows": len(rows),
        "csv": csv_link(result.table),
    }


def best_trials(subject: Subject, name: str) -> View | None:
    """Where the best trials lie among all, for each parameter. They need no model."""
    study = subject.study
    if study is None or name not in study.objectives:
        return None
    direction = study.directions[study.objectives.index(name)]
    try:
        ends = {
            end: find_region(subject, "best", end).inputs
            for end in ([direction] if direction else ["minimize", "maximize"])
        }
    except ValueError:  # no feasible trials, or an objective that is a class
        return None
    every, strips = find_region(subject, "data", None).inputs, {}
    order = ranking(subject)["feature"] if has_skill(subject) else subject.features
    for parameter in order[:_HEAT_ROWS]:
        layers = [_trials(inputs[parameter]) for inputs in (every, *ends.values())]
        log = getattr(study.distributions.get(parameter), "log", False)
        if len(layers[0]):
            strips[parameter] = _strip(layers, log)
    return {"ends": list(ends), "strips": strips}


def _trials(levels: object) -> pd.Series:
    assert isinstance(levels, Levels)
    return levels.values.repeat(levels.mass.astype(int)).dropna()


def _strip(layers: list[pd.Series], log: bool) -> View:
    """All the trials, then the best, along one parameter."""
    every, *best = layers
    if every.dtype.kind in "fiu":
        ruler = Ruler.around(every.to_numpy(float), log)
        places, ticks = [ruler.at(layer.to_numpy(float)) for layer in layers], ruler.ticks()
        spans = [
            apart(layer.quantile([0.1, 0.9], "nearest")) if len(layer) else [] for layer in best
        ]
        texts = [" to ".join(dict.fromkeys(span)) for span in spans]
    else:
        levels, rng = pd.Index(every.unique()), np.random.default_rng(1)
        ruler = Ruler(-0.5, len(levels) - 0.5)
        places = [ruler.at(levels.get_indexer(x) + rng.uniform(-0.2, 0.2, len(x))) for x in layers]
        ticks = list(zip(ruler.at(np.arange(len(levels))), apart(levels), strict=True))
        ticks = ticks if len(ticks) <= 6 else []
        common = [layer.astype(object).value_counts(normalize=True) for layer in best]
        texts = [listed(c.index[c.cumsum() - c < 0.8], 3) if len(c) else "" for c in common]
    paths = [
        charts.dots(x[:: 1 + len(x) // _DOTS], shade)
        for x, shade in zip(places, (0, 1, 5), strict=False)
    ]
    return {"dots": [path for some in paths for path in some], "ticks": ticks, "texts": texts}


def overview(subjects: Mapping[str, Subject]) -> View | None:
    """Each feature's share of the importance, for each target."""
    tables = {name: ranking(s).set_index("feature") for name, s in subjects.items() if has_skill(s)}
    if not tables:
        return None
    shares = pd.DataFrame({name: table["share"] for name, table in tables.items()})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False, kind="stable").index]
    top = shares.head(_HEAT_ROWS)
    texts = top.map(lambda share: "–" if pd.isna(share) else f"{share:.0%}")
    cells = charts.heat(top.fillna(0).to_numpy(), texts.to_numpy(), Ruler(0, 1))
    for feature, row in zip(top.index, cells, strict=True):
        for table, cell in zip(tables.values(), row, strict=True):
            cell["faint"] = table["verdict"].get(feature) not in ("matters", "used")
    return {
        "rows": list(top.index),
        "columns": list(tables),
        "cells": cells,
        "hidden": len(shares) - len(top),
        "csv": csv_link(shares.rename_axis("feature").reset_index(allow_duplicates=True)),
    }
