"""Differences between estimates from separate rows, with intervals that all hold at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from whatmatters.arrays import Floats, Ints
from whatmatters.statistics.verdicts import LEVEL

_STEEPEST = 4


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each array is (segments, features)."""

    mean: Floats
    low: Floats
    high: Floats
    freedom: Floats
    # (replicates, ...): further errors, which the segments share. Their norm is a 95% margin.
    shared: Floats | None = None

    def intervals(self) -> tuple[Floats, Floats]:
        """Each estimate's own 95% interval."""
        if self.shared is None:
            return self.low, self.high
        more = np.linalg.norm(self.shared, axis=0)
        below, above = np.hypot(self.mean - self.low, more), np.hypot(self.high - self.mean, more)
        return self.mean - below, self.mean + above

    def differences(self) -> tuple[Ints, Ints, Floats, Floats, Floats]:
        """Pairs of segments, and the first less the second with its interval, (pairs, features).

        Each end joins the two margins that face it (Zou and Donner 2008), which keeps their skew.
        Bonferroni's rule widens them for the number of differences that could be other than 0.
        """
        a, b = np.triu_indices(len(self.mean), 1)
        width = self.high - self.low
        count = max(1, int(np.sum((both := width[a] + width[b]) > 0)))
        usual, strict = 1 - LEVEL / 2, 1 - LEVEL / 2 / count
        wider = stdtrit(self.freedom, strict) / stdtrit(self.freedom, usual)
        below, above = wider * (self.mean - self.low), wider * (self.high - self.mean)
        # Few rows that miss a long tail give both too low a mean and too short a margin, so the
        # upper end of a size is widened as a factor.
        is_size = self.low > 0
        factor = np.divide(self.high, self.mean, out=np.ones(width.shape), where=is_size)
        above = np.where(is_size, self.mean * (factor ** wider.clip(max=_STEEPEST) - 1), 0).clip(
            above
        )
        more = np.zeros(both.shape)
        for errors in () if self.shared is None else self.shared:
            more = np.hypot(more, (errors[a] - errors[b]) * ndtri(strict) / ndtri(usual))
        difference = self.mean[a] - self.mean[b]
        down, up = (
            np.hypot(np.hypot(x[a], y[b]), more) for x, y in [(below, above), (above, below)]
        )
        return a, b, difference, difference - down, difference + up
