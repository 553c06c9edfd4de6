"""Where the best trials lie, and those that ended badly. Neither needs a model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from whatmatters.data.columns import is_number
from whatmatters.data.objectives import best_rows
from whatmatters.data.study import Study
from whatmatters.plots.layout import Ruler
from whatmatters.reporting import charts
from whatmatters.reporting.charts import View
from whatmatters.reporting.parts import Part
from whatmatters.results.advice import Advice
from whatmatters.text import listed, percent, value_texts

_DOTS = 300  # in one lane
_PARAMETERS = 30
_LEVELS = 5  # that can be named along an axis on a phone
_ENDS = {"minimize": ("lowest", 1), "maximize": ("highest", -1)}
_SHADES = {"best": 1, "lowest": 1, "highest": 5, "failed": 5, "pruned": 5, "infeasible": 5}


def some(rows: pd.Index, most: int) -> pd.Index:
    """Evenly spaced, if there are too many to draw."""
    return rows[:: 1 + max(len(rows) - 1, 0) // most]


def leaders(score: pd.Series) -> pd.Index:
    """The lowest tenth, or ten, but at most a quarter. Equal scores are never parted."""
    as_good = best_rows(score, most=math.ceil(len(score) / 4))
    better = score.index[score < score[as_good].max()]
    if len(better) and len(as_good) > len(score) / 2:
        return better
    return as_good if len(as_good) < len(score) else better


def best_trials(
    study: Study, name: str, direction: str | None, order: Sequence[str]
) -> Part | None:
    """The best feasible trials for one objective, apart from the others, along each parameter."""
    ending = study.outcomes
    values = pd.to_numeric(study.results[name], errors="coerce").astype(float)
    score = values[(ending == "feasible") & np.isfinite(values)]
    ends = {"best": _ENDS[direction][1]} if direction else dict(_ENDS.values())
    lanes = {word: leaders(sign * score) for word, sign in ends.items()}
    if not all(map(len, lanes.values())):
        return None
    spans = {word: (len(rows), _span(score[rows])) for word, rows in lanes.items()}
    lanes["others"] = score.index.difference([row for rows in lanes.values() for row in rows])
    lanes["infeasible"] = ending.index[ending == "infeasible"]
    drawn, table = _strips(study, order, lanes, told=list(ends))
    table.insert(2, name, values, allow_duplicates=True)
    view = {
        "objective": name,
        "spans": spans,
        "n_trials": len(score),
        "constrained": study.feasible is not None,
        "one_of_several": len(study.objectives) > 1,
        **drawn,
    }
    return Part(
        "Where the best trials lie", "best-trials.html", view, table, link="Where the best lie"
    )


def failures(advice: Advice) -> list[Part | None]:
    """How many trials ended badly and why, and where they lie along the parameters to blame."""
    if (table := advice.failures).empty:
        return []
    rows = [[row.ending.capitalize(), percent(row.share), row.reason] for row in table.itertuples()]
    view = {"columns": ["", "Of the trials", "Why"], "rows": rows}
    parts: list[Part | None] = [
        Part("What fails and why", "failures.html", view, table, link="Failures")
    ]
    if blamed := list(dict.fromkeys(name for names in table["parameters"] for name in names)):
        ending = advice.study.outcomes
        lanes = {name: ending.index[ending == name] for name in table["ending"]}
        lanes["ended well"] = ending.index[ending == "feasible"]
        drawn, shown = _strips(advice.study, blamed, lanes, told=[])
        heading = "Where trials end badly"
        parts.append(Part(heading, "lanes.html", drawn, shown, "bad-trials", "Where they fail"))
    return parts


def _strips(
    study: Study, parameters: Sequence[str], lanes: Mapping[str, pd.Index], told: Sequence[str]
) -> tuple[View, pd.DataFrame]:
    """For each parameter a lane for each set of trials, so that none hides another; and the dots.

    The lanes in `told` also say in words where their trials lie.
    """
    drawn = {word: some(rows, _DOTS) for word, rows in lanes.items() if len(rows)}
    rows = [row for held in drawn.values() for row in held]
    names = [name for name in parameters if study.inputs[name][rows].notna().any()][:_PARAMETERS]
    strips = {}
    for name in names:
        column = study.inputs[name]
        places, ticks = _along(
            column[rows].dropna(), getattr(study.distributions.get(name), "log", False)
        )
        strips[name] = {
            "ticks": ticks,
            "lanes": [
                {
                    "label": word,
                    "dots": charts.dots(places[places.index.isin(held)], _SHADES.get(word, 0)),
                    "text": _span(column[lanes[word]].dropna()) if word in told else "",
                }
                for word, held in drawn.items()
            ],
        }
    table = study.trials.loc[rows, ["number", *names]]
    labels = [word for word, held in drawn.items() for _ in held]
    table.insert(1, "lane", labels, allow_duplicates=True)
    view = {
        "strips": strips,
        "thinned": _DOTS * any(len(held) > _DOTS for held in lanes.values()),
        "leading": _PARAMETERS * (len(names) == _PARAMETERS < len(parameters)),
    }
    return view, table


def _along(column: pd.Series, log: bool) -> tuple[pd.Series, list[tuple[float, str]]]:
    """Each trial's place along the axis, and the axis's marks."""
    if is_number(column):
        ruler = Ruler.around(column.to_numpy(float), log)
        is_whole = bool((column % 1 == 0).all())
        marks = [mark for mark in ruler.ticks(most=5) if not (is_whole and "." in mark[1])]
        return pd.Series(ruler.at(column.to_numpy(float)), column.index), marks
    codes, levels = pd.factorize(column, sort=True)
    ruler = Ruler(-0.5, len(levels) - 0.5)
    places = ruler.at(codes + np.random.default_rng(1).uniform(-0.2, 0.2, len(codes)))
    ticks = zip(ruler.at(np.arange(len(levels))), value_texts(levels), strict=True)
    return pd.Series(places, column.index), list(ticks) if len(levels) <= _LEVELS else []


def _span(values: pd.Series) -> str:
    """Their range, or their commonest choices."""
    if values.empty:
        return "not used"
    if is_number(values):
        return " to ".join(dict.fromkeys(value_texts([values.min(), values.max()])))
    return listed(values.astype(object).value_counts().index, 3)
