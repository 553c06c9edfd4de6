"""A study's finished trials as numbers, with every objective turned so that less is better."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from whatmatters.advice.space import Space
from whatmatters.arguments import choose
from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.data.objectives import direction_by_name, direction_by_trend
from whatmatters.data.study import Study, filled_inputs, outcomes_of
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.screening.trials import OUTCOMES, target_name
from whatmatters.text import listed, setting

Directions = str | Sequence[str] | Mapping[str, str | None] | None

_SIGNS = {"minimize": 1, "maximize": -1, None: 1}


@dataclass(frozen=True, eq=False)
class Trials:
    """The trials that are over, in their order."""

    space: Space
    rows: Ints  # in the study's table
    points: Floats
    outcomes: Array  # as in `outcomes_of`
    values: Floats  # (objectives, trials)
    constraints: Floats  # (constraints, trials)
    directions: dict[str, str | None]
    guessed: dict[str, str]  # how each direction that nobody gave was found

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
        return None not in self.directions.values()

    def usual(self, j: int) -> float:
        """A parameter's place in the best trial that used it."""
        places = np.append(self.points[self.leading, j], self.points[:, j])
        return float(np.append(places[~np.isnan(places)], 0)[0])

    @cached_property
    def leading(self) -> Ints:
        """The complete trials, best first: by how far they break constraints, then by rank."""
        rows = np.flatnonzero(self.complete)
        ranks = pd.DataFrame(self.values[:, rows].T).rank().to_numpy()
        broken = pd.DataFrame(self.constraints[:, rows].T).where(lambda c: c > 0).rank().sum(axis=1)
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


def read_trials(study: Study, direction: Directions, rng: np.random.Generator) -> Trials:
    asked, ending = _asked(study, direction), study.endings.to_numpy()
    values = study.results[list(asked)].apply(pd.to_numeric, errors="coerce").to_numpy(float).T
    complete = (ending == "complete") & np.isfinite(values).all(axis=0)
    finished = complete | np.isin(ending, ["failed", "pruned"])
    rows = np.flatnonzero(finished)
    rows = rows[study.trials["number"].iloc[rows].rank(method="first").fillna(0).argsort()]
    if not len(rows):
        raise TooFewRows(f"No trial of {study.name!r} has finished yet. Ask again when some have.")
    space, points = Space.of(study, filled_inputs(study, finished, rng))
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
    return Trials(
        space,
        rows,
        points,
        outcomes=outcomes_of(study).to_numpy()[rows],
        values=values * np.array([[_SIGNS[d]] for d in directions.values()]),
        constraints=study.constraints.reindex(rows).to_numpy(float).T,
        directions=directions,
        guessed=guessed,
    )


def _asked(study: Study, direction: Directions) -> dict[str, str | None]:
    """The objectives to advise on, each with its direction if that is known."""
    known = dict(zip(study.objectives, study.directions, strict=True))
    if isinstance(direction, Mapping):
        given = {target_name(study, name): word for name, word in direction.items()}
        names, words = list(given), [word or known.get(name) for name, word in given.items()]
    elif direction is None:
        names, words = list(known), list(known.values())
    else:
        names = list(known)
        words = [direction] * len(names) if isinstance(direction, str) else list(direction)
    if len(words) != len(names):
        raise ValueError(
            f"{setting('direction')} needs one word for each of {listed(names)}; got {words}."
        )
    for word in words:
        choose(word, tuple(_SIGNS), "direction")
    # A table's outputs may also be text, or empty.
    results = study.results.reindex(columns=names).apply(pd.to_numeric, errors="coerce")
    usable = results.count() > 0 if (study.endings == "complete").any() else results.count() >= 0
    if not usable.any():
        raise Unavailable(f"Advice needs an objective with numbers; got {listed(names) or 'none'}.")
    return {name: word for name, word in zip(names, words, strict=True) if usable[name]}


def _by_penalties(study: Study, name: str) -> str | None:
    """The direction in which the penalties are the worst values."""
    if name not in study.penalised:
        return None
    signs = set(np.sign(study.trials[name][study.penalised[name]].astype(float)))
    return "minimize" if signs == {1} else "maximize" if signs == {-1} else None
