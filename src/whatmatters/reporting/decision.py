"""What a study's page opens with: what to search next, and the best trial."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.reporting.parts import Cell, Part
from whatmatters.results.advice import Advice, in_words
from whatmatters.text import number, value_text

_OPEN = 12  # parameters; the rest are folded


def decision(advice: Advice) -> Part:
    """Keep, narrow, widen or freeze, for each parameter. Those that drive something are first."""
    table = advice.summary()
    table.insert(3, "searched", [in_words(space) for space in advice.searched.values()])
    table = table.iloc[np.argsort(advice.table["drives"].map(len).to_numpy() == 0, kind="stable")]
    rows = table.to_dict("records")
    view = {
        "about": advice.about,
        "open": rows[:_OPEN],
        "folded": rows[_OPEN:],
        "notes": advice.notes,
    }
    exact = table.join(advice.table[["low", "high"]])  # of the range in "next"
    return Part(advice.title, "decision.html", view, exact, "advice", "Next search")


def best_trial(advice: Advice) -> Part | None:
    """The winner, or with several objectives each one's."""
    if advice.best.empty:
        return None
    winners: dict[int, list[str]] = {}
    for name, direction in advice.directions.items():
        values = advice.best[name].astype(float)
        ends = {"minimize": ("lowest", values.idxmin()), "maximize": ("highest", values.idxmax())}
        for word, row in [ends[direction]] if direction else ends.values():
            winners.setdefault(row, []).append(f"{word} {name}")
    table = trial_table(advice, advice.best.loc[list(winners)])
    columns, rows = trial_rows(advice, table)
    labels = [", ".join(won) for won in winners.values()]
    for row, label in zip(rows, labels, strict=True):
        row[0] = Cell(row[0], note=label)
    table.insert(1, "best for", labels, allow_duplicates=True)
    heading = "The best trial" if len(rows) == 1 else "The best trial for each objective"
    if None in advice.directions.values():
        heading = "The trials at each extreme"
    view = {"columns": columns, "rows": rows, "text": _rivals(advice)}
    return Part(heading, "best-trial.html", view, table, link="Best trial")


def _rivals(advice: Advice) -> str:
    """What the winner is the best of, and whether it is alone."""
    feasible = advice.study.outcomes == "feasible"
    kind = "complete" if advice.study.feasible is None else "feasible"
    among = (
        f"Of the {feasible.sum():,} {kind} trials."
        if feasible.sum() > 1
        else f"The only {kind} trial."
    )
    if len(advice.best) > 1:
        return among
    results = advice.study.results[feasible][list(advice.directions)]
    equals = (results == advice.best[results.columns].iloc[0]).all(axis=1).sum()
    return among + f" It is the first of {equals:,} with this result." * bool(equals > 1)


def trial_table(advice: Advice, trials: pd.DataFrame) -> pd.DataFrame:
    return trials[list(dict.fromkeys(["number", *advice.directions, *advice.study.parameters]))]


def trial_rows(advice: Advice, table: pd.DataFrame) -> tuple[list[str], list[list[Any]]]:
    """Headings and cells. Results get digits enough to tell close rivals apart."""
    digits = [
        _digits(table[name]) if name in advice.directions else 4 for name in table.columns[1:]
    ]
    rows = [
        [f"Trial {trial}", *map(_setting, values, digits)]
        for trial, *values in table.astype(object).itertuples(index=False)
    ]
    return ["", *table.columns[1:]], rows


def _digits(results: pd.Series) -> int:
    values = results.to_numpy(float)
    closeness = np.abs(values).max() / np.ptp(values) if np.ptp(values) else 1
    return int(np.clip(4 + np.log10(closeness), 6, 15))


def _setting(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return "not used" if np.isnan(value) else number(value, digits)
    if isinstance(value, int) and not isinstance(value, bool):
        return number(value, 15)
    return "None" if value is None else value_text(value)  # which can be a choice
