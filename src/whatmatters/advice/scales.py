"""Ways to stretch a result, so that terrible trials do not hide the shape of the good ones."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from whatmatters.arrays import Floats


@dataclass(frozen=True)
class Scale:
    """asinh((y - origin) / width), standardised: linear near the origin, a logarithm far off."""

    origin: float
    width: float
    centre: float
    spread: float

    @classmethod
    def of(cls, y: Floats, origin: float, width: float) -> Scale:
        z = np.arcsinh((y - origin) / width)
        return cls(origin, width, z.mean(), z.std() or 1.0)

    @classmethod
    def linear(cls, y: Floats) -> Scale:
        y = y if len(y) else np.zeros(1)
        return cls.of(y, float(np.median(y)), 1000 * float(np.ptp(y)) or 1)

    def __call__(self, y: Floats) -> Floats:
        # Rounded, so that the result's offset and unit leave no trace in the last digits.
        return ((np.arcsinh((y - self.origin) / self.width) - self.centre) / self.spread).round(9)

    def back(self, z: Floats) -> Floats:
        return self.origin + self.width * np.sinh(np.clip(self.centre + self.spread * z, -99, 99))

    def log_slope(self, y: Floats) -> Floats:
        """What makes the likelihoods on two scales comparable."""
        return -np.log(np.hypot(self.width, y - self.origin) * self.spread)

    def lowered(self, amount: float) -> Scale:
        return replace(self, origin=self.origin - amount)


def scales_for(y: Floats) -> list[Scale]:
    """Logarithms of the distance from just past either end, and none. The safest comes first."""
    values = np.unique(y)
    if len(values) < 3:
        return [Scale.linear(y)]
    low, near, middle, high = np.quantile(values, [0, 0.1, 0.5, 1])
    margins = [
        (low, (low - middle) / 2),
        (low, (low - near) / 2),
        (low, (low - high) / 10),
        (high, (high - middle) / 2),  # for a narrow well in a plain
    ]
    logs = [Scale.of(y, end + margin, abs(margin) / 50) for end, margin in margins if margin]
    return [*logs, Scale.linear(y)]
