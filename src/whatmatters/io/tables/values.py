"""Numbers and dates as people write them.

Numbers such as 1.234,5 and (12) and $3 and 5 kg; dates such as 2024-01-31, 31.01.24, 1/31/2024,
31 Jan 2024 and 2024年1月31日.
"""

from __future__ import annotations

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.arrays import Floats
from whatmatters.io.tables.cells import Strings, blank, mask, matches, rewrite

# A gap in any column, and one among numbers or dates. "None" and "Na" are real categories.
TEXT_GAP = (
    r"NA|[Nn]/[Aa]|[Nn]\.[Aa]\.|-?NaN|-?nan|NAN|NULL|[Nn]ull|<NA>|NaT|\\N|\?|#N/A|#NV|#[A-Z/0]+[!?]"
)
GAP = rf"(?i:{TEXT_GAP}|na|none|nil|missing|unknown|n\.?d\.?|k\.? ?a\.|[-–—−.]+|#+|なし|不明|欠損)"

_MONEY = r"[$€£¥₹]"
# Glued letters are mostly labels (3D, 1st), so only common units may go without a space.
_UNIT = rf"{_MONEY}|[%円°]\pL?|[kcmµμ]?[mg]|m?s|k?Wh?| \pL[\pL/]*[23]?"
_PARTS = rf"^(?P<sign>[-+]?)(?P<money>{_MONEY}?) ?(?P<digits>.*?[\d.fy]) ?(?P<unit>{_UNIT})?$"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_FORMS = {
    mark: rf"[-+]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d+|\.)?"
    rf"|[{mark}]\d+){_EXPONENT}|(?i:inf|infinity))"
    for mark, other in (".,", ",.")
}
# The spread in 81.7 ± 0.7, with any letters or stars that mark significance. A unit may follow.
_SPREAD = rf" ?(?:±|\+ ?/? ?-) ?{_MONEY}?[\d.,]*\d{_EXPONENT}(?: ?[a-fA-F]{{1,4}}$| ?\*+$)?"
NUMERAL = r"[-+−($€£¥ ]*[.,]?\d[-+\d.,:/ eET±]*[%)€]?"  # roughly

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


def is_numeral(cell: str | None) -> bool:
    """Whether one cell looks like a number or a date, and so not like a name."""
    return bool(cell and re.fullmatch(NUMERAL, cell))


class Numbers:
    """The cells of one column that can be read as numbers, under either decimal mark."""

    def __init__(self, cells: Strings) -> None:
        cells = rewrite(pc.utf8_normalize(cells, "NFKC"), ("[−–]", "-"))
        self.has_spreads = mask(pc.match_substring_regex(cells, _SPREAD)).any()
        if self.has_spreads:  # brackets around both are no minus sign
            cells = rewrite(cells, (rf"^\((.*){_SPREAD}\)( .*)?$", r"\1\2"), (_SPREAD, ""))
            cells = rewrite(cells, ("% ?%$", "%"))
        cells = rewrite(
            cells,
            ("∞", "inf"),
            (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
            ("Inf$|INF$", "inf"),
        )
        parts = pc.extract_regex(cells, _PARTS)
        sign, money, digits, unit = (pc.struct_field(parts, j) for j in range(4))
        self._digits = pc.binary_join_element_wise(sign, digits, "")
        self._fits = {mark: matches(self._digits, form) for mark, form in _FORMS.items()}
        self.readable = self._fits["."] | self._fits[","]
        self.unit = self._keep_one_unit(pc.binary_join_element_wise(money, unit, ""))

    def _keep_one_unit(self, units: Strings) -> str:
        """5 kg and 5 g are not the same number, so only the commonest unit is read."""
        units = pc.utf8_trim_whitespace(units)
        counts = pc.value_counts(units.filter(self.readable))
        if not len(counts):
            return ""
        unit = counts.field(0)[np.argmax(counts.field(1))].as_py()
        # Accountants write the currency beside only some of the amounts.
        if (
            len(counts) > 2
            or not matches(counts.field(0), f"{_MONEY}?").all()
            or "" not in (counts.field(0).to_pylist())
        ):
            self.readable &= mask(pc.equal(units, unit))
        return unit

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some cell proves."""
        point, comma = (self._fits[mark] & self.readable for mark in ".,")
        return {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}

    def doubtful(self) -> Strings:
        """The cells that the decimal mark changes, such as 1,234."""
        return self._digits.filter(
            self.readable & matches(self._digits, r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
        )

    def values(self, mark: str) -> Floats:
        """Each cell's number, or NaN. `mark` decides only where a cell fits both."""
        values = np.full(len(self.readable), np.nan)
        for one in sorted(_FORMS, key=mark.__eq__):
            if (fits := self._fits[one] & self.readable).any():
                grouping = "[, '’]" if one == "." else "[. '’]"
                plain = rewrite(blank(self._digits, ~fits), (grouping, ""), (",", "."))
                values[fits] = np.asarray(plain.cast(pa.float64()))[fits]
        return values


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
