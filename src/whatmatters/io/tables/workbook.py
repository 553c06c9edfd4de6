"""From the bytes of a workbook to a grid of text."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo
from zlib import error as ZlibError

import numpy as np
import pyarrow as pa

from whatmatters.arguments import match_name
from whatmatters.io.tables.cells import plain, trimmed
from whatmatters.io.tables.reading import Cells, Reading
from whatmatters.text import quoted

_DIMENSION = re.compile(rb"""dimension ref=["'][A-Z]+\d+:([A-Z]+)(\d+)""")
_ADDRESS = re.compile(rb"""(<(?:\w+:)?c\s(?:[^>]*?\s)?r=["'])([A-Z]+)(\d+)""")
_SLACK = 100_000  # empty cells that are not worth closing up


def from_workbook(content: bytes, sheet: str | None, reading: Reading) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        content, lines = _closed_up(content) if content.startswith(b"PK") else (content, [])
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            names = [match_name(sheet, book.sheet_names, "sheet")]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        chosen = max(sheets, key=_n_filled) if len(names) != 1 else next(sheets)
        rows = dict(_filled_rows(chosen))
    except (CalamineError, BadZipFile, ZlibError, RuntimeError) as error:
        raise ValueError(
            f"it is an archive, or a damaged or locked workbook ({error}). "
            "Unpack it, or save it again without a password"
        ) from error
    others = f", the largest of {len(names)}" if len(names) > 1 else ""
    reading.assume(f"Excel, sheet {quoted(chosen.name)}{others}", "sheet" if others else "")
    margin = [pa.repeat("", len(rows))] * (chosen.start[1] if chosen.start else 0)
    columns = [
        pa.array(map(_written, column), pa.string()) for column in zip(*rows.values(), strict=True)
    ]
    return trimmed(margin + columns, np.array([lines[i] if lines else i + 1 for i in rows], int))


def _filled_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    for i, row in enumerate(sheet.iter_rows() if sheet.start else ()):
        if row.count("") < len(row):
            yield i, row


def _n_filled(sheet: Any) -> int:
    return sum(len(row) - row.count("") for _, row in _filled_rows(sheet))


def _written(value: object) -> str:
    """A workbook's cell as text that can be read in only one way."""
    if not isinstance(value, float):
        return plain(str(value))
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." else text  # 1.2340 cannot mean a thousand


def _closed_up(content: bytes) -> tuple[bytes, list[int]]:
    """An .xlsx file without its unused rows and columns, and the lines that its rows were on.

    Calamine allots 32 bytes to every cell up to the farthest, which for one stray cell in the far
    corner is 550 GB. A workbook without such empty stretches comes back as it is, with no lines.
    """
    archive = ZipFile(io.BytesIO(content))
    sheets = [m for m in archive.infolist() if re.search(r"worksheets/[^/]+\.xml$", m.filename)]
    if not any(_is_mostly_empty(archive, sheet) for sheet in sheets):
        return content, []
    letters, numbers = _in_use(b"".join(map(archive.read, sheets)))
    column = {old: _letters(j + 1) for j, old in enumerate(letters)}
    row = {old: b"%d" % (i + 1) for i, old in enumerate(numbers)}
    with ZipFile(closed := io.BytesIO(), "w") as copy:
        for member in archive.infolist():
            part = archive.read(member)
            if member in sheets:
                part = _ADDRESS.sub(lambda at: at[1] + column[at[2]] + row[at[3]], part)
            copy.writestr(member.filename, part)
    return closed.getvalue(), list(map(int, numbers))


def _is_mostly_empty(archive: ZipFile, sheet: ZipInfo) -> bool:
    """Whether the sheet spans more cells than it has bytes."""
    with archive.open(sheet) as file:
        stated = _DIMENSION.search(file.read(4096))
    letters, numbers = ([stated[1]], [stated[2]]) if stated else _in_use(archive.read(sheet))
    return bool(letters) and _position(letters[-1]) * int(numbers[-1]) > sheet.file_size + _SLACK


def _in_use(xml: bytes) -> tuple[list[bytes], list[bytes]]:
    """The letters of the columns and the numbers of the rows that have cells, in order."""
    letters, numbers = set(), set()
    for address in _ADDRESS.finditer(xml):
        letters.add(address[2])
        numbers.add(address[3])
    return sorted(letters, key=_position), sorted(numbers, key=int)


def _position(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters)))


def _letters(position: int) -> bytes:
    return _letters((position - 1) // 26) + bytes([65 + (position - 1) % 26]) if position else b""
