"""The advice's reasons and notes, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.advice.decisions import Decision, Why
from whatmatters.advice.evidence import Limit, StudyEvidence
from whatmatters.advice.trials import Trials
from whatmatters.data.goals import loss, specifications, wish
from whatmatters.results.advice import UNMET
from whatmatters.statistics.zones import Zone
from whatmatters.surrogate.response import MIN_TRIALS
from whatmatters.surrogate.space import ParameterAxis
from whatmatters.text import listed, number, option, quoted

_HIT = 0.01  # of a result's standard deviation
# For each hazard: what a parameter drives, and what became of the trials.
_HAZARDS = {
    "failed": ("failures", "failed"),
    "pruned": ("pruning", "were pruned"),
    "infeasible": ("the constraints", "broke a constraint"),
}


def reason(
    decision: Decision, trials: Trials, evidence: StudyEvidence, front: pd.DataFrame | None
) -> str:
    axis = decision.axis
    driven = _joined([_HAZARDS.get(name, (name,))[0] for name in decision.drives])
    if decision.why is Why.DRIVER:
        start = (
            f"It drives {driven}"
            if driven
            else "The ranking cannot establish its effect, but the search needs it"
        )
        where = _where(decision, trials, evidence, front)
        return f"{start}{where}."
    if decision.why is Why.FIXED:
        return "It has only one value."
    if decision.why is Why.UNREACHABLE:
        parents = _joined(sorted(trials.space.conditions[axis.name].parents))
        return f"It is used only with values of {parents} that are left out."
    if decision.why is Why.INERT:
        return "It shows no effect, and could hide only a small one."
    if trials.complete.sum() < MIN_TRIALS and not evidence.region:
        return "Too few trials are complete to tell what it does."
    if decision.why is Why.UNTRIED:
        left = "some of its choices" if axis.labels is not None else "part of its range"
        seen = f"It drives {driven}" if driven else "It shows no effect"
        return f"{seen}, but the trials have hardly tried {left}."
    return "The trials cannot tell whether it matters."


def _where(
    decision: Decision, trials: Trials, evidence: StudyEvidence, front: pd.DataFrame | None
) -> str:
    """The rest of a driver's sentence."""
    axis, j = decision.axis, trials.space.names.index(decision.axis.name)
    zones = [
        _zone(zone, axis, hazard.name)
        for hazard in evidence.hazards
        for zone in hazard.zones
        if zone.column == j
    ]
    if decision.bound:
        end, way = (axis.range.low, "lower") if decision.bound < 0 else (axis.range.high, "higher")
        limit = "bound" if axis.is_declared else "last value tried"
        best = f"the best seems to lie at the {limit}, {_text(end)}"
        best += f", so allow {way} values if you can"
    else:
        best = "" if front is None else _on_front(j, front.iloc[j], trials)
    if zones:
        return f": {', and '.join(zones[:2] + [best] * bool(best))}"
    if not best and decision.action == "narrow":
        where = "in this range" if axis.labels is None else "among these"
        best = f"the best is very likely {where}"
    if best:
        return f", and {best}"
    if not trials.has_direction:
        return ", but nothing says which way is better"
    return ", but the trials cannot tell where its best value lies"


def _on_front(j: int, row: pd.Series, trials: Trials) -> str:
    axis, ends = trials.space.axes[j], {name: row[f"best {name}"] for name in trials.objectives}
    ends = {name: value for name, value in ends.items() if value is None or pd.notna(value)}
    if row["role"] == "same":
        places = trials.points[trials.best, j]
        span = dict.fromkeys(_text(axis.value(place)) for place in (places.min(), places.max()))
        return f"it is {' to '.join(span)} all along the front"
    if row["role"] != "moves":
        return ""
    parts = [f"{_text(value)} for the best {name}" for name, value in ends.items()]
    if len({_text(value) for value in ends.values()}) < 2:
        return "it moves along the front"
    way = f"from {parts[0]} to {parts[1]}" if len(parts) == 2 else f"with {_joined(parts)}"
    return f"it moves along the front, {way}"


def _zone(zone: Zone, axis: ParameterAxis, ending: str, name: str = "") -> str:
    if zone.choices is not None:
        values = [_text(axis.value(place)) for place in zone.choices]
        either = " or ".join(values) if len(values) < 4 else f"one of {_joined(values)}"
        where = f"with {name} = {either}" if name else f"with {either}"
    else:
        where = f"at {_text(axis.value(zone.edge))} or {'less' if zone.is_low else 'more'}"
        where = f"with {name} {where}" if name else where
    count = "all" if zone.is_certain else f"{zone.n_bad:,} of the"
    outcome = _HAZARDS[ending][1] if ending in _HAZARDS else "were far worse"
    return f"{count} {zone.n_trials:,} trials {where} {outcome}"


def drivers(ending: str, trials: Trials, evidence: StudyEvidence) -> list[str]:
    causes = {ending, *specifications(trials.goals)} if ending == "infeasible" else {ending}
    return [name for j, name in enumerate(trials.space.names) if causes & {*evidence.drives(j)}]


def explanation(ending: str, trials: Trials, evidence: StudyEvidence, n_zones: int = 3) -> str:
    """How many trials came to a bad ending, and what is behind that."""
    rows, axes = trials.bad_endings[ending], trials.space.axes
    names = drivers(ending, trials, evidence)
    start = f"{rows.sum():,} of {len(rows):,} trials {_HAZARDS[ending][1]}"
    if not names:
        return f"{start}, and no parameter is seen to drive that."
    zones = [zone for h in evidence.hazards if h.name == ending for zone in h.zones][:n_zones]
    parts = [_zone(z, axes[z.column], ending, quoted(axes[z.column].name)) for z in zones]
    return f"{start}, which depends on {listed(names)}{': ' * bool(parts)}{'; '.join(parts)}."


def failures(trials: Trials, evidence: StudyEvidence) -> pd.DataFrame:
    """Each bad ending with its explanation, and with the constraints or penalties behind it."""
    study = trials.study
    broken = (study.constraints[study.endings == "complete"] > 0).sum()
    broken = broken[broken > 0].sort_values(ascending=False, kind="stable")
    penalties = study.penalised.any(axis=1).sum()
    more = {
        "infeasible": f" Broken: {_joined([f'{n} in {k:,}' for n, k in broken.items()])}."
        * (study.constraints.shape[1] > 1),
        "failed": f" That includes {penalties:,} with a penalty in place of a result."
        * bool(penalties),
    }
    rows = [
        (
            ending,
            int(bad.sum()),
            bad.mean(),
            drivers(ending, trials, evidence),
            explanation(ending, trials, evidence) + more.get(ending, ""),
        )
        for ending, bad in trials.bad_endings.items()
    ]
    return pd.DataFrame(rows, columns=["ending", "trials", "share", "parameters", "reason"])


def notes(
    trials: Trials, evidence: StudyEvidence, recommended: pd.DataFrame, bound: list[Limit]
) -> tuple[str, ...]:
    found = [*_unmet(trials, recommended)]
    names = [limit.name for limit in bound if limit in evidence.constraints]
    names += [limit.name for limit in bound if limit in evidence.specifications and not found]
    if names:
        where = "part of the front" if len(trials.objectives) > 1 else "the best"
        found.append(f"What holds {where} back is the limit on {_joined(names)}.")
    axes = range(len(trials.space.axes))
    if evidence.region:
        if not any(map(evidence.drives, axes)):
            found.append("No setting has an established effect, so any other may do as well.")
        elif evidence.region in bound and evidence.region.name:
            found.append(f"These settings lie at the edge of {evidence.region.name}.")
        return tuple(found)
    found += [
        f"{name} is taken to be {str(trials.goals[name])[:-3]}ised, from {source}."
        for name, source in trials.guessed.items()
    ]
    if unknown := [name for name, goal in trials.goals.items() if goal is None]:
        found.append(
            f"Nothing says whether to minimise or maximise {_joined(unknown)}. Give "
            f"{option('direction')} to learn where the best lies."
        )
    found += [explanation(ending, trials, evidence, 0) for ending in trials.bad_endings]
    if trials.complete.any() and not len(trials.best):
        found.append("No trial is feasible, so the advice leads to where one is most likely.")
    has_drivers = any(evidence.drives(j) or evidence.is_used(j) for j in axes)
    if trials.complete.sum() >= MIN_TRIALS and not has_drivers:
        found.append("No parameter has an effect that the trials can see.")
    if has_drivers and trials.has_direction and len(trials.best):
        found.append("The ranges follow the trials, which may have missed a better region.")
    if not all(axis.is_declared for axis in trials.space.axes):
        found.append("A table declares no ranges, so they are taken from its values.")
    return tuple(found)


def _unmet(trials: Trials, recommended: pd.DataFrame) -> Iterator[str]:
    """The specifications and the values to hit that the first row is predicted to miss."""
    for best in recommended.head(1).to_dict("records"):
        missed = [
            f"{name} {wish(goal)}"
            for name, goal in trials.goals.items()
            if isinstance(goal, tuple | float)
            and loss(goal, best[name])
            > _HIT * isinstance(goal, float) * np.nanstd(trials.results[name])
        ]
        if missed:
            yield f"{UNMET} The nearest still fails to have {_joined(missed)}."


def _text(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    return number(value) if isinstance(value, float) else str(value)


def _joined(words: list[str]) -> str:
    return listed(words, say=str)
