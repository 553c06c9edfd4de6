"""Models' predictions for their held-out rows, and the kinds of score that those get."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Dataset, Sample, drawn
from whatmatters.data.target import ideal
from whatmatters.engines.base import Engine

Parts = Sequence[tuple[Engine, Dataset]]

_KEPT_CELLS = 1 << 20  # rows x outputs that are kept of a pass


class Judged(NamedTuple):
    """Rows with their predictions, along the last axis."""

    y: Floats
    weight: Floats
    prediction: Floats
    cluster: Ints | None
    position: Ints
    part: Ints  # which model predicted it

    def take(self, rows: Any) -> Judged:
        columns: list[Any] = [None if one is None else one[..., rows] for one in self]
        return Judged(*columns)


@dataclass(frozen=True, eq=False)
class HeldOutPredictions:
    """One pass over the rows, which serves both the fit and the test of calibration."""

    parts: Parts
    seed: int

    @property
    def n_rows(self) -> int:
        return sum(len(rows) for _, rows in self.parts)

    @property
    def each_row_once(self) -> HeldOutPredictions:
        """Under repeated splits, each row only in the first part that holds it."""
        return self._without_repeats or self

    @cached_property
    def _without_repeats(self) -> HeldOutPredictions | None:
        if len(self.parts) == 1:
            return None
        positions = [rows.in_memory().positions for _, rows in self.parts]
        is_repeat = pd.Index(np.concatenate(positions)).duplicated()
        if not is_repeat.any():
            return None
        marks = np.split(~is_repeat, np.cumsum([*map(len, positions)])[:-1])
        each = zip(self.parts, map(np.flatnonzero, marks), strict=True)
        parts = [(engine, rows.take(new)) for (engine, rows), new in each if len(new)]
        return HeldOutPredictions(parts, self.seed)

    @cached_property
    def _pieces(self) -> list[tuple[Floats, Judged]]:
        width = len(self.parts[0][0].predictor.outputs("response"))
        share = max(1000, _KEPT_CELLS // max(10, width)) / self.n_rows
        return each_piece(self.parts, partial(_summary, share, self.seed), self.seed)

    def some(self) -> Judged:
        """On the response's scale; a random part of the rows, if they are many."""
        return _joined([kept for _, kept in self._pieces])

    def every(self, scale: str) -> Judged:
        work, parts = partial(_answers, scale), enumerate(self.parts)
        each = [(k, one) for k, part in parts for one in each_piece([part], work, self.seed)]
        return _joined([one._replace(part=one.part + k) for k, one in each])

    def r_squared(self) -> tuple[float, Floats]:
        """Which for classes is 1 - Brier / Brier of the base rates; and each output's true mean."""
        weight, mean, spread, error = np.stack([sums for sums, _ in self._pieces], axis=1)
        means = np.average(mean, 0, weight)
        total = spread.sum() + (weight * (mean - means) ** 2).sum()
        return float(1 - error.sum() / total if total > 0 else error.sum() == 0), means


def gather(parts: Parts, scale: str, seed: int) -> list[Any]:
    """Every row's truth, weight, cluster (or None for them all) and prediction."""
    rows = HeldOutPredictions(parts, seed).every(scale)
    return [rows.y, rows.weight, rows.cluster, rows.prediction]


def _joined(pieces: Sequence[Judged]) -> Judged:
    columns = zip(*pieces, strict=True)
    joined: list[Any] = [None if c[0] is None else np.concatenate(c, axis=-1) for c in columns]
    return Judged(*joined)


def _answers(scale: str, engine: Engine, piece: Sample) -> Judged:
    assert piece.y is not None
    prediction, part = engine.predict(piece.table, scale), np.zeros(len(piece), np.int16)
    return Judged(piece.y, piece.weights, prediction, piece.cluster, piece.positions, part)


def each_piece(parts: Parts, work: Any, seed: int) -> list[Any]:
    """A lone piece comes in permutation importance's order, so the engine can reuse its work."""
    return [
        result
        for engine, rows in parts
        for result in rows.map(work, engine, shuffle=seed if rows.n_pieces == 1 else None)
    ]


def _summary(share: float, seed: int, engine: Engine, piece: Sample) -> tuple[Floats, Judged]:
    """(4, outputs): weight, mean truth, its squares about that, squared error. And some rows."""
    y, weight, prediction, *_ = rows = _answers("response", engine, piece)
    truth = ideal(engine.predictor.targets, y)
    mean = truth @ weight / (weight.sum() or 1)
    spread, error = ((truth - guess) ** 2 @ weight for guess in (mean[:, None], prediction))
    kept = slice(None) if share >= 1 else drawn(len(piece), round(share * len(piece)), seed)
    sums = np.array([np.full(len(mean), weight.sum()), mean, spread, error])
    return sums, rows.take(kept)


@dataclass(frozen=True)
class Skill:
    """A kind of score: the share of a rival's loss that the model saves."""

    name: str
    cuts: tuple[float, float]  # where "good" and "fair" begin
    error: str = "squared error"
    rival: str = "a constant guess"


R_SQUARED = Skill("R²", (0.8, 0.5))
BRIER_SKILL = Skill("Brier skill", (0.35, 0.1))  # a useful classifier scores lower than R² would
