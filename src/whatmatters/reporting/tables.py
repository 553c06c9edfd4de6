"""Tables that never cut a number: where one has no room, each row wraps under its own name."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from whatmatters.text import printable, value_text

_WIDTHS = (18, 22, 28, 35, 42, 50, 58, 65)  # in rem; the style sheet has a rule for each
_LETTER, _PADDING = 0.5, 1.1  # in rem
_FORMULA = ("=", "+", "-", "@")
_SHORT = 24  # letters, beyond which a cell is words that may wrap anywhere


@dataclass(frozen=True)
class Cell:
    """A cell that shows more than its text."""

    text: str
    depth: float | None = None  # of its colour, from 0 to 100
    bar: float | None = None  # a bar's length, from 0 to 100
    faint: bool = False
    note: str = ""  # in small print beneath

    @property
    def is_words(self) -> bool:
        return len(self.text) > _SHORT


def lay_out(columns: Sequence[Any], rows: Iterable[Iterable[Any]]) -> dict[str, Any]:
    """Headings and cells as `Cell`s, and the width below which the rows must wrap."""
    head, *body = ([*map(_cell, row)] for row in (columns, *rows))
    needed = sum(_width(heading, cells) for heading, *cells in zip(head, *body, strict=True))
    return {
        "head": head,
        "body": body,
        "needs": next((width for width in _WIDTHS if needed <= width), "more"),
    }


def _cell(value: Any) -> Cell:
    if isinstance(value, Cell):
        return value
    return Cell(printable(value) if isinstance(value, str) else value_text(value))


def _width(heading: Cell, cells: list[Cell]) -> float:
    word = max(map(len, f"{heading.text} {heading.note}".split()), default=0)
    letters = [18 if cell.is_words else len(cell.text) for cell in cells]
    bar = 1.4 * any(cell.bar is not None for cell in cells)
    return _PADDING + max(_LETTER * min(word, 14), _LETTER * max(letters, default=0) + bar)


def csv_link(table: pd.DataFrame) -> str:
    """The table as a data URL, in which no text is a formula to a spreadsheet."""
    text = table.astype(object).map(_inert).rename(columns=_inert).to_csv(index=False)
    # Excel takes a file for UTF-8 only if it starts with the mark.
    data = base64.b64encode(text.encode("utf-8-sig", "backslashreplace")).decode()
    return f"data:text/csv;charset=utf-8;base64,{data}"


def _inert(cell: Any) -> Any:
    if isinstance(cell, list):
        cell = ", ".join(cell)
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(_FORMULA) or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if risky else cell
