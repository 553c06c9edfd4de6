"""Where things go in the page's small charts, as percentages. The templates draw them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.columns import is_number
from whatmatters.results.curves import Axis, Curve
from whatmatters.text import value_texts

View = dict[str, Any]

_LEVELS = 10
_LINES = 3  # outputs in one chart
_COLORS = 9


@dataclass(frozen=True)
class Ruler:
    """A range of values, laid along 0 to 100."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Any, log: bool = False) -> Ruler:
        finite = np.asarray(values, float)[np.isfinite(values)]
        return cls(finite.min(), finite.max(), log) if finite.size else cls(0, 0)

    def at(self, values: Any) -> Any:
        if self.low == self.high:
            return np.full(np.shape(values), 50.0)[()]
        warp: Any = np.log if self.log else np.asarray
        low, high = warp([self.low, self.high])
        place = (warp(np.clip(values, self.low, self.high)) - low) / (high - low)
        return np.round(100 * np.nan_to_num(place), 1)

    def ticks(self, as_percent: bool = False, most: int = 6) -> list[tuple[float, str]]:
        """Round values in the range, with their places."""
        if self.low == self.high:
            values = np.array([self.low])
        elif self.log and self.high > 100 * self.low:
            powers = np.arange(np.ceil(np.log10(self.low)), np.log10(self.high) + 1e-9)
            values = 10 ** powers[:: -(-len(powers) // 4)]
        else:
            span = self.high - self.low
            steps = 10 ** np.floor(np.log10(span / most)) * np.array([1, 2, 5, 10])
            step = steps[np.argmax(span / steps < most)]
            values = step * np.arange(np.ceil(self.low / step), self.high / step + 1e-9)
        values = (
            values if len(values) > 1 or self.low == self.high else np.array([self.low, self.high])
        )
        return list(zip(self.at(values), value_texts(values, as_percent), strict=True))


def typical(axis: Axis) -> Ints:
    """The points with rows enough to speak of: common levels, or the middle of the values."""
    points = np.flatnonzero(~axis.missing) if axis.kind != "level" else np.arange(len(axis))
    if len(points) < 3:
        return points if len(points) == 2 else np.arange(len(axis))
    # A value that most rows share, such as 0, must not crowd out all the others.
    counts = axis.n_rows[points]
    second, others = np.sort(counts)[-2], counts.sum() - counts.max()
    if axis.kind == "level":
        return np.flatnonzero(counts >= second / 20)
    weight = np.minimum(counts, max(1, second, others / 2))
    ends = weight.cumsum() / weight.sum()
    return points[np.searchsorted(ends, 0.05) : np.searchsorted(ends, 0.95) + 1]


def liveliest(curve: Curve) -> Ints:
    """The outputs, from the one that the feature moves most."""
    return np.argsort(-np.ptp(curve.effect[0][:, typical(curve.axis)], axis=1), kind="stable")


def shown(curve: Curve) -> Ints:
    """The points to draw, in order: the commonest levels, or the values without far outliers."""
    axis, usual = curve.axis, typical(curve.axis)
    if axis.kind == "level":
        points = np.sort(np.argsort(-axis.n_rows, kind="stable")[:_LEVELS])
        effect = curve.effect[0, liveliest(curve)[0], points]
        return points if axis.ordered else points[np.argsort(-effect, kind="stable")]
    low, high = np.nanmin(axis.keys[usual]), np.nanmax(axis.keys[usual])
    reach = np.inf if axis.log else 0.75 * (high - low)
    return np.flatnonzero((axis.keys >= low - reach) & (axis.keys <= high + reach))


def effect_ruler(curves: Sequence[Curve]) -> Ruler:
    """One scale for all the curves, so that a small effect looks small."""
    drawn = [curve.effect[0][liveliest(curve)[:_LINES]][:, shown(curve)] for curve in curves]
    return Ruler.around(np.concatenate([[], *(effect.ravel() for effect in drawn)]))


def curve_chart(curve: Curve, ruler: Ruler, outputs: Sequence[Any], as_percent: bool) -> View:
    """A line over the data's density, or a dot for each level, for the liveliest outputs."""
    axis, points = curve.axis, shown(curve)
    lines = [
        {
            "name": outputs[k],
            "color": k if len(outputs) <= _COLORS else rank,
            "at": ruler.at(curve.effect[0, k, points]),
            "texts": value_texts(curve.effect[0, k, points], as_percent, exact=False),
        }
        for rank, k in enumerate(liveliest(curve)[:_LINES])
    ]
    chart = {"lines": lines, "ticks": ruler.ticks(as_percent), "hidden": len(axis) - len(points)}
    labels = value_texts(axis.values[points])
    if axis.kind == "level":
        return chart | {
            "levels": labels,
            "counts": axis.n_rows[points],
            "ticks": ruler.ticks(as_percent, 4),
        }
    keys = axis.keys[points]
    across = Ruler.around(keys, axis.log)
    marks = list(zip(across.at(keys), labels, strict=True))
    plain = is_number(axis.values) and len(points) > 4
    gap = curve.effect[0, liveliest(curve)[0], axis.missing]
    return chart | {
        "x": across.at(keys),
        "x_ticks": across.ticks(most=5)
        if plain
        else marks
        if len(marks) < 4
        else [marks[0], marks[-1]],
        "density": _density(axis, across),
        "when_missing": value_texts(gap, as_percent),
    }


def _density(axis: Axis, across: Ruler) -> Floats:
    keys, weight = (axis.keys, axis.n_rows) if axis.spread is None else (axis.spread, None)
    inside = (keys >= across.low) & (keys <= across.high)
    weight = None if weight is None else weight[inside]
    counts = np.histogram(across.at(keys[inside]), 25, (-2, 102), weights=weight)[0]
    return np.round(counts / max(1, counts.max()), 2)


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
) -> View:
    """Layers of (x, y, style), the last on top. With `diagonal`, both axes share one scale."""
    xs, ys = ([np.asarray(layer[side], float) for layer in layers] for side in (0, 1))
    across = Ruler.around(np.concatenate([*xs, *ys] if diagonal else xs), log[0])
    up = across if diagonal else Ruler.around(np.concatenate(ys), log[1])
    paths = []
    for x, y, (*_, style) in zip(xs, ys, layers, strict=True):
        known = np.isfinite(x) & np.isfinite(y)
        places = dict.fromkeys(zip(across.at(x[known]), 100 - up.at(y[known]), strict=True))
        paths.append((style, "".join(f"M{a:g} {b:.4g}h0" for a, b in places)))
    return {
        "paths": paths,
        "diagonal": diagonal,
        "x_label": x_label,
        "y_label": y_label,
        "x_ticks": across.ticks(most=5),
        "ticks": up.ticks(),
    }
