"""`advise`: read the trials, model them, find where the best may lie, and decide."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from whatmatters.advice import words
from whatmatters.advice.analysed import analysed, as_study, established, table_evidence
from whatmatters.advice.decisions import Decision, decide
from whatmatters.advice.evidence import StudyEvidence, gather_evidence
from whatmatters.advice.front import along_front
from whatmatters.advice.optima import Search
from whatmatters.advice.recommend import binding, recommend
from whatmatters.advice.trials import Directions, Trials, read_trials
from whatmatters.arguments import Features, as_list, match_name
from whatmatters.data.columns import is_number
from whatmatters.data.goals import as_goal
from whatmatters.data.study import Study
from whatmatters.engines.threads import one_blas_thread
from whatmatters.errors import TooFewRows
from whatmatters.io.tables import TableFile
from whatmatters.results.advice import Advice, margin_name
from whatmatters.screening.columns import typed
from whatmatters.screening.intake import opened
from whatmatters.source import Source
from whatmatters.text import choices, commanded


def advise(
    data: Any, *, direction: Directions = None, features: Features = None, random_state: int = 0
) -> Advice:
    """Say which settings to run next, and whether to keep, narrow, widen or freeze each range.

    One decision covers all objectives, constraints, failures and pruning. Where the trials
    cannot tell, it is to keep.

    Parameters
    ----------
    data : a study or any table, as for `analyze`
    direction : str, list or dict, optional
        ``"minimize"`` or ``"maximize"``, for all objectives or for each. A dict by name also
        chooses the results, each with one of those words, a number to hit, or ``(low, high)``
        to stay within, where None is open. A plain table needs the dict.
    features : list of str, optional
        The parameters or columns to advise on. By default, those that `analyze` would rank.
    random_state : int
        Seeds the draws of plausible objectives.

    Returns
    -------
    Advice

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> depth, colour = np.random.default_rng(0).random((2, 40))
    >>> trials = {"in:depth": depth, "in:colour": colour, "out:cost": (depth - 0.3) ** 2}
    >>> advise(pd.DataFrame(trials)).to_frame()[["parameter", "action"]]
      parameter  action
    0     depth  narrow
    1    colour  freeze
    """
    frame = nw.from_native(data, pass_through=True) if hasattr(data, "collect") else None
    data = frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else data
    data = opened(data, list(direction) if isinstance(direction, Mapping) else [])
    return advice_from(data, direction, features, random_state, {})


def advice_from(
    data: Study | TableFile,
    direction: Directions,
    features: Features,
    random_state: Any,
    shown: Mapping[str, Source],
) -> Advice:
    """With the verdicts and models of the sources that are `shown` beside it, by their targets."""
    rng = np.random.default_rng(random_state)
    known = {name: source for name, source in shown.items() if not source.is_classifier}
    read = _from_study if isinstance(data, Study) else _from_table
    trials, evidence = read(data, direction, features, known, random_state, rng)  # type: ignore[arg-type]
    search = Search(trials, evidence, rng)
    with one_blas_thread:
        optima = search.optima()
        front = along_front(search, optima.plausible)
        decisions = decide(trials, evidence, optima)
        recommended, bound = recommend(search, optima, decisions), binding(search, optima)
    table = pd.DataFrame([_row(d, words.reason(d, trials, evidence, front)) for d in decisions])
    study = trials.study
    results = study.trials.assign(**{name: study.results[name] for name in trials.goals})
    margins = (0 - study.constraints).rename(columns=margin_name)
    margins = margins.drop(columns=results.columns, errors="ignore")
    return Advice(
        table=table,
        fit=None,
        notes=words.notes(trials, evidence, recommended, bound),
        study=study,
        directions=trials.goals,
        searched={d.axis.name: d.axis.range for d in decisions},
        space={d.axis.name: d.range for d in decisions},
        beyond={
            d.axis.name: "lower" if d.bound < 0 else "higher"
            for d in decisions
            if d.action == "widen"
        },
        best=pd.concat([results, margins], axis=1)
        .iloc[trials.rows[trials.best]]
        .reset_index(drop=True),
        along_front=front,
        failures=words.failures(trials, evidence),
        recommended=recommended,
        is_of_table=isinstance(data, TableFile),
    )


def _from_study(
    study: Study,
    direction: Directions,
    features: Features,
    known: dict[str, Source],
    random_state: Any,
    rng: np.random.Generator,
) -> tuple[Trials, StudyEvidence]:
    if features is not None:
        names = [match_name(name, study.parameters, "parameter") for name in as_list(features)]
        study = replace(study, parameters=list(dict.fromkeys(names)))
    trials = read_trials(study, direction, rng)
    varies = not all(axis.is_fixed for axis in trials.space.axes)
    for name, y in trials.results.items():
        if name not in known and varies and len(np.unique(y[trials.complete])) > 1:
            with suppress(TooFewRows):
                known[name] = analysed(study, name, None, random_state)
    matter = {name: established(known.get(name), trials.space) for name in trials.goals}
    with one_blas_thread:
        return trials, gather_evidence(trials, matter, rng)


def _from_table(
    table: TableFile,
    direction: Directions,
    features: Features,
    known: dict[str, Source],
    random_state: Any,
    rng: np.random.Generator,
) -> tuple[Trials, StudyEvidence]:
    frame = table.frame.rename(columns=str)
    goals = table_goals(frame, direction)
    for name in goals.keys() - known.keys():
        alone = TableFile(frame.drop(columns=list(goals.keys() - {name})), "")
        known[name] = analysed(alone, name, features, random_state)
    study = as_study({name: known[name] for name in goals}, "table")
    sources = {name: known[study.renamed.get(name, name)] for name in study.objectives}
    design = next((s.sheet.analysis.design for s in sources.values() if s.sheet), None)
    trials = read_trials(study, dict(zip(sources, goals.values(), strict=True)), rng, design)
    matter = {name: established(source, trials.space) for name, source in sources.items()}
    return trials, table_evidence(trials, sources, matter)


def table_goals(frame: pd.DataFrame, direction: Directions) -> dict[str, Any]:
    """By the columns' own names."""
    names = list(frame.columns)
    if not isinstance(direction, Mapping) or not direction or None in direction.values():
        how = "--direction NAME=maximize" if commanded() else 'direction={NAME: "maximize"}'
        raise ValueError(
            f"The table is not a study, so name a result and what is wanted of it, as in {how}. "
            f"Choose from {choices(names)}."
        )
    goals = {match_name(name, names): as_goal(goal) for name, goal in direction.items()}
    for name in goals:
        if not (is_number(column := typed(frame[name])) or column.dtype.kind == "b"):
            raise ValueError(f"Advice needs a result with numbers, and {name!r} has none.")
    return goals


def _row(decision: Decision, reason: str) -> dict[str, Any]:
    choices = decision.range.choices
    return {
        "parameter": decision.axis.name,
        "action": decision.action,
        "low": decision.range.low,
        "high": decision.range.high,
        "choices": None if choices is None else list(choices),
        "drives": decision.drives,
        "reason": reason,
    }
