"""Where things go in the page's small charts, as percentages. The templates draw them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.text import value_texts

View = dict[str, Any]

_LETTER = 6.6  # pixels, in an axis's label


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

    def ticks(
        self, as_percent: bool = False, most: int = 6, width: float = 220, whole: bool = False
    ) -> list[tuple[float, str]]:
        """Round values with their places: as many as have room along `width` pixels."""
        if self.low == self.high:
            return [(50.0, value_texts([self.low], as_percent)[0])]
        for values in (*self._rounds(most, whole), np.array([self.low, self.high])):
            places, texts = self.at(values), value_texts(values, as_percent)
            size = np.array([(len(text) + 1) * 100 * _LETTER / width for text in texts])
            start = places - size * np.where((places > 8) & (places < 92), 50, places) / 100
            apart = (np.diff(start) >= size[:-1]) & (np.diff(places) >= 12)
            if len(values) > 1 and apart.all():
                break
        return list(zip(places, texts, strict=True))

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
        "ticks": up.ticks(width=np.inf),
    }
