"""From the bytes of a text file to a grid of text."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, takewhile, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from whatmatters.io.tables.reading import Cells, Reading, check_size
from whatmatters.text import option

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


def from_text(
    content: bytes, encoding: str | None, delimiter: str | None, reading: Reading
) -> Cells:
    text, name = _decoded(content, encoding)
    text = plain(text).replace("\r\n", "\n").replace("\r", "\n").rstrip("\n")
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


def plain(text: str) -> str:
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
            return trimmed(table.columns, np.arange(len(table)) + 1)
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
    return trimmed(
        [pa.array(column, pa.string()) for column in zip_longest(*rows)], np.add(starts[:-1], 1)
    )


def trimmed(columns: Sequence[pa.Array], lines: np.ndarray) -> Cells:
    table = pa.table({str(j): pc.utf8_trim_whitespace(cells) for j, cells in enumerate(columns)})
    return Cells(table, lines)
