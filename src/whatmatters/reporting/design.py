"""A designed experiment's signed effects, for the page and the terminal."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.effects.anova import anova, is_planned
from whatmatters.errors import Unavailable
from whatmatters.plots.layout import Ruler
from whatmatters.reporting.charts import View
from whatmatters.reporting.parts import Part
from whatmatters.results.effects import BLOCKS, LACK_OF_FIT, Anova
from whatmatters.source import Source, remembered
from whatmatters.statistics.verdicts import LEVEL
from whatmatters.text import listed, number, rounded, value_texts

_OPEN = 6  # terms


@remembered
def planned_effects(source: Source) -> Anova | None:
    """None unless the table is a designed experiment."""
    try:
        return anova(source) if is_planned(source) else None
    except Unavailable:
        return None


def in_words(term: Any) -> View:
    """One row of the analysis of variance. A term with several directions has no one effect."""
    effect, low, high = rounded(term.effect, term.low, term.high)
    about = []
    if pd.notna(term.to_level):
        about.append(" to ".join(value_texts([term.from_level, term.to_level])))
    if term.aliases:
        about.append(f"aliased with {listed(term.aliases, 3, str)}")
    return {
        "term": term.term,
        "effect": "+" * (term.effect > 0) + effect if pd.notna(term.effect) else "",
        "interval": f"{low} to {high}" if pd.notna(term.effect) else "",
        "p": "<0.001" if term.p_value < 0.001 else number(term.p_value, 2),
        "about": "; ".join(about),
        "is_term": term.term not in (BLOCKS, LACK_OF_FIT),
        "stands_out": term.p_value < LEVEL,
    }


def open_terms(table: pd.DataFrame, least: int) -> pd.Series:
    """The first few, all that stand out, and any whose effect is larger than one of those."""
    size = table["effect"].abs()
    is_open = (table.index < least) | (table["p_value"] < LEVEL)
    is_open |= size > size[is_open].min()
    return is_open | ((~is_open).sum() <= 2)


def signed_effects(source: Source) -> Part | None:
    if (result := planned_effects(source)) is None:
        return None
    table = result.table
    ends = table[["effect", "low", "high"]].to_numpy(float)
    ruler = Ruler.around(np.append(ends, 0))
    rows = [in_words(term) for term in table.itertuples()]
    for row, values in zip(rows, ends, strict=True):
        row["bar"] = ruler.at([0, *values]).tolist() if row["effect"] else None
        row["verdict"] = "matters" if row["stands_out"] else "unclear"
    is_open = open_terms(table, _OPEN)
    view = {
        "open": [row for row, shown in zip(rows, is_open, strict=True) if shown],
        "folded": [row for row, shown in zip(rows, is_open, strict=True) if not shown],
        "notes": result.notes,
    }
    return Part(result.title, "design.html", view, table, "signed-effects", "Signed effects")
