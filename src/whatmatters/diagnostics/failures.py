"""Why a study's trials failed, were pruned or broke a constraint, which no objective shows."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.advice import words
from whatmatters.advice.evidence import bad_endings
from whatmatters.advice.trials import read_trials
from whatmatters.data.study import Study
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.results.findings import Finding
from whatmatters.source import Source
from whatmatters.text import by_option

_MANY = 0.1  # of the trials
_UNEXPLAINED = {
    "failed": "Read the failed trials' logs, since the cause may lie outside the search space.",
    "pruned": "The ranking rests on the trials that the pruner let through.",
    "infeasible": "Take a constraint as the target{} to see what moves it.",
}
_KNOWN = WeakKeyDictionary[Study, list[Finding]]()  # a study's targets share them


def failures(source: Source) -> list[Finding]:
    if (study := source.study) is None:
        return []
    if study not in _KNOWN:
        try:
            _KNOWN[study] = list(_find(study))
        except (TooFewRows, Unavailable):
            return []
    return _KNOWN[study]


def _find(study: Study) -> Iterator[Finding]:
    all_feasible = study.feasible is None or study.feasible.all()
    if all_feasible and not study.endings.isin(["failed", "pruned"]).any():
        return
    rng = np.random.default_rng(0)
    trials = read_trials(study, None, rng)
    evidence = bad_endings(trials, rng)
    target = by_option("--target", *study.constraints.columns[(study.constraints > 0).any()][:1])
    for ending, rows in trials.bad_endings.items():
        drivers, many = words.drivers(ending, trials, evidence), rows.mean() >= _MANY
        message = words.explanation(ending, trials, evidence)
        if drivers:
            them = "them" if len(drivers) > 1 else "it"
            yield Finding(
                "failures",
                drivers,
                "high" if many and ending != "pruned" else "medium",
                message,
                f"Do not fix {them} at just any value, however little an objective depends on "
                f"{them}. The advice on the study has the range to search.",
            )
        elif many:
            yield Finding("failures", [], "low", message, _UNEXPLAINED[ending].format(target))
