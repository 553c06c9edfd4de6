"""Models' predictions for their rows, beside the truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Dataset, Sample, drawn
from whatmatters.engines.base import Engine

Parts = Sequence[tuple[Engine, Dataset]]

_CELLS = 1 << 20  # rows x outputs that are kept of a pass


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
    def _pieces(self) -> list[tuple[Floats, tuple[Floats, ...]]]:
        width = len(self.parts[0][0].predictor.outputs("response"))
        share = max(1000, _CELLS // max(10, width)) / self.n_rows
        return each_piece(self.parts, partial(_summary, share, self.seed), self.seed)

    def some(self) -> list[Floats]:
        """The rows' truth, weight and prediction; of a random part, if they are many."""
        return _joined([kept for _, kept in self._pieces])

    def r_squared(self) -> tuple[float, Floats]:
        """Which for classes is 1 - Brier / Brier of the base rates; and each output's true mean."""
        weight, mean, spread, error = np.stack([sums for sums, _ in self._pieces], axis=1)
        means = np.average(mean, 0, weight)
        total = spread.sum() + (weight * (mean - means) ** 2).sum()
        return float(1 - error.sum() / total if total > 0 else error.sum() == 0), means


def gather(parts: Parts, scale: str, seed: int) -> list[Any]:
    """Every row's truth, weight, cluster (or None for them all) and prediction."""
    return _joined(each_piece(parts, partial(_answers, scale), seed))


def _joined(pieces: Sequence[tuple[Any, ...]]) -> list[Any]:
    columns = zip(*pieces, strict=True)
    return [None if each[0] is None else np.concatenate(each, axis=-1) for each in columns]


def _answers(scale: str, engine: Engine, piece: Sample) -> tuple[Any, ...]:
    return piece.y, piece.weights, piece.cluster, engine.predict(piece.table, scale)


def each_piece(parts: Parts, work: Any, seed: int) -> list[Any]:
    """A lone piece comes in permutation importance's order, so the engine can reuse its work."""
    return [
        result
        for engine, rows in parts
        for result in rows.map(work, engine, shuffle=seed if rows.n_pieces == 1 else None)
    ]


def _summary(
    share: float, seed: int, engine: Engine, piece: Sample
) -> tuple[Floats, tuple[Floats, ...]]:
    """(4, outputs): weight, mean truth, its squares about that, squared error. And some rows."""
    y, weight, _, prediction = _answers("response", engine, piece)
    rows = [
        own[None]
        if t.classes is None
        else own == np.arange(len(t.classes))[-len(t.outputs) :, None]
        for t, own in zip(engine.predictor.targets, y, strict=True)
    ]
    truth = np.concatenate(rows).astype(float)
    mean = truth @ weight / (weight.sum() or 1)
    spread, error = ((truth - guess) ** 2 @ weight for guess in (mean[:, None], prediction))
    kept = slice(None) if share >= 1 else drawn(len(piece), round(share * len(piece)), seed)
    sums = np.array([np.full(len(mean), weight.sum()), mean, spread, error])
    return sums, (y[:, kept], weight[kept], prediction[:, kept])
