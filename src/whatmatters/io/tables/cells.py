"""What the steps of reading a table hand to each other: cells of text, and assumptions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.arrays import Ints
from whatmatters.data.table import MAX_FEATURES
from whatmatters.text import option

MAX_CELLS = 500_000_000

Strings = Any  # an Arrow array of text
Row = Sequence[str | None]


@dataclass
class TableReading:
    """What the user has settled, and what has been assumed so far."""

    decimal: str | None
    dates: str | None
    missing: list[str]
    text: list[str]
    delimiter: str | None = None  # None in a workbook
    quotes: bool = False  # whether the text starts with one
    assumed: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # "factor" or "response", where it is said

    def assume(self, what: str, setting: str = "") -> None:
        """`setting` is the one that overrules it."""
        self.assumed.append(f"{what} ({option(setting)})" if setting else what)


@dataclass(frozen=True)
class Cells:
    """Columns of text, and each row's line in the file. Past the end of a short row is null."""

    table: pa.Table
    lines: Ints

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: Any) -> Cells:
        kept = self.table[rows] if isinstance(rows, slice) else self.table.filter(rows)
        return Cells(kept, self.lines[rows])

    def rows(self) -> list[tuple[str | None, ...]]:
        return list(zip(*(column.to_pylist() for column in self.table.columns), strict=True))


def check_size(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_FEATURES + 1:
        raise ValueError(
            f"it has {n_columns:,} columns, and the limit is {MAX_FEATURES:,} beside the target. "
            "Save fewer of them"
        )
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"it has {n_rows:,} rows of {n_columns:,} cells, and the limit is {MAX_CELLS:,} "
            "cells. Save a sample of it"
        )


def mask(flags: Any) -> Any:
    """Arrow's flags as NumPy's, with null as false."""
    return np.asarray(pc.fill_null(flags, False))


def is_filled(cells: Strings) -> Any:
    return mask(pc.binary_length(cells).cast(pa.bool_()))


def matches(cells: Strings, pattern: str) -> Any:
    """Which cells match `pattern` from end to end."""
    return mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def rewrite(cells: Strings, *rules: tuple[str, str]) -> Strings:
    """Apply each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def blank(cells: Strings, where: Any) -> Strings:
    """The cells, with null in the flagged places."""
    return pc.if_else(where, pa.scalar(None, pa.string()), cells)
