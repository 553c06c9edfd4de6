"""The one comparison of two values that a curve supports, if there is any."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.curves import Axis, Curve

_TAIL = 0.05  # of the rows, at each end
_FEW = 5  # rows
_WINDOW = 2  # points on each side, in the running median
_GAIN = 1.25  # by which a contrast that was searched for must beat the planned one
_CLOSE = 1.5  # margins
_SECOND_TRY = 3  # counts as a choice among so many
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Contrast:
    """The effect at the point `to`, less that at `start`."""

    output: int
    to: int
    start: int
    change: float
    margin: float  # 95%, allowing for this choice and made-up rows; 0 for a model taken as given

    def ends(self, is_probability: bool) -> tuple[float, float]:
        """The range of the change's size."""
        size = abs(self.change)
        return size - self.margin, min(size + self.margin, 1 if is_probability else np.inf)


def typical(axis: Axis) -> Ints:
    """The points with rows enough to speak of: common levels, or the middle of the values."""
    points = np.flatnonzero(~axis.missing) if axis.kind != "level" else np.arange(len(axis))
    if len(points) < 3:
        return points if len(points) == 2 else np.arange(len(axis))
    # A value that most rows share, such as 0, must not crowd out all the others.
    counts = axis.n_rows[points]
    second, others = np.sort(counts)[-2], counts.sum() - counts.max()
    if axis.kind == "level":
        return np.flatnonzero(counts >= max(second / 20, min(second, _FEW)))
    weight = np.minimum(counts, max(1, second, others / 2))
    ends = weight.cumsum() / weight.sum()
    return points[np.searchsorted(ends, _TAIL) : np.searchsorted(ends, 1 - _TAIL) + 1]


def contrast(
    curve: Curve, output: int, n_choices: int = 1, made_up: Floats | None = None
) -> Contrast | None:
    """The ends of the usual values, or the peak and the trough where they say much more.

    For levels without an order, the two commonest stand for the ends. `n_choices` counts the
    curves from which the caller will pick this one. `made_up` is each point's share of such rows.
    """
    axis, effect = curve.axis, curve.effect[0, output]
    points, wiggle = _steady(axis, effect)
    if not len(points):
        return None
    planned = points[[0, -1]]
    if not axis.ordered:
        planned = points[np.argsort(-axis.n_rows[points], kind="stable")[:2]]
    common = axis.missing & (axis.n_rows >= max(_FEW, _TAIL * axis.n_rows.sum()))
    points = np.union1d(points, np.flatnonzero(common))
    extremes = points[[effect[points].argmin(), effect[points].argmax()]]
    tried: list[tuple[Ints, Floats, int]] = [(planned, np.empty(0), 1)]
    if np.ptp(effect[extremes]) > _GAIN * np.ptp(effect[planned]):
        tried = [(extremes, _differences(effect[points]), 1), (planned, np.empty(0), _SECOND_TRY)]
    for pair, rivals, n_tries in tried:
        start, to = pair[np.argsort(effect[pair] if axis.kind == "level" else pair)][[0, -1]]
        change, margin = effect[to] - effect[start], 0.0
        if curve.moves is not None:
            moves = curve.moves[:, 0, output]
            margin = chosen_margin(moves[:, to] - moves[:, start], rivals, n_choices * n_tries)
        if curve.offset is not None:  # one draw of the error in fitting, so twice it is a margin
            margin += 2 * float(np.ptp(curve.offset[0, output, [to, start]]))
        # Settling for the ends would hide a peak that is much larger, though less sure.
        enough = max(4 * wiggle, np.ptp(effect[extremes]) / 3, _ROUNDING * abs(effect[to]))
        if abs(change) > margin and abs(change) > enough:
            if margin and made_up is not None:  # refits all guess alike there, so doubt all of it
                margin += float(made_up[[to, start]].max() * abs(change))
            return Contrast(output, int(to), int(start), float(change), margin)
    return None


def turn(curve: Curve, output: int) -> list[int]:
    """Three usual points, of which the middle one is a clear peak or trough; or none."""
    effect = curve.effect[0, output]
    points, wiggle = _steady(curve.axis, effect)
    if not curve.axis.ordered or len(points := points[~curve.axis.missing[points]]) < 3:
        return []
    best, found = max(4 * wiggle, np.ptp(effect[points]) / 10, _ROUNDING * abs(effect[0])), []
    for values in effect[points], -effect[points]:
        for top in range(1, len(points) - 1):
            ends = [values[:top].argmin(), top + 1 + values[top + 1 :].argmin()]
            drops = values[top] - values[ends]
            if curve.moves is not None:
                moves = curve.moves[:, 0, output, points]
                drops -= [chosen_margin(moves[:, top] - moves[:, end], drops) for end in ends]
            if drops.min() > best:
                best, found = drops.min(), points[[ends[0], top, ends[1]]].tolist()
    return found


def _differences(values: Floats) -> Floats:
    """The size of each contrast between two of the values."""
    return np.abs(np.subtract.outer(values, values))[np.triu_indices(len(values), 1)]


def chosen_margin(moves: Floats, rivals: Floats, n_choices: int = 1) -> float:
    """The margin of the largest of the `rivals`, from how the replicates move that one.

    It is widened, a little more than in Tukey's range test at 4 degrees of freedom, for those that
    noise could have put first. Ones far behind had no part in the choice.
    """
    margin = float(np.hypot.reduce(moves, initial=0))
    close = int(np.sum(rivals >= rivals.max(initial=0) - _CLOSE * margin))
    return margin * float(np.sqrt(1 + np.log(max(1, close) * n_choices)))


def _steady(axis: Axis, effect: Floats) -> tuple[Ints, float]:
    """The usual points at which the curve does not wiggle, and the size of its wiggles."""
    points = typical(axis)
    points = points[np.isfinite(effect[points])]
    present = effect[~axis.missing]
    if axis.kind == "level" or len(points) < 3:
        return points, 0
    if axis.spread is None:  # every value is a point, and speaks for its own rows
        counts = axis.n_rows[points]
        return points[counts >= min(_FEW, np.median(counts))], 0
    reach = min(_WINDOW, len(present) // 8)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(present, reach, "edge"), 2 * reach + 1
    )
    smooth = np.median(windows, axis=1)[points]
    off = np.abs(effect[points] - smooth)
    return points[off <= np.ptp(smooth) / 10], float(off.mean())
