"""Keeping rows as they were when they were given."""

from __future__ import annotations

import zlib
from typing import Any

from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.text import quoted

_RUN = 1 << 14  # rows of an array that stay in the cache while their columns are read


class RowSnapshot:
    """Small tables are copied. Large ones are not, so their checksums are kept instead."""

    def __init__(self) -> None:
        self._watched: dict[str, tuple[Table, dict[str, int]]] = {}

    def __reduce__(self) -> Any:
        return RowSnapshot, ()  # a pickle has rows of its own

    def of(self, table: Table, argument: str) -> Table:
        if len(table) * len(table.names) <= PIECE_CELLS:
            return table.copy(deep=True)
        table = table.copy(deep=False)
        self._watched[argument] = table, _checksums(table)
        return table

    def check(self) -> None:
        for argument, (table, before) in self._watched.items():
            now = _checksums(table)
            if changed := [name for name in before if now.get(name) != before[name]]:
                where = f", in the column {quoted(changed[0])}" * (changed[0] in table.names)
                raise RuntimeError(
                    f"{argument} has changed since explain() was called{where}. It was too large "
                    "to copy. Call explain() again, or give it a copy."
                )


def _checksums(table: Table) -> dict[str, int]:
    arrays = table.shared_arrays()
    sums = dict.fromkeys(arrays, 0)
    for first in range(0, max(map(len, arrays.values()), default=0), _RUN):
        for name, array in arrays.items():
            sums[name] = zlib.crc32(array[first : first + _RUN].tobytes(), sums[name])
    return sums
