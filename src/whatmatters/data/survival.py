"""Times to an event, however they are written, as one number a row."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats

_FORMS = (
    "y for a survival model must be the times with censored ones negative, the two columns time "
    "and event (1 if it happened), or the columns lower and upper bound, which are equal or have "
    "inf for the upper."
)


def signed_times(frame: pd.DataFrame) -> Floats:
    """Each row's time, negative if it was censored, as XGBoost's Cox model takes them."""
    try:
        columns = frame.to_numpy(float).T
    except (TypeError, ValueError) as error:
        raise ValueError(_FORMS) from error
    if len(columns) == 1:
        return columns[0]
    if len(columns) != 2:
        raise ValueError(_FORMS)
    first, second = columns
    if any(is_flag := [np.isin(column, (0, 1)).all() for column in columns]):
        time, event = (
            (first, second) if is_flag[1] and frame.dtypes.iloc[0].kind != "b" else (second, first)
        )
    elif ((first == second) | np.isin(second, (np.inf, -1))).all():  # CatBoost writes -1
        time, event = first, first == second
    else:
        raise ValueError(_FORMS)
    if time.min() < 0:
        raise ValueError(f"y holds a negative time. {_FORMS}")
    return np.where(event, time, -time)


def as_records(times: Floats) -> Array:
    """Signed times as scikit-survival takes them."""
    records = np.empty(len(times), [("event", bool), ("time", float)])
    records["event"], records["time"] = ~np.signbit(times), np.abs(times)
    return records


def is_survival(y: object) -> bool:
    """Whether y has two fields or columns, as a time and an event would."""
    fields = getattr(getattr(y, "dtype", None), "names", None)
    return len(fields) == 2 if fields else getattr(y, "shape", ())[1:] == (2,)
