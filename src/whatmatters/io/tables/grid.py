"""From the bytes of a text file or a workbook to a grid of text."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile, zip_longest
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo
from zlib import error as ZlibError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from whatmatters.arguments import match_name
from whatmatters.io.tables.cells import Cells, TableReading, check_size
from whatmatters.text import option, quoted

_ENCODINGS = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "cp1252": "Windows-1252",
    "cp932": "Shift-JIS",
}
# In the order that settles a tie: commas also stand inside numbers and names.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_HEAD = 2_000_000  # characters that are enough to tell the delimiter

_DIMENSION = re.compile(rb"""dimension ref=["'][A-Z]+\d+:([A-Z]+)(\d+)""")
_ADDRESS = re.compile(rb"""(<(?:\w+:)?c\s(?:[^>]*?\s)?r=["'])([A-Z]+)(\d+)""")
_SLACK = 100_000  # empty cells that are not worth closing up


def from_text(
    content: bytes, encoding: str | None, delimiter: str | None, reading: TableReading
) -> Cells:
    text, name = _decoded(content, encoding)
    text = _plain(text).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    # One cell can hold a whole geometry, far past the csv module's own limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter or _delimiter(text)
    if len(delimiter) != 1 or delimiter in '"\n':
        raise ValueError(f"{option('delimiter')} takes one character, or tab; got {delimiter!r}")
    reading.delimiter, reading.quotes = delimiter, text.startswith('"')
    reading.assume(f"{name} text separated by {_DELIMITERS.get(delimiter, repr(delimiter))}")
    return _regular(text, delimiter) or _irregular(text, delimiter)


def _decoded(content: bytes, named: str | None) -> tuple[str, str]:
    """The text, and what to call its encoding."""
    import chardet

    # Lines of plain ASCII say nothing about the encoding, and would drown those that do.
    telling = b"".join(line for line in content.splitlines(True) if not line.isascii()) or content
    encoding = (
        named
        or chardet.detect(telling, include_encodings=_ENCODINGS, max_bytes=len(telling))["encoding"]
    )
    if encoding is None:
        tried = ", ".join(dict.fromkeys(_ENCODINGS.values()))
        raise ValueError(
            f"it is not Excel, Parquet or text in {tried}. If it is text, pass "
            + option("encoding")
        )
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"it is not text in {encoding}. Name its encoding, such as "
            f"{option('encoding', 'cp932')} for Shift-JIS"
        ) from error
    # ASCII is the same in most encodings, so which of them was found says nothing.
    codec = "utf-8" if content.isascii() and not named else codecs.lookup(encoding).name
    return text, _ENCODINGS.get(codec, encoding)


def _plain(text: str) -> str:
    """Text that looks the same is the same: one spelling of accents and of spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "")


def _delimiter(text: str) -> str:
    """The one that cuts the most lines into equally many cells."""
    if declared := re.match(r'"?sep=(.)"?\n', text):
        return declared[1]
    lines = islice(re.finditer(r".+\n?", text), 100)
    head = [line[0] for line in takewhile(lambda line: line.start() < _HEAD, lines)]

    def agreement(delimiter: str) -> float:
        widths = Counter(map(len, csv.reader(head, delimiter=delimiter, skipinitialspace=True)))
        lines = max((count for width, count in widths.items() if width > 1), default=0)
        return lines / 4 if delimiter == " " else lines  # spaces are everywhere

    best = max(_DELIMITERS, key=agreement)
    return best if agreement(best) else ","


def _regular(text: str, delimiter: str) -> Cells | None:
    """The fast way, where every line is one row and all are equally long."""
    if delimiter == " " or f'{delimiter} "' in text or not delimiter.isascii():
        return None
    first, n_lines = text[: text.find("\n") + 1 or None], text.count("\n") + 1
    width = len(next(csv.reader([first], delimiter=delimiter)))
    check_size(n_lines, width)
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 24),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types={f"f{j}": pa.string() for j in range(width)}),
        )
        if len(table) == n_lines:
            return _trimmed(table.columns, np.arange(len(table)) + 1)
    return None


def _irregular(text: str, delimiter: str) -> Cells:
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, starts = [], [0]
    for row in reader:
        if len(spanned := lines[starts[-1] : reader.line_num]) > 1:
            # A quote that is never closed would swallow the rows below it.
            try:
                next(csv.reader(spanned, reader.dialect, strict=True))
            except csv.Error as error:
                raise ValueError(
                    f"line {starts[-1] + 1} opens a quote that is not closed. Close or remove it"
                ) from error
        check_size(len(lines), len(row))
        rows.append(row)
        starts.append(reader.line_num)
    return _trimmed(
        [pa.array(column, pa.string()) for column in zip_longest(*rows)], np.add(starts[:-1], 1)
    )


def _trimmed(columns: Sequence[pa.Array], lines: np.ndarray) -> Cells:
    table = pa.table({str(j): pc.utf8_trim_whitespace(cells) for j, cells in enumerate(columns)})
    return Cells(table, lines)


def from_workbook(content: bytes, sheet: str | None, reading: TableReading) -> Cells:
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
    return _trimmed(margin + columns, np.array([lines[i] if lines else i + 1 for i in rows], int))


def _filled_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    for i, row in enumerate(sheet.iter_rows() if sheet.start else ()):
        if row.count("") < len(row):
            yield i, row


def _n_filled(sheet: Any) -> int:
    return sum(len(row) - row.count("") for _, row in _filled_rows(sheet))


def _written(value: object) -> str:
    """A workbook's cell as text that can be read in only one way."""
    if not isinstance(value, float):
        return _plain(str(value))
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
