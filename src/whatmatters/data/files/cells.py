"""From the bytes of a text file or a workbook to a grid of text."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from whatmatters.data.files.reading import Cells, Reading, check_size, quoted
from whatmatters.data.spelling import meant

_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252", "cp932": "Shift-JIS"}
# In the order that settles a tie: commas also stand inside numbers and names.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}


def from_text(
    content: bytes, encoding: str | None, delimiter: str | None, reading: Reading
) -> Cells:
    from charset_normalizer import from_bytes

    # Left to judge long stretches as prose, it takes a table in UTF-8 for Shift-JIS.
    match = from_bytes(
        content,
        cp_isolation=[encoding] if encoding else list(_ENCODINGS),
        steps=1,
        chunk_size=32,
        threshold=np.inf,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        tried = encoding or ", ".join(_ENCODINGS.values())
        raise ValueError(
            f"it is not Excel, Parquet or text in {tried}. If it is text, name its --encoding"
        )
    text = _plain(str(match)).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
    # One cell can hold a whole geometry, far past the csv module's own limit.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter or _delimiter(text)
    if len(delimiter) != 1 or delimiter in '"\n':
        raise ValueError(f"--delimiter must be one character, or tab; got {delimiter!r}")
    reading.delimiter = delimiter
    reading.assume(
        f"{_ENCODINGS.get(match.encoding, match.encoding)} text separated by "
        f"{_DELIMITERS.get(delimiter, repr(delimiter))}"
    )
    return _regular(text, delimiter) or _irregular(text, delimiter)


def _plain(text: str) -> str:
    """Text that looks the same is the same: one spelling of accents and of spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "")


def _delimiter(text: str) -> str:
    """The one that cuts the most lines into equally many cells."""
    if declared := re.match(r'"?sep=(.)"?\n', text):
        return declared[1]
    head = [line[0] for line in islice(re.finditer(r".+\n?", text), 100)]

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
    width = text.count(delimiter, 0, text.find("\n")) + 1
    with suppress(pa.ArrowInvalid):
        table = arrow_csv.read_csv(
            pa.BufferReader(text.encode()),
            arrow_csv.ReadOptions(autogenerate_column_names=True, block_size=1 << 24),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types={f"f{j}": pa.string() for j in range(width)}),
        )
        if len(table) == text.count("\n") + 1:
            return _cells(table.columns, np.arange(len(table)) + 1)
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
        rows.append(row)
        starts.append(reader.line_num)
    check_size(len(rows), max(map(len, rows), default=0))
    return _cells(
        [pa.array(column, pa.string()) for column in zip_longest(*rows)], np.add(starts[:-1], 1)
    )


def _cells(columns: Sequence[pa.Array], lines: np.ndarray) -> Cells:
    trimmed = {str(j): pc.utf8_trim_whitespace(column) for j, column in enumerate(columns)}
    return Cells(pa.table(trimmed), lines)


def from_workbook(content: bytes, sheet: str | None, reading: Reading) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None:
            names = [meant(sheet, book.sheet_names, "sheet")]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        chosen = max(sheets, key=lambda s: s.height * s.width)
        rows = chosen.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(
            f"it is an archive, or a damaged or locked workbook ({error}). "
            "Unpack it, or save it again without a password"
        ) from error
    others = f", the largest of {len(names)} (--sheet)" if len(names) > 1 else ""
    reading.assume(f"Excel, sheet {quoted(chosen.name)}{others}")
    columns = [pa.array(map(_written, column), pa.string()) for column in zip(*rows, strict=True)]
    return _cells(columns, np.arange(len(rows)) + 1)


def _written(value: object) -> str:
    """A workbook's cell as text that can be read in only one way."""
    if not isinstance(value, float):
        return _plain(str(value))
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." else text  # 1.2340 cannot mean a thousand
