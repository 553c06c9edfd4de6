"""A study's finished trials as numbers, with every objective turned so that less is better."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.data.goals import Goal, as_goal, loss, objectives, specifications
from whatmatters.data.objectives import direction_by_name, direction_by_trend
from whatmatters.data.study import Study, filled_inputs, outcomes_of
from whatmatters.designs.design import Design
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.screening.trials import OUTCOMES, target_name
from whatmatters.surrogate.space import Space
from whatmatters.text import listed, setting

Directions = str | Sequence[str] | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Trials:
    """The trials that are over, in their order."""

    study: Study  # with any specifications among its constraints
    space: Space
    rows: Ints  # in the study's table
    points: Floats
    outcomes: Array  # as in `outcomes_of`
    results: dict[str, Floats]  # those that have a goal
    constraints: dict[str, Floats]  # the study's own
    goals: dict[str, Goal]
    guessed: dict[str, str]  # how each direction that nobody gave was found

    @cached_property
    def objectives(self) -> dict[str, Goal]:
        return objectives(self.goals)

    @cached_property
    def values(self) -> Floats:
        """(objectives, trials), as losses."""
        return np.array([loss(goal, self.results[n]) for n, goal in self.objectives.items()])

    @property
    def complete(self) -> Bools:
        return ~np.isin(self.outcomes, ["failed", "pruned"])

    @property
    def bad_endings(self) -> dict[str, Bools]:
        """Those that some trial came to."""
        endings = {name: self.outcomes == name for name in OUTCOMES}
        return {name: rows for name, rows in endings.items() if rows.any()}

    @property
    def has_direction(self) -> bool:
        return None not in self.goals.values()

    def usual(self, j: int) -> float:
        """A parameter's place in the best trial that used it."""
        places = np.append(self.points[self.leading, j], self.points[:, j])
        return float(np.append(places[~np.isnan(places)], 0)[0])

    @cached_property
    def leading(self) -> Ints:
        """The complete trials, best first: by how far they break constraints, then by rank."""
        rows = np.flatnonzero(self.complete)
        ranks = pd.DataFrame(self.values[:, rows].T).rank().to_numpy()
        limits = self.study.constraints.reindex(self.rows[rows])
        broken = limits.where(limits > 0).rank().sum(axis=1)
        on_front, feasible = np.isin(rows, self.best), self.outcomes[rows] == "feasible"
        return rows[np.lexsort([ranks.sum(axis=1), ~on_front, broken, ~feasible])]

    @cached_property
    def best(self) -> Ints:
        """The best feasible trial, or the Pareto front. Without a direction, both extremes."""
        rows = np.flatnonzero(self.outcomes == "feasible")
        values = self.values[:, rows]
        if not len(rows):
            return rows
        if not self.has_direction:
            return rows[pd.unique(np.ravel([values.argmin(axis=1), values.argmax(axis=1)], "F"))]
        return rows[pareto_front(values)]


def pareto_front(values: Floats) -> Ints:
    """The columns that no other beats, by the first objective. Of equal ones, the first."""
    left, front = np.lexsort(values[::-1]), []
    while len(left):
        front.append(left[0])
        left = left[(values[:, left] < values[:, left[:1]]).any(axis=0)]
    return np.array(front, int)


def read_trials(
    study: Study, direction: Directions, rng: np.random.Generator, design: Design | None = None
) -> Trials:
    asked, ending = asked_of(study, direction), study.endings.to_numpy()
    values = study.results[list(asked)].apply(pd.to_numeric, errors="coerce").to_numpy(float).T
    complete = (ending == "complete") & np.isfinite(values).all(axis=0)
    finished = complete | np.isin(ending, ["failed", "pruned"])
    rows = np.flatnonzero(finished)
    rows = rows[study.trials["number"].iloc[rows].rank(method="first").fillna(0).argsort()]
    if not len(rows):
        raise TooFewRows(f"No trial of {study.name!r} has finished yet. Ask again when some have.")
    space, points = Space.of(study, filled_inputs(study, finished, rng), design)
    points, values, complete = points[rows], values[:, rows], complete[rows]

    directions, guessed = dict(asked), {}
    for name, y in zip(asked, values, strict=True):
        if asked[name] is None:
            if found := _by_penalties(study, name):
                directions[name], guessed[name] = found, "its penalties"
            elif found := direction_by_trend(points[complete], y[complete]):
                directions[name], guessed[name] = found, "the way the trials went"
            elif found := direction_by_name(name):
                directions[name], guessed[name] = found, "its name"
    constraints = {name: x.to_numpy(float) for name, x in study.constraints.reindex(rows).items()}
    study = _with_specifications(study, directions)
    outcomes, results = outcomes_of(study).to_numpy()[rows], dict(zip(asked, values, strict=True))
    return Trials(study, space, rows, points, outcomes, results, constraints, directions, guessed)


def _with_specifications(study: Study, goals: dict[str, Goal]) -> Study:
    """The study, in which a trial outside a specification is infeasible."""
    if not (wanted := specifications(goals)):
        return study
    results = study.results[list(wanted)].apply(pd.to_numeric, errors="coerce").astype(float)
    excess = results.apply(lambda y: loss(wanted[y.name], y)).add_prefix("constraint_")
    met = (excess <= 0).all(axis=1).astype("boolean")
    return replace(
        study,
        constraints=study.constraints.reindex(excess.index).assign(**excess),
        feasible=met if study.feasible is None else met & study.feasible,
    )


def asked_of(study: Study, direction: Directions) -> dict[str, Goal]:
    """The results to advise on, each with its goal if that is known."""
    known: dict[str, Goal] = dict(zip(study.objectives, study.directions, strict=True))
    if isinstance(direction, Mapping):
        given = {target_name(study, name): as_goal(goal) for name, goal in direction.items()}
        goals = {name: known.get(name) if goal is None else goal for name, goal in given.items()}
        if goals and goals == specifications(goals):  # they only limit the study's own aims
            goals = known | goals
    elif direction is None:
        goals = known
    else:
        words = list(direction) if np.iterable(direction) else [direction]
        words = [direction] * len(known) if isinstance(direction, str) else words
        if len(words) != len(known):
            raise ValueError(
                f"{setting('direction')} needs one word for each of {listed(list(known))}; "
                f"got {words}."
            )
        goals = dict(zip(known, map(as_goal, words), strict=True))
    names = list(goals)
    # A table's outputs may also be text, or empty.
    results = study.results.reindex(columns=names).apply(pd.to_numeric, errors="coerce")
    usable = results.count() > 0 if (study.endings == "complete").any() else results.count() >= 0
    if not usable.any():
        raise Unavailable(f"Advice needs an objective with numbers; got {listed(names) or 'none'}.")
    return {name: goal for name, goal in goals.items() if usable[name]}


def _by_penalties(study: Study, name: str) -> str | None:
    """The direction in which the penalties are the worst values."""
    if name not in study.penalised:
        return None
    signs = set(np.sign(study.trials[name][study.penalised[name]].astype(float)))
    return "minimize" if signs == {1} else "maximize" if signs == {-1} else None
