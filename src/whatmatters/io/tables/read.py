"""From a path to a frame."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa

from whatmatters.arguments import as_list, choose
from whatmatters.io.passwords import is_address, without_password
from whatmatters.io.tables.cells import TableReading, check_size
from whatmatters.io.tables.columns import as_frame, without_codes
from whatmatters.io.tables.grid import from_text, from_workbook
from whatmatters.io.tables.layout import find_table
from whatmatters.stored import Stored
from whatmatters.text import option, printable

MAX_BYTES = 2 * 10**9
ROLES = "whatmatters.roles"

Decimal = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True, eq=False)
class TableFile(Stored):
    """A table, and one line that says what was assumed in reading it."""

    frame: pd.DataFrame
    assumed: str


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header_row: int | None = None,
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
) -> TableFile:
    """Read a CSV, TSV, Excel or Parquet file, told apart by content.

    Each option corrects one assumption. Where the file could mean two things, such as
    ``01/02/2024`` or ``1,234``, a ValueError names the value and the option that settles it.

    Parameters
    ----------
    sheet : the name of a workbook's sheet. By default, the visible one with the most cells.
    encoding : by default UTF-8, UTF-16, Windows-1252 or Shift-JIS, whichever fits.
    delimiter : one character, or ``"tab"``.
    header_row : the line of the column names, counted from 1; 0 if there are none.
    decimal : ``"."`` or ``","``.
    dates : ``"day-first"`` or ``"month-first"``.
    missing : more spellings of a missing value, such as ``"-999"``.
    text : columns to keep as they are written.
    """
    if is_address(path):
        raise ValueError(
            f"Cannot read {without_password(path)}: it is an address, and a table must be a file. "
            "Save the rows to one."
        )
    choose(decimal, Decimal | None, "decimal")
    choose(dates, DateOrder | None, "dates")
    missing, text = ([str(one) for one in as_list(given)] for given in (missing, text))
    path, reading = Path(path).expanduser(), TableReading(decimal, dates, missing, text)
    try:
        frame = _read(path, reading, sheet, encoding, delimiter, header_row)
    except (OSError, ValueError, pa.ArrowException) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise ValueError(f"Cannot read {str(path)!r}: {cause}.") from error
    if reading.roles:  # in the frame, so that they stay with it when columns are dropped
        frame.attrs[ROLES] = reading.roles
    return TableFile(frame, printable(f"Read as {'; '.join(dict.fromkeys(reading.assumed))}."))


def _read(
    path: Path,
    reading: TableReading,
    sheet: str | None,
    encoding: str | None,
    delimiter: str | None,
    header_row: int | None,
) -> pd.DataFrame:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES / 1e9:g} GB. Save a sample of it")
    if not (content := path.read_bytes()):
        raise ValueError("it is empty")
    if content.startswith(b"PAR1") and b"\0" in content:
        return without_codes(_from_parquet(content, reading), reading)
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        cells = from_workbook(content, sheet, reading)
    else:
        cells = from_text(content, encoding, delimiter, reading)
    return as_frame(find_table(cells, header_row, reading), reading)


def _from_parquet(content: bytes, reading: TableReading) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    if reading.text:
        raise ValueError(f"Parquet declares its own types. Leave out {option('text')}")
    file = ParquetFile(pa.BufferReader(content))
    check_size(file.metadata.num_rows, file.metadata.num_columns)
    table = file.read()
    if not len(table):
        raise ValueError("it has column names but no rows")
    for j, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            table = table.set_column(j, field.name, table[j].cast(pa.float64()))
    reading.assume("Parquet")
    frame = table.to_pandas(date_as_object=False)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True).rename(columns=str)
