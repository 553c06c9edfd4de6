"""A designed experiment's signed effects, in a terminal."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from whatmatters.effects.anova import anova
from whatmatters.results.anova import Anova
from whatmatters.source import Source, remembered
from whatmatters.sources.classical.source import ExactTests
from whatmatters.text import listed, number, printable, value_texts

_ROWS = 15


@remembered
def planned_effects(source: Source) -> Anova | None:
    """None unless the table is a designed experiment."""
    planned = isinstance(source, ExactTests) and source.analysis.design.planned
    return anova(source) if planned or source.origin.complete_design else None


def effect_parts(result: Anova) -> Iterator[RenderableType]:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("term", overflow="fold")
    for heading in ("effect", "95% interval", "p"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    for row in result.table.head(_ROWS).itertuples():
        signed = ["", ""]
        if pd.notna(row.effect):
            effect = "+" * (row.effect > 0) + number(row.effect)
            signed = [effect, f"{number(row.low)} to {number(row.high)}"]
        about = (
            []
            if pd.isna(row.to_level)
            else [" to ".join(value_texts([row.from_level, row.to_level]))]
        )
        about += [f"aliased with {listed(row.aliases, 2)}"] if row.aliases else []
        cells = printable(row.term, 48), *signed, number(row.p_value, 2), "; ".join(about)
        table.add_row(*map(Text, cells), style="" if row.p_value < 0.05 else "dim")
    yield Text()
    yield Text(printable(result.title), "bold")
    yield table
    if len(result.table) > _ROWS:
        yield Text(f"... and {len(result.table) - _ROWS:,} more in --json.")
