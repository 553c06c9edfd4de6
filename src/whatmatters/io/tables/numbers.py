"""Numbers as people write them: 1.234,5 and (12) and $3 and 5 kg."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whatmatters.arrays import Floats
from whatmatters.io.tables.reading import Strings, blank, mask, matches, rewrite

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
_ROUGHLY = re.compile(r"[-+−($€£¥ ]*[.,]?\d[-+\d.,:/ eET±]*[%)€]?")


def is_number(cell: str | None) -> bool:
    """Whether one cell looks like a number or a date, and so not like a name."""
    return bool(cell and _ROUGHLY.fullmatch(cell))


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
