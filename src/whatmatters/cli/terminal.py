"""Drawing the answers in a terminal. Everything goes in as Text, so a name is never markup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from whatmatters.cli.advice import advice_parts
from whatmatters.cli.answers import COLOURS, Answers
from whatmatters.cli.effects import effect_parts
from whatmatters.cli.ranking import ranking_parts, recipe_parts
from whatmatters.diagnostics.findings import findings
from whatmatters.diagnostics.headline import Headline
from whatmatters.reporting import words
from whatmatters.reporting.design import planned_effects
from whatmatters.results.advice import Advice
from whatmatters.source import Source
from whatmatters.text import printable

_SEVERITIES = {"high": "red", "medium": "yellow", "low": "blue"}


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
    importance = ranked(source)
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
    for finding in findings(source).to_frame().itertuples():
        said = f"{finding.message} {finding.advice}"
        if said in told and finding.kind == "failures":  # these are the whole study's
            continue
        told.add(said)  # the ranking's notes repeat some
        yield Text()
        yield _line(f"Finding ({finding.severity}): ", _SEVERITIES[finding.severity]) + _line(
            finding.message
        )
        yield _line(f"  {finding.advice}", "dim")
    if (effects := planned_effects(source)) is not None:
        yield from effect_parts(effects)
        yield from notes(effects.notes)
    yield from recipe_parts(source)
    yield Text()
    yield from ranking_parts(source, importance, screen)
    yield _line(words.fit_detail(fit), "dim")
    yield from notes(importance.notes)
