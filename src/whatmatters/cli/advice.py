"""The advice on a study, for the command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from whatmatters.advice import advise
from whatmatters.cli.ranking import plain_table
from whatmatters.cli.request import Request
from whatmatters.data.study import Study
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.reporting.decision import trial_rows, trial_table
from whatmatters.results.advice import Advice
from whatmatters.text import listed, printable

_STYLES = {"narrow": "cyan", "widen": "yellow", "freeze": "dim", "keep": ""}


def advice_on(data: Any, request: Request) -> Advice | None:
    """None for a plain table, and for a study that has nothing to go by."""
    if not isinstance(data, Study):
        if request.directions:
            raise ValueError("--direction is for a study, and this is a plain table. Leave it out.")
        return None
    try:
        return advise(data, direction=_direction(request.directions), random_state=request.seed)
    except (TooFewRows, Unavailable):
        return None


def _direction(given: list[str]) -> Any:
    names = [one.rpartition("=")[0] for one in given]
    words = [one.rpartition("=")[2].lower().replace("mise", "mize") for one in given]
    if any(names) and not all(names):
        raise ValueError("Give every --direction a NAME=, or none of them.")
    if any(names):
        return dict(zip(names, words, strict=True))
    return words[0] if len(words) == 1 else words or None


def advice_parts(advice: Advice) -> Iterator[RenderableType]:
    yield Text(printable(advice.title), "bold")
    yield Text(printable(advice.about))
    table = plain_table()
    for heading in ("parameter", "action", "next", "why"):
        table.add_column(heading, overflow="fold", no_wrap=heading == "action")
    for row in advice.summary().itertuples():
        cells = (
            printable(row.parameter, 48),
            row.action,
            printable(row.next, 48),
            printable(row.reason),
        )
        table.add_row(*map(Text, cells), style=_STYLES[row.action])
    yield table
    remarks = advice.remarks()
    if len(advice.directions) == 1 and len(remarks) > len(advice.notes):
        names, ((_, _, *values),) = trial_rows(advice, trial_table(advice, advice.best))
        settings = [f"{name} = {value}" for name, value in zip(names[2:], values, strict=True)]
        remarks[0] += f" It has {listed(settings, 12, str)}."
    yield from (Text(printable(remark)) for remark in remarks)
