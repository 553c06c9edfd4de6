"""Finding one of a result's rows by the user's own label, and never another in its place."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import whole_number
from whatmatters.arrays import Ints
from whatmatters.text import listed, printable

_WORDS = ("string", "datetime64", "datetime", "date", "period", "timedelta64")


def find_row(label: Any, position: int | None, labels: pd.Index, rows: Ints | None) -> int:
    """Its place among `labels`. `rows` are their positions in X, unless they are all of X's."""
    if label is None:
        count = len(labels)
        return whole_number(position or 0, "position", -count, count - 1) % count
    if position is not None:
        raise ValueError("Give the row's label or its position, not both.")
    is_whole = isinstance(label, int | np.integer) and not isinstance(label, bool)
    if is_whole and labels.inferred_type in _WORDS:  # no label is a number, so it can only count
        found = np.flatnonzero((np.arange(len(labels)) if rows is None else rows) == label)
    else:
        try:
            found = np.atleast_1d(np.arange(len(labels))[labels.get_loc(label)])
        except (KeyError, TypeError, pd.errors.InvalidIndexError):
            found = np.empty(0, int)
    if len(found) > 1:
        raise ValueError(
            f"{len(found):,} rows have the label {label!r}. Choose one with position=: "
            f"{listed(found.tolist(), say=str)}."
        )
    if not len(found):
        some = " (some of X's rows were left out or not drawn)" * (rows is not None)
        raise ValueError(
            f"No row with the label {label!r} was explained{some}. The labels are "
            f"{listed(labels, say=printable)}. Pass the row itself, as in "
            f"ex.shap(X.loc[[{label!r}]]), or count the explained rows with position=."
        )
    return int(found[0])


def row_name(labels: pd.Index, i: int) -> str:
    """``Row 50``, or ``customer 50`` where the index has a name."""
    parts = labels[i] if isinstance(labels, pd.MultiIndex) else [labels[i]]
    text = ", ".join(str(part).removesuffix(" 00:00:00") for part in parts)
    return f"{'Row' if labels.name is None else labels.name} {text}"
