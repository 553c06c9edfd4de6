"""Charts of SHAP values. They draw a bounded number of dots, so that an SVG stays small."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, as_numbers, is_number
from whatmatters.plots.layout import shades
from whatmatters.plots.style import (
    COLORS,
    GREY,
    axes,
    entry,
    first,
    label,
    legend,
    level_ticks,
    named_rows,
    plain_numbers,
    zero_line,
)
from whatmatters.text import number, value_text

_SWARM_DOTS = 250  # for each feature
_SCATTER_DOTS = 1000
_SHADES = (GREY, "#0072B2", "#5B9BCB", "#A99BB5", "#DE8A55", "#D55E00")  # none, then low to high
_DOT = {"marker": "o", "linestyle": "", "ms": 3.5, "mew": 0, "alpha": 0.75}
_MAX_LEVELS = 60  # that are drawn, each with its label


def largest(sizes: Floats, top: int) -> Ints:
    return first(np.argsort(-sizes, kind="stable"), top)


def setting(name: str, *value: Any) -> str:
    """``name = value``, or the name alone where no value is given."""
    return " = ".join([label(name, 24), *(label(value_text(one, 4), 20) for one in value)])


def plot_beeswarm(swarms: Mapping[str, tuple[Floats, pd.Series]], unit: str, ax: Any) -> Any:
    ends = [end(values) for values, _ in swarms.values() for end in (np.min, np.max)]
    step = (max(ends) - min(ends)) / 100 or 1
    dots, names = [], []
    for line, (name, (values, column)) in enumerate(swarms.items()):
        rows, (shade, levels) = _thin(values, _SWARM_DOTS), shades(column)
        dots.append((values[rows], line + _stack(values[rows] // step), shade[rows]))
        key = "\n(low: {}, high: {})".format(*(label(one, 14) for one in levels)) if levels else ""
        names.append(label(name) + key)
    ax = named_rows(ax, names, (7, 1.5 + 0.38 * len(swarms)))
    _scatter(ax, *map(np.concatenate, zip(*dots, strict=True)))
    legend(ax, "value", markerscale=1.6)
    ax.set_xlabel(f"SHAP value ({label(unit, 60)})")
    zero_line(ax)
    return ax


def plot_dependence(
    values: Floats, column: pd.Series, color: pd.Series | None, unit: str, ax: Any
) -> Any:
    rows, levels, remark = np.arange(len(values)), [], ""
    if is_number(column) or column.dtype.kind == "M":
        x = as_numbers(column)
    else:
        codes, every = as_codes(column)
        counts = np.bincount(codes + 1, minlength=len(every) + 1)[1:]
        common = np.sort(np.argsort(-counts, kind="stable")[:_MAX_LEVELS])
        remark = f" ({len(common)} commonest of {len(every):,})" * (len(common) < len(every))
        rows = np.flatnonzero((codes < 0) | np.isin(codes, common))
        levels = [every[k] for k in common]
        x = np.where(codes < 0, np.nan, common.searchsorted(codes))
    firsts = np.unique(x[rows], return_index=True)[1] if levels else rows[:0]  # a rare level stays
    rows = rows[np.union1d(_thin(values[rows], _SCATTER_DOTS), firsts)]
    ax = axes(ax, (max(6, 1.5 + 0.14 * len(levels)), 4))
    x, values, column = x[rows], values[rows], column.iloc[rows]
    gaps = ~np.isfinite(x)
    if column.dtype.kind == "M":
        x = column.dt.tz_localize(None).to_numpy()
        ax.tick_params("x", labelrotation=45)
    elif not is_number(column):
        x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
        level_ticks(ax.xaxis, range(len(levels)), [label(level, 18) for level in levels])
    if color is None:
        ax.plot(x[~gaps], values[~gaps], color=COLORS[0], **_DOT)
    else:
        _color_by(ax, x[~gaps], values[~gaps], color.iloc[rows[~gaps]])
    if gaps.any():
        edge = {"transform": ax.get_yaxis_transform(), "clip_on": False}
        ax.plot(np.ones(gaps.sum()), values[gaps], "x", color=GREY, ms=4, label="missing", **edge)
    legend(ax, "" if color is None else label(color.name, 18), markerscale=1.6)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=label(column.name) + remark, ylabel=f"SHAP value ({label(unit)})")
    plain_numbers(ax.yaxis)
    return ax


def plot_waterfall(
    steps: Sequence[tuple[str, float]], base: float, title: tuple[str, ...], unit: str, ax: Any
) -> Any:
    """The first step is on top. `title` has the row's name, its prediction and the base."""
    ax = named_rows(ax, [name for name, _ in steps], (7.5, 1.8 + 0.32 * len(steps)))
    sizes = np.array([size for _, size in steps])
    ends = base + np.cumsum(sizes[::-1])[::-1]
    colors = np.where(sizes > 0, _SHADES[-1], _SHADES[1])
    ax.use_sticky_edges = False
    ax.barh(range(len(steps)), sizes, 0.7, left=ends - sizes, color=colors)
    for line, (size, right) in enumerate(zip(sizes, np.maximum(ends, ends - sizes), strict=True)):
        text = "+" * int(size > 0) + number(size)
        ax.annotate(text, (right, line), (3, 0), textcoords="offset points", va="center")
    ax.axvline(base, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    ax.vlines(ends[0], -0.6, 0.35, color="black", linewidth=1.2)
    ax.margins(x=0.18)
    heading = f"{label(title[0], 50)}: {title[1]}\nfrom the base {title[2]}"
    ax.set(xlabel=label(unit, 60), title=heading)
    plain_numbers(ax.xaxis)
    return ax


def _thin(values: Floats, count: int) -> Ints:
    """Rows at evenly spaced ranks, which keeps the shape and both extremes."""
    ranks = np.linspace(0, len(values) - 1, min(count, len(values))).round().astype(int)
    return np.sort(np.argsort(values, kind="stable")[ranks])


def _stack(bins: Floats) -> Floats:
    """Heights that pile up the dots of a bin on both sides of a line."""
    place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    height = (place + 1) // 2 * (-1) ** place
    return height * min(0.06, 0.4 / max(1, height.max()))


def _color_by(ax: Any, x: Floats, y: Floats, column: pd.Series) -> None:
    """A colour for each of a few levels, or else shades from low to high."""
    codes, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
    if len(levels) > len(COLORS):
        _scatter(ax, x, y, shades(column)[0])
        return
    for code, level in enumerate(levels):
        dots = x[codes == code], y[codes == code]
        ax.plot(*dots, color=COLORS[code], label=entry(value_text(level, 4), 20), **_DOT)


def _scatter(ax: Any, x: Floats, y: Floats, shade: Ints) -> None:
    names = {0: "no order,\nor missing", 1: "low", len(_SHADES) - 1: "high"}
    for k in np.unique(shade):
        ax.plot(x[shade == k], y[shade == k], color=_SHADES[k], label=names.get(k), **_DOT)
