"""A designed experiment's signed effects, in a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from whatmatters.cli.ranking import plain_table
from whatmatters.reporting.design import in_words, open_terms
from whatmatters.results.effects import Anova
from whatmatters.text import printable

_ROWS = 15


def effect_parts(result: Anova) -> Iterator[RenderableType]:
    table = plain_table()
    table.add_column("term", overflow="fold")
    for heading in ("effect", "95% interval", "p"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    is_open = open_terms(result.table, _ROWS)
    for row in map(in_words, result.table[is_open].itertuples()):
        cells = (
            printable(row["term"], 48),
            row["effect"],
            row["interval"],
            row["p"],
            printable(row["about"]),
        )
        table.add_row(*map(Text, cells), style="" if row["stands_out"] else "dim")
    yield Text()
    yield Text(printable(result.title), "bold")
    yield table
    if hidden := (~is_open).sum():
        yield Text(f"... and {hidden:,} more in the report and in --json.")
