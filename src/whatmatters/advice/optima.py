"""Where the best point may lie, and how the parameters move along a Pareto front.

Both are read from the optima of many functions that could have given the trials.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from whatmatters.advice.evidence import StudyEvidence
from whatmatters.advice.response import MIN_TRIALS
from whatmatters.advice.space import ParameterAxis, Space
from whatmatters.advice.trials import Trials
from whatmatters.arrays import Bools, Floats, Ints

_STARTS, _CANDIDATES, _DRAWS = 10, 600, 200
_ROUNDS, _KEPT_ROUNDS = 20, 8
_NEIGHBOURS = 4
_SUM = 0.05  # the weight of the objectives' mean beside the worst of them
# The height of a ridge, and the gain that is worth crossing one, as shares of the difference
# between the best trial and the median of the space.
_RIDGE, _WORTH = 0.15, 0.01
_LIKELY, _NEARLY_SURE = 0.6, 0.9

_END = 0.1  # the share of the front that counts as an objective's end of it
_STRETCHES = 5
_MOVES = 0.15  # of a range
_AGREE = 0.8  # the share of a stretch that must take one choice


def plausible_optima(trials: Trials, evidence: StudyEvidence, rng: np.random.Generator) -> Floats:
    """Thompson samples: points that are each the best, or on the Pareto front, in one draw.

    Every objective and limit is drawn from its posterior. The search begins round the best trials,
    and each round looks more closely at the last one's optima. Without a direction, a driver or
    enough trials, there are none.
    """
    responses = (*evidence.objectives.values(), *evidence.limits)
    free = np.any([response.drives for response in responses], axis=0)
    if not (free.any() and trials.has_direction and trials.complete.sum() >= MIN_TRIALS):
        return trials.points[:0]
    search = _Search(trials.space, evidence, _starts(trials, free, rng), free, rng)
    rounds = [search.starts]
    for _ in range(_ROUNDS):
        rounds.append(search.next_round(rounds[-1]))
    optima = np.vstack(rounds[-_KEPT_ROUNDS:])
    if len(evidence.objectives) == 1 and len(trials.best):
        optima = _in_one_valley(optima, trials.points[trials.best], search)
    return trials.space.in_use(optima)


@dataclass(frozen=True, eq=False)
class _Search:
    """A search for optima. Its points have a value even for a parameter that is switched off."""

    space: Space
    evidence: StudyEvidence
    starts: Floats
    free: Bools  # the axes that some model uses
    rng: np.random.Generator

    def next_round(
        self, last: Floats, handicap: Callable[[Floats], Floats] | None = None
    ) -> Floats:
        """The best of some new candidates in each draw, once any `handicap` is added to them."""
        candidates = np.vstack([self.starts, self._around(np.vstack([self.starts, last]))])
        used = self.space.in_use(candidates)
        draws = self.space.inputs(used), _DRAWS, self.rng
        values = np.array([response.draw(*draws) for response in self.evidence.objectives.values()])
        excess = np.zeros(values.shape[1:])
        for limit in self.evidence.limits:
            excess += np.maximum(limit.draw(*draws), 0)
        for zone in self.evidence.forbidden_zones:
            excess[:, zone.holds(used)] = np.inf
        values += handicap(candidates) if handicap else 0
        return candidates[_winners(values, excess, self.rng)]

    def _around(self, points: Floats) -> Floats:
        """Some of the points, steps of every size away from them, and a few points anywhere."""
        rng, shape = self.rng, (_CANDIDATES, len(self.free))
        # Each place counts once, so that the thin ends of a valley are followed too.
        points = np.unique(points, axis=0)
        base, *others = points[rng.integers(len(points), size=(1 + _NEIGHBOURS, _CANDIDATES))]
        # A step along the line from a near point follows a valley, and shrinks as they converge.
        ways = (base - np.array(others)) * (self.free & ~self.space.is_choice)
        length = np.linalg.norm(ways, axis=2)
        way = ways[np.where(length, length, np.inf).argmin(axis=0), np.arange(_CANDIDATES)]
        step = way * rng.uniform(-1, 2, (_CANDIDATES, 1))
        # Many steps are along one axis, or a weak one would never settle.
        alone = np.arange(shape[1]) == rng.choice(np.flatnonzero(self.free), (_CANDIDATES, 1))
        moves = (alone | (rng.random((_CANDIDATES, 1)) < 0.6)) & ~self.space.is_choice
        step += rng.standard_normal(shape) * 10 ** rng.uniform(-3, -0.7, (_CANDIDATES, 1))
        step[rng.random(_CANDIDATES) < 0.15] = 0
        moved = self.space.nearest(base + step * moves)
        redrawn = rng.choice([0, 1 / self.free.sum(), 1], (_CANDIDATES, 1), p=[0.6, 0.3, 0.1])
        return np.where(rng.random(shape) < redrawn, self.space.draw(_CANDIDATES, rng), moved)


def _starts(trials: Trials, free: Bools, rng: np.random.Generator) -> Floats:
    """The best trials, and the best of each choice, so that every branch gets its chance."""
    leading = trials.points[trials.leading]
    front = rng.permutation(len(trials.best))[: 10 * _STARTS]
    rows = [np.arange(min(len(leading), _STARTS)), front]
    for j in np.flatnonzero(free & trials.space.is_choice):
        rows.append(np.sort(np.unique(leading[:, j], return_index=True)[1])[:_STARTS])
    starts = leading[np.unique(np.concatenate(rows))]
    return np.where(np.isnan(starts), trials.space.draw(len(starts), rng), starts)


def _winners(values: Floats, excess: Floats, rng: np.random.Generator) -> Ints:
    """The best candidate of each draw, for `values` (objectives, draws, candidates)."""
    order = rng.permutation(values.shape[2])  # ties must not favour the first candidates
    values, out = values[:, :, order], (excess > excess.min(axis=1, keepdims=True))[:, order]
    ends = np.where(out, np.inf, values).argmin(axis=2)
    if len(values) == 1:
        return order[ends[0]]
    # Chebyshev scalarisation with random weights, so that the draws spread over the front.
    corners = np.take_along_axis(values, ends.T[None], axis=2)
    width = np.maximum(np.ptp(corners, axis=2), 1e-3 * values.std(axis=2))
    losses = (values - corners.min(axis=2, keepdims=True)) / np.where(width, width, 1)[:, :, None]
    weights = rng.dirichlet(np.full(len(values), 0.7), len(out)).T[:, :, None]
    score = (weights * losses).max(axis=0) + _SUM * losses.mean(axis=0)
    return order[np.where(out, np.inf, score).argmin(axis=1)]


def _in_one_valley(optima: Floats, best: Floats, search: _Search) -> Floats:
    """Only the optima on the best trial's side of any ridge, unless a clearly better one is likely.

    One range round two valleys holds all that lies between, and a search there gains little.
    """
    space, (objective,) = search.space, search.evidence.objectives.values()
    start = space.inputs(best)
    anywhere = space.inputs(space.in_use(space.draw(_CANDIDATES, search.rng)))
    level = objective.predict(start)[0]
    height = np.median(objective.predict(anywhere)) - level

    def beyond(points: Floats) -> Bools:
        way = space.inputs(space.in_use(points)) - start
        path = [objective.predict(start + part * way) for part in (0.25, 0.5, 0.75, 1)]
        return np.max(path, axis=0) > level + _RIDGE * height

    if height <= 0 or not 0 < (away := beyond(optima)).mean() <= _NEARLY_SURE:
        return optima
    rivals = search.next_round(optima, lambda points: _WORTH * height * beyond(points))
    return optima if beyond(rivals).mean() > _LIKELY else optima[~away]


def along_front(trials: Trials, evidence: StudyEvidence, optima: Floats) -> pd.DataFrame | None:
    """One row a parameter: its role, and its value where each objective is best.

    This reads the modelled front, since the trials' own is scattered by chance.
    """
    if len(evidence.objectives) < 2:
        return None
    inputs = trials.space.inputs(optima)
    orders = {
        name: np.argsort(response.predict(inputs), kind="stable")
        for name, response in evidence.objectives.items()
        if len(optima) and response.drives.any()
    }
    ends = {name: order[: round(_END * len(order))] for name, order in orders.items()}
    stretches = [part for order in orders.values() for part in np.array_split(order, _STRETCHES)]
    rows = []
    for j, axis in enumerate(trials.space.axes):
        row = {"parameter": axis.name, "role": "inert" if evidence.is_inert(j) else "unclear"}
        if evidence.moves_a_result(j) and len(orders) > 1:
            parts = [optima[part, j] for part in (*ends.values(), *stretches)]
            row["role"] = _role(axis, parts, trials.points[trials.best, j])
            row |= {
                f"best {name}": axis.value(_typical(axis, optima[end, j]))
                for name, end in ends.items()
            }
        rows.append(row)
    return pd.DataFrame(
        rows, columns=["parameter", "role", *(f"best {n}" for n in evidence.objectives)]
    )


def _typical(axis: ParameterAxis, places: Floats) -> float:
    if not len(places := places[~np.isnan(places)]):
        return np.nan
    if axis.labels is not None:
        return float(np.bincount(places.astype(int)).argmax())
    return float(np.quantile(places, 0.5, method="nearest"))


def _role(axis: ParameterAxis, stretches: list[Floats], seen: Floats) -> str:
    """Whether it moves along the front: by stretches of the modelled one, and the trials `seen`."""
    stretches = [x[~np.isnan(x)] for x in stretches if np.isnan(x).mean() < 0.5]
    if not stretches:
        return "unclear"
    typical = np.array([_typical(axis, places) for places in stretches])
    if axis.labels is not None:
        agreed = (
            np.array([np.mean(x == t) for x, t in zip(stretches, typical, strict=True)]) > _AGREE
        )
        return "moves" if len(set(typical[agreed])) > 1 else "same" if agreed.all() else "unclear"
    low, high = np.array([np.quantile(places, [0.25, 0.75]) for places in stretches]).T
    if np.ptp(typical) > _MOVES and low.max() > high.min():
        return "moves" if np.ptp(seen[~np.isnan(seen)].tolist() or [0]) > _MOVES / 2 else "unclear"
    return "same" if np.ptp(typical) <= _MOVES and np.median(high - low) < _MOVES else "unclear"
