"""Telling a sheet's main table from the summaries and notes around it.

Empty rows and columns cut a sheet into blocks. The largest is in the table, and so is any other
that keeps step with it: columns that have its rows, and rows that have its columns.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.arrays import Array, Bools, Ints
from whatmatters.io.tables.cells import Cells, Strings, TableReading, is_filled, matches
from whatmatters.io.tables.values import GAP, NUMERAL, Numbers
from whatmatters.text import listed, option, quoted

_EMPTY, _MISSING, _NUMBER, _WORD = range(4)  # a date counts as a number


@dataclass(frozen=True)
class _Block:
    """Some of a sheet's rows, in some of its columns."""

    cells: Cells
    every_kind: Array
    rows: Ints
    columns: Ints

    def at(self, rows: Ints) -> _Block:
        return replace(self, rows=rows)

    @property
    def kinds(self) -> Array:
        return self.every_kind[np.ix_(self.rows, self.columns)]

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.kinds))

    @property
    def used(self) -> Ints:
        return self.rows[self.kinds.any(axis=1)]

    @property
    def body(self) -> _Block:
        """From the first row that has a number."""
        return self.at(self.rows[(self.kinds == _NUMBER).any(axis=1).argmax() :])

    def texts(self, j: int) -> Strings:
        return self.cells.table[int(self.columns[j])].take(self.rows)

    def words(self) -> set[tuple[int, str]]:
        """Each with its column."""
        are_words = enumerate((self.kinds == _WORD).T)
        return {(j, w) for j, own in are_words for w in self.texts(j).filter(own).to_pylist()}

    def strips(self) -> list[_Block]:
        """The runs of columns between empty ones."""
        used = self.columns[self.kinds.any(axis=0)]
        return [replace(self, columns=run) for run in _runs(used, used)]

    def stretches(self) -> list[Ints]:
        """The runs of rows between empty ones."""
        return _runs(self.used, self.cells.lines[self.used])

    def __str__(self) -> str:
        row, j = np.argwhere(self.kinds)[0]
        cell, (first, last) = quoted(self.texts(j)[row]), self.cells.lines[self.used[[0, -1]]]
        lines = f"line {first}" if first == last else f"lines {first} to {last}"
        return f"{'the block from ' * (self.size > 1)}{cell} on {lines}"


def _runs(items: Ints, places: Ints) -> list[Ints]:
    return np.split(items, np.flatnonzero(np.diff(places) > 1) + 1) if len(items) else []


def _largest(blocks: list[_Block]) -> _Block:
    return max(blocks, key=lambda block: block.size)


def main_table(cells: Cells, header_row: int | None, reading: TableReading) -> Cells:
    """Rows that are not empty, without what stands apart. A `header_row` settles any doubt."""
    columns = cells.table.columns
    used = np.flatnonzero([is_filled(column).any() for column in columns])
    if np.ptp(cells.lines) < len(cells) and np.ptp(used) < len(used):
        return cells
    kinds = np.column_stack([_kinds(column) for column in columns])
    sheet = _Block(cells, kinds, np.arange(len(cells)), np.arange(len(columns)))
    tables = _stacked(_largest(sheet.strips()))
    named = [one for one in tables if header_row in cells.lines[one.rows]]
    rows = _without_summaries(_largest(named or tables)).rows
    # Titles stay with the first table, since they may turn out to be its headings.
    strips = sheet.at(sheet.rows[rows[0] * (rows[0] > tables[0].rows[0]) : rows[-1] + 1]).strips()
    main, apart = _largest(strips), kinds.copy()
    for strip in strips:
        if strip is main or _keeps_step(strip, main, header_row):
            apart[np.ix_(strip.rows, strip.columns)] = _EMPTY
    if not apart.any():
        return cells
    rest = replace(sheet, every_kind=apart)
    blocks = [strip.at(rows) for strip in rest.strips() for rows in strip.stretches()]
    other = _largest(blocks)
    is_rival = 2 * other.size > main.size and 2 * len(other.used) > len(main.used)
    if is_rival and header_row is None and not _is_summary(other):
        raise ValueError(
            f"{main} and {other} are two tables of like size. Save one alone, or give the line of "
            f"its column names as {option('header_row')}"
        )
    reading.assume(f"{listed(blocks, 3, str)} left out as apart from the table")
    cut = [pc.if_else(apart[:, j] > 0, "", column) for j, column in enumerate(columns)]
    return Cells(pa.table(cut, cells.table.column_names), cells.lines)[(kinds > apart).any(axis=1)]


def _kinds(column: Strings) -> Array:
    tests = [~is_filled(column), matches(column, NUMERAL), matches(column, GAP)]
    return np.select(tests, [_EMPTY, _NUMBER, _MISSING], _WORD).astype(np.int8)


def _stacked(strip: _Block) -> list[_Block]:
    """The tables above one another. Each starts past an empty row, with headings of its own."""
    first_data, starts, known = strip.body.rows[0], [], set[tuple[int, str]]()
    for rows in strip.stretches():
        if rows[0] < first_data:
            known |= strip.at(rows[rows < first_data]).words()
        elif len(rows) > 1 and (body := strip.at(rows).body).rows[0] > rows[0]:
            top = strip.at(rows[rows < body.rows[0]])
            are_names, own = top.kinds == _WORD, top.words()
            is_over_numbers = are_names[:, (body.kinds == _NUMBER).any(axis=0)].any()
            is_new = not own & body.words() and not top.at(top.rows[-1:]).words() <= known
            if is_over_numbers and is_new and are_names.sum(axis=1).max() > 1:
                starts.append(rows[0])
                known = own
    return [strip.at(rows) for rows in np.split(strip.used, np.searchsorted(strip.used, starts))]


def _without_summaries(table: _Block) -> _Block:
    """Down to the last stretch in which some row is like the data."""
    stretches = table.stretches()
    data = table.at(max(table.body.stretches(), key=len))
    is_usual = (data.kinds > _EMPTY).mean(axis=0) > 0.5
    are_numbers = (data.kinds == _NUMBER).mean(axis=0) > 0.5
    for below in map(table.at, stretches[::-1]):
        if below.rows[-1] <= data.rows[-1]:
            break
        fits = ~(below.kinds[:, are_numbers] == _WORD).any(axis=1)
        fits &= 2 * np.count_nonzero(below.kinds[:, is_usual], axis=1) > is_usual.sum()
        above = table.at(table.rows[table.rows < below.rows[0]]).body
        # Rows under labels of their own must be no means, and whole unless all rows have labels.
        if fits.any() and _is_summary(below) and not below.words() & above.words():
            fits &= not _has_means(below, above, are_numbers)
            fits &= below.kinds[:, above.kinds.all(axis=0)].all(axis=1) | _is_summary(above)
        if fits.any():
            break
        table = table.at(table.rows[table.rows < below.rows[0]])
    return table


def _has_means(below: _Block, above: _Block, are_numbers: Bools) -> bool:
    """Whether some row holds the mean of every column above it, to the digits that it shows."""
    agrees, is_new = np.full((2, len(below.rows)), [[True], [False]])
    for j in np.flatnonzero(are_numbers).tolist():
        own, column = (Numbers(block.texts(j)).values(".") for block in (below, above))
        mean = np.nansum(column) / max(1, np.isfinite(column).sum())
        places = pc.utf8_length(pc.replace_substring_regex(below.texts(j), r"^[^.,]*[.,]?", ""))
        agrees &= np.abs(own - mean) <= 0.51 * 0.1 ** np.asarray(places).clip(max=9)
        is_new |= ~np.isin(own, column)  # a whole number may well be the rounded mean of its like
    return bool((agrees & is_new).any())


def _is_summary(block: _Block) -> bool:
    """Whether each row has a label of its own, as in a summary or in notes and seldom in data."""
    body = block.at(block.body.used)
    first = int((are_words := body.kinds == _WORD).any(axis=0).argmax())
    is_labelled = are_words[:, first].all() or _NUMBER not in body.kinds
    labels = body.texts(first).filter(are_words[:, first])
    return bool(is_labelled) and len(pc.unique(labels)) == len(labels)


def _keeps_step(strip: _Block, main: _Block, header_row: int | None) -> bool:
    """Whether columns past an empty one have the main block's rows."""
    full = main.rows[2 * np.count_nonzero(main.kinds, axis=1) > len(main.columns)]
    full = full if len(full) else main.used
    first_data = max(full[0] + 1, main.at(full).body.rows[0])
    own, data = strip.used[strip.used >= first_data], full[full >= first_data]
    if not len(own) or not len(data) or strip.used[0] > first_data:
        return False
    # It may run on below the table, by a row for a total, or lack the last value.
    last = next(
        run[-1] for run in strip.at(np.arange(len(strip.cells))).stretches() if own[-1] in run
    )
    is_long = 2 * len(own) > len(data)
    if is_long and data[-2:][0] <= last <= main.used[-1] + 1:
        return True
    if not np.isin(strip.used, full[full < first_data]).any():  # it has no name among the others
        return False
    # A table of its own is solid, while columns of data have their gaps anywhere.
    if not np.isin(data[data <= own[-1]], own).all():
        words, numbers = ((strip.at(own).kinds == kind).any(axis=0) for kind in (_WORD, _NUMBER))
        return is_long or not ((words & numbers).any() or _is_summary(strip.at(own)))
    is_doubtful = is_long and not _is_summary(strip)
    if is_doubtful and header_row is None:
        raise ValueError(
            f"{strip} is past an empty column and ends on another line than the rest, so it may "
            "be a table of its own. If so, move it to another sheet. If not, pass "
            + option("header_row", int(main.cells.lines[full[0]]))
        )
    return is_doubtful
