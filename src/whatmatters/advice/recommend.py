"""The settings to run next, what they should give, and the limits that hold them back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from whatmatters.advice.decisions import Decision
from whatmatters.advice.evidence import Limit
from whatmatters.advice.optima import Optima, Search, random_weights, winners
from whatmatters.arrays import Floats, Ints
from whatmatters.data.goals import loss
from whatmatters.statistics.intervals import LEVEL

_ROWS, _DRAWS, _OPTIMA = 5, 2000, 200
_TAILS = LEVEL / 2, 1 - LEVEL / 2
_SAFE = 0.8  # a setting's chance to meet the constraints, over that of the safest
_NUDGE = 0.01  # of a range
_PART = 0.1  # of a front


def recommend(search: Search, optima: Optima, decisions: Sequence[Decision]) -> pd.DataFrame:
    """The best by the predictions, then those that add most to it if the predictions are off."""
    trials, evidence, space = search.trials, search.evidence, search.trials.space
    ends = [f"{name}{end}" for name in trials.goals for end in ("", "_low", "_high")]
    own = (trials.study.renamed.get(name, name) for name in space.names)
    names = [new if new not in ends else old for new, old in zip(own, space.names, strict=True)]
    if not search.is_possible:
        return pd.DataFrame(columns=[*names, *ends])
    candidates = _candidates(search, optima, decisions)
    used = space.in_use(candidates)
    drawn = {name: model.draw(used, _DRAWS, search.rng) for name, model in evidence.results.items()}
    losses = np.array([loss(goal, drawn[name]) for name, goal in trials.objectives.items()])
    (score,) = search.score(predicted := search.judged(candidates)[0])
    each = search.score(losses, random_weights(losses, search.rng))
    first = int(score.argmin())
    if evidence.region:  # a table's answer is acted on, so a gain must outweigh its standard error
        error = losses.std(axis=1, keepdims=True) * ~search.are_values
        first = int(search.score(predicted + error)[0].argmin())
        each[:, score < score[first]] = np.inf
    chosen = [first]
    while len(chosen) < _ROWS:  # by expected improvement
        gain = np.maximum(each[:, chosen].min(axis=1, keepdims=True) - each, 0).mean(axis=0)
        if not gain.any():
            break
        chosen.append(int(gain.argmax()))
    chosen.sort(key=score.__getitem__)
    picked = winners(losses, np.zeros(each.shape), search.rng)
    columns = [
        pd.Series(
            [axis.value(place) for place in places], dtype=None if axis.labels is None else object
        )
        for axis, places in zip(space.axes, used[chosen].T, strict=True)
    ]
    for name, model in evidence.results.items():
        mean, outcomes = model.predict(used), model.outcomes(used[chosen], _DRAWS, search.rng)
        # The interval holds both the ordinary one and that which allows for the picking.
        lucky = _without_luck(mean, drawn[name], picked)[:, chosen]
        every = np.vstack([mean[chosen], np.quantile(outcomes, _TAILS, axis=0), lucky])
        columns += map(pd.Series, (mean[chosen], every.min(axis=0), every.max(axis=0)))
    return pd.concat(columns, axis=1, keys=[*names, *ends])


def _candidates(search: Search, optima: Optima, decisions: Sequence[Decision]) -> Floats:
    """Points in the advised space that meet the limits, or else come nearest to that."""
    space, rng = search.trials.space, search.rng
    points = np.vstack([optima.predicted, rng.permutation(optima.plausible)[:_OPTIMA]])
    points = np.vstack([points, search.starts])
    if len(optima.plausible):
        # Rounded, so that a search that has all but reached a bound lies on it.
        points = np.vstack([points, search.around(points)]).round(6)
    inside = [d.axis.within(x, d.range) for d, x in zip(decisions, points.T, strict=True)]
    points = space.nearest(np.column_stack(inside))
    used = space.in_use(points)
    # In their own order, so that the best trial stays first where the models are flat.
    points = points[np.sort(np.unique(np.nan_to_num(used, nan=-1), axis=0, return_index=True)[1])]
    (excess,) = search.judged(points)[1]
    points = points[excess == excess.min()]
    holds = np.ones((_OPTIMA, len(points)), bool)
    for limit in search.evidence.limits:
        if limit.is_strict:
            holds &= limit.excess(limit.model.draw(space.in_use(points), _OPTIMA, rng)) == 0
    chance = holds.mean(axis=0)
    return points[chance >= _SAFE * chance.max()]


def _without_luck(predicted: Floats, drawn: Floats, picked: Ints) -> Floats:
    """The ends of a studentised bootstrap interval for the best of many predictions.

    That one is partly luck, just as each draw's value is where it is `picked`.
    """
    error = drawn.std(axis=0)
    luck = (drawn[np.arange(len(drawn)), picked] - predicted[picked]) / error[picked].clip(1e-300)
    return predicted - np.quantile(luck, _TAILS)[:, None] * error


def binding(search: Search, optima: Optima) -> list[Limit]:
    """The limits that a small step would break: from the best, or from part of a front."""
    space = search.trials.space
    points = optima.predicted
    if len(search.trials.objectives) > 1 and not search.evidence.region:
        points = search.rng.permutation(optima.plausible)[:_OPTIMA]
    if not len(points):
        return []
    near = [points]
    for j in np.flatnonzero(search.free & ~space.is_choice):
        own = space.axes[j].range
        step = max(_NUDGE, (own.step or 0) / (own.high - own.low or 1) * (not own.log))
        near += [points + way * step * (np.arange(len(space.axes)) == j) for way in (-1, 1)]
    used = space.in_use(space.nearest(np.vstack(near)))

    def share(limit: Limit) -> float:
        return limit.excess(limit.model.predict(used)).reshape(len(near), -1).any(axis=0).mean()

    return [limit for limit in search.evidence.limits if share(limit) > _PART]
