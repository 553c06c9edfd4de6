"""The parts that a study, or a page of several targets, adds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.columns import is_number
from whatmatters.diagnostics.evidence import has_skill, ranking
from whatmatters.importance.variance.region import Levels, find_region
from whatmatters.reporting import charts
from whatmatters.reporting.charts import Ruler, View
from whatmatters.reporting.parts import Part
from whatmatters.reporting.tables import Cell
from whatmatters.results.advice import Advice
from whatmatters.source import Source
from whatmatters.text import listed, value_texts

_DOTS = 300  # in one strip
_HEAT_ROWS = 30


def opening(sources: Mapping[str, Source], advice: Advice | None) -> list[Part | None]:
    """What comes before the rankings."""
    return []


def after_ranking(source: Source) -> list[Part | None]:
    """What comes straight after one target's ranking."""
    return []


def across_targets(sources: Mapping[str, Source], advice: Advice | None) -> list[Part | None]:
    """What comes after all the rankings."""
    is_study = any(source.study for source in sources.values())
    return [overview(sources)] if is_study or len(sources) > 1 else []


def in_detail(source: Source, name: str) -> list[Part | None]:
    """What comes after one target's curves and measures."""
    return [best_trials(source, name)]


def best_trials(source: Source, name: str) -> Part | None:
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
    view = {"ends": list(ends), "strips": strips}
    return Part("Where the best trials lie", "best-trials.html", view, link="Best trials")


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


def overview(sources: Mapping[str, Source]) -> Part | None:
    """Each feature's share of the importance, for each target."""
    tables = {name: ranking(s).set_index("feature") for name, s in sources.items() if has_skill(s)}
    if not tables:
        return None
    shares = pd.DataFrame({name: table["share"] for name, table in tables.items()})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False, kind="stable").index]
    top = shares.head(_HEAT_ROWS)
    texts = top.map(lambda share: "–" if pd.isna(share) else f"{share:.0%}")
    rows = [
        [feature]
        + [
            Cell(
                texts.at[feature, name],
                depth=100 * np.nan_to_num(top.at[feature, name]),
                faint=table["verdict"].get(feature) not in ("matters", "used"),
            )
            for name, table in tables.items()
        ]
        for feature in top.index
    ]
    is_study = any(source.study for source in sources.values())
    return Part(
        "Parameters by objective" if is_study else "Features by target",
        "shares.html",
        {"columns": ["", *tables], "rows": rows, "hidden": len(shares) - len(top)},
        shares.rename_axis("feature").reset_index(allow_duplicates=True),
    )
