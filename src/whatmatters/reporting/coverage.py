"""Where a model is asked about rows unlike those that it learnt from."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.data.studies import Distribution
from whatmatters.importance.association import code, quantiles

_MIN_TRIALS = 20
_CROWDED = 0.2  # of the range for the middle half of the trials; random ones take 0.5


def unseen(column: pd.Series, train: pd.Series) -> float:
    """The share of rows outside the training range, or at a level or gap that it lacks."""
    codes, ordered = code(pd.concat([train, column], ignore_index=True), 1 << 62, rare=1)
    seen, new = codes[: len(train)], codes[len(train) :]
    outside = ~np.isin(new, seen)
    if ordered and (known := seen[seen >= 0]).size:
        outside &= (new < known.min()) | (new > known.max())
    return float(outside.mean())


def impossible(first: pd.Series, second: pd.Series) -> float:
    """The share of rows that land in a nearly empty cell when one of two columns is shuffled."""
    bins = int(np.clip((len(first) / 10) ** 0.5, 2, 8))
    cells = []
    for codes, ordered in map(code, (first, second)):
        cells.append((quantiles(codes) * bins).astype(int) if ordered else codes)
    real = pd.crosstab(*cells, normalize=True).to_numpy()
    made = np.outer(real.sum(axis=1), real.sum(axis=0))
    return float(made[real < made / 20].sum())


def crowd(column: pd.Series, space: Distribution) -> tuple[float, float, float] | None:
    """The ends of the middle half of the trials and its part of the range, if that is small."""
    if space.choices is not None or space.low == space.high or column.count() < _MIN_TRIALS:
        return None
    middle = column.quantile([0.25, 0.75]).to_numpy(float)
    pad = np.array([-0.5, 0.5]) * (space.step or 0)
    ends = np.array([middle, [space.low, space.high]]) + pad
    inner, outer = np.diff(np.log(ends) if space.log else ends).ravel()
    return (middle[0], middle[1], inner / outer) if inner < _CROWDED * outer else None
