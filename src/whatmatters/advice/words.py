"""The advice's reasons and notes, in plain sentences."""

from __future__ import annotations

from typing import Any

import pandas as pd

from whatmatters.advice.decisions import Decision, Why
from whatmatters.advice.evidence import Evidence
from whatmatters.advice.response import MIN_TRIALS
from whatmatters.advice.space import Axis
from whatmatters.advice.trials import Trials
from whatmatters.statistics.zones import Zone
from whatmatters.text import listed, number, option

# For each hazard: what a parameter drives, and what became of the trials.
_HAZARDS = {
    "failed": ("failures", "failed"),
    "pruned": ("pruning", "were pruned"),
    "infeasible": ("the constraints", "broke a constraint"),
}


def reason(
    decision: Decision, trials: Trials, evidence: Evidence, front: pd.DataFrame | None
) -> str:
    axis = decision.axis
    driven = _joined([_HAZARDS.get(name, (name,))[0] for name in decision.drives])
    if decision.why is Why.DRIVER:
        return f"It drives {driven}{_where(decision, trials, evidence, front)}."
    if decision.why is Why.FIXED:
        return "It has only one value."
    if decision.why is Why.UNREACHABLE:
        parents = _joined(sorted(trials.space.conditions[axis.name].parents))
        return f"It is used only with values of {parents} that are left out."
    if decision.why is Why.INERT:
        return "It shows no effect, and could hide only a small one."
    if trials.complete.sum() < MIN_TRIALS:
        return "Too few trials are complete to tell what it does."
    if decision.why is Why.UNTRIED:
        left = "some of its choices" if axis.labels is not None else "part of its range"
        seen = f"It drives {driven}" if driven else "It shows no effect"
        return f"{seen}, but the trials have hardly tried {left}."
    return "The trials cannot tell whether it matters."


def _where(
    decision: Decision, trials: Trials, evidence: Evidence, front: pd.DataFrame | None
) -> str:
    """The rest of a driver's sentence."""
    axis, j = decision.axis, trials.space.names.index(decision.axis.name)
    zones = [
        zone_words(zone, axis, _HAZARDS.get(hazard.name, ("", "were far worse"))[1])
        for hazard in evidence.hazards
        for zone in hazard.zones
        if zone.column == j
    ]
    if decision.bound:
        end, way = (axis.range.low, "lower") if decision.bound < 0 else (axis.range.high, "higher")
        limit = "bound" if axis.is_declared else "last value tried"
        best = f"the best lies at the {limit}, {_text(end)}, so allow {way} values if you can"
    else:
        best = "" if front is None else _on_front(axis, front.iloc[j], list(trials.directions))
    if zones:
        return f": {', and '.join(zones[:2] + [best] * bool(best))}"
    if not best and decision.action == "narrow":
        best = (
            f"the best is very likely {'in this range' if axis.labels is None else 'among these'}"
        )
    if best:
        return f", and {best}"
    if not trials.has_direction:
        return ", but nothing says which way is better"
    return ", but the trials cannot tell where its best value lies"


def _on_front(axis: Axis, row: pd.Series, objectives: list[str]) -> str:
    ends = {
        name: row[f"best {name}"]
        for name in objectives
        if row[f"best {name}"] == row[f"best {name}"]
    }
    if row["role"] == "same" and ends:
        near = "about " * (axis.labels is None)
        return f"it is {near}{_text(next(iter(ends.values())))} all along the front"
    if row["role"] != "moves":
        return ""
    parts = [f"{_text(value)} for the best {name}" for name, value in ends.items()]
    if len({_text(value) for value in ends.values()}) < 2:
        return "it moves along the front"
    way = f"from {parts[0]} to {parts[1]}" if len(parts) == 2 else f"with {_joined(parts)}"
    return f"it moves along the front, {way}"


def zone_words(zone: Zone, axis: Axis, outcome: str) -> str:
    if zone.choices is not None:
        where = f"with {_joined([_text(axis.value(place)) for place in zone.choices])}"
    else:
        where = f"at {_text(axis.value(zone.edge))} or {'less' if zone.is_low else 'more'}"
    count = "all" if zone.is_certain else f"{zone.n_bad:,} of the"
    return f"{count} {zone.n_trials:,} trials {where} {outcome}"


def notes(trials: Trials, evidence: Evidence) -> tuple[str, ...]:
    found = [
        f"{name} is taken to be {str(trials.directions[name])[:-3]}ised, from {source}."
        for name, source in trials.guessed.items()
    ]
    if unknown := [name for name, direction in trials.directions.items() if direction is None]:
        found.append(
            f"Nothing says whether to minimise or maximise {_joined(unknown)}. Give "
            f"{option('direction')} to learn where the best lies."
        )
    counts = {"failed": trials.failed, "pruned": trials.pruned, "infeasible": trials.infeasible}
    for name, ended in counts.items():
        if ended.any():
            drivers = [n for j, n in enumerate(trials.space.names) if name in evidence.drives(j)]
            cause = (
                f"{_joined(drivers)} drive{'s' * (len(drivers) == 1)} that"
                if drivers
                else "no parameter is seen to drive that"
            )
            found.append(f"{ended.sum():,} of {len(ended):,} trials {_HAZARDS[name][1]}; {cause}.")
    if trials.complete.any() and not len(trials.best):
        found.append("No trial is feasible, so the advice leads to where one is most likely.")
    if trials.complete.sum() >= MIN_TRIALS and not any(
        map(evidence.drives, range(len(trials.space.axes)))
    ):
        found.append("No parameter has an effect that the trials can see.")
    if not all(axis.is_declared for axis in trials.space.axes):
        found.append("A table declares no ranges, so they are taken from its values.")
    return tuple(found)


def _text(value: Any) -> str:
    return number(value) if isinstance(value, float) else str(value)


def _joined(words: list[str]) -> str:
    return listed(words, say=str)
