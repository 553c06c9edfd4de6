"""A ColumnTransformer on many rows, whose categories are encoded once for each level."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Ints
from whatmatters.models.kinds import kind, stages, transform
from whatmatters.models.readers.steps import follow

_MANY_ROWS = 3000
_CHECKED_ROWS = 32


def by_levels(step: Any, rows: Any) -> ByLevels | None:
    """For a ColumnTransformer that gets a frame with the very columns that it was fitted on."""
    if kind(step) != "sklearn.ColumnTransformer" or not isinstance(rows, pd.DataFrame):
        return None
    if step.transformer_weights or list(rows) != list(getattr(step, "feature_names_in_", ())):
        return None
    width = max(span.stop for span in step.output_indices_.values())
    return ByLevels(step, follow([step], width, rows.shape[1])[0])


@dataclass(frozen=True, eq=False)
class ByLevels:
    """`source` is the column that each of the step's outputs is made from alone, or is negative."""

    step: Any
    source: Ints

    def transform(self, X: Any) -> Any:
        made = self._pieced(X) if len(X) >= _MANY_ROWS else None
        return self.step.transform(X) if made is None else made

    def _pieced(self, X: pd.DataFrame) -> Any:
        """The step's output, or None unless it equals the step's own on some rows."""
        parts = [
            (
                part,
                self.step._transformer_to_input_indices[name],
                self.step.output_indices_[name],
                given,
            )
            for name, part, given in self.step.transformers_
        ]
        parts = sorted(
            (each for each in parts if each[2].stop > each[2].start), key=lambda each: each[2].start
        )
        first_of: dict[int, Ints] = {}  # for each row, one that has the same level
        for _, columns, span, _ in parts:
            found = {j: _first_alike(X.iloc[:, j]) for j in columns if self.source[span].min() >= 0}
            if all(each is not None for each in found.values()):
                first_of |= found  # type: ignore[arg-type]
        needed = np.zeros(len(X), bool)
        needed[:: len(X) // _CHECKED_ROWS] = True
        for rows in first_of.values():
            needed[rows] = True
        if not first_of or needed.mean() > 0.25:
            return None
        known, place = self.step.transform(X[needed]), np.cumsum(needed) - 1
        is_sparse, blocks = sparse.issparse(known), []
        if not (is_sparse or isinstance(known, np.ndarray)) or known.dtype != float:
            return None
        for part, columns, span, given in parts:
            if self.source[span].min() >= 0 and first_of.keys() >= set(columns):
                ends = span.start + 1 + np.flatnonzero(np.diff(self.source[span]))
                for start, stop in pairwise([span.start, *ends, span.stop]):
                    rows, levels = place[first_of[self.source[start]]], known[:, start:stop]
                    blocks.append(levels[rows] if is_sparse else levels.take(rows, axis=0))
            else:
                own = X.iloc[:, columns[0] if np.isscalar(given) else columns]
                block = transform(stages(part), own.copy())
                blocks.append(block if sparse.issparse(block) else np.asarray(block, float))
        if is_sparse:
            made = type(known)(sparse.hstack(list(map(type(known), blocks)), "csr", float))
            return None if (made[needed] != known).nnz else made
        made = np.hstack([each.toarray() if sparse.issparse(each) else each for each in blocks])
        return made if np.array_equal(made[needed], known, equal_nan=True) else None


def _first_alike(column: pd.Series) -> Ints | None:
    """For each row, the first with its level; None for a column that is not of levels."""
    if column.dtype.kind not in "Ob":
        return None
    try:
        codes = pd.factorize(column)[0]
    except TypeError:  # cells that cannot be hashed, such as lists
        return None
    rows = np.arange(len(codes))
    first = np.empty(codes.max() + 2, np.intp)
    first[codes[::-1]] = rows[::-1]
    # Among objects, None and NaN can be different levels.
    return np.where(codes < 0, rows, first[codes]) if column.dtype == object else first[codes]
