"""A response surface as a contour map of its two leading factors, with the runs on it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.columns import is_number
from whatmatters.data.sample import Sample
from whatmatters.effects.predictions import remoteness
from whatmatters.plots.layout import Ruler
from whatmatters.reporting import charts
from whatmatters.reporting.sections import Section
from whatmatters.results.advice import Advice
from whatmatters.source import Source
from whatmatters.text import listed, value_text

_GRID, _BANDS = 61, 8


def contour(source: Source, order: Sequence[str], advice: Advice | None) -> Section | None:
    """For a plan with two amounts at three levels or more. `order` has the leading ones first."""
    if source.sheet is None or not (design := source.sheet.analysis.design).planned:
        return None
    assert isinstance(source.data, Sample)
    runs = source.data.table.native
    amounts = {
        factor.name
        for j, factor in enumerate(design.factors)
        if len(factor.values) > 2 and not factor.nominal and j not in design.mixture
    }
    names = [name for name in order if name in amounts and is_number(runs[name])][:2]
    if len(names) < 2:
        return None
    best = advice.recommended.head(1) if advice and advice.is_of_table else runs[:0]
    held = {
        name: best[name][0] if len(best) else own.median() if is_number(own) else own.mode()[0]
        for name, own in runs.drop(columns=names).items()
    }
    layers = [
        (rows[names[0]], rows[names[1]], style) for rows, style in [(runs, "run"), (best, "s5 big")]
    ]
    chart = charts.scatter(layers, *names)
    rulers = [Ruler.around(runs[name].to_numpy(float)) for name in names]
    x, y = np.meshgrid(*(np.linspace(ruler.low, ruler.high, _GRID) for ruler in rulers))
    grid = pd.DataFrame(dict(zip(names, (x.ravel(), y.ravel()), strict=True)) | held)
    table = source.as_features(grid[list(source.features)], "the grid")
    height, away = source.engine.predict(table, "response")[0], remoteness(source, table)
    heights = Ruler.around(height[away <= 1] if (away <= 1).any() else height)
    levels, texts = heights.round_values(most=_BANDS, width=np.inf)
    labels = [f"under {texts[0]}", *map(" to ".join, pairwise(texts)), f"over {texts[-1]}"]
    bands = zip(labels, pairwise([-np.inf, *levels, np.inf]), strict=True)
    chart["bands"] = [
        (round(70 * k / len(levels)), label, _between(height, *ends))
        for k, (label, ends) in enumerate(bands)
    ]
    view = {
        "chart": chart | {"outside": _between(away, 1, np.inf)},
        "target": source.targets[0].name,
        "held": listed([f"{n} = {value_text(v, 4)}" for n, v in held.items()], 8, str) * bool(held),
        "has_best": len(best) > 0,
    }
    shown = grid[names].assign(extrapolated=away > 1)
    shown.insert(2, "prediction", height, allow_duplicates=True)
    coarse = (np.indices(x.shape) % 5 == 0).all(axis=0).ravel()
    return Section(
        "The response surface", "surface.html", view, shown[coarse], "surface", "Surface"
    )


def _between(values: Floats, low: float, high: float) -> str:
    """The outline of where the grid's values lie in a range."""
    from contourpy import contour_generator

    along = np.linspace(0, 100, _GRID)
    ends = np.clip([low, high], values.min() - 1, values.max() + 1)
    if ends[0] >= ends[1]:
        return ""
    maker = contour_generator(
        along, along[::-1], values.reshape(_GRID, _GRID), fill_type="OuterOffset"
    )
    return "".join(
        "M" + " ".join(f"{a:.1f} {b:.1f}" for a, b in points[start:stop]) + "z"
        for points, offsets in zip(*maker.filled(*ends), strict=True)
        for start, stop in pairwise(offsets)
    )
