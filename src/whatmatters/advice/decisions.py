"""From the evidence to one action a parameter, and to the range or the choices to search next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from whatmatters.advice.evidence import StudyEvidence
from whatmatters.advice.optima import Optima
from whatmatters.advice.trials import Trials
from whatmatters.arrays import Floats
from whatmatters.data.distribution import Distribution
from whatmatters.statistics.zones import Zone
from whatmatters.surrogate.response import MIN_TRIALS
from whatmatters.surrogate.space import ParameterAxis

_FEW_OPTIMA = 0.1  # the share in which a conditional parameter must be in use, to be narrowed
_ON, _VERY_NEAR, _NEAR = 0.005, 0.05, 0.35  # distances from a bound, as shares of the range
_FEW_TRIALS = 3  # of a choice, before it may be dropped for being worse
_PROBES = 2000

_TAIL = 0.01  # of the plausible optima, left out at each end
_PAD, _LEAST_PAD = 0.1, 0.005  # on each side: a share of what is kept, plus one of the whole range
_NEARLY_ALL = 0.9
_RARE = 0.02  # a choice's share of the plausible optima


class Why(Enum):
    FIXED = auto()  # it has one value
    UNREACHABLE = auto()  # the next space never uses it
    INERT = auto()  # it could hide only a small effect
    UNTRIED = auto()  # the trials left much of it out
    DOUBT = auto()  # the trials cannot tell
    DRIVER = auto()  # it has an effect


@dataclass(frozen=True, eq=False)
class Decision:
    axis: ParameterAxis
    action: str
    range: Distribution
    why: Why
    drives: list[str]
    bound: int = 0  # -1 or 1, where the best lies at the low or the high one


def decide(trials: Trials, evidence: StudyEvidence, found: Optima) -> list[Decision]:
    optima, held = trials.space.in_use(found.plausible), trials.points[trials.best]
    held = held if len(held) else trials.points[trials.leading[:1]]
    if evidence.region:  # whose predicted best is the answer
        held = np.vstack([held, trials.space.in_use(found.predicted)])
    # A parent is not frozen while a parameter that it switches on may still matter.
    axes = enumerate(trials.space.axes)
    live = trials.space.with_parents(
        np.array([not (a.is_fixed or evidence.is_inert(j)) for j, a in axes])
    )
    decisions = [
        _decide(j, not x, trials, evidence, optima[:, j], held[:, j]) for j, x in enumerate(live)
    ]
    if not any(d.drives or evidence.is_used(j) for j, d in enumerate(decisions)):
        # Nothing moved the result, so freezing would leave nothing to search.
        return [d if d.why is not Why.INERT else _keep(d.axis, Why.DOUBT) for d in decisions]
    return _without_unreachable(decisions, trials)


def _keep(axis: ParameterAxis, why: Why) -> Decision:
    return Decision(axis, "keep", axis.range, why, [])


def _decide(
    j: int, inert: bool, trials: Trials, evidence: StudyEvidence, optima: Floats, held: Floats
) -> Decision:
    axis, drives = trials.space.axes[j], evidence.drives(j)
    acts = bool(drives) or evidence.is_used(j)
    # A plan may well try each level once or twice, and its model knows how little that tells.
    untried = axis.untried(trials.points[:, j], _FEW_TRIALS if acts and not evidence.region else 1)
    if axis.is_fixed and not axis.is_declared and trials.complete.sum() < MIN_TRIALS:
        return _keep(axis, Why.DOUBT)
    if axis.is_fixed:
        return Decision(axis, "freeze", axis.range, Why.FIXED, [])
    if not acts:
        if len(untried):
            return _keep(axis, Why.UNTRIED)
        if not inert:
            return _keep(axis, Why.DOUBT)
        return Decision(axis, "freeze", _only(axis, trials.usual(j)), Why.INERT, [])

    # A parameter that moves nothing but a risk loses nothing by leaving a risky zone out.
    moves_result = evidence.moves_a_result(j)
    risky_zones = [zone for hazard in evidence.hazards for zone in hazard.zones]
    zones = evidence.forbidden_zones if moves_result else risky_zones
    zones = [zone for zone in zones if zone.column == j]
    places = optima[~np.isnan(optima)]
    is_modelled = moves_result or (evidence.is_used(j) and not zones)
    if len(places) < _FEW_OPTIMA * len(optima) or not is_modelled:
        places = places[:0]
    untried = np.array([x for x in untried if not any(zone.covers(x) for zone in zones)])
    found = _next_range(axis, places, np.append(held, untried), zones, to_the_edge=moves_result)
    if found.choices == axis.range.choices and (found.choices or found == axis.range):
        return Decision(axis, "keep", found, Why.UNTRIED if len(untried) else Why.DRIVER, drives)
    # A model of a risk knows little about a corner that no trial reached.
    risky = any(hazard.risk and hazard.drives[j] for hazard in evidence.hazards)
    bound = _bound(axis, places, held, _VERY_NEAR if risky else _NEAR) if moves_result else 0
    if bound and (past := _past_bound(axis.range, found, bound)):
        return Decision(axis, "widen", past, Why.DRIVER, drives, bound)
    return Decision(axis, "narrow", found, Why.DRIVER, drives, bound)


def _past_bound(searched: Distribution, near: Distribution, side: int) -> Distribution | None:
    """The range slid past a bound until it starts where `near` does, or None if it cannot go on.

    The objective may not take the other sign, a fraction above 1, or a count under 1.
    """
    low, high = searched.low, searched.high
    floor = -np.inf if low < 0 else searched.step or low / 10
    ceiling = 0 if high <= 0 else 1 if high <= 1 and not searched.integer else np.inf
    bound, start, other = (low, near.high, high) if side < 0 else (high, near.low, low)
    if searched.log:
        end, floor = bound * start / other, searched.step or 0
    else:
        end = bound + start - other
    end = float(searched.on_step(np.clip(end, floor, ceiling)))
    if side * (end - bound) <= 0 or (low > 0 >= end):
        return None
    low, high = _typed(np.sort([start, end]), searched)
    return replace(searched, low=low or min(start, end), high=high)


def _bound(axis: ParameterAxis, optima: Floats, best: Floats, near: float) -> int:
    """-1 or 1 if most optima lie on that bound, and a best trial lies `near` it."""
    span = axis.range.high - axis.range.low
    if axis.labels is not None or not len(optima) or span == axis.range.step:
        return 0
    for side, end in ((-1, 0), (1, 1)):
        reach, gaps = _ON, np.abs(np.array(list(axis.tried)) - end)
        if (best == end).any():  # the best may lie on either side of a coarse grid's last value
            reach = max(_ON, gaps[gaps > 0].min(initial=1) - _ON)
        if np.mean(np.abs(optima - end) < reach) > 0.5 and (np.abs(best - end) <= near).any():
            return side
    return 0


def _without_unreachable(decisions: list[Decision], trials: Trials) -> list[Decision]:
    """Freeze the conditional parameters whose parents no longer switch them on."""
    space, u = trials.space, np.random.default_rng(0).random((len(decisions), _PROBES))
    if not space.conditions:
        return decisions
    probes = np.column_stack([d.axis.draw(x, d.range) for d, x in zip(decisions, u, strict=True)])
    reached = ~np.isnan(np.vstack([space.in_use(probes), trials.points[trials.best]])).all(axis=0)
    return [
        d
        if reached[j] or d.axis.is_fixed
        else replace(d, action="freeze", range=_only(d.axis, trials.usual(j)), why=Why.UNREACHABLE)
        for j, d in enumerate(decisions)
    ]


def _next_range(
    axis: ParameterAxis, optima: Floats, held: Floats, zones: Sequence[Zone], to_the_edge: bool
) -> Distribution:
    """What holds the plausible `optima`, if any are given, and all of `held`, but not the `zones`.

    Between a zone's last trial and the first one past it, trials may or may not succeed. That
    stretch is kept if the best may lie there, which `to_the_edge` says.
    """
    optima, held = optima[~np.isnan(optima)], held[~np.isnan(held)]
    if (choices := axis.range.choices) is not None:
        shares = np.bincount(optima.astype(int), minlength=len(choices)) / max(len(optima), 1)
        kept = shares >= _RARE * shares.sum()
        for zone in zones:
            kept[np.asarray(zone.choices, int)] = False
        kept[held.astype(int)] = True
        return Distribution(
            choices=tuple(c for c, k in zip(choices, kept, strict=True) if k) or choices
        )
    low, high = 0.0, 1.0
    if len(optima):
        likely = np.append(np.quantile(optima, [_TAIL, 1 - _TAIL]), held)
        pad = _PAD * np.ptp(likely) + _LEAST_PAD
        low, high = max(likely.min() - pad, 0), min(likely.max() + pad, 1)
        if high - low > _NEARLY_ALL:
            low, high = 0, 1
    for zone in zones:
        end = zone.edge if to_the_edge and not axis.range.step else zone.safe
        low, high = (max(low, end), high) if zone.is_low else (low, min(high, end))
    ends = np.append(axis.nearest(np.array([low, high])), held)
    found = _rounded(axis, float(ends.min()), float(ends.max()))
    exact = [found.low, found.high, *(axis.tried[place] for place in held if place in axis.tried)]
    return replace(found, low=float(min(exact)), high=float(max(exact)))


def _rounded(axis: ParameterAxis, low: float, high: float) -> Distribution:
    """The range between two places, with ends that a person would type."""
    declared = axis.range
    ends = _typed(declared.on_step(declared.at(np.array([low, high]))), declared)
    return replace(
        declared,
        low=declared.low if low == 0 else max(ends[0], declared.low),
        high=declared.high if high == 1 else min(ends[1], declared.high),
    )


def _typed(exact: Floats, kind: Distribution) -> list[float]:
    """A range's ends, moved outward to numbers of few digits."""
    ends = [float(f"{end:.14g}") for end in exact]
    if not kind.step and ends[0] < ends[1]:
        width = ends[1] - ends[0]
        for k, outward in enumerate((math.floor, math.ceil)):
            size = min(width, abs(ends[k]) or width) if kind.log else width
            unit = 10.0 ** math.floor(math.log10(size) - 1.7)
            ends[k] = outward(round(ends[k] / unit, 9)) * unit
    return [float(f"{end:.14g}") for end in ends]


def _only(axis: ParameterAxis, place: float) -> Distribution:
    """The range that holds nothing but the value at a place."""
    value = axis.value(place)
    if axis.labels is not None:
        return Distribution(choices=(value,))
    return replace(axis.range, low=float(value), high=float(value))
