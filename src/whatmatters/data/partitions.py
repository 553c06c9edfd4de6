"""Rows that stay in the partitions of a Dask frame."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import compress
from operator import call
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.dummies import Dummies
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table, as_table
from whatmatters.data.target import Target
from whatmatters.data.truth import as_offset, as_sample, as_weights, beside

T = TypeVar("T")

_PREVIEW_ROWS = 1000
_HOME, _ORDER = "home", "order"  # with the user's columns numbered, these cannot clash


def is_partitioned(X: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(X, frames.DataFrame | frames.Series)


def preview(X: Any) -> tuple[Any, Table]:
    """`X` with the same categories in every partition, and some of its rows in memory."""
    if X.ndim != 2:
        raise ValueError("X must be a Dask frame, not a series. Use X.to_frame().")
    X = X.copy()  # of the recipe alone, so that columns assigned later do not reach it
    unknown = [name for name in X.select_dtypes("category") if not X[name].cat.known]
    if unknown:
        X = X.astype(X[unknown].categorize(unknown, index=False).dtypes.to_dict())
    each = -(-_PREVIEW_ROWS // X.npartitions)
    return X, as_table(
        _gather(_parts(X), lambda part: part.iloc[:: max(1, len(part) // each)].copy())
    )


def some_labels(y: Any) -> Any:
    """Every value of a `y` that holds classes, and a few of one that holds numbers."""
    return _gather(_parts(y), lambda part: part.drop_duplicates().head(_PREVIEW_ROWS).copy())


def fold_partitions(X: Any, dummies: Dummies, table: Table) -> tuple[Any, Dummies | None]:
    """`X` with the sets folded that are dummies in all its rows, as they are in its preview."""
    holds = _gather(_parts(X), partial(_hold, dummies)).all()
    if not holds.any():
        return X, None
    dummies = replace(dummies, sets=tuple(compress(dummies.sets, holds)))
    meta = dummies.fold(table).native.iloc[:0]
    return X.map_partitions(partial(_folded, dummies, meta), meta=meta), dummies


def _hold(dummies: Dummies, part: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame([[part.empty or s.codes(as_table(part)) is not None for s in dummies.sets]])


def _folded(dummies: Dummies, empty: pd.DataFrame, part: pd.DataFrame) -> pd.DataFrame:
    return empty if part.empty else dummies.fold(as_table(part)).native


def _gather(parts: Sequence[Any], choose: Callable[[Any], Any]) -> Any:
    """Something from each partition, joined here. Dask would join them on one worker."""
    import dask

    return pd.concat(dask.compute(*map(dask.delayed(choose), parts)))


class Partitions(Dataset):
    """A Dask frame with its truth, weights and clusters. `table` is its preview."""

    def __init__(
        self,
        X: Any,
        table: Table,
        y: Any,
        targets: Sequence[Target],
        weight: Any,
        cluster: Any,
        offset: Any = None,
    ) -> None:
        import dask

        extras = {"y": y, "sample_weight": weight, "cluster": cluster, "offset": offset}
        for name, values in extras.items():
            if values is not None and getattr(values, "npartitions", None) != X.npartitions:
                raise ValueError(
                    f"X is a Dask frame, so {name} must be a Dask series with the same "
                    "partitions. Take both from one frame."
                )
        given = [[None] * X.npartitions if v is None else _parts(v) for v in (X, *extras.values())]
        parts = [dask.delayed(_flatten)(*part, tuple(targets)) for part in zip(*given, strict=True)]
        summaries = dask.compute(*map(dask.delayed(_summary), parts))
        sizes, empties, offsets, zeros = zip(*summaries, strict=True)
        empty = empties[np.flatnonzero(sizes)[0]]
        if offset is not None:
            table = table.with_offset(np.full(len(table), sum(offsets) / sum(sizes)))
        self._X, self._like, self._empty, self._has_truth = X, table, empty, y is not None
        self._parts = [part for part, size in zip(parts, sizes, strict=True) if size]
        self._starts = np.cumsum([0, *filter(None, sizes)])
        self._weightless = list(compress(zeros, sizes))  # their places in each partition
        self._absent = np.empty(0, int)  # the positions of rows that `weighed` has left out

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def like(self) -> Table:
        return self._like

    @property
    def has_truth(self) -> bool:
        return self._has_truth

    @property
    def n_pieces(self) -> int:
        return len(self._parts)

    def column(self, j: int) -> pd.Series:
        parts = self._X[self._X.columns[j]].to_delayed()  # optimised, to read this column alone
        column = _gather(parts, lambda part: part).reset_index(drop=True)
        return column.drop(self._absent).reset_index(drop=True) if len(self._absent) else column

    def weighed(self) -> Partitions:
        import dask

        if not (counts := np.array([len(zeros) for zeros in self._weightless])).any():
            return self
        if not (sizes := np.diff(self._starts) - counts).any():
            raise ValueError("sample_weight is 0 in every row. Give some rows a weight.")
        kept = copy(self)
        kept._parts = [dask.delayed(_weighed)(part) for part in compress(self._parts, sizes)]
        kept._starts, kept._weightless = np.cumsum([0, *sizes[sizes > 0]]), []
        kept._absent = np.concatenate(list(map(np.add, self._weightless, self._starts)))
        return kept

    def take(self, rows: Ints) -> Sample:
        import dask

        order = np.argsort(rows, kind="stable")
        each = np.split(rows[order], np.searchsorted(rows[order], self._starts[1:-1]))
        taken = [
            part.take(own - start)
            for part, own, start in zip(self._parts, each, self._starts, strict=False)
            if len(own)
        ]
        flat = pd.concat(dask.compute(*taken)).take(np.argsort(order))
        before = np.searchsorted(self._absent - np.arange(len(self._absent)), rows, "right")
        return replace(_restore(flat, self._X.columns), position=rows + before)

    def map(
        self, work: Callable[[Any, Sample], T], shared: Any, *, shuffle: int | None = None
    ) -> Iterator[T]:
        import dask

        # A node of the graph reaches each worker once and, unlike scattered data, outlives any.
        job = dask.delayed(partial(_run, work, shared, shuffle, self._X.columns), traverse=False)
        parts = self._parts if shuffle is None else self._dealt(shuffle)
        for results in dask.compute(*(dask.delayed(call)(job, part) for part in parts)):
            yield from results

    def _dealt(self, seed: int) -> list[Any]:
        """The rows dealt out anew. Partitions are often sorted, and donors must not be."""
        import dask
        import dask.dataframe as dd

        deal = dask.delayed(_deal)
        parts = [
            deal(part, seed, int(start))
            for part, start in zip(self._parts, self._starts, strict=False)
        ]
        with dask.config.set({"dataframe.convert-string": False}):  # the model's dtypes stay
            frame = dd.from_delayed(parts, meta=_deal(self._empty, seed, 0), verify_meta=False)
            # Plain tasks can spill to disk; the default's buffers can stall a small worker.
            return _parts(frame.shuffle(_HOME, ignore_index=True, shuffle_method="tasks"))


def _parts(collection: Any) -> list[Any]:
    # Left to optimise, Dask joins partitions, and not in the same way for X as for y.
    return list(collection.to_delayed(optimize_graph=False))


def _flatten(
    X: pd.DataFrame, y: Any, weight: Any, cluster: Any, offset: Any, targets: Sequence[Target]
) -> pd.DataFrame:
    """One partition, checked, with all that belongs to a row in one frame."""
    flat = X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1).reset_index(drop=True)
    if not len(X):
        return flat
    sample = as_sample(table := as_table(X), y, targets)
    columns = {f"y{k}": values for k, values in enumerate([] if sample.y is None else sample.y)}
    if weight is not None:
        columns["weight"] = as_weights(table, weight)
    if offset is not None:
        columns["offset"] = as_offset(table, offset)
    if cluster is not None:  # by label, so that partitions agree
        columns["cluster"] = (
            pd.util.hash_pandas_object(beside(table, cluster, "cluster"), index=False)
            .to_numpy()
            .view(np.int64)
        )
    return flat.assign(**columns)


def _restore(flat: pd.DataFrame, columns: pd.Index) -> Sample:
    X = flat.iloc[:, : len(columns)].set_axis(columns, axis=1).reset_index(drop=True)
    y = flat.filter(regex="^y").to_numpy(float).T.copy()
    weight, cluster, offset = (
        flat[name].to_numpy() if name in flat else None for name in ("weight", "cluster", "offset")
    )
    return Sample(as_table(X).with_offset(offset), y if len(y) else None, weight, cluster)


def _summary(flat: pd.DataFrame) -> tuple[int, pd.DataFrame, float, Ints]:
    zeros = np.flatnonzero(flat["weight"] == 0 if "weight" in flat else [])
    return len(flat), flat.iloc[:0].copy(), flat["offset"].sum() if "offset" in flat else 0.0, zeros


def _weighed(flat: pd.DataFrame) -> pd.DataFrame:
    return flat[flat["weight"] > 0]


def _deal(flat: pd.DataFrame, seed: int, start: int) -> pd.DataFrame:
    """Each row's new partition and its place there, from its number: a retry changes nothing."""
    number = start + np.arange(len(flat))
    unit = flat["cluster"].to_numpy() if "cluster" in flat else number
    # Dask hashes the home as a float, which holds 53 bits. Places are scrambled, since sorted
    # partitions that are shuffled with one seed would all err the same way.
    home = pd.util.hash_array(unit ^ (seed << 31)) >> 11
    return flat.assign(**{_HOME: home.astype(np.int64), _ORDER: pd.util.hash_array(~number)})


def _run(
    work: Callable[[Any, Sample], Any],
    shared: Any,
    shuffle: int | None,
    columns: pd.Index,
    flat: pd.DataFrame,
) -> list[Any]:
    if not len(flat):
        return []
    flat = flat.sort_values(_ORDER) if _ORDER in flat else flat
    return list(_restore(flat, columns).map(work, shared, shuffle=shuffle))
