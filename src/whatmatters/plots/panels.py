"""What the charts of effects share: a grid of panels, and a feature laid along an axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.curves import Axis
from whatmatters.plots.style import axes, label, level_ticks
from whatmatters.text import value_texts

_MAX_PANELS = 60
_MAX_LEVELS = 32
_DAY = 86_400


def panels(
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


def returned(drawn: Mapping[int, Any]) -> Any:
    """What `plot` gives back: the axes, or an array of them."""
    every = np.array(list(drawn.values()), object)
    return every[0] if len(every) == 1 else every


def quantity(unit: str, outputs: Sequence[Any]) -> str:
    """The name of the effect's axis."""
    if len(outputs) > 1:
        return unit
    return f"{unit} of ".replace("prediction of", "predicted") + label(outputs[0], 24)


class Placement:
    """Where an axis's points go. Arithmetic is done in even units: logarithms on a log axis."""

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        points = np.flatnonzero(np.isfinite(axis.keys))
        if axis.kind == "level":
            self.points = np.sort(points[np.argsort(-axis.n_rows[points])[:_MAX_LEVELS]])
            self.even = np.arange(len(self.points), dtype=float)
        else:
            self.points = points[np.unique(axis.keys[points], return_index=True)[1]]
            self.even = self.to_even(axis.keys[self.points])
        self.seen = self._bulk()
        shown = self.even[self.seen] if len(points) else np.zeros(1)
        self.low, self.high = shown[0], shown[-1]
        span = self.high - self.low or 1.0
        self.pad = 0.5 if axis.kind == "level" else span * max(0.02, 0.5 / len(shown))
        self.gap: Ints = np.flatnonzero(axis.missing)[:1]
        self.gap_at = self.high + max(2.4 * self.pad, 0.2 * span)
        self.gap_pad = max(self.pad, 0.04 * span)
        self.n_hidden = len(points) - len(self.points)

    def _bulk(self) -> slice:
        """The points in view. A few far-off rows must not squeeze the rest into a corner."""
        if self.axis.spread is None or len(self.even) < 15:
            return slice(0, len(self.even))
        first, last = self.even[[1, -2]]
        reach = last - first
        start, stop = self.even.searchsorted([first - reach, last + reach])
        return slice(start, stop)

    def to_even(self, keys: Floats) -> Floats:
        if self.axis.log:
            return np.log10(keys)
        return keys / _DAY if self.axis.kind == "date" else keys

    def place(self, even: Any) -> Floats:
        """The chart's coordinates."""
        return 10.0 ** np.asarray(even) if self.axis.log else np.asarray(even, float)

    def edges(self) -> Floats:
        """The borders of the cells around the points in view."""
        shown = self.even[self.seen]
        inner = (shown[1:] + shown[:-1]) / 2
        return np.concatenate([[self.low - self.pad], inner, [self.high + self.pad]])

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
        crowded = side == "x" and len(texts) * max(map(len, texts), default=0) > 34 + 8 * (
            axis.kind == "number"
        )
        turn = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        if side == "x" and axis.kind == "level":
            level_ticks(scale, ticks, texts)
        else:
            scale.set_ticks(ticks, texts, **turn)
        scale.set_ticks([], minor=True)
        ax.set(**{f"{side}lim": self.place([self.low - self.pad, end])})
        scale.set_label_text(label(axis.name) + self._remark())

    def _remark(self) -> str:
        if self.n_hidden and self.axis.kind == "level":
            return f" ({len(self.points)} commonest of {len(self.points) + self.n_hidden:,})"
        if len(self.even[self.seen]) < len(self.even):
            low, high = value_texts(self.axis.values[self.points[[0, -1]]])
            return label(f" (runs from {low} to {high})", 60)
        return " (seconds)" if self.axis.values.dtype.kind == "m" else ""

    def _ticks(self) -> tuple[Floats, list[str]]:
        from matplotlib import dates, ticker

        axis, low, high = self.axis, self.low, self.high
        few = axis.spread is None and len(self.even) <= (6 if axis.log else 3)
        if axis.kind == "level" or few or low == high:
            return self.place(self.even), value_texts(axis.values[self.points])
        locator: Any
        if axis.kind == "date":
            locator = dates.AutoDateLocator(minticks=2, maxticks=6)
            ticks = locator.tick_values(*dates.num2date([low, high]))
        elif axis.log and high - low >= 2:
            ticks = ticker.MaxNLocator(5, integer=True).tick_values(low, high)
        elif axis.log and high - low >= 1:
            ticks = np.log10(ticker.LogLocator(subs=(1, 2, 5)).tick_values(10**low, 10**high))
        else:
            whole = bool((axis.keys[self.points] % 1 == 0).all())
            locator = ticker.MaxNLocator(5 - len(self.gap), integer=whole, steps=[1, 2, 2.5, 5, 10])
            ticks = locator.tick_values(*self.place([low, high]))
            ticks = self.to_even(ticks[ticks > 0]) if axis.log else ticks
        ticks = self.place(ticks[(ticks >= low - self.pad) & (ticks <= high + self.pad / 2)])
        if axis.kind == "date":
            zone = getattr(axis.values.dtype, "tz", None)
            times = pd.to_datetime(ticks * _DAY, unit="s", utc=True).tz_convert(zone).round("ms")
            return ticks, value_texts(times.tz_localize(None))
        return ticks, value_texts(ticks + 0.0)
