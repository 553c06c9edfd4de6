"""What a chart holds, and its scales, ticks, density and shades.

matplotlib (the rest of `plots`) and the page (`reporting/charts.py`) both draw from this.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import as_codes, is_ordered, quantiles
from whatmatters.data.curves import Axis, Curve, band
from whatmatters.text import value_texts

_LETTER = 6.6  # pixels, in an axis's label
_BARS = 25


@dataclass(frozen=True, eq=False)
class Line:
    """Values at an axis's points."""

    name: Any
    color: int  # a place in the palette
    effect: Floats
    band: Floats | None = None  # (2, points)
    made_up: Bools | None = None  # points that rest on rows unlike any real one

    @property
    def reach(self) -> Floats:
        """The effect, then its band's ends if it has one: (1 or 3, points)."""
        return self.effect[None] if self.band is None else np.vstack([self.effect, self.band])

    @property
    def marked(self) -> Bools:
        return np.zeros(len(self.effect), bool) if self.made_up is None else self.made_up


def line_of(
    curve: Curve, subgroup: int, output: int, name: Any, color: int, bounds: tuple[float, float]
) -> Line:
    """One line of a curve. Its band stops at `bounds`, as that of a probability does at 0 and 1."""
    effect, ends = curve.effect[subgroup, output], None
    if curve.margin is not None and not np.isnan(margin := curve.margin[subgroup, output]).all():
        ends = band(effect, margin, bounds)
    return Line(name, color, effect, ends)


@dataclass(frozen=True, eq=False)
class Panel:
    """Lines over one axis."""

    axis: Axis
    lines: Sequence[Line]
    keys: Floats | None = None  # the rows' own values, to show where the data lie
    faint: Floats | None = None  # (rows, points): single rows' curves, drawn behind

    @property
    def reach(self) -> Floats:
        """Every height that is drawn, with a column for each point."""
        faint = [] if self.faint is None else [self.faint]
        return np.vstack([*(line.reach for line in self.lines), *faint])

    def table(self, name: str) -> dict[str, Any]:
        """What is drawn, as columns. `name` heads the one that tells the lines apart."""
        axis, times = self.axis, len(self.lines)
        values = np.asarray(axis.values.astype(object))
        columns = {
            "feature": [axis.name] * times * len(axis),
            "value": np.tile(values, times),
            name: [line.name for line in self.lines for _ in values],
            "effect": np.concatenate([line.effect for line in self.lines]),
            "n_rows": np.tile(axis.n_rows, times),
        }
        if bands := [line.band for line in self.lines if line.band is not None]:
            columns["low"], columns["high"] = np.hstack(bands)
        if marks := [line.made_up for line in self.lines if line.made_up is not None]:
            columns["made_up"] = np.concatenate(marks)
        return columns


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

    def ticks(self, **options: Any) -> list[tuple[float, str]]:
        """The places and the texts of `round_values`."""
        values, texts = self.round_values(**options)
        return list(zip(self.at(values), texts, strict=True))

    def round_values(
        self, as_percent: bool = False, most: int = 6, width: float = 220, whole: bool = False
    ) -> tuple[Floats, list[str]]:
        """Values to mark, with their texts: as many as have room along `width` pixels."""
        if self.low == self.high:
            return np.array([self.low]), value_texts([self.low], as_percent)
        for values in (*self._rounds(most, whole), np.array([self.low, self.high])):
            places, texts = self.at(values), value_texts(values, as_percent)
            size = np.array([(len(text) + 1) * 100 * _LETTER / width for text in texts])
            start = places - size * np.where((places > 8) & (places < 92), 50, places) / 100
            apart = (np.diff(start) >= size[:-1]) & (np.diff(places) >= 12)
            if len(values) > 1 and apart.all():
                break
        return values, texts

    def _rounds(self, most: int, whole: bool) -> Iterator[Floats]:
        """Sets of at most so many round values, the finest first."""
        if self.log and self.high > 8 * self.low:
            powers = 10 ** np.arange(np.floor(np.log10(self.low)), np.log10(self.high) + 1e-9)
            for marks in [1, 2, 5], [1, 3], [1]:
                values = np.outer(powers, marks).ravel()
                values = values[(values > self.low * 0.999) & (values < self.high * 1.001)]
                if len(values) <= most:
                    yield values
            yield from (values[::step] for step in range(2, len(values)))
            return
        span = self.high / most - self.low / most
        for step in 10 ** np.floor(np.log10(span)) * np.array([1, 2, 5, 10, 20, 50]):
            if step > span and (step >= 1 or not whole):
                yield step * np.arange(np.ceil(self.low / step), self.high / step + 1e-9)


def density(keys: Floats, across: Ruler, weights: Any = None) -> tuple[Floats, float, Floats]:
    """Bars for where the rows lie: their middles and width along `across`, and their counts.

    Rounded values fill their whole step, and so leave no gaps.
    """
    inside = (keys >= across.low) & (keys <= across.high)
    values, which = np.unique_inverse(keys[inside])
    counts = np.bincount(which, None if weights is None else weights[inside]).astype(float)
    if len(values) <= _BARS + 6:
        x = across.at(values)
        width = np.clip(0.85 * np.median(np.diff(x)), 1.5, 6) if len(x) > 1 else 6
        return x, float(width), counts
    warp: Any = np.log if across.log else np.asarray
    warped, (low, high) = warp(values), warp([across.low, across.high])
    # Between neighbours, the share of the rows up to a value rises evenly.
    half = np.diff(warped).min() / 2
    steps = np.column_stack([warped - half, warped + half]).ravel()
    upto = np.column_stack([counts.cumsum() - counts, counts.cumsum()]).ravel()
    edges = np.linspace(low - half, high + half, _BARS + 1)
    return np.arange(_BARS) * 4.0 + 2, 3.5, np.diff(np.interp(edges, steps, upto))


def shades(column: pd.Series) -> tuple[Ints, list[str]]:
    """A dot's shade for each row, and the names of the two levels of a category that has two.

    Shades run from 1 to 5 by rank, so that a skewed column uses them all and a flag the two ends.
    0 is for missing values, and for more than two levels in no order.
    """
    (codes, levels), ordered = as_codes(column), is_ordered(column)
    names = value_texts(levels) if len(levels) == 2 and not ordered else []
    ranks = quantiles(codes)
    shade = Ruler.around(ranks).at(ranks) // 20.1 + 1
    return (shade * (codes >= 0) * bool(ordered or names)).astype(int), names
