"""Drawing the answers in a terminal. Everything goes in as Text, so a name is never markup."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TextIO

import pandas as pd
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from whatmatters.cli.advice import advice_parts
from whatmatters.cli.answers import Answers
from whatmatters.cli.effects import effect_parts
from whatmatters.diagnostics.findings import findings
from whatmatters.diagnostics.headline import Headline
from whatmatters.reporting.design import planned_effects
from whatmatters.results.advice import Advice
from whatmatters.source import Source
from whatmatters.text import printable

_ROWS = 60
_NUMBERS = 50  # columns taken by all but the name and the bar
_GRADES = {"good": "green", "fair": "yellow", "low": "red"}
_SEVERITIES = {"high": "red", "medium": "yellow", "low": "blue"}
_VERDICTS = {"matters": "cyan", "harmful": "red"}


def show(answers: Answers, ranked: Headline, file: TextIO) -> None:
    console = _console(file)
    told: set[str] = set()  # a note that holds for every target is given once
    for target, source in answers.items():
        _print(console, _parts(target, source, ranked, told, console.options))


def show_advice(advice: Advice, file: TextIO, only_notes: bool) -> None:
    _print(_console(file), map(_line, advice.notes) if only_notes else advice_parts(advice))


def _console(file: TextIO) -> Console:
    console = Console(file=file)
    # Squeezed any further, the table would lose its names. A file has no edge.
    console.width = max(console.width, 72) if console.is_terminal else 120
    return console


def _print(console: Console, parts: Iterator[RenderableType]) -> None:
    with console:
        for part in parts:
            # The terminal wraps sentences by itself, and a log keeps each on one line.
            console.print(part, soft_wrap=isinstance(part, Text))
        console.print()


def _line(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def _parts(
    target: str, source: Source | str, ranked: Headline, told: set[str], screen: ConsoleOptions
) -> Iterator[RenderableType]:
    def notes(sentences: Sequence[str]) -> list[Text]:
        new = [note for note in dict.fromkeys(sentences) if note not in told]
        told.update(new)
        return [_line(note, "dim") for note in new]

    heading = _line(f"What matters for {target}: ", "bold")
    if isinstance(source, str):
        yield heading + _line(source)
        return
    assert source.fit is not None
    importance = ranked(source)
    yield heading + _line(source.fit, _GRADES[source.fit.grade])
    yield from notes(source.notes)
    if source.fit.dropped:
        counts = "; ".join(f"{reason} ({count:,})" for reason, count in source.fit.dropped.items())
        yield _line(f"Rows left out: {counts}.")
    by_reason = defaultdict(list)
    for name, reason in source.left_out.items():
        by_reason[reason].append(printable(name, 40))
    if by_reason:
        listed = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
        yield _line(f"Columns left out: {listed}.")
    for finding in findings(source).to_frame().itertuples():
        yield Text()
        yield _line(f"Finding ({finding.severity}): ", _SEVERITIES[finding.severity]) + _line(
            finding.message
        )
        yield _line(f"  {finding.advice}", "dim")
        told.add(f"{finding.message} {finding.advice}")  # the ranking's notes repeat some
    table = importance.to_frame()
    if len(table):
        yield Text()
        yield _line(importance.title, "bold")
        yield _ranking(table.head(_ROWS), screen)
    if len(table) > _ROWS:
        yield _line(f"... and {len(table) - _ROWS:,} more in the report and in --json.")
    yield from notes(importance.notes)
    if (effects := planned_effects(source)) is not None:
        yield from effect_parts(effects)
        yield from notes(effects.notes)


def _ranking(rows: pd.DataFrame, screen: ConsoleOptions) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("feature", overflow="fold")
    for heading in ("importance", "95% interval"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(overflow="crop", no_wrap=True)
    table.add_column("verdict", no_wrap=True)
    ends = rows[["importance", "high"]].to_numpy(float).ravel()
    top = max(filter(math.isfinite, ends), default=0)
    names = [Text(printable(name, 48)) for name in rows["feature"]]
    room = screen.max_width - _NUMBERS - max(name.cell_len for name in names)
    step = top / min(max(room, 8), 20)
    for name, row in zip(names, rows.itertuples(), strict=True):
        style = _VERDICTS.get(row.verdict, "dim")
        interval = f"{_number(row.low)} to {_number(row.high)}" if row.low == row.low else ""
        table.add_row(
            name,
            Text(_number(row.importance)),
            Text(interval),
            Text(_bar(row.importance, row.high, step, screen.ascii_only), style),
            Text(row.verdict, style),
        )
    return table


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _bar(value: float, high: float, step: float, plain: bool) -> str:
    """Solid up to the importance, and a line from there to the interval's upper end."""
    solid, reach = (round(x / step) if 0 < x < math.inf else 0 for x in (value, high))
    block, line = "#-" if plain else "█─"
    return (block * solid).ljust(reach, line)
