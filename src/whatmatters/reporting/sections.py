"""A page is chapters of sections. Each has a template, a link, and a table to download."""

from __future__ import annotations

import base64
import hashlib
import platform
import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pandas as pd

from whatmatters.reporting.charts import View
from whatmatters.reporting.words import by_reader, written_out
from whatmatters.text import listed, number, percent, printable, value_text, with_range

_LIBRARIES = (
    "whatmatters",
    "numpy",
    "pandas",
    "numba",
    "sklearn",
    "xgboost",
    "lightgbm",
    "catboost",
    "optuna",
)
_WIDTHS = (18, 22, 28, 35, 42, 50, 58, 65)  # in rem; the style sheet has a rule for each
_LETTER, _PADDING = 0.5, 1.1  # in rem
_FORMULA = ("=", "+", "-", "@")
_SHORT = 24  # letters, beyond which a cell is words that may wrap anywhere


@dataclass(frozen=True, eq=False)
class Section:
    """A template with its variables, and what the page puts around it."""

    heading: str  # empty for a section that has neither a heading nor a link
    template: str  # a file in templates/, which gets `view` as its variables, and `draw`
    view: View
    table: pd.DataFrame | None = None  # what is shown, to be downloaded
    stem: str = ""  # of the download's name and the section's anchor; by default the template's
    link: str = ""  # a shorter heading, for the list of sections
    folded: str = ""  # in place of a heading: the line that opens a section which starts closed

    def closed(self) -> Section:
        """As a second opinion, which takes one line and is printed only if it is opened."""
        return replace(self, heading="", link="", folded=self.folded or self.heading)


@dataclass(frozen=True, eq=False)
class Chapter:
    """Sections about one subject. Any that is None is left out."""

    sections: Sequence[Section | None]
    subject: str = ""  # the target, which the names of the downloads tell
    heading: str = ""


def render(heading: str, chapters: Sequence[Chapter], title: str | None = None) -> str:
    """The whole page."""
    taken = Counter[str]()

    def unique(*words: str) -> str:
        name = "-".join(filter(None, map(_slug, words)))
        taken[name.casefold()] += 1
        return name if taken[name.casefold()] == 1 else f"{name}-{taken[name.casefold()]}"

    def shown(section: Section, subject: str) -> View:
        name = unique(subject, section.stem or section.template.removesuffix(".html"))
        csv = None if section.table is None else csv_link(section.table)
        html = environment().get_template(section.template).render(section.view)
        names = {
            "heading": section.heading,
            "folded": section.folded,
            "link": section.link or section.heading,
        }
        return names | {"name": name, "csv": csv, "html": html}

    filled = [
        {"heading": one.heading, "sections": sections}
        for one in chapters
        if (sections := [shown(section, one.subject) for section in one.sections if section])
    ]
    script = environment().get_template("page.js").render()
    # The page's policy lets this one script run, which holds nothing of the user's.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    view = {"heading": heading, "title": title, "chapters": filled, "versions": _versions()}
    return environment().get_template("page.html").render(view, script=script, script_hash=digest)


def _slug(text: str) -> str:
    """Safe in a file's name on any system."""
    return re.sub(r"\W+", "-", str(text))[:40].strip("-")


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if sys.modules.get(name)}
    return loaded | {"Python": platform.python_version()}


@cache
def environment() -> Any:
    import jinja2

    def shown(value: Any) -> Any:
        # Escaping keeps markup out. This spells out control characters, which could hide text.
        plain = hasattr(value, "__html__") or str(value).isprintable()
        return value if plain else printable(value)

    made = jinja2.Environment(
        loader=jinja2.PackageLoader("whatmatters.reporting"),
        autoescape=True,
        finalize=shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"listed": listed, "percent": percent, "number": number, "short": printable}
    made.filters |= {"count_of": "{:,}".format, "written_out": written_out, "by_reader": by_reader}
    made.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    made.globals |= {"zip": zip, "lay_out": lay_out, "with_range": with_range}
    made.globals["draw"] = made.get_template("charts.html").module
    return made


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
    letters += [7] * bool(bar)  # the style sheet's least room for a bar's figure
    return _PADDING + max(_LETTER * min(word, 14), _LETTER * max(letters, default=0) + bar)


def csv_link(table: pd.DataFrame) -> str:
    """The table as a data URL, in which no text is a formula to a spreadsheet."""
    text = table.astype(object).map(_inert).rename(columns=_inert).to_csv(index=False)
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    data = base64.b64encode(text.encode("utf-8-sig", "backslashreplace")).decode()
    return f"data:text/csv;charset=utf-8;base64,{data}"


def _inert(cell: Any) -> Any:
    if isinstance(cell, list):
        cell = ", ".join(cell)
    risky = isinstance(cell, str) and (
        cell.lstrip().startswith(_FORMULA) or cell[:1] in ("\t", "\r")
    )
    return f"'{cell}" if risky else cell
