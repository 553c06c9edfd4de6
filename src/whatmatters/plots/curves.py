"""Curves and heat maps of effects, in matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from whatmatters.arrays import Floats, Ints
from whatmatters.data.curves import Axis, Curve, Surface
from whatmatters.plots.layout import Panel, Ruler, density, line_of
from whatmatters.plots.style import COLORS, GREY, axes, label, level_ticks, palette, plain_numbers
from whatmatters.text import value_texts

_MAX_PANELS, _MAX_LEVELS, _MAX_LEGEND = 60, 32, 59
_ICE_LINES = 80
_STRIP = 0.12  # the density's share of a panel's height
_FAINTEST = 0.15  # the opacity of a heat map far from any row
_DAY = 86_400


class Layer(NamedTuple):
    """One method's curves."""

    method: str
    curves: Mapping[str, Curve]
    bounds: tuple[float, float]


def plot_curves(
    ax: Any,
    layers: Sequence[Layer],
    outputs: Mapping[int, Any],
    unit: str,
    by: str | None,
    subgroups: Sequence[Any],
    sharey: bool,
) -> Any:
    """A panel for each feature. Outputs are colours, unless subgroups or ICE need a panel each."""
    curves = layers[0].curves
    separate = by is not None or any(curve.lines is not None for curve in curves.values())
    views = [[k] for k in outputs] if separate else [list(outputs)]
    cells = list(product(curves, views))
    title = " against ".join([layers[0].method, *(layer.method.lower() for layer in layers[1:])])
    title += ", each on its own scale" * (not sharey and len(cells) > 1)
    drawn = _grid(ax, [curves[name].effect[:, view] for name, view in cells], title, (4.8, 3.4))
    names = value_texts(subgroups if by is not None else () if separate else outputs.values())
    colors, heights = palette(max(1, len(names))), []
    for i, one in drawn.items():
        name, view = cells[i]
        placement = Placement(curves[name].axis)
        panels = [_panel(layer.curves[name], placement, view, layer.bounds) for layer in layers]
        _draw_density(one, placement)
        for k, panel in enumerate(panels):
            _draw_lines(one, panel, placement, colors, dashed=k > 0)
        placement.dress(one, "x")
        heights.append(np.concatenate([panel.reach for panel in panels], axis=None))
        if len(views) > 1:
            one.set_title(label(outputs[view[0]]), fontsize="medium")
        if ax is not None or one.get_subplotspec().is_first_col():
            one.set_ylabel(_quantity(unit, list(outputs.values())))
    shared = Ruler.around(np.concatenate(heights))  # so that a small effect looks small
    for one, own in zip(drawn.values(), heights, strict=True):
        _set_heights(one, shared if sharey else Ruler.around(own))
    _legend(list(drawn.values()), ax is None, layers, names, colors, by)
    return _returned(drawn)


def _panel(
    curve: Curve, placement: Placement, outputs: list[int], bounds: tuple[float, float]
) -> Panel:
    """The points in view, with a line for each subgroup and output."""
    points, faint = placement.in_view(curve.axis), None
    if curve.lines is not None:
        n_rows = curve.lines.shape[1]
        rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _ICE_LINES), replace=False)
        faint = curve.lines[outputs[0], rows][:, points]
    curve, pairs = curve.at(points), enumerate(product(range(len(curve.effect)), outputs))
    lines = [line_of(curve, subgroup, k, "", color, bounds) for color, (subgroup, k) in pairs]
    return Panel(curve.axis, lines, faint=faint)


def _draw_lines(
    ax: Any, panel: Panel, placement: Placement, colors: Sequence[Any], dashed: bool
) -> None:
    axis, gap = panel.axis, panel.axis.missing
    x = placement.place(placement.even(axis))
    if panel.faint is not None:
        dash = placement.place(placement.gap_at + placement.gap_pad * np.array([-0.5, 0.5]))
        segments = [np.column_stack([x[~gap], y]) for y in panel.faint[:, ~gap]]
        segments += [np.column_stack([dash, [y, y]]) for y in panel.faint[:, gap].ravel()]
        ax.add_collection(LineCollection(segments, colors=GREY, linewidths=0.5, alpha=0.4))
    for line in panel.lines:
        color, known = colors[line.color], ~gap & ~np.isnan(line.effect)
        style = {"color": color, "markersize": 5, "markerfacecolor": "none" if dashed else color}
        style |= {"ls": ("--" if dashed else "-") * axis.ordered, "lw": 1.3 if dashed else 2}
        dotted = axis.kind == "level" or known.sum() <= 12
        ax.plot(x[known], line.effect[known], marker="o" * int(dotted), **style)
        if gap.any():
            ax.plot(x[gap], line.effect[gap], marker="D", **style | {"ls": ""})
        if line.band is None or dashed:
            continue
        apart = gap | (axis.kind == "level")
        ax.vlines(x[apart], *line.band[:, apart], color=color, alpha=0.45, linewidth=3)
        ax.fill_between(x[~apart], *line.band[:, ~apart], color=color, alpha=0.18, linewidth=0)


def _draw_density(ax: Any, placement: Placement) -> None:
    """Bars along the bottom, in proportion to the rows."""
    axis, shown = placement.axis, placement.axis.at(placement.points)
    middles, width, counts = placement.even(shown), 0.8, shown.n_rows.astype(float)
    if axis.kind != "level":
        across = Ruler(placement.low, placement.high)
        if axis.spread is not None:  # each quantile stands for an equal number of rows
            middles = placement.to_even(axis.spread[axis.spread > 0] if axis.log else axis.spread)
            counts = np.full(len(middles), axis.n_rows[~axis.missing].sum() / len(axis.spread))
        middles, width, counts = density(middles, across, counts)
        step = (across.high - across.low or 1) / 100
        middles, width = (across.low + across.high) / 2 + (middles - 50) * step, width * step
    bars = [(middle, width / 2, count) for middle, count in zip(middles, counts, strict=True)]
    bars += [(placement.gap_at, 0.6 * placement.gap_pad, n) for n in axis.n_rows[placement.gap]]
    middle, half, count = np.reshape(bars, (-1, 3)).T[..., None]
    x = placement.place(middle + half * [-1, -1, 1, 1])
    y = count / count.max(initial=1) * [0, _STRIP, _STRIP, 0]
    style = {"facecolors": GREY, "alpha": 0.35, "lw": 0, "transform": ax.get_xaxis_transform()}
    ax.add_collection(PolyCollection(list(np.stack([x, y], axis=2)), **style), autolim=False)


def _set_heights(ax: Any, heights: Ruler) -> None:
    """The vertical range, with room below for the density."""
    low, high = heights.low, heights.high
    span = high - low if high - low > 1e-12 * abs(high) else abs(high) / 10 or 1.0
    ax.set_ylim(low - span * (_STRIP + 0.1), high + span * 0.06)
    plain_numbers(ax.yaxis)
    ticks = ax.get_yticks()
    if low >= 0 and ticks[1] < 0:  # a tick in that room would suggest a negative probability
        ax.set_yticks(ticks[(ticks >= 0) & (ticks <= ax.get_ylim()[1])])


def _legend(
    drawn: Sequence[Any],
    own_figure: bool,
    layers: Sequence[Layer],
    names: Sequence[str],
    colors: Sequence[Any],
    by: str | None,
) -> None:
    keys = []
    if len(names) > (by is None):
        keys = [(label(n, 24), {"color": c, "lw": 2}) for n, c in zip(names, colors, strict=True)]
        if len(keys) > _MAX_LEGEND:
            keys[_MAX_LEGEND:] = [(f"and {len(keys) - _MAX_LEGEND:,} more", {"alpha": 0})]
    if len(layers) > 1:
        color = GREY if keys else colors[0]
        keys += [
            (layers[0].method, {"color": color, "marker": "o"}),
            (layers[1].method, {"color": color, "marker": "o", "ls": "--", "mfc": "none"}),
        ]
    if not keys:
        return
    entries = [Line2D([], [], **style) for _, style in keys], [text for text, _ in keys]
    options: dict[str, Any] = {"frameon": False, "fontsize": "small", "title": by and label(by, 24)}
    options["ncols"] = -(-len(keys) // 15)
    if len(drawn) == 1 and len(keys) <= 4:
        drawn[0].legend(*entries, **options)
    elif own_figure:
        drawn[0].figure.legend(*entries, loc="outside right center", **options)
    else:
        drawn[-1].legend(*entries, loc="center left", bbox_to_anchor=(1, 0.5), **options)


def plot_surfaces(
    ax: Any, surfaces: Sequence[Surface], outputs: Mapping[int, Any], unit: str
) -> Any:
    """A heat map for each pair and output, which fades where the data do not go."""
    cells = list(product(surfaces, outputs))
    title = "Joint dependence, faded where there are no rows"
    drawn = _grid(ax, [surface.effect[k] for surface, k in cells], title, (5.8, 4.4))
    for i, one in drawn.items():
        surface, k = cells[i]
        bar = one.figure.colorbar(_draw_surface(one, surface, k), ax=one)
        plain_numbers(bar.ax.yaxis)
        bar.set_label(_quantity(unit, [outputs[k]]))
        bar.outline.set_visible(False)
        bar.solids.set_rasterized(False)
    return _returned(drawn)


def _draw_surface(ax: Any, surface: Surface, k: int) -> ScalarMappable:
    across, up = Placement(surface.axis), Placement(surface.other)
    (columns, x), (rows, y) = across.cells(), up.cells()
    effect = np.pad(surface.effect[k], (0, 1), constant_values=np.nan)[np.ix_(columns, rows)]
    support = np.pad(_support(surface), (0, 1))[np.ix_(columns, rows)]
    known = np.ma.masked_invalid(effect.T)
    colors = ScalarMappable(Normalize(known.min(), known.max()), "viridis")
    painted = colors.to_rgba(known)
    painted[..., 3] *= _FAINTEST + (1 - _FAINTEST) * support.T
    ax.pcolormesh(x, y, painted)
    across.dress(ax, "x")
    up.dress(ax, "y")
    return colors


def _support(surface: Surface) -> Floats:
    """From 0 far from any row to 1 among them. The fewer the rows, the further each reaches."""
    filled = (surface.n_rows > 0).astype(float)
    reach = max(0.04, 0.8 / np.sqrt(1 + surface.n_rows.sum()))
    for side, axis in enumerate((surface.axis, surface.other)):
        if axis.kind != "level":
            lines, order = filled.swapaxes(0, side), np.argsort(axis.keys)[: (~axis.missing).sum()]
            lines[order] = gaussian_filter1d(lines[order], reach * len(axis), axis=0)
    return np.minimum(filled / (0.5 * filled.mean() or 1), 1)


def _grid(
    ax: Any, effects: Sequence[Floats], title: str, size: tuple[float, float]
) -> dict[int, Any]:
    """Axes for each effect, by position; of very many effects, for those that vary most.

    They are the given axes, or parts of the one given, or those of a new figure.
    """
    chosen = np.arange(len(effects))
    if len(effects) > _MAX_PANELS:
        ranges = [np.fmax.reduce(e, axis=None) - np.fmin.reduce(e, axis=None) for e in effects]
        chosen = np.sort(np.argsort(np.negative(ranges))[:_MAX_PANELS])
        title += f": the {_MAX_PANELS} largest of {len(effects):,}"
    count = len(chosen)
    across = count if count < 4 else min(6, int(np.ceil(count**0.5)))
    down = -(-count // across)
    if ax is None:
        ax = axes(None, (size[0] * (0.25 + 0.75 * across), size[1] * (0.25 + 0.75 * down)))
        ax.figure.suptitle(title)
    given = list(np.ravel(np.array(ax, object)))
    if len(given) == 1 < count and given[0].get_subplotspec():
        figure, cells = given[0].figure, given[0].get_subplotspec().subgridspec(down, across)
        given[0].remove()
        given = [figure.add_subplot(cells[i]) for i in range(count)]
    if len(given) < count:
        raise ValueError(
            f"This chart has {count} panels, and ax has {len(given)}. Pass an axes for each, or "
            "select one panel first, as in result[name].plot(ax=ax, output=label)."
        )
    return {int(i): axes(one, size) for i, one in zip(chosen, given, strict=False)}


def _returned(drawn: Mapping[int, Any]) -> Any:
    """What `plot` gives back: the axes, or an array of them."""
    every = np.array(list(drawn.values()), object)
    return every[0] if len(every) == 1 else every


def _quantity(unit: str, outputs: Sequence[Any]) -> str:
    """The name of the effect's axis."""
    if len(outputs) > 1:
        return unit
    return f"{unit} of ".replace("prediction of", "predicted") + label(outputs[0], 24)


class Placement:
    """Where a feature's values go along one side of a chart, with "missing" apart at the end.

    Arithmetic is done in even units: logarithms on a log axis, days for dates, places for levels.
    """

    def __init__(self, axis: Axis) -> None:
        self.axis, every = axis, _ascending(axis)
        self.remark = " (seconds)" if axis.values.dtype.kind == "m" else ""
        if axis.kind == "level":
            every = np.sort(every)
            self.points = every[axis.at(every).commonest(_MAX_LEVELS)]
        else:
            self.points = every[self._bulk(self.to_even(axis.keys[every]))]
        if len(self.points) < len(every):
            ends = value_texts(axis.values[every[[0, -1]]])
            levels = f" ({len(self.points)} commonest of {len(every):,})"
            self.remark = levels if axis.kind == "level" else f" (runs from {ends[0]} to {ends[1]})"
        self.gap: Ints = np.flatnonzero(axis.missing)[:1]
        self.shown = np.arange(max(1, len(self.points)), dtype=float)
        if axis.kind != "level" and len(self.points):
            self.shown = self.to_even(axis.keys[self.points])
        self.low, self.high = self.shown[[0, -1]]
        span = self.high - self.low or 1.0
        self.pad = 0.5 if axis.kind == "level" else span * max(0.02, 0.5 / len(self.shown))
        self.gap_at = self.high + max(2.4 * self.pad, 0.2 * span)
        self.gap_pad = max(self.pad, 0.04 * span)

    def _bulk(self, even: Floats) -> slice:
        """The points in view. A few far-off rows must not squeeze the rest into a corner."""
        if self.axis.spread is None or len(even) < 15:
            return slice(None)
        first, last = even[[1, -2]]
        return slice(*even.searchsorted([first - (last - first), last + (last - first)]))

    def to_even(self, keys: Floats) -> Floats:
        if self.axis.log:
            return np.log10(keys)
        return keys / _DAY if self.axis.kind == "date" else keys

    def even(self, axis: Axis) -> Floats:
        """Where the points of any axis of this feature go; NaN for a level that is not shown."""
        if axis.kind != "level":
            return np.where(axis.missing, self.gap_at, self.to_even(axis.keys))
        # A second result may list the levels in another order.
        places = {value: k for k, value in enumerate(self.axis.values[self.points])}
        return np.where(axis.missing, self.gap_at, [places.get(v, np.nan) for v in axis.values])

    def in_view(self, axis: Axis) -> Ints:
        """The points of any axis of this feature that have a place, from left to right."""
        even, points = self.even(axis), _ascending(axis)
        points = points[(even[points] >= self.low) & (even[points] <= self.high)]
        gap = np.flatnonzero(axis.missing)[: len(self.gap)]
        return np.append(points[even[points].argsort()], gap)

    def place(self, even: Any) -> Floats:
        """The chart's coordinates."""
        return 10.0 ** np.asarray(even) if self.axis.log else np.asarray(even, float)

    def cells(self) -> tuple[Ints, Floats]:
        """The point that each cell of a heat map shows, or -1 for a blank; and the cells' edges."""
        points = list(self.points) or [-1]
        edges = [self.low - self.pad, *(self.shown[1:] + self.shown[:-1]) / 2, self.high + self.pad]
        if len(self.gap):
            points += [-1, *self.gap]
            edges += [self.gap_at - self.gap_pad, self.gap_at + self.gap_pad]
        return np.array(points), self.place(edges)

    def dress(self, ax: Any, side: str) -> None:
        """Set the limits, ticks and label of the "x" or "y" side."""
        axis, scale = self.axis, getattr(ax, f"{side}axis")
        end = self.gap_at + self.gap_pad if len(self.gap) else self.high + self.pad
        if axis.log:
            ax.set(**{f"{side}scale": "log"})
        ticks, texts = self._ticks()
        if len(self.gap):
            if axis.kind == "number" and len(texts) > 3 and len(texts[-1]) > 4:
                ticks, texts = ticks[:-1], texts[:-1]  # it would run into "missing"
            ticks, texts = np.append(ticks, self.place(self.gap_at)), [*texts, "missing"]
        texts = [label(text, 20) for text in texts]
        if side == "x" and (axis.kind != "number" or len("".join(texts)) > 34):
            level_ticks(scale, ticks, texts)
        else:
            scale.set_ticks(ticks, texts)
        scale.set_ticks([], minor=True)
        ax.set(**{f"{side}lim": self.place([self.low - self.pad, end])})
        scale.set_label_text(label(axis.name) + label(self.remark, 60))

    def _ticks(self) -> tuple[Floats, list[str]]:
        axis = self.axis.at(self.points)
        few = axis.spread is None and len(axis) <= (6 if axis.log else 3)
        if axis.kind == "level" or few or self.low == self.high:
            return self.place(self.even(axis)), value_texts(axis.values)
        if axis.kind != "date":
            whole = bool((axis.keys % 1 == 0).all())
            ruler = Ruler.around(axis.keys, axis.log)
            return ruler.round_values(width=170 if len(self.gap) else 220, whole=whole)
        locator: Any = dates.AutoDateLocator(minticks=2, maxticks=6)
        ticks = locator.tick_values(*dates.num2date([self.low, self.high]))
        ticks = ticks[(ticks >= self.low - self.pad) & (ticks <= self.high + self.pad / 2)]
        zone = getattr(axis.values.dtype, "tz", None)
        times = pd.to_datetime(ticks * _DAY, unit="s", utc=True).tz_convert(zone).round("ms")
        return ticks, value_texts(times.tz_localize(None))


def _ascending(axis: Axis) -> Ints:
    """The distinct points that are not missing, from the lowest."""
    points = np.flatnonzero(np.isfinite(axis.keys))
    return points[np.unique(axis.keys[points], return_index=True)[1]]


def plot_residuals(table: pd.DataFrame, target: str, ax: Any) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained", sharey=True)[1]
    if len(panels := np.ravel(ax)) != 3:
        raise ValueError(f"ax must be three axes, one for each chart; got {len(panels)}.")
    residuals = table["residual"].to_numpy()
    scores = ndtri(
        (table["residual"].rank(method="first") - 3 / 8) / (len(table) + 1 / 4)
    )  # Blom's
    across = {
        "normal score": scores,
        f"fitted {label(target)}": table["fitted"],
        "row of the table": np.arange(1, len(table) + 1),
    }
    for panel, (name, x) in zip(panels, across.items(), strict=True):
        axes(panel, (0, 0)).plot(x, residuals, "o", color=COLORS[0], markersize=4)
        slope = residuals.std() if x is scores else 0
        panel.axline((np.mean(x), 0), slope=slope, color=GREY, linewidth=0.8, zorder=0)
        panel.set_xlabel(name)
        plain_numbers(panel.xaxis)
    panels[0].set_ylabel("residual")
    plain_numbers(panels[0].yaxis)
    return panels
