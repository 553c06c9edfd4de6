"""What the trials show about each objective, each constraint, and each way of ending badly."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from whatmatters.advice.trials import Trials
from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.goals import AT_MOST_0, Goal, loss, specifications
from whatmatters.data.objectives import cliff, penalties
from whatmatters.statistics.zones import Zone, find_zones
from whatmatters.surrogate.response import MAX_TRIALS, Model, Response, fit

_MAX_CONSTRAINTS = 8  # with a model each; the rest count as one
_BELOW_CLIFF = 0.15  # the least share of the trials on which to model what lies below one


@dataclass(frozen=True, eq=False)
class Hazard:
    """A way of ending badly. Its `zones` explain it in full, or else `risk` models it."""

    name: str  # as in the column `drives`
    zones: list[Zone]
    risk: Response | None  # above 0 where trials are to be avoided
    drives: Bools


class Limit(NamedTuple):
    """A range that a model must stay within."""

    name: str
    model: Model
    goal: Goal = AT_MOST_0
    unit: float = 1  # so that one limit's excess can be added to another's
    is_strict: bool = True  # a trial that breaks it is wasted

    def excess(self, values: Floats) -> Floats:
        return np.maximum(loss(self.goal, values), 0) / self.unit


@dataclass(frozen=True, eq=False)
class StudyEvidence:
    """The models tell where the best lies. What drives a result is the ranking's to say."""

    constraints: list[Limit]
    hazards: list[Hazard]
    results: dict[str, Model] = field(default_factory=dict)  # those that have a goal
    established: dict[str, Bools] = field(default_factory=dict)  # for each of those
    specifications: list[Limit] = field(default_factory=list)
    region: Limit | None = None  # that a table's rows cover; a study may search all its space

    @property
    def limits(self) -> list[Limit]:
        """Without the constraints and risks that depend on no parameter."""
        risks = [Limit(hazard.name, hazard.risk) for hazard in self.hazards if hazard.risk]
        found = [limit for limit in self.constraints + risks if limit.model.drives.any()]
        return found + self.specifications + ([self.region] if self.region else [])

    @property
    def forbidden_zones(self) -> list[Zone]:
        """The zones in which no trial can succeed."""
        return [zone for hazard in self.hazards if not hazard.risk for zone in hazard.zones]

    def drives(self, j: int) -> list[str]:
        """The results that a parameter moves, and then the bad endings."""
        names = [name for name, established in self.established.items() if established[j]]
        names += ["infeasible" for limit in self.constraints if limit.model.drives[j]]
        names += [h.name for h in self.hazards if h.drives[j] and h.name not in self.results]
        return list(dict.fromkeys(names))

    def moves_a_result(self, j: int) -> bool:
        """Whether the model of an objective or a constraint uses it, and not only a hazard's."""
        models = *self.results.values(), *(limit.model for limit in self.constraints)
        return any(model.drives[j] for model in models)

    def is_used(self, j: int) -> bool:
        return self.moves_a_result(j) or any(hazard.drives[j] for hazard in self.hazards)

    def is_inert(self, j: int) -> bool:
        explained = [limit.model for limit in self.constraints if limit.model.drives.any()]
        are_inert = (model.inert[j] for model in (*self.results.values(), *explained))
        return not (self.drives(j) or self.is_used(j)) and all(are_inert)


def bad_endings(trials: Trials, rng: np.random.Generator) -> StudyEvidence:
    """The evidence on all but the objectives."""
    constraints, flagged = _constraints(trials, rng)
    endings = [
        ("infeasible", flagged, trials.complete),
        ("failed", trials.outcomes == "failed", np.ones(len(trials.rows), bool)),
        ("pruned", trials.outcomes == "pruned", trials.outcomes != "failed"),
    ]
    hazards = [_hazard(trials, *ending, rng) for ending in endings if ending[1].any()]
    return StudyEvidence(constraints, hazards)


def gather_evidence(
    trials: Trials, established: dict[str, Bools], rng: np.random.Generator
) -> StudyEvidence:
    evidence = bad_endings(trials, rng)
    among, is_detail = trials.complete, False
    if (far := _past_cliff(trials)).any():
        fall = _hazard(trials, next(iter(trials.objectives)), far, trials.complete, rng)
        if is_detail := bool(fall.drives.any()):
            evidence = replace(evidence, hazards=[fall, *evidence.hazards])
        if is_detail or far.sum() < (among & ~far).sum():  # unexplained, only a minority goes
            among = among & ~far
    rows, models = _sample(trials, among, rng), dict[str, Model]()
    for name, y in trials.results.items():
        sign = -1 if trials.goals[name] == "maximize" else 1
        found = fit(trials.space, trials.points[rows], sign * y[rows], is_detail=is_detail)
        models[name] = replace(found, sign=sign)
    return with_results(evidence, trials, models, established)


def with_results(
    evidence: StudyEvidence, trials: Trials, models: dict[str, Model], established: dict[str, Bools]
) -> StudyEvidence:
    limits = [
        Limit(name, models[name], goal, _unit(trials.results[name][trials.complete]), False)
        for name, goal in specifications(trials.goals).items()
    ]
    return replace(evidence, results=models, established=established, specifications=limits)


def _unit(y: Floats) -> float:
    return float(len(y) and np.median(np.abs(y - np.median(y)))) or 1


def _constraints(trials: Trials, rng: np.random.Generator) -> tuple[list[Limit], Bools]:
    """Models of the constraints that some trial broke, and the trials that broke any other."""
    limits: list[Limit] = []
    flagged = np.zeros(len(trials.rows), bool)
    broken = {
        name: np.count_nonzero(y[trials.complete] > 0) for name, y in trials.constraints.items()
    }
    for name in sorted(filter(broken.get, broken), key=lambda name: -broken[name]):
        y = trials.constraints[name]
        known = trials.complete & ~np.isnan(y) & ~penalties(y, None)
        # Where one side has a single value, or went unrecorded, it does not tell how near the
        # limit a trial was.
        sides = y[known & (y > 0)], y[known & (y <= 0)]
        is_flat = any(len(x) > 1 and not np.ptp(x) for x in sides)
        is_unrecorded = not len(sides[1]) and np.isnan(y[trials.complete]).any()
        if len(limits) == _MAX_CONSTRAINTS or is_flat or is_unrecorded:
            known[:] = False
        else:
            rows = _sample(trials, known, rng)
            model = fit(trials.space, trials.points[rows], y[rows])
            limits.append(Limit(name, model, unit=_unit(y[rows])))
        flagged |= (y > 0) & ~known
    return limits, flagged & trials.complete


def _past_cliff(trials: Trials) -> Bools:
    """Trials so much worse than the rest that one smooth model cannot serve both."""
    y, none = trials.values[0], np.zeros(len(trials.rows), bool)
    is_extreme = [*trials.objectives.values()] in (["minimize"], ["maximize"])
    if not is_extreme or not len(trials.best):
        return none
    # Infeasible trials may score far better than any that counts.
    scores = y[trials.complete & (y >= y[trials.best[0]])]
    return trials.complete & (y > cliff(scores, _BELOW_CLIFF))


def _hazard(
    trials: Trials, name: str, bad: Bools, among: Bools, rng: np.random.Generator
) -> Hazard:
    def risk(where: Bools) -> Response:
        rows = rng.permutation(np.flatnonzero(where))[:MAX_TRIALS]
        return fit(trials.space, trials.points[rows], bad[rows] - 0.5, is_flag=True)

    zones = find_zones(trials.points[among], trials.space.is_choice, bad[among])
    zoned = np.isin(np.arange(len(trials.space.axes)), [zone.column for zone in zones])
    if zones and all(zone.is_certain for zone in zones):
        inside = np.any([zone.holds(trials.points) for zone in zones], axis=0)
        if not risk(among & ~inside).drives.any():
            return Hazard(name, zones, None, zoned)
    response = risk(among)
    if not response.drives.any():
        return Hazard(name, zones, response, zoned)
    # A pruner stops many trials even at the optimum, so only a risk well above the least counts.
    least = np.quantile(response.predict(trials.points[among][-MAX_TRIALS:]), 0.1)
    response = replace(response, centre=response.centre - max(float(least) + 0.5, 0) / 2)
    return Hazard(name, [z for z in zones if response.drives[z.column]], response, response.drives)


def _sample(trials: Trials, among: Bools, rng: np.random.Generator) -> Ints:
    """In random order: all of them, or else the best, the first, which explore, and any others."""
    rows = np.flatnonzero(among)
    if len(rows) > MAX_TRIALS:
        best = trials.leading[among[trials.leading]][: MAX_TRIALS // 4]
        chosen = np.union1d(best, rows[: MAX_TRIALS // 4])
        others = rng.permutation(np.setdiff1d(rows, chosen))[: MAX_TRIALS - len(chosen)]
        rows = np.concatenate([chosen, others])
    return rng.permutation(rows)
