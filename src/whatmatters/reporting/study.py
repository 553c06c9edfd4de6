"""A study's sections: the advice, the best trials, the Pareto front, and the failures."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.columns import is_number
from whatmatters.data.goals import Goal, loss, objectives
from whatmatters.data.objectives import best_rows
from whatmatters.data.study import Study, outcomes_of
from whatmatters.plots.layout import Ruler
from whatmatters.reporting import charts
from whatmatters.reporting.charts import View
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.words import written_out
from whatmatters.results.advice import Advice, in_words, margin_name, next_run
from whatmatters.text import (
    digits_for,
    listed,
    number,
    percent,
    printable,
    value_text,
    value_texts,
    with_range,
)

_OPEN_PARAMETERS = 12  # the rest are folded
_CHARTS = 6
_OPEN_TRIALS, _LISTED = 8, 100  # trials on the front
_FRONT_DOTS = 1500  # of each kind
_REACH = 5  # times the front's own span, beyond which a trial would only squeeze the front
_LAYERS = {"infeasible": "s5", "beaten": "s0", "front": "s1 big"}
_LANE_DOTS = 300  # in one lane
_PARAMETERS = 30
_LEVELS = 5  # that can be named along an axis on a phone
_ENDS: dict[Goal, str] = {"minimize": "lowest", "maximize": "highest"}
_SHADES = {"best": 1, "lowest": 1, "highest": 5, "failed": 5, "pruned": 5, "infeasible": 5}


def decision(advice: Advice) -> Section:
    """Keep, narrow, widen or freeze, for each parameter. Those that drive something are first."""
    table = advice.summary()
    table.insert(3, "searched", [in_words(space) for space in advice.searched.values()])
    table = table.iloc[np.argsort(advice.table["drives"].map(len).to_numpy() == 0, kind="stable")]
    rows = table.to_dict("records")
    view = {
        "about": advice.about,
        "open": rows[:_OPEN_PARAMETERS],
        "folded": rows[_OPEN_PARAMETERS:],
        "notes": advice.notes,
        "code": advice.code(),
    }
    exact = table.join(advice.table[["low", "high"]])  # the next range, unrounded
    return Section(advice.title, "decision.html", view, exact, "advice", "Next search")


def recommended(advice: Advice) -> Section | None:
    """The settings to run next: the first in a sentence, and all of them in a table."""
    if (table := advice.recommended).empty:
        return None
    settings, results = list(table)[: len(advice.space)], list(advice.directions)
    rows = [
        [
            f"Run {k}",
            *(with_range(*(row[name + end] for end in ("", "_low", "_high"))) for name in results),
            *(_setting(row[name], 4) for name in settings),
        ]
        for k, row in enumerate(table.astype(object).to_dict("records"), 1)
    ]
    view = {
        "sentence": next_run(advice),
        "is_of_table": advice.is_of_table,
        "notes": advice.remarks()[1:] * advice.is_of_table,
        "columns": ["", *results, *settings],
        "rows": rows,
    }
    heading = advice.title if advice.is_of_table else "Trials to run next"
    return Section(heading, "recommended.html", view, table, "recommended", "Run next")


def best_trial(advice: Advice) -> Section | None:
    """The winner, or with several objectives each one's."""
    if advice.best.empty:
        return None
    winners: dict[int, list[str]] = {}
    for name, goal in objectives(advice.directions).items():
        for way in _ENDS if goal is None else [goal]:
            place = loss(way, advice.best[name].astype(float).to_numpy()).argmin()
            winners.setdefault(int(place), []).append(f"{_ENDS.get(way, 'nearest')} {name}")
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
    return Section(heading, "best-trial.html", view, table, link="Best trial")


def _rivals(advice: Advice) -> str:
    """What the winner is the best of, and whether it is alone."""
    feasible = outcomes_of(advice.study) == "feasible"
    kind = "complete" if advice.study.feasible is None else "feasible"
    count = feasible.sum()
    among = f"Of the {count:,} {kind} trials." if count > 1 else f"The only {kind} trial."
    if len(advice.best) > 1:
        return among
    results = advice.study.results[feasible][list(advice.directions)]
    equals = (results == advice.best[results.columns].iloc[0]).all(axis=1).sum()
    return among + f" It is the first of {equals:,} with this result." * bool(equals > 1)


def trial_table(advice: Advice, trials: pd.DataFrame) -> pd.DataFrame:
    margins = [name for name in map(margin_name, advice.study.constraints) if name in trials]
    return trials[
        [*dict.fromkeys(["number", *advice.directions, *advice.study.parameters, *margins])]
    ]


def trial_rows(advice: Advice, table: pd.DataFrame) -> tuple[list[str], list[list[Any]]]:
    """Headings and cells. Results get digits enough to tell close rivals apart."""
    digits = [
        max(6, digits_for(table[name], 4, 15)) if name in advice.directions else 4
        for name in table.columns[1:]
    ]
    rows = [
        [f"Trial {trial}", *map(_setting, values, digits)]
        for trial, *values in table.astype(object).itertuples(index=False)
    ]
    return ["", *table.columns[1:]], rows


def _setting(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return "not used" if np.isnan(value) else written_out(number(value, digits))
    if isinstance(value, int) and not isinstance(value, bool):
        return number(value, 15)
    return "None" if value is None else value_text(value)  # None can be a choice


def front(advice: Advice) -> Section | None:
    names = list(objectives(advice.directions))
    if len(names) < 2 or None in advice.directions.values() or advice.best.empty:
        return None
    study = advice.study
    trials = study.trials.assign(**{n: pd.to_numeric(study.results[n], "coerce") for n in names})
    kind = outcomes_of(study).replace({"feasible": "beaten"})
    kind = kind.mask(trials["number"].isin(advice.best["number"]), "front")
    kind = kind[kind.isin(list(_LAYERS)) & np.isfinite(trials[names].astype(float)).all(axis=1)]
    values = trials.loc[kind.index, names].astype(float)
    log = {name: bool(0 < 1000 * x.min() < x.max()) for name, x in values.items()}
    near = pd.DataFrame({n: log[n] | _is_near(values[n], kind == "front") for n in names})
    layers = {
        name: _some(kind.index[(kind == name) & near.all(axis=1)], _FRONT_DOTS) for name in _LAYERS
    }

    better = {"minimize": "lower", "maximize": "higher"}
    labels = {
        name: f"{name} ({better.get(way) or f'nearer {way}'} is better)"
        for name, way in advice.directions.items()
    }
    pairs = list(combinations(names, 2))
    drawn = [
        charts.scatter(
            [(values[x][rows], values[y][rows], _LAYERS[name]) for name, rows in layers.items()],
            labels[x],
            labels[y],
            log=(log[x], log[y]),
            names=[
                f"{trial}: {printable(x, 24)} {number(a, 4)}, {printable(y, 24)} {number(b, 4)}"
                for trial, a, b in trials.loc[layers["front"], ["number", x, y]].itertuples(
                    index=False
                )
            ],
        )
        for x, y in pairs[:_CHARTS]
    ]
    some = advice.best.iloc[_spread(len(advice.best), _LISTED)]
    (_, *columns), rows = trial_rows(advice, trial_table(advice, some))
    rows = [[str(trial), *cells] for trial, (_, *cells) in zip(some["number"], rows, strict=True)]
    view = {
        "charts": drawn,
        "n_pairs": len(pairs),
        "n_front": len(advice.best),
        "has_infeasible": len(layers["infeasible"]) > 0,
        "left_off": len(kind) - sum(map(len, layers.values())),
        "columns": ["Trial", *columns],
        "rows": rows,
        "is_open": len(rows) <= _OPEN_TRIALS,
        "has_margins": not study.constraints.empty,
    }
    table = trial_table(advice, advice.best)
    return Section("The Pareto front", "front.html", view, table, link="Front")


def _spread(count: int, most: int) -> list[int]:
    """Places from one end of the front to the other."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _is_near(values: pd.Series, on_front: pd.Series) -> pd.Series:
    """Which trials lie near the front, or within the bulk of the trials."""
    low, high = values[on_front].min(), values[on_front].max()
    reach = max(_REACH * (high - low), 2 * (values - values.clip(low, high)).abs().quantile(0.75))
    return values.between(low - reach, high + reach)


def _some(rows: pd.Index, most: int) -> pd.Index:
    """Evenly spaced, if there are too many to draw."""
    return rows[:: 1 + max(len(rows) - 1, 0) // most]


def leaders(score: pd.Series) -> pd.Index:
    """The lowest tenth, or ten, but at most a quarter. Equal scores are never parted."""
    as_good = best_rows(score, most=math.ceil(len(score) / 4))
    better = score.index[score < score[as_good].max()]
    if len(better) and len(as_good) > len(score) / 2:
        return better
    return as_good if len(as_good) < len(score) else better


def best_trials(study: Study, name: str, direction: Goal, order: Sequence[str]) -> Section | None:
    """The best feasible trials for one objective, apart from the others, along each parameter."""
    ending = outcomes_of(study)
    values = pd.to_numeric(study.results[name], errors="coerce").astype(float)
    score = values[(ending == "feasible") & np.isfinite(values)]
    ends = {word: way for way, word in _ENDS.items()} if direction is None else {"best": direction}
    lanes = {
        word: leaders(pd.Series(loss(way, score.to_numpy()), score.index))
        for word, way in ends.items()
    }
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
    return Section(
        "Where the best trials lie", "best-trials.html", view, table, link="Where the best lie"
    )


def failures(advice: Advice) -> list[Section | None]:
    """How many trials ended badly and why, and where they lie along the parameters to blame."""
    if (table := advice.failures).empty:
        return []
    rows = [[row.ending.capitalize(), percent(row.share), row.reason] for row in table.itertuples()]
    view = {"columns": ["", "Of the trials", "Why"], "rows": rows}
    sections: list[Section | None] = [
        Section("What fails and why", "failures.html", view, table, link="Failures")
    ]
    if blamed := list(dict.fromkeys(name for names in table["parameters"] for name in names)):
        ending = outcomes_of(advice.study)
        lanes = {name: ending.index[ending == name] for name in table["ending"]}
        lanes["ended well"] = ending.index[ending == "feasible"]
        drawn, shown = _strips(advice.study, blamed, lanes, told=[])
        heading = "Where trials end badly"
        sections.append(
            Section(heading, "lanes.html", drawn, shown, "bad-trials", "Where they fail")
        )
    return sections


def _strips(
    study: Study, parameters: Sequence[str], lanes: Mapping[str, pd.Index], told: Sequence[str]
) -> tuple[View, pd.DataFrame]:
    """For each parameter a lane for each set of trials, so that none hides another; and the dots.

    The lanes in `told` also say in words where their trials lie.
    """
    drawn = {word: _some(rows, _LANE_DOTS) for word, rows in lanes.items() if len(rows)}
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
        "thinned": _LANE_DOTS * any(len(held) > _LANE_DOTS for held in lanes.values()),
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
