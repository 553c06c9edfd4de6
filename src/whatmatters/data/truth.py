"""Checking what comes with each row: y, times to an event, weights, clusters and offsets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from whatmatters.arguments import find
from whatmatters.arrays import Array, Floats, from_tensor
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.text import commanded, option, setting

_SURVIVAL_FORMS = (
    "y for a survival model must be the times with censored ones negative, the two columns time "
    "and event (1 if it happened), or the columns lower and upper bound, which are equal or have "
    "inf for the upper."
)


def target_names(y: Any) -> list[str]:
    """The names that y brings with it, if any."""
    names = getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)]))
    return [name for name in names if isinstance(name, str) and name]


def as_sample(
    table: Table, y: Any, targets: Sequence[Target], weight: Any = None, cluster: Any = None
) -> Sample:
    """Rows with checked truth, weights and clusters, any of which may be None."""
    if weight is not None:
        weight = as_weights(table, weight)
        if not weight.any():
            raise ValueError("sample_weight is 0 in every row. Give some rows a weight.")
        # Near 1 by a power of two, which changes no digit, since the intervals take 4th powers.
        weight = np.ldexp(weight, 1 - np.frexp(weight.max())[1])
    return Sample(
        table,
        None if y is None else _truth(beside(table, y, "y"), targets),
        weight,
        None if cluster is None else _clusters(table, cluster),
    )


def beside(table: Table, values: Any, argument: str) -> pd.DataFrame:
    """`values` as columns with one row for each of the table's."""
    values = from_tensor(values)
    foreign = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(values, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(values)
    elif isinstance(foreign, nw.Series | nw.DataFrame):
        frame = pd.DataFrame(foreign.to_pandas())
    elif np.ndim(values) in (1, 2):
        frame = pd.DataFrame(values if isinstance(values, list) else np.asarray(values))
    elif isinstance(values, str):
        raise ValueError(f"{argument} must be the values themselves, not the name {values!r}.")
    else:
        raise ValueError(f"{argument} must hold one value a row; got the shape {np.shape(values)}.")
    if len(frame) != len(table):
        raise ValueError(
            f"X has {len(table):,} rows but {argument} has {len(frame):,}. Pass the same rows."
        )
    both_indexed = isinstance(values, pd.Series | pd.DataFrame) and isinstance(
        table.native, pd.DataFrame
    )
    if both_indexed and not frame.index.equals(table.native.index):
        raise ValueError(
            f"X and {argument} have different pandas indexes, so their rows may not match. Pass "
            f"{argument}.loc[X.index] to match by label, or {argument}.to_numpy() by position."
        )
    if gaps := int(frame.isna().to_numpy().any(axis=1).sum()):
        raise ValueError(f"{argument} is missing in {gaps:,} rows. Leave those rows out.")
    return frame


def _numbers(column: pd.Series, argument: str, mend: str = "") -> Floats:
    try:
        numbers = column.to_numpy(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{argument} must be numbers; it holds {column.iloc[0]!r}.{mend}"
        ) from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{argument} holds infinite values. Leave those rows out.")
    return numbers


def _truth(frame: pd.DataFrame, targets: Sequence[Target]) -> Floats:
    if targets[0].censored:
        frame = pd.DataFrame(signed_times(frame))
    if len(targets) == 1 and len(targets[0].classes or ()) == frame.shape[1] > 1:
        cells = frame.to_numpy()
        if ((cells == 1).sum(axis=1) == 1).all() and ((cells == 0) | (cells == 1)).all():  # one-hot
            return (cells == 1).argmax(axis=1)[None].astype(float)
    columns = [column for _, column in frame.items()]
    if len(columns) == 1 and targets[0].classes is None:
        columns *= len(targets)  # several estimates of one quantity, such as its quantiles
    if len(columns) != len(targets):
        raise ValueError(f"y has {len(columns)} columns, but the model predicts {len(targets)}.")
    return np.array([_encode(*pair) for pair in zip(columns, targets, strict=True)], float)


def _encode(column: pd.Series, target: Target) -> Floats:
    y = option("target") if commanded() else "y"
    if target.classes is None:
        mend = f"{option('task', 'classification')} and {option('classes', flag='--class')}"
        return _numbers(column, y, f" For classes, pass {mend}.")
    codes, labels = pd.factorize(column)
    position = {label: k for k, label in enumerate(target.classes)}
    if unknown := [label for label in labels.tolist() if label not in position]:
        raise ValueError(
            f"{y} holds the label {unknown[0]!r}, but the model's classes are "
            f"{np.array(target.classes).tolist()}. Pass {y} with the labels that it was fitted on."
        )
    return np.array([position[label] for label in labels.tolist()], float)[codes]


def as_weights(table: Table, weight: Any) -> Floats:
    frame = beside(table, weight, "sample_weight")
    weight = _numbers(frame.iloc[:, 0], "sample_weight")
    if frame.shape[1] > 1 or weight.min() < 0:
        raise ValueError("sample_weight must be one number a row, and none negative.")
    return weight


def as_offset(table: Table, offset: Any, argument: str = "offset") -> Floats:
    frame = beside(table, offset, argument)
    if frame.shape[1] > 1:
        raise ValueError(f"{argument} must be one number a row, or the name of a column.")
    return _numbers(frame.iloc[:, 0], setting(argument)).copy()


def _clusters(table: Table, cluster: Any) -> Any:
    if isinstance(cluster, str):
        cluster = table.column(find(cluster, table.names)).to_numpy()
    frame = beside(table, cluster, "cluster")
    codes = frame.groupby(list(frame.columns), sort=False, observed=True).ngroup().to_numpy()
    if codes.max() == 0:
        raise ValueError(
            f"{setting('cluster')} puts every row in one cluster. An interval needs several."
        )
    return codes


def signed_times(frame: pd.DataFrame) -> Floats:
    """Each row's time, negative if it was censored, as XGBoost's Cox model takes them."""
    try:
        columns = frame.to_numpy(float).T
    except (TypeError, ValueError) as error:
        raise ValueError(_SURVIVAL_FORMS) from error
    if len(columns) == 1:
        return columns[0]
    if len(columns) != 2:
        raise ValueError(_SURVIVAL_FORMS)
    first, second = columns
    if any(is_flag := [np.isin(column, (0, 1)).all() for column in columns]):
        time, event = (
            (first, second) if is_flag[1] and frame.dtypes.iloc[0].kind != "b" else (second, first)
        )
    elif ((first == second) | np.isin(second, (np.inf, -1))).all():  # CatBoost writes -1
        time, event = first, first == second
    else:
        raise ValueError(_SURVIVAL_FORMS)
    if time.min() < 0:
        raise ValueError(f"y holds a negative time. {_SURVIVAL_FORMS}")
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
