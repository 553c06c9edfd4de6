"""Telling whether rows that should be new to a model are among its training rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd

from whatmatters.arrays import Array
from whatmatters.data.columns import is_number
from whatmatters.data.sample import Sample

_MANY = 0.05  # of the rows, beyond those that chance repeats
_ERRORS = 4
_HUGE = float(np.finfo(np.float32).max)


def share_seen(rows: Sample, train: Sample, n_rows: int) -> float:
    """The share of `rows`, a draw from `n_rows`, that are training rows; 0 if chance explains it.

    Where columns have few values, new rows repeat old ones as often as old ones repeat each other.
    """
    n = len(rows)
    code = np.zeros(n + len(train), np.int64)
    for new, old in zip(_columns(rows), _columns(train), strict=True):
        try:
            values = pd.factorize(np.concatenate([new, old]))[0] + 1
        except TypeError:  # cells that cannot be hashed, such as lists
            continue
        code = pd.factorize(code * (len(code) + 1) + values)[0]
        counts = np.bincount(code[n:], minlength=code.max() + 1)
        if (seen := np.mean(counts[code[:n]] > 0)) < _MANY:
            return 0.0
    if n_rows == n > 30 and np.array_equal(np.bincount(code[:n], minlength=len(counts)), counts):
        return 1.0
    repeated = np.mean(counts[code[n:]] > 1)
    error = np.sqrt(repeated * (1 - repeated) * (1 / n + 2 / len(train)))
    return float(seen) if seen - repeated > max(_MANY, _ERRORS * error, 2 / n) else 0.0


def _columns(sample: Sample) -> Iterator[Array]:
    assert sample.y is not None
    for column in chain(map(pd.Series, sample.y), map(sample.column, range(len(sample.names)))):
        if is_number(column):  # a copy in single precision is the same row
            yield column.to_numpy(float, na_value=np.nan).clip(-_HUGE, _HUGE).astype(np.float32)
        else:
            yield column.to_numpy(object)
