"""What the trials show about each objective, each constraint, and each way of ending badly."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from whatmatters.advice.response import Response, fit
from whatmatters.advice.trials import Trials
from whatmatters.arrays import Bools, Ints
from whatmatters.data.objectives import cliff, penalties
from whatmatters.statistics.zones import Zone, find_zones

_MAX_TRIALS = 1000  # in one model
_MAX_CONSTRAINTS = 8  # with a model each; the rest count as one
_BELOW_CLIFF = 0.15  # the least share of the trials on which to model what lies below one


@dataclass(frozen=True, eq=False)
class Hazard:
    """A way of ending badly. Its `zones` explain it in full, or else `risk` models it."""

    name: str  # as in the column `drives`
    zones: list[Zone]
    risk: Response | None  # above 0 where trials are to be avoided
    drives: Bools


@dataclass(frozen=True, eq=False)
class StudyEvidence:
    objectives: dict[str, Response]
    constraints: list[Response]
    hazards: list[Hazard]

    @property
    def limits(self) -> list[Response]:
        """The constraints and risks that depend on the parameters. Each must be at most 0."""
        risks = [hazard.risk for hazard in self.hazards if hazard.risk]
        return [response for response in self.constraints + risks if response.drives.any()]

    @property
    def forbidden_zones(self) -> list[Zone]:
        """The zones in which no trial can succeed."""
        return [zone for hazard in self.hazards if not hazard.risk for zone in hazard.zones]

    def drives(self, j: int) -> list[str]:
        """The objectives that a parameter moves, and then the bad endings."""
        names = [name for name, response in self.objectives.items() if response.drives[j]]
        names += ["infeasible" for response in self.constraints if response.drives[j]]
        names += [hazard.name for hazard in self.hazards if hazard.drives[j]]
        return sorted(set(names), key=lambda name: (name not in self.objectives, names.index(name)))

    def moves_a_result(self, j: int) -> bool:
        """Whether a parameter moves an objective or a constraint, and not only a hazard."""
        return any(r.drives[j] for r in (*self.objectives.values(), *self.constraints))

    def is_inert(self, j: int) -> bool:
        explained = [response for response in self.constraints if response.drives.any()]
        responses = (*self.objectives.values(), *explained)
        return not self.drives(j) and all(response.inert[j] for response in responses)


def bad_endings(trials: Trials, rng: np.random.Generator) -> StudyEvidence:
    """The evidence on all but the objectives."""
    constraints, flagged = _constraints(trials, rng)
    endings = [
        ("infeasible", flagged, trials.complete),
        ("failed", trials.outcomes == "failed", np.ones(len(trials.rows), bool)),
        ("pruned", trials.outcomes == "pruned", trials.outcomes != "failed"),
    ]
    hazards = [_hazard(trials, *ending, rng) for ending in endings if ending[1].any()]
    return StudyEvidence({}, constraints, hazards)


def gather_evidence(trials: Trials, rng: np.random.Generator) -> StudyEvidence:
    evidence = bad_endings(trials, rng)
    among, is_detail = trials.complete, False
    if (far := _past_cliff(trials)).any():
        fall = _hazard(trials, next(iter(trials.directions)), far, trials.complete, rng)
        if is_detail := bool(fall.drives.any()):
            evidence = replace(evidence, hazards=[fall, *evidence.hazards])
        if is_detail or far.sum() < (among & ~far).sum():  # unexplained, only a minority goes
            among = among & ~far
    rows = _sample(trials, among, rng)
    objectives = {
        name: fit(trials.space, trials.points[rows], y[rows], is_detail=is_detail)
        for name, y in zip(trials.directions, trials.values, strict=True)
    }
    return replace(evidence, objectives=objectives)


def _constraints(trials: Trials, rng: np.random.Generator) -> tuple[list[Response], Bools]:
    """Models of the constraints that some trial broke, and the trials that broke any other."""
    models: list[Response] = []
    flagged = np.zeros(len(trials.rows), bool)
    broken = (trials.constraints[:, trials.complete] > 0).sum(axis=1)
    for y in trials.constraints[np.argsort(-broken, kind="stable")[: np.count_nonzero(broken)]]:
        known = trials.complete & ~np.isnan(y) & ~penalties(y, None)
        # Where one side has a single value, or went unrecorded, it does not tell how near the
        # limit a trial was.
        sides = y[known & (y > 0)], y[known & (y <= 0)]
        is_flat = any(len(x) > 1 and not np.ptp(x) for x in sides)
        is_unrecorded = not len(sides[1]) and np.isnan(y[trials.complete]).any()
        if len(models) == _MAX_CONSTRAINTS or is_flat or is_unrecorded:
            known[:] = False
        else:
            rows = _sample(trials, known, rng)
            models.append(fit(trials.space, trials.points[rows], y[rows]))
        flagged |= (y > 0) & ~known
    return models, flagged & trials.complete


def _past_cliff(trials: Trials) -> Bools:
    """Trials so much worse than the rest that one smooth model cannot serve both."""
    y, none = trials.values[0], np.zeros(len(trials.rows), bool)
    if len(trials.values) > 1 or not trials.has_direction or not len(trials.best):
        return none
    # Infeasible trials may score far better than any that counts.
    scores = y[trials.complete & (y >= y[trials.best[0]])]
    return trials.complete & (y > cliff(scores, _BELOW_CLIFF))


def _hazard(
    trials: Trials, name: str, bad: Bools, among: Bools, rng: np.random.Generator
) -> Hazard:
    def risk(where: Bools) -> Response:
        rows = rng.permutation(np.flatnonzero(where))[:_MAX_TRIALS]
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
    least = np.quantile(
        response.predict(trials.space.inputs(trials.points[among][-_MAX_TRIALS:])), 0.1
    )
    response = replace(response, centre=response.centre - max(float(least) + 0.5, 0) / 2)
    return Hazard(name, [z for z in zones if response.drives[z.column]], response, response.drives)


def _sample(trials: Trials, among: Bools, rng: np.random.Generator) -> Ints:
    """In random order: all of them, or else the best, the first, which explore, and any others."""
    rows = np.flatnonzero(among)
    if len(rows) > _MAX_TRIALS:
        best = trials.leading[among[trials.leading]][: _MAX_TRIALS // 4]
        chosen = np.union1d(best, rows[: _MAX_TRIALS // 4])
        others = rng.permutation(np.setdiff1d(rows, chosen))[: _MAX_TRIALS - len(chosen)]
        rows = np.concatenate([chosen, others])
    return rng.permutation(rows)
