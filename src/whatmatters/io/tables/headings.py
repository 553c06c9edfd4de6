"""Column names that are not one full row: headings over sub-headings, and R's short header."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import pyarrow.compute as pc

from whatmatters.io.tables.numbers import GAP, is_number
from whatmatters.io.tables.reading import Cells, Reading, Row, matches

_EXPORT_DETAIL = re.compile(r".*:|\d+[-/.]\d+[-/.]\d+.*")


def stacked(top: Row, sub: Row, *below: Row) -> Row | None:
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
    if any(is_number(sub[j]) or (sub[j] and sub[j] in columns[j]) for j in single):
        return None  # a row of data
    numbered = all(is_number(cell) for part in parts for cell in part)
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
    return bool(cell and not re.fullmatch(GAP, cell) and _mostly(list(map(is_number, column))))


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


def with_row_names(header: Row, body: Cells, reading: Reading) -> Row:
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
