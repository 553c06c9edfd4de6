"""Where the best point may lie: the optima of many functions that could have given the trials."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whatmatters.advice.evidence import StudyEvidence
from whatmatters.advice.trials import Trials
from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.goals import loss
from whatmatters.surrogate.response import MIN_TRIALS, Model

_STARTS, _CANDIDATES, _DRAWS = 10, 600, 200
_ROUNDS, _KEPT_ROUNDS = 20, 8
_POPULATION, _GENERATIONS = 100, 80
_NEIGHBOURS = 4
_SUM = 0.05  # the weight of the objectives' mean beside the worst of them
_FIRST = 100  # the weight of a value to hit, which comes before the other objectives
# The height of a ridge, and the gain that is worth crossing one, as shares of the difference
# between the best trial and the median of the space.
_RIDGE, _WORTH = 0.15, 0.01
_LIKELY, _NEARLY_SURE = 0.6, 0.9


class Optima(NamedTuple):
    """Points with a value even for a parameter that is switched off. Both may be empty."""

    predicted: Floats  # the one that is best by the models' predictions
    plausible: Floats


@dataclass(frozen=True, eq=False)
class Search:
    """A search for optima. Its points have a value even for a parameter that is switched off."""

    trials: Trials
    evidence: StudyEvidence
    rng: np.random.Generator

    @cached_property
    def free(self) -> Bools:
        """The axes that some model uses."""
        models = *self.evidence.results.values(), *(limit.model for limit in self.evidence.limits)
        return np.any([model.drives for model in models], axis=0)

    @property
    def is_possible(self) -> bool:
        enough = self.trials.complete.sum() >= MIN_TRIALS or self.evidence.region is not None
        return bool(enough and self.trials.has_direction)

    @cached_property
    def starts(self) -> Floats:
        return _starts(self.trials, self.free, self.rng)

    def optima(self) -> Optima:
        """Thompson samples: points that are each the best, or on the Pareto front, in one draw.

        Every objective and limit is drawn from its posterior. The search begins round the best
        trials and the predicted best, and each round looks more closely at the last one's optima.
        """
        if not (self.is_possible and self.free.any()):
            return Optima(self.trials.points[:0], self.trials.points[:0])
        rounds = [trail := self._descent()]
        for _ in range(_ROUNDS):
            rounds.append(self.next_round(np.vstack([trail, rounds[-1]])))
        optima = np.vstack(rounds[-_KEPT_ROUNDS:])
        if len(self.trials.values) == 1 and len(self.trials.best) and not self.evidence.region:
            optima = _in_one_valley(optima, self)
        return Optima(trail[-1:], optima)

    def judged(self, points: Floats, n_draws: int = 0) -> tuple[Floats, Floats]:
        """Losses (objectives, draws, points), and the excess over the limits (draws, points).

        Without draws, the predictions are the only one.
        """
        used, results = self.trials.space.in_use(points), self.evidence.results

        def values(model: Model) -> Floats:
            return model.draw(used, n_draws, self.rng) if n_draws else model.predict(used)[None]

        losses = np.array([loss(g, values(results[n])) for n, g in self.trials.objectives.items()])
        excess = np.zeros(losses.shape[1:])
        for limit in self.evidence.limits:
            excess += limit.excess(values(limit.model))
        for zone in self.evidence.forbidden_zones:
            excess[:, zone.holds(used)] = np.inf
        return losses, excess

    def score(self, losses: Floats, weights: Floats | float = 1) -> Floats:
        """One loss for all the objectives, each in units of its range on the trials' front."""
        least, unit = self._front
        scaled = (losses - least[:, None, None]) / unit[:, None, None]
        missed = _FIRST * (scaled * self.are_values).sum(axis=0)
        return missed + _chebyshev(scaled * ~self.are_values, weights)

    @cached_property
    def are_values(self) -> Bools:
        """(objectives, 1, 1): those that are a value to hit."""
        return np.array([[[isinstance(goal, float)]] for goal in self.trials.objectives.values()])

    @cached_property
    def _front(self) -> tuple[Floats, Floats]:
        values, best = self.trials.values, self.trials.best
        front = values[:, best if len(best) else self.trials.leading[:1]]
        spread = values[:, self.trials.complete].std(axis=1)
        unit = np.where(np.ptp(front, axis=1), np.ptp(front, axis=1), spread)
        return front.min(axis=1), np.where(unit, unit, 1)

    def _descent(self) -> Floats:
        """The best by the predictions in each generation of a differential evolution.

        Differences between members line up with a constraint, which random steps cannot follow.
        The moves are those of Zhang and Sanderson (2009), and the ranking is Deb's (2000).
        """
        space, rng, size = self.trials.space, self.rng, _POPULATION

        def ranked(points: Floats) -> tuple[Floats, Floats]:
            losses, excess = self.judged(points)
            return self.score(losses)[0], excess[0]

        members = np.vstack([self.starts[: size // 2], space.draw(size, rng)])[:size]
        members, trail = space.nearest(members), []
        score, excess = ranked(members)
        for _ in range(_GENERATIONS):
            leaders = members[rng.choice(np.lexsort([score, excess])[: size // 10], size)]
            one, other = members[rng.integers(size, size=(2, size))]
            moved = members + rng.uniform(0.4, 1, (size, 1)) * (leaders - members + one - other)
            mixed = np.where(rng.random(members.shape) < 0.5, leaders, one)
            mixed = np.where(rng.random(members.shape) < 0.1, space.draw(size, rng), mixed)
            tried = space.nearest(np.where(space.is_choice, mixed, moved))
            new_score, new_excess = ranked(tried)
            wins = (new_excess < excess) | ((new_excess == excess) & (new_score < score))
            members[wins], score[wins], excess[wins] = (
                x[wins] for x in (tried, new_score, new_excess)
            )
            trail.append(members[np.lexsort([score, excess])[0]].copy())
        return np.array(trail)

    def next_round(
        self, last: Floats, handicap: Callable[[Floats], Floats] | None = None
    ) -> Floats:
        """The best of some new candidates in each draw, once any `handicap` is added to them."""
        candidates = np.vstack([self.starts, self.around(np.vstack([self.starts, last]))])
        losses, excess = self.judged(candidates, _DRAWS)
        losses += handicap(candidates) if handicap else 0
        return candidates[winners(losses, excess, self.rng)]

    def around(self, points: Floats) -> Floats:
        """Some of the points, steps of every size away from them, and a few points anywhere."""
        rng, shape = self.rng, (_CANDIDATES, len(self.free))
        # Each place counts once, so that the thin ends of a valley are followed too.
        points = np.unique(points, axis=0)
        base, *others = points[rng.integers(len(points), size=(1 + _NEIGHBOURS, _CANDIDATES))]
        # A step along the line from a near point follows a valley, and shrinks as they converge.
        ways = (base - np.array(others)) * (self.free & ~self.trials.space.is_choice)
        length = np.linalg.norm(ways, axis=2)
        way = ways[np.where(length, length, np.inf).argmin(axis=0), np.arange(_CANDIDATES)]
        step = way * rng.uniform(-1, 2, (_CANDIDATES, 1))
        # Many steps are along one axis, or a weak one would never settle.
        alone = np.arange(shape[1]) == rng.choice(np.flatnonzero(self.free), (_CANDIDATES, 1))
        moves = (alone | (rng.random((_CANDIDATES, 1)) < 0.6)) & ~self.trials.space.is_choice
        step += rng.standard_normal(shape) * 10 ** rng.uniform(-3, -0.7, (_CANDIDATES, 1))
        step[rng.random(_CANDIDATES) < 0.15] = 0
        moved = self.trials.space.nearest(base + step * moves)
        redrawn = rng.choice([0, 1 / self.free.sum(), 1], (_CANDIDATES, 1), p=[0.6, 0.3, 0.1])
        return np.where(
            rng.random(shape) < redrawn, self.trials.space.draw(_CANDIDATES, rng), moved
        )


def _starts(trials: Trials, free: Bools, rng: np.random.Generator) -> Floats:
    """The best trials, and the best of each choice, so that every branch gets its chance."""
    leading = trials.points[trials.leading]
    front = rng.permutation(len(trials.best))[: 10 * _STARTS]
    rows = [np.arange(min(len(leading), _STARTS)), front]
    for j in np.flatnonzero(free & trials.space.is_choice):
        rows.append(np.sort(np.unique(leading[:, j], return_index=True)[1])[:_STARTS])
    starts = leading[np.unique(np.concatenate(rows))]
    return np.where(np.isnan(starts), trials.space.draw(len(starts), rng), starts)


def winners(values: Floats, excess: Floats, rng: np.random.Generator) -> Ints:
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
    score = _chebyshev(losses, random_weights(losses, rng))
    return order[np.where(out, np.inf, score).argmin(axis=1)]


def random_weights(losses: Floats, rng: np.random.Generator) -> Floats:
    """For the objectives in each draw."""
    return rng.dirichlet(np.full(len(losses), 0.7), losses.shape[1]).T[:, :, None]


def _chebyshev(losses: Floats, weights: Floats | float) -> Floats:
    return (weights * losses).max(axis=0) + _SUM * losses.mean(axis=0)


def _in_one_valley(optima: Floats, search: Search) -> Floats:
    """Only the optima on the best trial's side of any ridge, unless a clearly better one is likely.

    One range round two valleys holds all that lies between, and a search there gains little.
    """
    trials, space = search.trials, search.trials.space
    ((name, goal),) = trials.objectives.items()

    def predicted(points: Floats) -> Floats:
        return loss(goal, search.evidence.results[name].predict(points))

    start = trials.points[trials.best]
    level = predicted(start)[0]
    height = np.median(predicted(space.in_use(space.draw(_CANDIDATES, search.rng)))) - level

    def beyond(points: Floats) -> Bools:
        end = space.in_use(points)
        # No way leads from one choice to another, so those change at once.
        first = np.where(space.is_choice | np.isnan(start), end, start)
        path = [predicted(first + part * (end - first)) for part in (0.25, 0.5, 0.75, 1)]
        return np.max(path, axis=0) > level + _RIDGE * height

    if height <= 0 or not 0 < (away := beyond(optima)).mean() <= _NEARLY_SURE:
        return optima
    rivals = search.next_round(optima, lambda points: _WORTH * height * beyond(points))
    return optima if beyond(rivals).mean() > _LIKELY else optima[~away]
