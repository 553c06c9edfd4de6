"""The rows that come with a model: its own columns, what stands beside them, and a snapshot."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arguments import Task, find
from whatmatters.data.partitions import is_partitioned, preview
from whatmatters.data.sample import PIECE_CELLS, Sample
from whatmatters.data.table import Table, as_table
from whatmatters.engines.choose import EngineName
from whatmatters.engines.threads import run, spans
from whatmatters.screening.dependence import ROWS, Declared, as_order
from whatmatters.screening.series import Order
from whatmatters.text import listed, quoted

Takes = Callable[[str, Sequence[str]], bool | None]  # a column, among some; None if nothing says
_RUN = 1 << 14  # rows of an array that stay in the cache while their columns are read


class Arguments(NamedTuple):
    """The arguments that `explain` and `cross_explain` share."""

    loss: Any
    offset: Any = None
    positive: Any = None
    feature_names: Sequence[str] | None = None
    dummies: bool = True
    task: Task | None = None
    classes: Sequence[Any] | None = None
    sample_weight: Any = None
    cluster: Any = None
    time: Any = None
    engine: EngineName = "auto"
    n_threads: int = 1
    seed: int = 0


@dataclass(eq=False)
class Given:
    table: Table  # the model's columns; of a Dask frame, only some rows
    y: Any
    offset: Any = None
    cluster: Any = None
    dask: Any = None
    names: Sequence[str] | None = None  # the user's, in place of the table's own
    declared: Declared = field(default_factory=Declared)  # without the clusters, unless of `train`
    offset_column: str | None = None
    set_aside: tuple[str, ...] = ()  # columns that are no input of the model
    beside: dict[str, Any] = field(default_factory=dict)  # their values, if they are in memory

    def declared_of(self, rows: Sample) -> Declared:
        """For the rows that are kept."""
        return self.declared.take(rows.positions)._replace(cluster=rows.cluster)


def given_rows(takes: Takes, X: Any, y: Any, options: Arguments, snapshot: RowSnapshot) -> Given:
    """`offset`, `cluster` and `time` may name a column: a feature only if the model `takes` it."""
    names, offset, cluster, time = (
        options.feature_names,
        options.offset,
        options.cluster,
        options.time,
    )
    is_independent, cluster = cluster is False, None if cluster is False else cluster
    if is_partitioned(X):
        dask, table = preview(X)
        if names is not None and tuple(map(str, names)) != table.names:
            raise ValueError("feature_names is not for a Dask frame. Rename its columns instead.")
    else:
        dask, table = None, snapshot.of(_named(as_table(X), names), "X")

    def values(given: Any) -> Any:
        if not isinstance(given, str):
            return given
        j = find(given, table.names, "column")
        return table.values(j) if dask is None else dask[dask.columns[j]]

    rows = Given(table, y, values(offset), values(cluster), dask, names)
    if isinstance(offset, str):
        rows.offset_column = offset
        rows.set_aside += () if takes(offset, table.names) else (offset,)
    column = time if isinstance(time, str) and time != ROWS else None
    if time is not None and dask is not None:
        raise ValueError("time needs X in memory. For a Dask frame, label blocks with cluster=.")
    if column is not None:
        time = table.column(find(column, table.names, "column")).array
    rows.declared = Declared(
        None, as_order(time, table, is_independent, column or "time"), is_independent
    )
    for name in [name for name in (cluster, column) if isinstance(name, str)]:
        others = [other for other in table.names if other not in rows.set_aside]
        rows.set_aside += (name,) * (takes(name, others) is False)
    rows.table = without(table, rows.set_aside)
    if dask is None:
        rows.beside = {name: values(name) for name in rows.set_aside}
    if dask is not None and rows.set_aside:
        rows.dask = dask[list(rows.table.native.columns)]
    return rows


def training_rows(train: Any, like: Given, options: Arguments, snapshot: RowSnapshot) -> Given:
    sizes = (2,) if like.offset is None else (2, 3)
    if not isinstance(train, tuple | list) or len(train) not in sizes or train[1] is None:
        raise ValueError(
            "train must be the pair (X_train, y_train)"
            + ("." if like.offset is None else ", or (X_train, y_train, offset_train).")
        )
    table = snapshot.of(_named(as_table(train[0], "train's X"), like.names), "train's X")
    offset = train[2] if len(train) == 3 else None
    if offset is None and like.offset_column in table.names:
        offset = table.values(find(like.offset_column, table.names))
    cluster, time = (
        table.column(table.names.index(name))
        if isinstance(name, str) and name in table.names
        else None
        for name in (options.cluster, options.time)
    )
    order = None if options.time is None else Order()
    if time is not None:
        order = as_order(time.array, table, False, options.time)
    units = None if cluster is None else pd.factorize(cluster, use_na_sentinel=False)[0]
    table = without(table, like.set_aside)
    if table.names != like.table.names:
        raise ValueError(
            "train's X must have the columns of X, in the same order: "
            f"{listed(like.table.names, 10)}."
        )
    return Given(table, train[1], offset, declared=Declared(units, order, options.cluster is False))


def without(table: Table, names: Sequence[str]) -> Table:
    kept = [j for j, name in enumerate(table.names) if name not in names]
    return table if len(kept) == len(table.names) else table.with_only(kept)


def _named(table: Table, names: Any) -> Table:
    """The model still gets the rows as they came."""
    if names is None:
        return table
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(names) != len(table.names):
        raise ValueError(
            f"feature_names has {len(names):,} names, but X has {len(table.names):,} columns."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"feature_names holds {repeated[0]!r} more than once. Rename one.")
    is_other_frame = hasattr(table.native, "columns") and not isinstance(table.native, pd.DataFrame)
    if is_other_frame and names != table.names:
        raise ValueError(
            "feature_names is for arrays and pandas frames. Rename X's columns instead."
        )
    return type(table)(table.native, names)


class RowSnapshot:
    """Small tables are copied. Large ones are not, so their checksums are kept instead."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads = n_threads
        self._watched: dict[str, tuple[Table, dict[str, tuple[int, ...]]]] = {}

    def __reduce__(self) -> Any:
        return RowSnapshot, (self._n_threads,)  # a pickle has rows of its own

    def of(self, table: Table, argument: str) -> Table:
        if len(table) * len(table.names) <= PIECE_CELLS:
            return table.copy(deep=True)
        table = table.copy(deep=False)
        self._watched[argument] = table, self._checksums(table)
        return table

    def check(self) -> None:
        for argument, (table, before) in self._watched.items():
            now = self._checksums(table)
            if changed := [name for name in before if now.get(name) != before[name]]:
                where = f", in the column {quoted(changed[0])}" * (changed[0] in table.names)
                raise RuntimeError(
                    f"{argument} has changed since explain() was called{where}. It was too large "
                    "to copy. Call explain() again, or give it a copy."
                )

    def _checksums(self, table: Table) -> dict[str, tuple[int, ...]]:
        arrays = table.shared_arrays()

        def of(rows: slice) -> list[int]:
            parts: Any = (np.ascontiguousarray(array[rows]) for array in arrays.values())
            return list(map(zlib.crc32, parts))

        runs = spans(max(map(len, arrays.values()), default=0), _RUN)
        by_run = run(of, runs, self._n_threads, "Checking the rows")
        return dict(zip(arrays, zip(*by_run, strict=True), strict=False))
