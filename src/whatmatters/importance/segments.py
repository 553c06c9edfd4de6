"""Parting the rows into segments, for a ranking in each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from whatmatters.arguments import find
from whatmatters.arrays import Bools, Ints
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.table import as_table
from whatmatters.effects.grids import Subgroups, make_subgroups
from whatmatters.text import quoted

MAX_SEGMENTS = 300  # every pair is compared


@dataclass(frozen=True, eq=False)
class Segments:
    """Those of a feature, or of labels that stand beside the rows."""

    name: str
    subgroups: Subgroups
    by_position: Ints | None = None  # the segment of each original row
    is_one_cluster: Bools | None = None

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.subgroups.labels

    @property
    def feature(self) -> str | None:
        return self.name if self.by_position is None else None

    @property
    def notes(self) -> list[str]:
        note = f"{quoted(self.name)} is cut at its quartiles; as text, each value is a segment."
        return [note] * (self.subgroups.cuts is not None)

    def codes(self, sample: Sample) -> Ints:
        if self.by_position is None:
            return self.subgroups.codes(sample)
        return self.by_position[sample.positions]

    def rows(self, sample: Sample) -> Iterator[tuple[int, Ints]]:
        """Each segment that the sample has, with its rows in their own order."""
        codes = self.codes(sample).astype(np.int16)  # which sort in one pass
        ends = np.bincount(codes + 1).cumsum()
        for code, rows in enumerate(np.split(np.argsort(codes, kind="stable"), ends[:-1]), -1):
            if code >= 0 and len(rows):
                yield code, rows

    def among(self, datasets: Sequence[Dataset]) -> Segments:
        """The same, knowing which of them lie wholly within one cluster of these rows."""
        samples = [s for s in datasets if isinstance(s, Sample) and s.cluster is not None]
        if not samples:
            return self
        clusters = pd.Series(np.concatenate([s.cluster for s in samples]))
        counts = clusters.groupby(np.concatenate([*map(self.codes, samples)])).nunique()
        return replace(
            self, is_one_cluster=np.isin(range(len(self.labels)), counts.index[counts == 1])
        )

    def clusters(self, code: int, cluster: Ints | None) -> Ints | None:
        """A segment's clusters. Within a single one, such as a shop, the rows are the units."""
        is_one = self.is_one_cluster is not None and self.is_one_cluster[code]
        return None if is_one else cluster


def make_segments(by: Any, data: Dataset, original_rows: OriginalRows) -> Segments:
    """`by` is a column's name, or one label for each original row."""
    if pd.api.types.is_scalar(by):
        names = [*data.names, *original_rows.beside]
        name = names[find(by, names, "column")]
        if name in data.names:
            return _checked(Segments(name, make_subgroups(data, name)))
        column = pd.Series(original_rows.beside[name])
    else:
        column = _as_labels(by, original_rows.labels)
        name = "segment" if column.name in (None, "") else str(column.name)
    if not isinstance(data, Sample):
        raise ValueError("X is a Dask frame, so by must be the name of one of its features.")
    rows = Sample(as_table(column.to_frame(name)))
    subgroups = make_subgroups(rows if data.position is None else rows.take(data.position), name)
    return _checked(Segments(name, subgroups, subgroups.codes(rows)))


def _checked(segments: Segments) -> Segments:
    if (count := len(segments.labels)) > MAX_SEGMENTS:
        raise ValueError(
            f"by makes {count:,} segments, and the limit is {MAX_SEGMENTS}. Join the rare ones."
        )
    return segments


def _as_labels(by: Any, index: pd.Index) -> pd.Series:
    foreign = nw.from_native(by, pass_through=True, allow_series=True)
    is_indexed = isinstance(by, pd.Series)
    if isinstance(foreign, nw.Series) and not is_indexed:
        by = foreign.to_pandas()
    if np.ndim(by) != 1 or len(by) != len(index):
        raise ValueError(
            f"by must be one column's name, or one label for each of the {len(index):,} rows "
            f"given; got the shape {np.shape(by)}."
        )
    if is_indexed and not by.index.equals(index):
        is_positions = index.equals(pd.RangeIndex(len(index)))
        if not is_positions or by.index.isin(index).all():
            raise ValueError(
                "X and by have different pandas indexes, so their rows may not match. Pass "
                "by.loc[X.index] to match by label, or by.to_numpy() by position."
            )
    return pd.Series(by)
