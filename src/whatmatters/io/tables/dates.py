"""Dates as people write them: 2024-01-31, 31.01.24, 1/31/2024, 31 Jan 2024, 2024年1月31日."""

from __future__ import annotations

import pandas as pd
import pyarrow.compute as pc

from whatmatters.io.tables.reading import Strings, blank, matches, rewrite

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*\.?"
_TIME = r"(?:(?:T|,? +)\d\d?:\d\d.*)?"
_D, _M = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_YEAR_LAST = rf"(?:{_D}[-/.]{_M}|{_M}[-/.]{_D})[-/.](?:\d\d|[12]\d{{3}}){_TIME}"
_VERSION = r"(?:\d\.\d+|\d+\.\d)\.\d\d"  # 1.2.10
_OTHERS = (
    rf"(?:[12]\d{{3}}[-/.年]{_M}[-/.月]{_D}日?"
    rf"|{_D}\.?[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} {_D},? \d{{4}}){_TIME}"
)
_FIELDS = r"^(\d\d?)[-/.](\d\d?)[-/.]"
_ABOVE_12 = r"(?:1[3-9]|2\d|3[01])"


class Dates:
    """The cells of one column that look like dates, in either order of day and month."""

    def __init__(self, cells: Strings) -> None:
        self._year_last = matches(cells, _YEAR_LAST) & ~matches(cells, _VERSION)
        self.readable = self._year_last | matches(cells, _OTHERS)
        self._cells = blank(cells, ~self.readable)

    @property
    def orders(self) -> set[str]:
        """The orders that some cell proves. Nobody puts the month first between dots."""
        cells = self._cells.filter(self._year_last)
        signs = {"month-first": rf"\d\d?[-/.]{_ABOVE_12}\D.*", "day-first": rf"{_ABOVE_12}\D.*"}
        proved = {order for order, sign in signs.items() if matches(cells, sign).any()}
        return proved or ({"day-first"} if matches(cells, r"\d\d?\..*").any() else set())

    def doubtful(self) -> Strings:
        """The cells that the order changes."""
        cells = self._cells.filter(self._year_last)
        return cells.filter(pc.not_equal(_iso(cells, "day-first"), _iso(cells, "month-first")))

    def values(self, order: str) -> pd.Series:
        """Each cell's moment, or NaT. A time with an offset is given in UTC."""
        iso = _iso(self._cells, order)
        text = pd.Series(iso.to_pandas())
        moments = _parse(text, "ISO8601")
        if (worded := matches(iso, r".*\pL\pL.*")).any():  # a month's name, or AM and PM
            return moments.mask(worded, _parse(text[worded], "mixed"))
        return moments


def _iso(cells: Strings, order: str) -> Strings:
    month_day = r"\2-\1" if order == "day-first" else r"\1-\2"
    return rewrite(
        cells,
        (_FIELDS + r"(\d{4})", rf"\3-{month_day}"),
        (_FIELDS + r"(69|[7-9]\d)", rf"19\3-{month_day}"),  # the century as POSIX has it
        (_FIELDS + r"(\d\d)", rf"20\3-{month_day}"),
        (r"^(\d{4})[-/.年]0?(\d\d?)[-/.月]0?(\d\d?)日?,?", r"\1-\2-\3"),
    )


def _parse(text: pd.Series, format: str) -> pd.Series:
    moments = pd.to_datetime(text, format=format, errors="coerce", utc=True)
    return moments.dt.tz_localize(None).dt.as_unit("us")
