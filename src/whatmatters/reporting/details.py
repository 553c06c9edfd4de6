"""The sections below the first screen, as plain values for the templates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.columns import common_codes, is_number, is_ordered, quantiles
from whatmatters.diagnostics.evidence import has_skill, leading, pairs, ranking
from whatmatters.effects.joint_dependence import joint_dependence
from whatmatters.importance.compare import compare
from whatmatters.importance.shap import some_shap
from whatmatters.importance.variance.region import Levels, find_region
from whatmatters.reporting import charts
from whatmatters.reporting.charts import Ruler, View
from whatmatters.reporting.output import csv_link
from whatmatters.reporting.summary import CURVES, effect_source, has_grid, predicted
from whatmatters.results.effects import Effects
from whatmatters.source import Source
from whatmatters.text import listed, number, percent, value_texts

_COMPARED_ROWS = 3000
_NARROW = 300  # features; beyond, measures that cost every feature are left out
_DOTS = 300  # in one strip
_MESH = 7  # points along each side of a pair's map
_WEAK = 0.005  # of the prediction's variance: an interaction not worth a map
_HEAT_ROWS = 30


def per_output(source: Source, effects: Effects) -> View | None:
    """How far each feature moves each class's probability."""
    if len(effects.outputs) < 2 or not source.is_classifier:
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


def interplay(source: Source) -> View | None:
    """The strongest pairs, and a map of the prediction over the first two."""
    if (table := pairs(source)).empty:
        return None
    strong = table[table["share"] >= _WEAK].head(6)
    bars = Ruler(0, max(table["share"].max(), 0.1))
    return {
        "among": len({*table["feature"], *table["other"]}),
        "pairs": [{**row, "at": bars.at(row["share"])} for row in strong.to_dict("records")],
        "maps": [
            _pair_map(source, *pair)
            for pair in strong[["feature", "other"]].values[:2]
            if all(has_grid(source, name) for name in pair)
        ],
        "csv": csv_link(table),
    }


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
    grid = charts.heat(effect[k], texts, Ruler.around(effect[k]))
    for i, j in np.argwhere(surface.n_rows[down][:, across] == 0):
        grid[i][j]["faint"] = True
    return {
        "down": feature,
        "across": other,
        "what": predicted(source, result.outputs[k]),
        "rows": value_texts(surface.axis.values[down]),
        "columns": value_texts(surface.other.values[across]),
        "cells": grid,
    }


def side_by_side(source: Source) -> View:
    """The measures that need no refit, for the leading features."""
    left_out, measures = set[str](), list(source.origin.measures)
    if not 1 < len(source.features) <= _NARROW:
        left_out |= {"grouped", "conditional"}
    if not _shows_shap(source):
        left_out.add("shap")
    if (source.study or source.fit is None) and "variance" not in measures:
        measures.insert(-2, "variance")
    n_rows = source.engine.affordable_rows(_COMPARED_ROWS)
    wanted: Any = [name for name in measures if name not in left_out]
    result = compare(source, features=leading(source, CURVES), measures=wanted, max_rows=n_rows)
    values, relative = result.table.set_index("feature"), result.relative().clip(0)
    texts = values.map(lambda value: number(value, 3 if abs(value) >= 100 else 2))
    for name, measure in result.measures.items():
        if measure.is_share:
            texts[name] = values[name].map(percent)
    return {
        "measures": result.measures,
        "rows": {
            name: list(zip(texts.loc[name], 100 * relative.loc[name], strict=True))
            for name in texts.index
        },
        "n_rows": min(n_rows, len(source.data)),
        "csv": csv_link(result.table),
    }


def _shows_shap(source: Source) -> bool:
    """Only where it is quick, since sampling would take longer than all the rest of the page."""
    return source.engine.affordable_rows(100) == 100


def swarm(source: Source) -> View | None:
    """A dot for each row's SHAP value, shaded by the feature's value."""
    if not _shows_shap(source):
        return None
    result = some_shap(source)
    assert result.data is not None
    rows = np.random.default_rng(source.seed).permutation(len(result.values))[:_DOTS]
    size = np.abs(result.values).mean(axis=0)
    k = result.base_values.argmax()  # the likeliest class
    columns = [j for j in np.argsort(-size[:, k], kind="stable")[:CURVES] if size[j, k] > 0]
    values = result.values[rows, :, k]
    ruler, strips = Ruler.around(np.append(values[:, columns], 0)), {}
    for j in columns:
        column = result.data.column(j)
        codes, ordered, key = common_codes(column), is_ordered(column), []
        if not ordered and codes.max() == 1:
            key = value_texts(column[(codes == level).argmax()] for level in (0, 1))
        shade = Ruler.around(quantiles(codes)).at(quantiles(codes)) // 20.1 + 1
        shade = (shade * (codes >= 0) * bool(ordered or key)).astype(int)
        strips[result.features[j]] = charts.dots(ruler.at(values[:, j]), shade[rows]), key
    return {
        "strips": strips,
        "zero": ruler.at(0),
        "ticks": ruler.ticks(),
        "what": predicted(source, result.outputs[k]),
        "n_rows": len(rows),
        "csv": csv_link(result.table),
    }


def best_trials(source: Source, name: str) -> View | None:
    """Where the best trials lie among all, for each parameter. They need no model."""
    study = source.study
    if study is None or name not in study.objectives:
        return None
    direction = study.directions[study.objectives.index(name)]
    directions: list[Any] = [direction] if direction else ["minimize", "maximize"]
    try:
        ends = {end: find_region(source, "best", end).inputs for end in directions}
    except ValueError:  # no feasible trials, or an objective that is a class
        return None
    every, strips = find_region(source, "data", None).inputs, {}
    order = ranking(source)["feature"] if has_skill(source) else source.features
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
    if is_number(every):
        ruler = Ruler.around(every.to_numpy(float), log)
        places, ticks = [ruler.at(layer.to_numpy(float)) for layer in layers], ruler.ticks()
        spans = [
            value_texts(layer.quantile([0.1, 0.9], "nearest")) if len(layer) else []
            for layer in best
        ]
        texts = [" to ".join(dict.fromkeys(span)) for span in spans]
    else:
        levels, rng = pd.Index(every.unique()), np.random.default_rng(1)
        ruler = Ruler(-0.5, len(levels) - 0.5)
        places = [ruler.at(levels.get_indexer(x) + rng.uniform(-0.2, 0.2, len(x))) for x in layers]
        ticks = list(zip(ruler.at(np.arange(len(levels))), value_texts(levels), strict=True))
        ticks = ticks if len(ticks) <= 6 else []
        common = [layer.astype(object).value_counts(normalize=True) for layer in best]
        texts = [listed(c.index[c.cumsum() - c < 0.8], 3) if len(c) else "" for c in common]
    paths = [
        charts.dots(x[:: 1 + len(x) // _DOTS], shade)
        for x, shade in zip(places, (0, 1, 5), strict=False)
    ]
    return {"dots": [path for some in paths for path in some], "ticks": ticks, "texts": texts}


def overview(sources: Mapping[str, Source]) -> View | None:
    """Each feature's share of the importance, for each target."""
    tables = {name: ranking(s).set_index("feature") for name, s in sources.items() if has_skill(s)}
    if not tables:
        return None
    shares = pd.DataFrame({name: table["share"] for name, table in tables.items()})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False, kind="stable").index]
    top = shares.head(_HEAT_ROWS)
    texts = top.map(lambda share: "–" if pd.isna(share) else f"{share:.0%}")
    grid = charts.heat(top.fillna(0).to_numpy(), texts.to_numpy(), Ruler(0, 1))
    for feature, row in zip(top.index, grid, strict=True):
        for table, entry in zip(tables.values(), row, strict=True):
            entry["faint"] = table["verdict"].get(feature) not in ("matters", "used")
    return {
        "rows": list(top.index),
        "columns": list(tables),
        "cells": grid,
        "hidden": len(shares) - len(top),
        "csv": csv_link(shares.rename_axis("feature").reset_index(allow_duplicates=True)),
    }
