"""How much better than a constant guess a model is."""

from collections.abc import Sequence

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import Dataset, Sample
from whatmatters.engines.base import Engine


def _moments(engine: Engine, piece: Sample) -> Floats:
    """(4, outputs): weight, mean truth, its sum of squares about that mean, squared error."""
    assert piece.y is not None
    rows = [
        y[None] if t.classes is None else y == np.arange(len(t.classes))[-len(t.outputs) :, None]
        for t, y in zip(engine.predictor.targets, piece.y, strict=True)
    ]
    truth = np.concatenate(rows).astype(float)
    weight = piece.weights
    mean = truth @ weight / (weight.sum() or 1)
    error = (truth - engine.predict(piece.table, "response")) ** 2 @ weight
    return np.array(
        [np.full(len(mean), weight.sum()), mean, (truth - mean[:, None]) ** 2 @ weight, error]
    )


def skill(parts: Sequence[tuple[Engine, Dataset]], seed: int) -> float:
    """R², which for classes is 1 - Brier / Brier of the base rates."""
    pieces: list[Floats] = []
    for engine, sample in parts:
        # In permutation importance's order, the engine may have these predictions already.
        pieces += sample.map(_moments, engine, shuffle=seed if sample.n_pieces == 1 else None)
    weight, mean, spread, error = np.stack(pieces, axis=1)
    total = spread.sum() + (weight * (mean - np.average(mean, 0, weight)) ** 2).sum()
    return float(1 - error.sum() / total) if total > 0 else float(error.sum() == 0)
