"""Shares of the importance, in a terminal. The words and the rounding are those of the page."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd
from rich import box
from rich.console import ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from whatmatters.cli.answers import COLOURS
from whatmatters.diagnostics.evidence import has_skill, nouns
from whatmatters.reporting import words
from whatmatters.reporting.recipe import TITLES, leading_shares, recipe_shares
from whatmatters.results.importance import Importance
from whatmatters.source import Source
from whatmatters.text import listed, printable, rounded

_ROWS = 60
_NUMBERS = 52  # columns taken by all but the name and the bar
_VERDICTS = {"matters": "cyan", "provisional": "yellow", "harmful": "red"}


def plain_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def ranking_parts(
    source: Source, importance: Importance, screen: ConsoleOptions
) -> Iterator[RenderableType]:
    table, (rows, column) = importance.table, nouns(source)
    if not has_skill(source):
        yield Text(
            f"Nothing is ranked: there are too few {rows}, or the outcome is too noisy.", "bold"
        )
        return
    yield Text(f"{importance.measure}: each {column}'s share", "bold")
    if not words.n_open(table):
        yield Text(f"No {column} has an established effect, so these may be shares of noise.")
    yield _ranking(table, column, screen)
    shown, hidden = table.head(_ROWS), table[_ROWS:]
    if len(hidden):
        yield Text(f"... and {len(hidden):,} more, none larger, in the report and in --json.")
    if harmful := hidden["feature"][hidden["verdict"] == "harmful"].tolist():
        yield Text(f"Among those, the model predicts better without {listed(harmful)}.")
    for name, members in (importance.groups or {}).items():
        yield Text(f"{printable(name, 48)} is {listed(members, 10)} together.")
    doubted = defaultdict(list)
    for row in shown[shown["low"].gt(0) | shown["high"].lt(0)].to_dict("records"):
        if row["verdict"] in ("unclear", "negligible"):
            doubted[words.why_not(source, row)].append(row["feature"])
    for why, names in doubted.items():
        yield Text(f"{listed(names, _ROWS)}. {why}")
    yield Text(printable(f"The value is the {importance.unit}."), "dim")


def _ranking(table: pd.DataFrame, column: str, screen: ConsoleOptions) -> Table:
    shares, texts = words.as_shares(table).head(_ROWS), words.share_texts(table)
    names = [Text(printable(name, 48)) for name in table["feature"].head(_ROWS)]
    has_intervals = bool(shares["high"].notna().any())
    drawn = plain_table()
    drawn.add_column(column, overflow="fold")
    for heading in ("share", "95% interval" * has_intervals):
        drawn.add_column(heading, justify="right", no_wrap=True)
    drawn.add_column(overflow="crop", no_wrap=True)
    drawn.add_column("verdict", no_wrap=True)
    drawn.add_column("value", justify="right", no_wrap=True)
    room = screen.max_width - _NUMBERS - max(name.cell_len for name in names)
    step = shares[["importance", "high"]].max(axis=None) / min(max(room, 6), 20)
    for name, (share, *ends), part, row in zip(
        names, texts, shares.itertuples(), table.itertuples(), strict=False
    ):
        style = _VERDICTS.get(row.verdict, "dim")
        drawn.add_row(
            name,
            Text(share),
            Text(" to ".join(ends)),
            Text(_bar(part.importance, part.high, step, screen.ascii_only), style),
            Text(row.verdict, style),
            Text(rounded(row.importance, row.low, row.high)[0], "dim"),
        )
    return drawn


def _bar(value: float, high: float, step: float, plain: bool) -> str:
    """Solid up to the importance, and a line from there to the interval's upper end."""
    solid, reach = (round(x / step) if x > 0 else 0 for x in (value, high))
    block, line = "#-" if plain else "█─"
    return (block * solid).ljust(reach, line)


def recipe_parts(source: Source) -> Iterator[RenderableType]:
    if (found := recipe_shares(source)) is None:
        return
    shares, fits = found
    table = plain_table()
    table.add_column(nouns(source)[1], overflow="fold")
    for title in TITLES.values():
        table.add_column(title, justify="right", no_wrap=True)
    for name, row in leading_shares(shares, _ROWS).iterrows():
        table.add_row(Text(printable(name, 48)), *(f"{share:.1%}" for share in row))
    table.add_row(
        "its forest's R²",
        *(Text(f"{f.score:.3f} {f.grade}", COLOURS[f.grade]) for f in fits.values()),
    )
    yield Text()
    yield Text("Tunny's measures: shares that sum to 1", "bold")
    yield table
