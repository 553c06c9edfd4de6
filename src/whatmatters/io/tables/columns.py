"""From columns of text to numbers, dates, flags and categories."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.arguments import match_name, spelling
from whatmatters.io.tables.cells import Cells, Strings, TableReading, blank, mask, matches
from whatmatters.io.tables.values import GAP, TEXT_GAP, Dates, Numbers
from whatmatters.text import option, quoted

_LEVELS = 100  # the most that are compared with each other
_HOLDS_DECIMAL = r"[^\pL\pN]*\d+[.,]\d+(?:[^\d.,].*)?"  # such as 81.7 (0.7) or <0.5
_PROVES_POINT = r"[-+]?(?:\d*\.(?:\d\d?|\d{4,})|(?:0|\d{4,})\.\d+)"


def as_frame(cells: Cells, reading: TableReading) -> pd.DataFrame:
    """Give each column its type. What one column proves settles the doubts of another."""
    names = cells.table.column_names
    verbatim = {match_name(name, names) for name in reading.text}
    empty, missing = pa.array([""]), pa.array(["", *reading.missing])
    typed: dict[str, Any] = {}
    parsed: dict[str, Numbers | Dates] = {}
    columns, marks = {}, set()
    for name, column in zip(names, cells.table.columns, strict=True):
        column = blank(column, pc.is_in(column, empty if name in verbatim else missing))
        if name in verbatim:
            typed[name] = column.to_pandas()
        elif (plain := _plain_numbers(column)) is not None:
            typed[name] = plain
            if matches(column[:1000], r"0\d+").any():
                reading.assume(f"{quoted(name)} as numbers, without their leading zeros", "text")
            marks |= {"."} if "." in marks or _proves_point(column) else set()
        elif parser := _parser(name, column, reading):
            parsed[name], columns[name] = parser, column
        else:
            typed[name] = _words(name, column, reading)
    marks = marks.union(*(p.marks for p in parsed.values() if isinstance(p, Numbers)))
    orders = set().union(*(p.orders for p in parsed.values() if isinstance(p, Dates)))
    for name, parser in parsed.items():
        if isinstance(parser, Numbers):
            values = _whole(parser.values(_mark(name, parser, marks, reading)))
            if parser.has_spreads:
                reading.assume(f"{quoted(name)} as the numbers before ±", "text")
            if parser.unit:
                reading.assume(f"{quoted(name)} as numbers of {quoted(parser.unit)}")
        else:
            values = parser.values(_order(name, parser, orders, reading))
        _note_gaps(name, columns[name], np.asarray(pd.isna(values)), cells.lines, reading)
        typed[name] = values
    frame = pd.DataFrame({name: typed[name] for name in names}, copy=False)
    return without_codes(frame, reading, verbatim)


def without_codes(
    frame: pd.DataFrame, reading: TableReading, kept: Container[str] = ()
) -> pd.DataFrame:
    """A typed frame with what the user calls missing made so: -999 stands for -999.00 too."""
    numbers = pd.to_numeric(pd.Series(reading.missing), errors="coerce").dropna()
    codes = [*reading.missing, *numbers]
    for name, column in frame.items() if codes else ():
        if name not in kept and column.dtype.kind in "iufO" and (hit := column.isin(codes)).any():
            frame[name] = column.mask(hit)
    return frame


def _proves_point(column: Strings) -> bool:
    return matches(column[:1000], _PROVES_POINT).any()


def _plain_numbers(column: Strings) -> Any:
    """The fast way, for numbers as a program writes them."""
    with suppress(pa.ArrowInvalid):
        head = column[:1000]
        head.cast(pa.float64())  # fails early on text
        values = np.array(column.cast(pa.float64()))
        if pc.any(pc.match_substring(column, ".")).as_py():
            return _whole(values) if _proves_point(column) else None
        if not column.null_count and np.abs(values).max() >= 2**53:
            with suppress(pa.ArrowInvalid):
                return np.array(column.cast(pa.int64()))  # long identifiers keep every digit
        return _whole(values)
    return None


def _whole(values: Any) -> Any:
    exact = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return values.astype(np.int64) if exact else values


def _parser(name: str, column: Strings, reading: TableReading) -> Numbers | Dates | None:
    """The numbers or dates in a column, if that is what it holds but for a few stray cells."""
    distinct = pc.unique(column).drop_null()
    if matches(distinct, GAP).all():
        return Numbers(column) if matches(distinct, TEXT_GAP).all() else None
    if not matches(distinct, r"(?s).*\pN.*").any():
        return None
    written = ~(mask(pc.is_null(column)) | matches(column, GAP))
    total = written.sum()
    # Among a few values, a repeated word is one more level, as in 0, 1, 2, "3+".
    allowed = max(1, total * (0.05 if len(distinct) > 20 else 0.01))
    sample = column.filter(written)[:: 1 + total // 1000]
    for kind, noun in ((Numbers, "numbers"), (Dates, "dates")):
        if total > 1000 and kind(sample).readable.mean() < 0.25:
            continue
        parser = kind(column)
        if (read := parser.readable.sum()) > total / 2:
            if total - read <= allowed:
                return parser
            other = column[np.argmax(written & ~parser.readable)]
            reading.assume(f"{quoted(name)} as text, with {quoted(other)} among {noun}", "missing")
            return None
    if matches(sample, _HOLDS_DECIMAL).mean() > 0.5:
        reading.assume(f"{quoted(name)} as text, since {quoted(sample[0])} is not one number")
    return None


def _words(name: str, column: Strings, reading: TableReading) -> pd.Series:
    distinct = pc.unique(column).drop_null()
    if matches(distinct, f"(?i:true|false)|{GAP}").all() and not matches(distinct, GAP).all():
        flags = pc.equal(pc.utf8_lower(blank(column, matches(column, GAP))), "true").to_pandas()
        return flags if flags.dtype == bool else flags.astype("boolean")
    dashes = "" if matches(distinct, r"\++").any() else "|--?|[–—]"  # beside +, - is a value
    if len(gaps := distinct.filter(matches(distinct, TEXT_GAP + dashes))):
        reading.assume(f"{quoted(gaps[0])} as missing")
    if len(distinct) <= _LEVELS:
        _name_lookalikes(name, distinct.to_pylist(), reading)
    return blank(column, pc.is_in(column, gaps)).to_pandas()


def _name_lookalikes(name: str, levels: list[str], reading: TableReading) -> None:
    """Male beside male may be a slip, but Aa beside AA is none, so they are only pointed out."""
    seen: dict[str, str] = {}
    for level in levels:
        first = seen.setdefault(spelling(level).rstrip("."), level)
        if first != level:
            reading.assume(f"{quoted(first)} and {quoted(level)} as two values of {quoted(name)}")
            return


def _mark(name: str, numbers: Numbers, elsewhere: set[str], reading: TableReading) -> str:
    """The decimal mark for cells such as 1,234."""
    doubtful, marks = numbers.doubtful(), numbers.marks
    if reading.decimal:
        marks = {reading.decimal}
    elif len(doubtful) and not marks:
        # A workbook's own numbers say nothing about the ones typed into it as text.
        marks = elsewhere if reading.delimiter else set()
        if reading.delimiter != ";" and "," not in elsewhere and matches(doubtful, "[^,]*").all():
            marks = {"."}
    if len(doubtful) and len(marks) != 1:
        raise ValueError(
            f"in the column {quoted(name)}, {quoted(doubtful[0])} may have a decimal mark or a "
            "thousands mark. Say which character marks decimals: "
            f"{option('decimal', '.')} or {option('decimal', ',')}"
        )
    if "," in marks:
        reading.assume("decimal commas", "decimal")
    elif matches(doubtful, ".*,.*").any():
        reading.assume("commas between thousands", "decimal")
    return min(marks, default=".")


def _order(name: str, dates: Dates, elsewhere: set[str], reading: TableReading) -> str:
    """The order of day and month for cells such as 01/02/2024."""
    if not len(doubtful := dates.doubtful()):
        return "day-first"
    orders = {reading.dates} if reading.dates else dates.orders or elsewhere
    if len(orders) != 1:
        raise ValueError(
            f"in the column {quoted(name)}, {quoted(doubtful[0])} may have the day or the month "
            "first. Say which: "
            f"{option('dates', 'day-first')} or {option('dates', 'month-first')}"
        )
    reading.assume(f"{min(orders)} dates", "dates")
    return min(orders)


def _note_gaps(name: str, column: Strings, unread: Any, lines: Any, reading: TableReading) -> None:
    """Say which cells held something and are now gaps."""
    rows = np.flatnonzero(unread & mask(pc.is_valid(column)))
    cells = column.take(rows)
    spelt = matches(cells, GAP)
    for gap in pc.unique(cells.filter(spelt))[:3]:
        reading.assume(f"{quoted(gap)} as missing")
    if len(stray := rows[~spelt]):
        more = f" and {len(stray) - 1:,} more" if len(stray) > 1 else ""
        reading.assume(
            f"{quoted(column[stray[0]])} on line {lines[stray[0]]}{more} as missing "
            f"in {quoted(name)}",
            "text",
        )
