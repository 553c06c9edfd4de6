"""From the options to one answer for each target."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

import whatmatters as wm
from whatmatters.advice.advise import advice_from, table_goals
from whatmatters.advice.trials import asked_of
from whatmatters.arguments import match_name
from whatmatters.cli import demo
from whatmatters.cli.options import Options
from whatmatters.cli.own_model import explain_file
from whatmatters.data.goals import as_goal
from whatmatters.data.study import Study
from whatmatters.diagnostics.findings import findings, findings_beside
from whatmatters.diagnostics.headline import Headline
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.explanation import source_of
from whatmatters.io.studies import open_source
from whatmatters.io.tables import TableFile, read_table
from whatmatters.progress import say
from whatmatters.reporting.first_screen import planned_effects, recipe_shares
from whatmatters.results.advice import Advice
from whatmatters.results.base import Fit
from whatmatters.results.performance import Selection
from whatmatters.screening.dependence import ROWS
from whatmatters.screening.draft import MIN_ROWS
from whatmatters.screening.trials import target_name
from whatmatters.source import Source
from whatmatters.text import choices, printable

COLOURS = {"good": "green", "fair": "yellow", "low": "red"}

Answers = dict[str, Source | str]  # text is the reason why nothing is ranked
Tasks = dict[str, Callable[[], Source | str]]  # each target, checked and ready to start


def prepare(options: Options) -> tuple[Study | TableFile, Tasks]:
    """Read the source and check every name, before any long work."""
    data = _read(options)
    return data, _study_plan(data, options) if isinstance(data, Study) else _plan(data, options)


def answer(data: Study | TableFile, plan: Tasks, ranked: Headline) -> Answers:
    answers: Answers = {}
    for target, start in plan.items():
        say(f"Explaining {printable(target, 60)} ...")
        try:
            answers[target] = source = start()
        except TooFewRows as error:
            answers[target] = source = str(error)
        if not isinstance(source, str):
            notes = tuple(dict.fromkeys(filter(None, (data.assumed, *source.notes))))
            answers[target] = source = (
                source if notes == source.notes else replace(source, notes=notes)
            )
            ranked(source)  # both are cached; asking now makes any error come before the output
            findings(source)
            ranked.pairs(source)
    return answers


def selections(answers: Answers) -> dict[str, Selection]:
    say("Choosing features ...")
    sources = {target: one for target, one in answers.items() if not isinstance(one, str)}
    return {target: wm.Explanation(source).select() for target, source in sources.items()}


def advice_on(data: Study | TableFile, options: Options, answers: Answers) -> Advice | None:
    """None for a plain table without a direction, and for a study that has nothing to go by.

    If nothing is ranked either, it raises the reason.
    """
    shown = {name: one for name, one in answers.items() if isinstance(one, Source)}
    features = None
    if isinstance(data, TableFile):  # a result that is analysed again gets the same columns
        features = next((list(source.features) for source in shown.values()), None)
    if isinstance(data, Study) or options.directions:
        with suppress(TooFewRows, Unavailable):
            return advice_from(data, _goals(data, options), features, options.seed, shown)
    if not shown:
        raise ValueError(next(iter(answers.values())))
    return None


def _goals(data: Study | TableFile, options: Options) -> Any:
    """The `direction` of `advise`. Any targets are the results that it covers."""
    names = [one.rpartition("=")[0] for one in options.directions]
    goals = [_goal(one.rpartition("=")[2]) for one in options.directions]
    if any(names) and not all(names):
        raise ValueError("Give every --direction a NAME=, or none of them.")
    targets = options.targets or [demo.TARGET] * options.demo
    if isinstance(data, Study):  # whose constraints and bad endings are always covered
        named = (target_name(data, name) for name in targets)
        targets = [name for name in named if name in (*data.objectives, *data.attributes)]
        names = [name and target_name(data, name) for name in names]
    direction: Any = goals[0] if len(goals) == 1 and isinstance(goals[0], str) else goals or None
    if any(names):
        direction = dict(zip(names, goals, strict=True))
        direction = dict.fromkeys(targets) | direction if isinstance(data, Study) else direction
    elif targets and len(goals) in (0, 1, len(targets)):
        direction = dict(zip(targets, cycle(goals or [None]), strict=False))
    elif targets and isinstance(data, Study):  # a word for each objective
        every = asked_of(data, direction)
        direction = {name: every.get(name) for name in targets}
    return direction if isinstance(data, Study) else table_goals(data.frame, direction)


def _goal(text: str) -> Any:
    """From ``maximize``, ``12.5``, ``62..68`` or ``..3400``."""
    with suppress(ValueError):
        ends = [float(end) if end.strip() else None for end in text.split("..")]
        return as_goal(tuple(ends) if ends[1:] else ends[0] if text else text)
    word = text.strip().lower().replace("mise", "mize")
    if word not in ("minimize", "maximize"):
        raise ValueError(
            "--direction must be one of minimize, maximize, a number to hit, or limits such as "
            f"62..68 or ..3400, with the lower first; got {text!r}."
        )
    return word


def _read(options: Options) -> Study | TableFile:
    if not options.source:
        return TableFile(demo.rents(), demo.TRUTH)
    if options.model:
        return _rows_for_model(options.source, options)
    data = open_source(options.source, options.study, **options.reading)
    if isinstance(data, Study) and not _has_targets(data, options):
        # Headings can look like a study's while the target is one of the other columns.
        with suppress(ValueError):
            table = read_table(options.source, **options.reading)
            if set(options.targets) <= set(table.frame.columns):
                return table
    return data


def _rows_for_model(path: str, options: Options) -> TableFile:
    table, codes = read_table(path, **options.reading), options.missing
    others = [code for code in codes if not re.fullmatch(r"0(\.0*)?", code)]
    if others != codes:  # a model may take 0 for missing, but in its target 0 is a value
        target = match_name(options.targets[0], list(table.frame.columns))
        reading: Any = options.reading | {"missing": others}
        table.frame[target] = read_table(path, **reading).frame[target]
    return table


def _has_targets(study: Study, options: Options) -> bool:
    with suppress(ValueError):
        return all(target_name(study, name) for name in options.targets)
    return False


def _analysis(options: Options, data: Any, target: str, cluster: Any, **more: Any) -> Source:
    more |= options.shared | {
        "cluster": False if options.independent else cluster,
        "transform": None if options.transform == "none" else options.transform,
        "keep_outliers": options.keep_outliers,
        "recipe": options.recipe,
        "feasible_only": options.feasible_only,
    }
    return source_of(wm.analyze(data, target, **more))


def _plan(table: TableFile, options: Options) -> Tasks:
    frame, names = table.frame, list(table.frame.columns)
    typed = options.targets or [demo.TARGET] * options.demo
    if options.directions:
        if options.model:
            raise ValueError("--direction is for a table or a study, not a --model. Leave it out.")
        typed = [*typed, *_goals(table, options)]
    if not typed:
        raise ValueError(f"Name the column to explain with --target. Choose from {choices(names)}.")
    targets, drop = ([match_name(name, names) for name in given] for given in (typed, options.drop))
    targets = list(dict.fromkeys(targets))
    cluster = options.cluster and match_name(options.cluster, names)
    time = options.time and options.time != ROWS and match_name(options.time, names)
    features = [match_name(name, names) for name in options.features] or None
    _check_targets(frame, targets, drop)
    if options.model:
        train = _rows_for_model(str(options.train), options).frame if options.train else None
        return {targets[0]: partial(explain_file, options, frame, targets[0], drop, cluster, train)}

    def start(target: str) -> Source:
        # The other targets are outcomes, so they are not used as features.
        left_out = dict.fromkeys(drop, "named in --drop")
        left_out |= {other: "another target" for other in targets if other != target}
        data = frame.drop(columns=[name for name in left_out if name not in (cluster, time)])
        times = data.pop(time) if time in left_out and time != cluster else options.time
        source = _analysis(options, data, target, features=features, cluster=cluster, time=times)
        return replace(source, left_out=left_out | source.left_out)

    return {target: partial(start, target) for target in targets}


def _study_plan(study: Study, options: Options) -> Tasks:
    targets = [target_name(study, name) for name in options.targets]
    if options.directions:
        asked_of(study, _goals(study, options))  # so that a mistake shows at once
    drop = [match_name(name, study.parameters, "parameter") for name in options.drop]
    cluster = options.cluster and match_name(options.cluster, study.parameters, "parameter")
    complete = study.results[study.endings == "complete"]
    if len(complete) >= MIN_ROWS:
        _check_targets(complete, [name for name in targets if name in complete], [])
    features = [name for name in study.parameters if name not in drop] if drop else None
    named = [match_name(name, study.parameters, "parameter") for name in options.features]
    for members in options.grouping.values() if options.grouping != "auto" else ():
        for name in members:  # before the advice is worked out
            match_name(name, study.parameters, "parameter")

    def start(target: str) -> Source | str:
        # One objective that never changed must not stand in the way of the others.
        if not targets and len(complete) >= MIN_ROWS and (why := _no_target(complete[target])):
            return why
        source = _analysis(
            options, study, target, features=named or features, cluster=cluster, time=options.time
        )
        return replace(source, left_out=source.left_out | dict.fromkeys(drop, "named in --drop"))

    return {target: partial(start, target) for target in targets or study.objectives}


def _check_targets(frame: pd.DataFrame, targets: Sequence[str], drop: Sequence[str]) -> None:
    for target in targets:
        if target in drop:
            raise ValueError(f"{target!r} is both a --target and in --drop. Choose one.")
        if why := _no_target(frame[target]):
            raise ValueError(f"{why} Choose another --target.")


def _no_target(column: pd.Series) -> str | None:
    if (values := column.dropna()).nunique() > 1:
        return None
    state = f"constant (always {printable(values.iloc[0], 40)})" if len(values) else "empty"
    return f"{column.name!r} is {state}, so there is nothing to explain."


def to_json(
    answers: Answers, ranked: Headline, advice: Advice | None, chosen: dict[str, Selection]
) -> str:
    """Strict JSON: what is not a finite number is null."""
    targets = {target: _entry(source, ranked) for target, source in answers.items()}
    for target, one in chosen.items():
        targets[target]["selection"] = {"kept": one.kept, "path": one.path.to_dict("records")}
    tables = {} if advice is None else {"advice": advice.table, "recommended": advice.recommended}
    rows = {name: table.astype(object).to_dict("records") for name, table in tables.items()}
    return json.dumps(_strict(rows | {"targets": targets}), indent=2, allow_nan=False, default=str)


def _entry(source: Source | str, ranked: Headline) -> dict[str, Any]:
    if isinstance(source, str):
        return {"fit": None, "importance": [], "findings": [], "left_out": {}, "notes": [source]}
    importance, effects = ranked(source), planned_effects(source)
    return {
        "fit": _fit(importance.fit),
        "importance": importance.to_frame().to_dict("records"),
        **({"groups": importance.groups} if importance.groups else {}),
        **_recipe(source),
        **({} if effects is None else {"anova": effects.to_frame().to_dict("records")}),
        "findings": findings_beside(source, importance).to_dict("records"),
        "left_out": source.left_out,
        "notes": list(dict.fromkeys([*source.notes, *importance.notes])),
    }


def _fit(fit: Fit | None) -> dict[str, Any]:
    return {key: getattr(fit, key) for key in ("score", "grade", "n_rows", "dropped", "measure")}


def _recipe(source: Source) -> dict[str, Any]:
    if (found := recipe_shares(source)) is None:
        return {}
    shares, fits = found
    return {
        "measures": {
            name: {"fit": _fit(fit), "colour": COLOURS[fit.grade], "shares": shares[name].to_dict()}
            for name, fit in fits.items()
        }
    }


def _strict(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    is_gap = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
    return None if is_gap else value
