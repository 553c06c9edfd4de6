"""Charts of SHAP values. They draw a bounded number of dots, so that an SVG stays small."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import as_codes, as_numbers, is_number, is_ordered
from whatmatters.plots.style import COLORS, GREY, axes, label
from whatmatters.text import value_text

_SWARM_DOTS = 250  # for each feature
_SCATTER_DOTS = 1000
_SHADES = ("#0072B2", "#5B9BCB", "#A99BB5", "#DE8A55", "#D55E00")  # from low to high
_DOT = {"marker": "o", "linestyle": "", "ms": 3.5, "mew": 0, "alpha": 0.75}
_MAX_LEVELS = 20  # that get a label


def largest(sizes: Floats, top: int) -> Ints:
    if top < 1:
        raise ValueError(f"top must be at least 1; got {top!r}.")
    return np.argsort(-sizes, kind="stable")[:top]


def setting(name: str, *value: Any) -> str:
    """``name = value``, or the name alone where no value is given."""
    return " = ".join([label(name, 24), *(label(value_text(one, 4), 20) for one in value)])


def plot_beeswarm(swarms: Mapping[str, tuple[Floats, pd.Series]], unit: str, ax: Any) -> Any:
    ax = axes(ax, (7, 1.5 + 0.38 * len(swarms)))
    ends = [end(values) for values, _ in swarms.values() for end in (np.min, np.max)]
    step = (max(ends) - min(ends)) / 100 or 1
    dots = []
    for line, (values, column) in enumerate(swarms.values()):
        rows = _thin(values, _SWARM_DOTS)
        dots.append((values[rows], line + _stack(values[rows] // step), _shades(column.iloc[rows])))
    x, y, shades = map(np.concatenate, zip(*dots, strict=True))
    _scatter(ax, x, y, shades, "value")
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(swarms)), [label(name) for name in swarms])
    ax.set(ylim=(len(swarms) - 0.4, -0.6), xlabel=f"SHAP value ({label(unit, 60)})")
    return ax


def plot_dependence(
    values: Floats, column: pd.Series, color: pd.Series | None, unit: str, ax: Any
) -> Any:
    ax, rows = axes(ax, (6, 4)), _thin(values, _SCATTER_DOTS)
    values, column = values[rows], column.iloc[rows]
    x = as_numbers(column, "number" if is_number(column) else "level")
    gaps = ~np.isfinite(x)
    if column.dtype.kind == "M":
        x = column.dt.tz_localize(None).to_numpy()
        ax.tick_params("x", labelrotation=45)
    elif not is_number(column):
        levels = as_codes(column)[1]
        x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
        shown = range(0, len(levels), -(-len(levels) // _MAX_LEVELS) or 1)
        slant = {"rotation": 45, "ha": "right"} if len(levels) > 4 else {}
        ax.set_xticks(shown, [label(levels[k], 18) for k in shown], **slant)
    if color is None:
        ax.plot(x[~gaps], values[~gaps], color=COLORS[0], **_DOT)
    else:
        _color_by(ax, x[~gaps], values[~gaps], color.iloc[rows[~gaps]])
    if gaps.any():
        edge = {"transform": ax.get_yaxis_transform(), "clip_on": False}
        ax.plot(np.ones(gaps.sum()), values[gaps], "x", color=GREY, ms=4, label="missing", **edge)
        _legend(ax, "" if color is None else color.name)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set(xlabel=label(column.name), ylabel=f"SHAP value ({label(unit)})")
    return ax


def plot_waterfall(steps: Sequence[tuple[str, float]], base: float, unit: str, ax: Any) -> Any:
    """The largest step is on top, and ends at the prediction."""
    ax = axes(ax, (7, 1.6 + 0.32 * len(steps)))
    names, sizes = [name for name, _ in steps], np.array([size for _, size in steps])
    ends = base + np.cumsum(sizes[::-1])[::-1]
    colors = np.where(sizes > 0, _SHADES[-1], _SHADES[0])
    ax.use_sticky_edges = False
    ax.barh(range(len(steps)), sizes, 0.7, left=ends - sizes, color=colors)
    for line, (size, right) in enumerate(zip(sizes, np.maximum(ends, ends - sizes), strict=True)):
        ax.annotate(f"{size:+.3g}", (right, line), (3, 0), textcoords="offset points", va="center")
    ax.axvline(base, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    ax.margins(x=0.15)
    ax.set_yticks(range(len(steps)), names)
    title = f"From the base value {base:.4g} to the prediction {ends[0]:.4g}"
    ax.set(ylim=(len(steps) - 0.4, -0.6), xlabel=label(unit, 60), title=title)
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


def _shades(column: pd.Series) -> Ints:
    """Positions in `_SHADES`; -1 for gaps and for levels that have no order."""
    numbers = as_numbers(column)
    known = np.isfinite(numbers) & is_ordered(column)
    if not known.any():
        return np.full(len(column), -1)
    # By rank, so that a skewed column uses every shade and a flag the two ends.
    ranks = pd.Series(np.where(known, numbers, np.nan)).rank().fillna(0).to_numpy()
    low, high = ranks[known].min(), ranks[known].max()
    scaled = (ranks - low) / (high - low) if high > low else np.full(len(ranks), 0.5)
    return np.where(known, np.minimum(scaled * len(_SHADES), len(_SHADES) - 1), -1).astype(int)


def _color_by(ax: Any, x: Floats, y: Floats, column: pd.Series) -> None:
    """A colour for each of a few levels, or else shades from low to high."""
    codes, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
    if len(levels) > len(COLORS):
        _scatter(ax, x, y, _shades(column), column.name)
        return
    for code, level in enumerate(levels):
        dots = x[codes == code], y[codes == code]
        # matplotlib hides a label that starts with _
        ax.plot(*dots, color=COLORS[code], label=f" {label(value_text(level, 4), 20)}", **_DOT)
    _legend(ax, column.name)


def _scatter(ax: Any, x: Floats, y: Floats, shades: Ints, name: Any) -> None:
    names = {0: "low", len(_SHADES) - 1: "high", -1: "level or gap"}
    for shade in np.unique(shades):
        color, rows = GREY if shade < 0 else _SHADES[shade], shades == shade
        ax.plot(x[rows], y[rows], color=color, label=names.get(shade), **_DOT)
    _legend(ax, name)


def _legend(ax: Any, title: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(title=label(title, 18), frameon=False, fontsize="small", markerscale=1.6, **place)
