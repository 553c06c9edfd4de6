"""Curves of effects, over the density of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D

from whatmatters.arrays import Floats
from whatmatters.data.curves import Curve
from whatmatters.plots.panels import Placement, panels, quantity, returned
from whatmatters.plots.style import GREY, label, palette, plain_numbers
from whatmatters.text import value_texts

_ICE_LINES = 80
_STRIP = 0.12  # the density's share of a panel's height
_MAX_LEGEND = 59


class Layer(NamedTuple):
    """One method's curves."""

    method: str
    curves: Mapping[str, Curve]


def plot_curves(
    ax: Any,
    layers: Sequence[Layer],
    outputs: Mapping[int, Any],
    unit: str,
    by: str | None,
    subgroups: Sequence[Any],
    sharey: bool = True,
) -> Any:
    """A panel for each feature. Outputs are colours, unless subgroups or ICE need a panel each."""
    curves = layers[0].curves
    separate = by is not None or any(curve.lines is not None for curve in curves.values())
    views = [[k] for k in outputs] if separate else [list(outputs)]
    cells = [(name, view) for name in curves for view in views]
    title = " against ".join([layers[0].method, *(layer.method.lower() for layer in layers[1:])])
    title += ", each on its own scale" * (not sharey and len(cells) > 1)
    drawn = panels(ax, [curves[name].effect[:, view] for name, view in cells], title, (4.8, 3.4))
    names = value_texts(subgroups if by is not None else () if separate else outputs.values())
    colors = palette(max(1, len(names)))
    heights = []
    for i, panel in drawn.items():
        name, view = cells[i]
        heights.append(_draw(panel, [layer.curves[name] for layer in layers], view, colors))
        if len(views) > 1:
            panel.set_title(label(outputs[view[0]]), fontsize="medium")
    if sharey:  # so that a small effect looks small
        heights = [np.concatenate(heights)] * len(heights)
    for panel, known in zip(drawn.values(), heights, strict=True):
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
        span = high - low if high - low > 1e-12 * abs(high) else abs(high) / 10 or 1.0
        panel.set_ylim(low - span * (_STRIP + 0.1), high + span * 0.06)
        plain_numbers(panel.yaxis)
        ticks = panel.get_yticks()
        if low >= 0 and ticks[1] < 0:  # the strip's room is no negative probability
            panel.set_yticks(ticks[(ticks >= 0) & (ticks <= panel.get_ylim()[1])])
        if ax is not None or panel.get_subplotspec().is_first_col():
            panel.set_ylabel(quantity(unit, list(outputs.values())))
    _legend(list(drawn.values()), ax is None, layers, names, colors, by)
    return returned(drawn)


def _draw(ax: Any, curves: Sequence[Curve], view: list[int], colors: Sequence[Any]) -> Floats:
    """One panel. Returns the heights that must be in view."""
    first = curves[0]
    placement = Placement(first.axis)
    _density(ax, placement)
    heights = []
    if first.lines is not None:
        n_rows = first.lines.shape[1]
        rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _ICE_LINES), replace=False)
        heights.append(_lines(ax, placement, first.lines[view[0], rows]))
    for layer, curve in enumerate(curves):
        effects = curve.effect[:, view].reshape(-1, len(curve.axis))
        for effect, color in zip(effects, colors, strict=True):
            heights.append(_mean(ax, placement, curve, effect, color, dashed=layer > 0))
    if first.margin is not None:
        bands = (
            values[:, view].reshape(-1, len(first.axis)) for values in (first.effect, first.margin)
        )
        for effect, margin, color in zip(*bands, colors, strict=True):
            heights.append(_band(ax, placement, effect - margin, effect + margin, color))
    placement.dress(ax, "x")
    known = np.concatenate(heights, axis=None)
    return known[np.isfinite(known)]


def _mean(
    ax: Any, placement: Placement, curve: Curve, effect: Floats, color: Any, dashed: bool
) -> Floats:
    axis = curve.axis
    if axis.kind == "level":  # a second result may list its levels in another order
        own = {value: k for k, value in enumerate(axis.values)}
        shown = placement.axis.values[placement.points]
        x, y = placement.even, np.append(effect, np.nan)[[own.get(value, -1) for value in shown]]
    else:
        own_ruler = placement if axis is placement.axis else Placement(axis)
        x, y = own_ruler.even, effect[own_ruler.points]
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    style = {"color": color, "markersize": 5, "markerfacecolor": "none" if dashed else color}
    line = ("--" if dashed else "-") if axis.ordered else ""
    dotted = axis.kind == "level" or len(x) <= 12
    inside = (x >= placement.low) & (x <= placement.high)
    x, y = x[inside], y[inside]
    ax.plot(placement.place(x), y, ls=line, lw=1.3 if dashed else 2, marker="o" * dotted, **style)
    gap = effect[axis.missing][: len(placement.gap)]
    if len(gap):
        ax.plot(placement.place([placement.gap_at]), gap, "D", **style)
    return np.append(y, gap)


def _band(ax: Any, placement: Placement, low: Floats, high: Floats, color: Any) -> Floats:
    points, x = placement.points[placement.seen], placement.place(placement.even[placement.seen])
    if placement.axis.kind == "level":
        ax.vlines(x, low[points], high[points], color=color, alpha=0.45, linewidth=3)
    else:
        ax.fill_between(x, low[points], high[points], color=color, alpha=0.18, linewidth=0)
    return np.append(low[points], high[points])


def _lines(ax: Any, placement: Placement, lines: Floats) -> Floats:
    shown = lines[:, placement.points[placement.seen]]
    x = np.broadcast_to(placement.place(placement.even[placement.seen]), shown.shape)
    segments = list(np.stack([x, shown], axis=2))
    dash = placement.place(placement.gap_at + placement.gap_pad * np.array([-0.5, 0.5]))
    segments += [np.column_stack([dash, [y, y]]) for y in lines[:, placement.gap].ravel()]
    ax.add_collection(LineCollection(segments, colors=GREY, linewidths=0.5, alpha=0.4))
    return np.append(shown, lines[:, placement.gap])


def _density(ax: Any, placement: Placement) -> None:
    """Bars along the bottom, in proportion to the rows."""
    axis = placement.axis
    if axis.spread is None:
        middle, counts = placement.even, axis.n_rows[placement.points].astype(float)
        half = 0.4 * max(np.diff(middle).min(initial=2 * placement.pad), placement.pad)
    else:
        keys = placement.to_even(axis.spread[axis.spread > 0] if axis.log else axis.spread)
        low, high, n_bins = placement.low, placement.high + (placement.low == placement.high), 30
        if (keys % 1 == 0).all():  # each bin must hold as many integers as the next
            width = np.ceil((high - low + 1) / n_bins)
            n_bins = int(np.ceil((high - low + 1) / width))
            low, high = low - 0.5, low - 0.5 + width * n_bins
        half = (high - low) / n_bins / 2
        edges = np.linspace(low, high, n_bins + 1)
        middle = edges[:-1] + half
        counts = np.histogram(keys, edges)[0] * axis.n_rows[~axis.missing].sum() / len(axis.spread)
    halves = np.append(
        np.full(len(middle), half), np.full(len(placement.gap), placement.gap_pad * 0.6)
    )
    middle = np.append(middle, np.full(len(placement.gap), placement.gap_at))
    counts = np.append(counts, axis.n_rows[placement.gap])
    x = placement.place(middle[:, None] + halves[:, None] * [-1, -1, 1, 1])
    y = counts[:, None] / counts.max(initial=1) * [0, _STRIP, _STRIP, 0]
    bars = PolyCollection(
        list(np.stack([x, y], axis=2)[counts > 0]),
        facecolors=GREY,
        alpha=0.35,
        linewidths=0,
        transform=ax.get_xaxis_transform(),
    )
    ax.add_collection(bars, autolim=False)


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
