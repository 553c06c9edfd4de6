"""The answers in a terminal, in the page's words. All goes in as Text, so no name is markup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import pandas as pd
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Column, Table
from rich.text import Text

from whatmatters.cli.answers import COLOURS, Answers
from whatmatters.diagnostics.evidence import has_skill, nouns
from whatmatters.diagnostics.findings import findings_beside
from whatmatters.diagnostics.headline import Headline
from whatmatters.reporting import words
from whatmatters.reporting.first_screen import (
    TITLES,
    leading_shares,
    open_terms,
    planned_effects,
    recipe_shares,
    term_words,
)
from whatmatters.reporting.study import trial_rows
from whatmatters.results.advice import Advice
from whatmatters.results.effects import Anova
from whatmatters.results.importance import Importance
from whatmatters.results.performance import Selection
from whatmatters.source import Source
from whatmatters.text import listed, printable, rounded

_SEVERITIES = {"high": "red", "medium": "yellow", "low": "blue"}
_ROWS = 60
_FIXED = 52  # columns taken by all but the name and the bar
_VERDICTS = {"matters": "cyan", "provisional": "yellow", "harmful": "red"}
# Kinds of column.
_WORDS, _WHOLE = {"overflow": "fold"}, {"no_wrap": True}
_NUMBER, _BAR = {"justify": "right", "no_wrap": True}, {"overflow": "crop", "no_wrap": True}
_TERMS = 15
_ACTIONS = {"narrow": "cyan", "widen": "yellow", "freeze": "dim", "keep": ""}


def show(answers: Answers, ranked: Headline, chosen: dict[str, Selection], file: TextIO) -> None:
    console = _console(file)
    told: set[str] = set()  # a note that holds for every target is given once
    for target, source in answers.items():
        _print(console, _parts(target, source, ranked, told, console.options))
        if target in chosen:
            _print(console, _selection_parts(chosen[target]))


def show_advice(advice: Advice, file: TextIO, only_notes: bool) -> None:
    _print(_console(file), map(_line, advice.notes) if only_notes else _advice_parts(advice))


def _console(file: TextIO) -> Console:
    console = Console(file=file)
    # Any narrower, and the table would lose its names. A file has no width of its own.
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
    importance = ranked.for_reading(source)
    fit = importance.fit
    assert fit is not None
    yield heading + _line(f"{fit.grade} fit", COLOURS[fit.grade])
    yield _line(words.fit_sentence(source, fit))
    yield from notes(source.notes)
    if fit.dropped:
        counts = "; ".join(f"{reason} ({count:,})" for reason, count in fit.dropped.items())
        yield _line(f"Rows left out: {counts}.")
    by_reason = defaultdict(list)
    for name, reason in source.left_out.items():
        by_reason[reason].append(printable(name, 40))
    if by_reason:
        listed = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
        yield _line(f"Columns left out: {listed}.")
    for finding in findings_beside(source, importance).itertuples():
        said = f"{finding.message} {finding.advice}"
        if said in told and finding.kind == "failures":  # these are the whole study's
            continue
        told.add(said)  # the ranking's notes repeat some
        yield Text()
        severity = _line(f"Finding ({finding.severity}): ", _SEVERITIES[finding.severity])
        yield severity + _line(finding.message)
        yield _line(f"  {finding.advice}", "dim")
    if (effects := planned_effects(source)) is not None:
        yield from _effect_parts(effects)
        yield from notes(effects.notes)
    yield from _recipe_parts(source)
    yield Text()
    yield from _ranking_parts(source, importance, screen)
    yield _line(words.fit_detail(fit), "dim")
    yield from notes(importance.notes)


def _table(headings: Sequence[str], *kinds: Any) -> Table:
    made = [Column(heading, **kind) for heading, kind in zip(headings, kinds, strict=True)]
    return Table(*made, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _ranking_parts(
    source: Source, importance: Importance, screen: ConsoleOptions
) -> Iterator[RenderableType]:
    table, column = importance.table, nouns(source)[1]
    if not has_skill(source):
        yield Text(words.nothing_ranked(source), "bold")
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
    yield _line(f"The value is the {importance.unit}.", "dim")


def _ranking(table: pd.DataFrame, column: str, screen: ConsoleOptions) -> Table:
    shares, texts = words.as_shares(table).head(_ROWS), words.share_texts(table)
    names = [Text(printable(name, 48)) for name in table["feature"].head(_ROWS)]
    interval = "95% interval" if shares["high"].notna().any() else ""
    headings = column, "share", interval, "", "verdict", "value"
    drawn = _table(headings, _WORDS, _NUMBER, _NUMBER, _BAR, _WHOLE, _NUMBER)
    if seen := words.on_training_rows(table):
        drawn.add_column("in training", justify="right", no_wrap=True)
    room = screen.max_width - _FIXED - 13 * bool(seen) - max(name.cell_len for name in names)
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
            *[Text(text, "dim") for text in seen[row.Index : row.Index + 1]],
        )
    return drawn


def _bar(value: float, high: float, step: float, plain: bool) -> str:
    """Solid up to the importance, and a line from there to the interval's upper end."""
    solid, reach = (round(x / step) if x > 0 else 0 for x in (value, high))
    block, line = "#-" if plain else "█─"
    return (block * solid).ljust(reach, line)


def _selection_parts(result: Selection) -> Iterator[RenderableType]:
    yield _line(f"{result.title}: ", "bold") + _line(", ".join(result.kept))
    table = _table(["features", "loss", "95% interval", ""], *[_NUMBER] * 3, _WHOLE)
    for count, *numbers in result.path.itertuples(index=False):
        loss, *ends = rounded(*numbers)
        table.add_row(f"{count:,}", loss, " to ".join(ends), "kept" * (count == len(result.kept)))
    yield table
    yield from (_line(note, "dim") for note in result.notes)


def _recipe_parts(source: Source) -> Iterator[RenderableType]:
    if (found := recipe_shares(source)) is None:
        return
    shares, fits = found
    table = _table([nouns(source)[1], *TITLES.values()], _WORDS, *[_NUMBER] * len(TITLES))
    for name, row in leading_shares(shares, _ROWS).iterrows():
        table.add_row(Text(printable(name, 48)), *(f"{share:.1%}" for share in row))
    table.add_row(
        "its forest's R²",
        *(Text(f"{f.score:.3f} {f.grade}", COLOURS[f.grade]) for f in fits.values()),
    )
    yield Text()
    yield Text("Tunny's measures: shares that sum to 1", "bold")
    yield table


def _effect_parts(result: Anova) -> Iterator[RenderableType]:
    table = _table(["term", "effect", "95% interval", "p", ""], _WORDS, *[_NUMBER] * 3, _WORDS)
    is_open = open_terms(result.table, _TERMS)
    for row in map(term_words, result.table[is_open].itertuples()):
        cells = printable(row["term"], 48), row["effect"], row["interval"], row["p"], row["about"]
        table.add_row(*map(_line, cells), style="" if row["stands_out"] else "dim")
    yield Text()
    yield _line(result.title, "bold")
    yield table
    if hidden := (~is_open).sum():
        yield Text(f"... and {hidden:,} more in the report and in --json.")


def _advice_parts(advice: Advice) -> Iterator[RenderableType]:
    yield _line(advice.title, "bold")
    if advice.is_of_table:
        yield from map(_line, advice.remarks())
        return
    yield _line(advice.about)
    table = _table(["parameter", "action", "next", "why"], _WORDS, _WHOLE, _WORDS, _WORDS)
    for row in advice.summary().itertuples():
        cells = printable(row.parameter, 48), row.action, printable(row.next, 48), row.reason
        table.add_row(*map(_line, cells), style=_ACTIONS[row.action])
    yield table
    remarks = advice.remarks()
    if remarks and remarks[0].startswith("The best trial"):
        names, ((_, *values),) = trial_rows(
            advice, advice.best[["number", *advice.study.parameters]]
        )
        settings = [f"{name} = {value}" for name, value in zip(names[1:], values, strict=True)]
        remarks[0] += f" It has {listed(settings, 12, str)}."
    yield from map(_line, remarks)
