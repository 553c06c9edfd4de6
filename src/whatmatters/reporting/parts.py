"""A page is chapters of parts. Each part has a template, a link, and a table to download."""

from __future__ import annotations

import base64
import hashlib
import platform
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from whatmatters.reporting.charts import View
from whatmatters.reporting.tables import csv_link, lay_out
from whatmatters.text import listed, number, percent, printable, with_range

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


@dataclass(frozen=True, eq=False)
class Part:
    """A section of a page."""

    heading: str  # empty for a part that has neither a heading nor a link
    template: str  # a file in templates/, which gets `view` as its variables, and `draw`
    view: View
    table: pd.DataFrame | None = None  # what is shown, to be downloaded
    stem: str = ""  # of the download's name and the part's anchor; by default the template's
    link: str = ""  # a shorter heading, for the list of parts
    folded: str = ""  # in place of a heading: the line that opens a part which starts closed


@dataclass(frozen=True, eq=False)
class Chapter:
    """Parts about one subject. Any that is None is left out."""

    parts: Sequence[Part | None]
    subject: str = ""  # the target, which the names of the downloads tell
    heading: str = ""
    link: str = ""  # what the list of parts calls it


def render(heading: str, chapters: Sequence[Chapter], title: str | None = None) -> str:
    """The whole page."""
    taken = Counter[str]()

    def unique(*words: str) -> str:
        name = "-".join(filter(None, map(_slug, words)))
        taken[name.casefold()] += 1
        return name if taken[name.casefold()] == 1 else f"{name}-{taken[name.casefold()]}"

    def shown(part: Part, subject: str) -> View:
        name = unique(subject, part.stem or part.template.removesuffix(".html"))
        csv = None if part.table is None else csv_link(part.table)
        html = environment().get_template(part.template).render(part.view)
        names = {"heading": part.heading, "folded": part.folded, "link": part.link or part.heading}
        return names | {"name": name, "csv": csv, "html": html}

    filled = [
        {"heading": one.heading, "link": one.link, "parts": parts}
        for one in chapters
        if (parts := [shown(part, one.subject) for part in one.parts if part])
    ]
    script = environment().get_template("page.js").render()
    return (
        environment()
        .get_template("page.html")
        .render(
            heading=heading,
            title=title,
            chapters=filled,
            versions=_versions(),
            script=script,
            # The page's policy lets this one script run, which holds nothing of the user's.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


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
        # Escaping keeps markup out; this keeps out what would reorder or hide the text around it.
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
    made.filters["count_of"] = "{:,}".format
    made.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    made.globals |= {"zip": zip, "lay_out": lay_out, "with_range": with_range}
    made.globals["draw"] = made.get_template("charts.html").module
    return made
