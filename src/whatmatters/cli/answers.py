"""From the request to one answer for each target."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import whatmatters as wm
from whatmatters.cli import demo
from whatmatters.cli.own_model import explain_file
from whatmatters.cli.request import Request
from whatmatters.data.files import TableFile, read_table
from whatmatters.data.spelling import meant
from whatmatters.data.studies import Study, open_source
from whatmatters.data.text import printable
from whatmatters.importance.compare import shuffled
from whatmatters.progress import say
from whatmatters.surrogate.analysis import MIN_ROWS
from whatmatters.surrogate.material import TooFewRows, listing
from whatmatters.surrogate.trials import target_name

Answers = dict[str, wm.Explanation | str]  # text is the reason why nothing is ranked
Plan = dict[str, Callable[[], wm.Explanation | str]]  # each target, checked and ready to start


def answer(request: Request) -> Answers:
    """Read the source, check every name, and only then do the long work."""
    source = _read(request)
    plan = _study_plan(source, request) if isinstance(source, Study) else _plan(source, request)
    answers: Answers = {}
    for target, start in plan.items():
        say(f"Explaining {printable(target, 60)} ...")
        try:
            answers[target] = ex = start()
        except TooFewRows as error:
            answers[target] = ex = str(error)
        if not isinstance(ex, str):
            ex.notes = tuple(dict.fromkeys(filter(None, (source.assumed, *ex.notes))))
            ex.findings()  # remembered, like the ranking that it rests on
    if all(isinstance(one, str) for one in answers.values()):
        raise ValueError(next(iter(answers.values())))
    return answers


def _read(request: Request) -> Study | TableFile:
    if not request.source:
        return TableFile(demo.rents(), demo.TRUTH)
    if request.model:
        return _rows_for_model(request.source, request)
    source = open_source(request.source, request.study, **request.reading)
    if isinstance(source, Study) and not _has_targets(source, request):
        # Headings can look like a study's while the target is one of the other columns.
        with suppress(ValueError):
            table = read_table(request.source, **request.reading)
            if set(request.targets) <= set(table.frame.columns):
                return table
    return source


def _rows_for_model(path: str, request: Request) -> TableFile:
    table, codes = read_table(path, **request.reading), request.reading["missing"]
    others = [code for code in codes if not re.fullmatch(r"0(\.0*)?", code)]
    if others != codes:  # a model may take 0 for missing, but in its target 0 is a value
        target = meant(request.targets[0], list(table.frame.columns))
        options: dict[str, Any] = request.reading | {"missing": others}
        table.frame[target] = read_table(path, **options).frame[target]
    return table


def _has_targets(study: Study, request: Request) -> bool:
    with suppress(ValueError):
        return all(target_name(study, name) for name in request.targets)
    return False


def _analysis(request: Request, data: Any, target: str, **options: Any) -> wm.Explanation:
    return wm.analyze(
        data,
        target,
        task=request.task,
        recipe=request.recipe,
        feasible_only=request.feasible_only,
        n_jobs=request.jobs,
        random_state=request.seed,
        **options,
    )


def _plan(table: TableFile, request: Request) -> Plan:
    frame, names = table.frame, list(table.frame.columns)
    typed = request.targets or [demo.TARGET] * request.demo
    if not typed:
        raise ValueError(f"Name the column to explain with --target. {listing(names)}")
    targets, drop = ([meant(name, names) for name in given] for given in (typed, request.drop))
    cluster = request.cluster and meant(request.cluster, names)
    _check_targets(frame, targets, drop)
    if request.model:
        return {targets[0]: partial(explain_file, request, frame, targets[0], drop, cluster)}

    def start(target: str) -> wm.Explanation:
        # One outcome is no input to another.
        left_out = dict.fromkeys(drop, "named in --drop")
        left_out |= {other: "another target" for other in targets if other != target}
        data = frame.drop(columns=[name for name in left_out if name != cluster])
        ex = _analysis(request, data, target, cluster=cluster)
        ex.left_out = left_out | ex.left_out
        return ex

    return {target: partial(start, target) for target in targets}


def _study_plan(study: Study, request: Request) -> Plan:
    targets = [target_name(study, name) for name in request.targets]
    drop = [meant(name, study.parameters, "parameter") for name in request.drop]
    cluster = request.cluster and meant(request.cluster, study.parameters, "parameter")
    complete = study.trials[study.trials["state"] == "COMPLETE"]
    if len(complete) >= MIN_ROWS:
        _check_targets(complete, [name for name in targets if name in study.objectives], [])
    features = [name for name in study.parameters if name not in drop] if drop else None

    def start(target: str) -> wm.Explanation | str:
        # One objective that never changed must not stand in the way of the others.
        if not targets and len(complete) >= MIN_ROWS and (why := _no_target(complete[target])):
            return why
        ex = _analysis(request, study, target, features=features, cluster=cluster)
        ex.left_out = ex.left_out | dict.fromkeys(drop, "named in --drop")
        return ex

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


def to_json(answers: Answers) -> str:
    """Strict JSON: what is not a finite number is null."""
    targets = {target: _entry(ex) for target, ex in answers.items()}
    return json.dumps({"targets": _strict(targets)}, indent=2, allow_nan=False)


def _entry(ex: wm.Explanation | str) -> dict[str, Any]:
    if isinstance(ex, str):
        return {"fit": None, "importance": [], "findings": [], "left_out": {}, "notes": [ex]}
    importance = shuffled(ex)
    return {
        "fit": {k: getattr(ex.fit, k) for k in ("score", "grade", "n_rows", "dropped", "measure")},
        "importance": importance.to_frame().to_dict("records"),
        "findings": ex.findings().to_frame().to_dict("records"),
        "left_out": ex.left_out,
        "notes": list(dict.fromkeys([*ex.notes, *importance.notes])),
    }


def _strict(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return (
        None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value
    )
