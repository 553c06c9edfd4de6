"""The page's small charts, as paths in a box of 100 by 100. `templates/charts.html` draws them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats
from whatmatters.data.columns import is_number
from whatmatters.data.curves import Axis
from whatmatters.plots.layout import Line, Panel, Ruler, density
from whatmatters.reporting.words import exact_texts, short_texts
from whatmatters.text import printable, value_texts, with_commas

View = dict[str, Any]


def dots(x: Floats, shade: Any) -> list[tuple[int, str]]:
    """A path of dots for each shade. They spread across the strip where they are crowded."""
    x, shade = np.asarray(x), np.broadcast_to(shade, len(x))
    place = (x // 3).astype(int)
    crowd = np.bincount(place)[place]
    y = (
        50
        + np.random.default_rng(0).uniform(-40, 40, len(x)) * (crowd / crowd.max(initial=1)) ** 0.5
    )
    paths = {int(one): "" for one in np.unique(shade)}
    for one, a, b in zip(shade, x, y, strict=True):
        paths[one] += f"M{a:g} {b:.0f}h0"
    return list(paths.items())


def scatter(
    layers: Sequence[tuple[Any, Any, str]],
    x_label: str,
    y_label: str,
    *,
    log: tuple[bool, bool] = (False, False),
    diagonal: bool = False,
    names: Sequence[str] = (),
) -> View:
    """Layers of (x, y, style), the last on top. With `diagonal`, both axes share one scale.

    The last layer's dots may have `names`, which appear when the reader points at them.
    """
    xs, ys = ([np.asarray(layer[side], float) for layer in layers] for side in (0, 1))
    across = Ruler.around(np.concatenate([*xs, *ys] if diagonal else xs), log[0])
    up = across if diagonal else Ruler.around(np.concatenate(ys), log[1])
    paths = []
    for x, y, (*_, style) in zip(xs, ys, layers, strict=True):
        known = np.isfinite(x) & np.isfinite(y)
        places = dict.fromkeys(zip(across.at(x[known]), 100 - up.at(y[known]), strict=True))
        paths.append((style, "".join(f"M{a:g} {b:.4g}h0" for a, b in places)))
    named = sorted(zip(across.at(xs[-1]), (100 - up.at(ys[-1])).round(1), names, strict=False))
    return {
        "paths": paths,
        "readout": [[dot[:2] for dot in named], [dot[2] for dot in named]] if named else None,
        "diagonal": diagonal,
        "x_label": x_label,
        "y_label": y_label,
        "x_ticks": across.ticks(most=5),
        "ticks": up.ticks(width=np.inf),
    }


def as_frame(tables: Iterable[dict[str, Any]]) -> pd.DataFrame:
    listed = list(tables)
    return pd.DataFrame(
        {name: pd.Series([v for t in listed for v in t[name]], dtype=object) for name in listed[0]}
    )


def shared_ruler(panels: Iterable[Panel]) -> Ruler:
    """One scale for all, so that a small effect looks small. Very wide bands are cut off."""
    drawn = [(line.effect, line.reach) for panel in panels for line in panel.lines]
    drawn += [(panel.faint, panel.faint) for panel in panels if panel.faint is not None]
    lines, bands = (
        Ruler.around(np.concatenate([values.ravel() for values in side]))
        for side in zip(*drawn, strict=True)
    )
    room = (lines.high - lines.low) / 2
    return Ruler(max(bands.low, lines.low - room), min(bands.high, lines.high + room))


def figures_of(panels: Sequence[Panel], as_percent: bool) -> list[View]:
    """Charts that share a scale."""
    ruler = shared_ruler(panels)
    return [{"chart": chart(panel, ruler, as_percent)} for panel in panels]


def chart(panel: Panel, shared: Ruler, as_percent: bool) -> View:
    """Paths on the panel's own scale. `place` tells the style sheet where that lies in `shared`."""
    axis, lines = panel.axis, panel.lines
    own = Ruler.around(np.clip(panel.reach, shared.low, shared.high))
    is_levels = axis.kind == "level" and panel.faint is None
    width = 120 if is_levels else np.inf
    ticks = [
        [(at, with_commas(text)) for at, text in ruler.ticks(as_percent=as_percent, width=width)]
        for ruler in (shared, own)
    ]
    start, stop = shared.at([own.low, own.high])
    view = {
        "name": axis.name,
        "legend": [(line.color, line.name) for line in lines] * (len(lines) > 1),
        "place": f"--from:{start:g}%;--span:{stop - start:.1f}%",
        "ticks": ticks[0],
        "own_ticks": ticks[1],
    }
    draw = _levels if is_levels else _lines
    texts = short_texts([line.effect for line in lines], as_percent, shared.high - shared.low)
    points, places, drawn = draw(panel, own, texts)
    readout = [places.tolist(), _readings(panel, as_percent)[points].tolist()]
    return view | drawn | {"readout": readout}


def spark(panel: Panel, shared: Ruler) -> View:
    """A sparkline of the first line. Levels are bars, or dots if bars from 0 would look alike."""
    axis, line = panel.axis, panel.lines[0]
    from_zero = Ruler(min(shared.low, 0), max(shared.high, 0))
    has_zero = 3 * (shared.high - shared.low) > from_zero.high - from_zero.low
    ruler = from_zero if has_zero else shared
    if axis.kind != "level":
        points, x = _along(axis)
        return {"line": _line(line, points, x, ruler)}
    y, width = 100 - ruler.at(line.effect[_order(panel)]), 100 / max(len(axis), 3)
    x = 50 + (np.arange(len(axis)) - (len(axis) - 1) / 2) * width
    if not has_zero:
        return {"line": {"color": line.color, "dots": _path(x, y, "M", "h0")}}
    zero, side = 100 - ruler.at(0), 0.4 * width
    bars = (
        f"M{a - side:.1f} {zero:.1f}V{b:.1f}H{a + side:.1f}V{zero:.1f}z"
        for a, b in zip(x, y, strict=True)
    )
    return {"color": line.color, "bars": "".join(bars), "zero": f"{zero:.1f}"}


def _order(panel: Panel) -> Any:
    effect = panel.lines[0].effect
    return np.arange(len(effect)) if panel.axis.ordered else np.argsort(-effect, kind="stable")


def _along(axis: Axis) -> tuple[Any, Floats]:
    """The points that have a place on a line, and those places."""
    if axis.kind == "level":
        return np.arange(len(axis)), Ruler(-0.5, len(axis) - 0.5).at(np.arange(len(axis)))
    points = np.flatnonzero(~axis.missing)
    return points, Ruler.around(axis.keys, axis.log).at(axis.keys[points])


def _levels(panel: Panel, ruler: Ruler, texts: Array) -> tuple[Any, Floats, View]:
    """A row for each level, with a dot for each line."""
    order, lines = _order(panel), panel.lines
    labels, step = value_texts(panel.axis.values), 100 / len(order)
    middles = step * (np.arange(len(order)) + 0.5)
    drawn = []
    for k, line in enumerate(lines):
        y = middles + 0.8 * step * ((k + 0.5) / len(lines) - 0.5)
        x, *band = ruler.at(line.reach[:, order])
        marked = line.marked[order]
        whiskers = (f"M{a:g} {b:.1f}H{c:g}" for b, a, c in zip(y, *band, strict=True))
        drawn.append(
            {
                "color": line.color,
                "whiskers": "".join(whiskers) if band else "",
                "dots": _path(x, y, "M", "h0"),
                "hollow": _path(x[marked], y[marked], "M", "h0"),
            }
        )
    levels = [(labels[point], texts[:, point]) for point in order]
    return order, middles.round(1), {"levels": levels, "lines": drawn}


def _lines(panel: Panel, ruler: Ruler, texts: Array) -> tuple[Any, Floats, View]:
    axis = panel.axis
    points, x = _along(axis)
    across = Ruler.around(axis.keys, axis.log)
    marks = list(zip(x, value_texts(axis.values[points]), strict=True))
    if is_number(axis.values) and len(points) > 3 and axis.kind != "level":
        marks = across.ticks(most=6, whole=bool((axis.keys[points] % 1 == 0).all()))
    elif len(marks) > 3 and axis.kind != "level":
        marks = [marks[0], marks[-1]]
    gaps = np.flatnonzero(axis.missing & (axis.kind != "level"))
    faint = () if panel.faint is None else 100 - ruler.at(panel.faint[:, points])
    view = {
        "lines": [_line(line, points, x, ruler) for line in panel.lines],
        "faint": "".join(_path(x, y) for y in faint),
        "x_ticks": marks,
        "density": ""
        if panel.keys is None or axis.kind == "level"
        else _density(panel.keys, across),
        "when_missing": [
            (line.name, text)
            for gap in gaps
            for line, text in zip(panel.lines, texts[:, gap], strict=True)
        ],
    }
    return points, x, view


def _line(line: Line, points: Any, x: Floats, ruler: Ruler) -> View:
    y, *band = 100 - ruler.at(line.reach[:, points])
    marked = line.marked[points]
    runs = np.split(np.arange(len(x)), np.flatnonzero(np.diff(marked)) + 1)
    few = len(x) <= 6
    return {
        "color": line.color,
        "band": _path(np.r_[x, x[::-1]], np.r_[band[0], band[1][::-1]]) if band else "",
        "solid": "".join(_path(x[run], y[run]) for run in runs if not marked[run].any()),
        "dashed": _path(x, y) if marked.any() else "",
        "dots": _path(x, y, "M", "h0") if few else "",
        "hollow": _path(x[marked], y[marked], "M", "h0") if few else "",
    }


def _path(x: Floats, y: Floats, between: str = " ", after: str = "") -> str:
    places = [
        f"{a:.4g} {b:.3g}{after}" for a, b in zip(x.tolist(), y.round(1).tolist(), strict=True)
    ]
    return "M" + between.join(places) if places else ""


def _readings(panel: Panel, as_percent: bool) -> np.ndarray:
    """The text that appears when the reader points at each point."""
    axis, said = panel.axis, []
    for line in panel.lines:
        name = f"{printable(line.name, 24)} " * (len(panel.lines) > 1)
        said.append(
            [
                name + value + (f" ({' to '.join(band)})" if band else "") + " †" * bool(mark)
                for mark, value, *band in zip(
                    line.marked, *exact_texts(line.reach, as_percent), strict=True
                )
            ]
        )
    labels = value_texts(axis.values, digits=6)
    return np.array([f"{x}: {'; '.join(y)}" for x, *y in zip(labels, *said, strict=True)], object)


def _density(keys: Floats, across: Ruler) -> str:
    x, width, counts = density(keys, across)
    heights = np.ceil(100 * counts / counts.max(initial=1)).clip(8) * (counts > 1e-9)
    return "".join(
        f"M{a - width / 2:.1f} 100h{width:.2g}v-{height:g}h-{width:.2g}z"
        for a, height in zip(x, heights, strict=True)
        if height
    )
