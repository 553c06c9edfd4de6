"""Keeping rows as they were when they were given."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.threads import run, spans
from whatmatters.text import quoted

_RUN = 1 << 14  # rows of an array that stay in the cache while their columns are read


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
