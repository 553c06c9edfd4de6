"""Finding the table among titles, stacked headings, units, empty rows, totals and footnotes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.io.tables.blocks import main_table
from whatmatters.io.tables.cells import Cells, Row, TableReading, is_filled, mask, matches
from whatmatters.io.tables.values import GAP, Numbers, is_numeral
from whatmatters.text import option, quoted

_TOP = 100  # rows searched for the header
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|合計|総計|計):?")
_ROLE = re.compile(r"(factor|component|response) \d+")
_EXPORT_DETAIL = re.compile(r".*:|\d+[-/.]\d+[-/.]\d+.*")


def find_table(cells: Cells, header_row: int | None, reading: TableReading) -> Cells:
    """The rows of data, under their column names."""
    filled = sum((is_filled(column) for column in cells.table.columns), np.zeros(len(cells), int))
    if not filled.any():
        raise ValueError("it is empty")
    cells = main_table(cells if filled.all() else cells[filled > 0], header_row, reading)
    two_rows = None
    if header_row is None:
        header_row = _header_line(cells[:_TOP])
        two_rows = _stacked_header(cells[:_TOP], header_row, reading)
    elif header_row and header_row not in cells.lines:
        raise ValueError(
            f"{option('header_row', header_row)} was given, but there is nothing on that line"
        )
    if two_rows:
        header, body = two_rows[1], cells[cells.lines > two_rows[0]]
    elif header_row:
        at = int(np.searchsorted(cells.lines, header_row))
        header, body = cells[at : at + 1].rows()[0], cells[at + 1 :]
        if at:
            reading.assume(f"column names on line {header_row}", "header_row")
    else:
        header, body = tuple(f"x{j}" for j in range(cells.table.num_columns)), cells
        reading.assume("no column names, so x0, x1, ...", "header_row")
    header = _with_row_names(header, body, reading)
    roles = zip(header, _roles(cells[:_TOP], header_row), strict=False)
    reading.roles = {name: role for name, role in roles if name and role}
    body = _without_extras(body, header, reading)
    if not len(body):
        raise ValueError("it has no rows below the column names")
    return _named(body, header, reading)


def _roles(top: Cells, line: int) -> list[str]:
    """Each column's role, if the row above `line` gives them as Design-Expert does."""
    above = top[top.lines < line].rows()[-1:]
    found = (_ROLE.fullmatch((cell or "").lower()) for row in above for cell in row)
    roles = [cell[1].replace("component", "factor") if cell else "" for cell in found]
    return roles if {"factor", "response"} <= {*roles} else []


def _stacked_header(top: Cells, line: int, reading: TableReading) -> tuple[int, Row] | None:
    """The last line and the names, if the header on `line` is one of two rows of headings."""
    at = int(np.searchsorted(top.lines, line))
    for upper in (at, at - 1) if at else (at,):
        rows = top[upper : upper + 12]
        if (
            len(rows) > 2
            and rows.lines[1] == rows.lines[0] + 1
            and (names := _stacked(*rows.rows()))
        ):
            first, last = rows.lines[:2]
            reading.assume(f"column names on lines {first} and {last}", "header_row")
            return last, names
    return None


def _header_line(top: Cells) -> int:
    rows = [[cell for cell in row if cell] for row in top.rows()]
    widths = [len(row) for row in rows]
    numbers = [sum(map(is_numeral, row)) for row in rows]
    usual = sorted(widths)[-2:][0]  # the widest may be one ragged row
    wide = [i for i, width in enumerate(widths) if width > usual / 2]
    # Export details, group names and roles can be wide too. The surest sign is the fullest row of
    # words over numbers, which units may come between.
    for i in wide[1:] if len(rows) > 2 else ():
        is_fullest = widths[i] > max(widths[:i]) or _roles(top[: i + 1], top.lines[i])
        if is_fullest and not numbers[i] and any(numbers[i + 1 : i + 3]):
            return int(top.lines[i])
        if widths[i - 1] >= usual:
            break
    first = rows[wide[0]]
    counting = first == [str(j) for j in range(len(first))]  # how pandas names an array's columns
    at = wide[0] - (numbers[wide[0]] == len(first) and not counting)  # above a row of numbers
    return int(top.lines[at]) if at >= 0 else 0


def _without_extras(body: Cells, header: Row, reading: TableReading) -> Cells:
    def leave_out(row: int, what: str) -> None:
        reading.assume(f"line {body.lines[row]} left out as {what}")

    if len(body) > 2 and _is_units(*body[:3].rows()):
        leave_out(0, "units")
        body = body[1:]
    for _ in range(min(_TOP, len(body) - 1)):
        if not (what := _footer(body, header)):
            break
        leave_out(-1, what)
        body = body[:-1]
    repeats = np.ones(len(body), bool)
    for name, column in zip(header, body.table.columns, strict=True):
        if name and repeats.any():
            repeats &= mask(pc.equal(column, name))
    if repeats.any() and not all(map(is_numeral, filter(None, header))):
        reading.assume("repeats of the column names left out")
        body = body[~repeats]
    return body


def _is_units(first: Row, *below: Row) -> bool:
    """No number, and words above most of the columns of numbers."""
    tops = [top for top, *rest in zip(first, *below, strict=True) if all(map(is_numeral, rest))]
    words = [top for top in tops if top and not re.fullmatch(GAP, top)]
    # One word among cells that are all filled is a stray cell in a row of data.
    worded = len(words) > all(first) or set(filter(None, first)) == {"-"}
    return worded and not any(map(is_numeral, first))


def _footer(body: Cells, header: Row) -> str | None:
    """What the last row is, if it is not data."""
    above, last = body[-2:].rows()
    j, label = next((j, cell) for j, cell in enumerate(last) if cell)
    if _TOTAL.fullmatch(label) and any(map(_adds_up, body.table.columns[j + 1 :])):
        return "a total"
    if sum(map(bool, last)) > 1:
        return None
    if not header[j] and not above[j]:
        return "a note"
    if is_numeral(label) or re.fullmatch(GAP, label):
        return None
    cut_short = last[-1] is None and body[:1].rows()[0][1] is not None
    among_numbers = is_numeral(above[j]) or is_numeral(body.table[j][0].as_py())
    return "a note" if len(last) > 1 and (cut_short or among_numbers) else None


def _adds_up(column: pa.Array) -> bool:
    numbers = Numbers(column)
    readings = (numbers.values(mark) for mark in ".,")
    return any(np.isclose(np.nansum(v[:-1]), v[-1], rtol=0.01) for v in readings)


def _named(body: Cells, header: Row, reading: TableReading) -> Cells:
    columns: dict[str, pa.Array] = {}
    for j, (name, column) in enumerate(zip(header, body.table.columns, strict=True)):
        if not name and not is_filled(column).any():
            continue
        if name is None:
            row = is_filled(column).argmax()
            raise ValueError(
                f"line {body.lines[row]} has more cells than there are column names; the first "
                f"extra one is {quoted(column[row])}. Put quotes around text that holds the "
                "delimiter, give every column a name, or correct "
                f"{option('delimiter')} or {option('header_row')}"
            )
        name = unique = re.sub(r"\s*\n\s*", " ", name) or f"Unnamed: {j}"
        copy = 0
        while unique in columns:
            copy += 1
            unique = f"{name}.{copy}"
        if copy:
            reading.assume(f"another column {quoted(name)} as {quoted(unique)}")
        columns[unique] = column
    table = pa.table(columns)
    if len(short := body.lines[mask(pc.is_null(table.columns[-1]))]):
        reading.assume(
            f"short rows filled with missing values ({len(short):,}, first on line {short[0]})"
        )
    return Cells(table, body.lines)


def _stacked(top: Row, sub: Row, *below: Row) -> Row | None:
    """The names, such as 'Glucose 30', if `top` has merged headings over the ones in `sub`.

    A text file keeps no record of merging, so the cells decide, and in a workbook too.
    """
    if not below or any(_EXPORT_DETAIL.fullmatch(cell) for cell in top if cell):
        return None
    runs = _runs(top, sub)
    merged = [run for run in runs if len(run) > 1]
    single = [run[0] for run in runs if len(run) == 1]
    parts = [[sub[j] or "" for j in run] for run in merged]
    if not merged or any(len(set(part)) < len(part) for part in parts):
        return None
    columns = list(zip(*below, strict=True))
    if any(is_numeral(sub[j]) or (sub[j] and sub[j] in columns[j]) for j in single):
        return None  # a row of data
    numbered = all(is_numeral(cell) for part in parts for cell in part)
    if not (
        any(not sub[j] and _mostly(list(map(bool, columns[j]))) for j in single)
        or (numbered and any(_is_unit(sub[j], columns[j]) for j in single))
        or (len(parts) > 1 and not single and _are_series(parts, all(top)))
    ):
        return None
    names = [upper or lower or "" for upper, lower in zip(top, sub, strict=True)]
    for run in merged:
        for j in run:
            names[j] = f"{top[run[0]]} {sub[j]}"
    return names


def _runs(top: Row, sub: Row) -> list[list[int]]:
    """The columns under each heading. A merged one is saved in its first cell, or in all."""
    runs: list[list[int]] = []
    for j, heading in enumerate(top):
        adjoins = runs and runs[-1][-1] == j - 1 and sub[j - 1] and sub[j]
        if adjoins and (not heading or heading == top[runs[-1][0]]):
            runs[-1].append(j)
        elif heading:
            runs.append([j])
    return runs


def _mostly(flags: Sequence[bool]) -> bool:
    return sum(flags) > len(flags) / 2


def _is_unit(cell: str | None, column: Row) -> bool:
    return bool(cell and not re.fullmatch(GAP, cell) and _mostly(list(map(is_numeral, column))))


def _are_series(parts: list[list[str]], every_column_named: bool) -> bool:
    """The same sub-headings under each heading, or whole numbers that rise."""
    return all(part == parts[0] for part in parts) or (
        not every_column_named
        and all(
            a.isdecimal() and b.isdecimal() and int(a) < int(b)
            for part in parts
            for a, b in pairwise(part)
        )
    )


def _with_row_names(header: Row, body: Cells, reading: TableReading) -> Row:
    """The header, moved right if R's write.table left the row names without a heading."""
    if len(body) < 2 or len(header) < 2 or header[-1] is not None or header[-2] is None:
        return header
    first, *others = body.table.columns
    if (
        others[-1].null_count
        or matches(others[-1], "").all()
        or len(pc.unique(first)) < len(first)
        or matches(first, r"|-?\d*[.,]\d+").all()
    ):
        return header
    if reading.delimiter == "," and not reading.quotes and _may_be_decimal_commas(body):
        return header
    reading.assume("the first column as row names, without a heading")
    return ("", *header[:-1])


def _may_be_decimal_commas(body: Cells) -> bool:
    """A bare 70,5 in every row leaves the header one cell short too."""
    columns = body[:1000].table.columns
    whole = [matches(column, r"-?\d+").all() for column in columns]
    points = any(matches(column, r"-?\d*\.\d+").any() for column in columns)
    return not points and any(a and b for a, b in pairwise(whole))
