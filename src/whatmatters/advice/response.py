"""How one result depends on the parameters: which of them drive it, and which surely do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whatmatters.advice.process import ROUGH, SMOOTH, Process, TwoOutcomes
from whatmatters.advice.scales import Scale, scales_for
from whatmatters.advice.space import Space
from whatmatters.arrays import Bools, Floats
from whatmatters.statistics.kriging import Kriging

MIN_TRIALS = 10

_TUNING_TRIALS = 200
_MAX_STEPS = 60
_EVIDENCE = 3.0  # in log likelihood, that a parameter must add, on top of the log of their number
_BEYOND_DOUBT = 30.0
# By the chance of an effect as large by luck: it is real; it may be; there is not even a hint.
_REAL, _MAYBE, _NO_HINT = 0.001, 0.005, 0.1
# The most that an inert parameter may hide, with a hint and with none, of the explained spread.
_TINY, _SMALL = 0.2, 0.5


@dataclass(frozen=True, eq=False)
class Response:
    """A result's model. A parameter that neither `drives` it nor is `inert` is in doubt."""

    process: Process
    scale: Scale
    drives: Bools
    inert: Bools

    def predict(self, inputs: Floats) -> Floats:
        if not self.drives.any():
            return np.zeros(len(inputs))
        return self.scale.back(self.process.predict(inputs))

    def draw(self, inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
        if not self.drives.any():
            return np.zeros((count, len(inputs)))
        return self.scale.back(self.process.draw(inputs, count, rng))


def fit(
    space: Space, points: Floats, y: Floats, *, is_flag: bool = False, is_detail: bool = False
) -> Response:
    """Find the parameters, the scale and the kind of process. The trials are in random order.

    A flag has two values. A detail is what is left beside a larger effect that is already known.
    """
    inputs, some = space.inputs(points), slice(_TUNING_TRIALS)
    scales = [Scale.linear(y)] if is_flag else scales_for(y)
    varies = np.array([len(np.unique(x[~np.isnan(x)])) > 1 for x in points.T])
    empty = (TwoOutcomes if is_flag else Process)(
        inputs[some], space.source, scales[0](y[some]), np.full(len(varies), np.inf)
    )
    if len(y) < MIN_TRIALS or not np.ptp(y[some]):
        idle = varies & (len(y) >= MIN_TRIALS and not np.ptp(y))
        return Response(empty, scales[0], empty.used, idle)

    def reshaped(process: Process, kinds: Sequence[Kriging]) -> tuple[Process, Scale]:
        options = [
            (replace(process.as_kind(kind), y=scale(y[some])).tuned(), scale)
            for scale in scales
            for kind in kinds
        ]
        return min(options, key=lambda o: o[0].neg_log_likelihood - o[1].log_slope(y[some]).sum())

    starts = [empty.with_length(varies, np.log(length)).tuned() for length in (0.4, 1.5)]
    process, scale = reshaped(min(starts, key=lambda start: start.neg_log_likelihood), [ROUGH])
    # With few trials, a few parameters can fit anything.
    evidence = (_EVIDENCE + np.log(varies.sum() or 1)) * (1 + 2 / len(y))
    process, scale = reshaped(_pruned(process, evidence), [ROUGH] if is_flag else [ROUGH, SMOOTH])

    terms = [_terms(space, j, places) for j, places in enumerate(points.T)]
    while True:  # a weak and simple effect is easier to see as an extra term, and in all the trials
        whole = replace(process, inputs=inputs, y=scale(y))
        chance, largest = np.ones(len(terms)), np.full(len(terms), np.inf)
        for j in np.flatnonzero(varies & ~process.used):
            chance[j], largest[j] = whole.test(terms[j])
        if chance.min() > _REAL / len(terms):
            break
        process, scale = reshaped(process.with_length(int(chance.argmin()), 0), [process.kind])
    spread = max(_spread(whole, space), is_detail)
    inert = (chance > _MAYBE) & (largest < np.where(chance > _NO_HINT, _SMALL, _TINY) * spread)
    if whole.errors.std() > _TINY / 2 * spread:  # a rugged effect has no slope and no bend
        for j in np.flatnonzero(inert & ~space.is_choice):
            inert[j] = whole.test(_steps(points[:, j]))[0] > _REAL
    return Response(whole, scale, space.with_parents(whole.used), inert)


def _pruned(process: Process, evidence: float) -> Process:
    """Without the axes that add less than `evidence` to the likelihood."""
    empty, proven = process.without(process.used), set[int]()
    while doubtful := sorted(set(np.flatnonzero(process.used).tolist()) - proven):
        loss = {
            j: process.without(j).neg_log_likelihood - process.neg_log_likelihood for j in doubtful
        }
        weakest, idle = min(loss, key=loss.__getitem__), [j for j in doubtful if loss[j] < 0]
        if len(idle) > 1:  # many can go at once, unless they stand in for each other
            simpler = process.without(np.array(idle)).tuned()
            if simpler.neg_log_likelihood < process.neg_log_likelihood + evidence:
                process = simpler
                continue
        if loss[weakest] > _BEYOND_DOUBT:
            break
        needed = evidence + process.luck * (empty.neg_log_likelihood - process.neg_log_likelihood)
        if (
            simpler := process.without(weakest).tuned()
        ).neg_log_likelihood < process.neg_log_likelihood + needed:
            process, proven = simpler, set()
        else:
            proven.add(weakest)
    return (
        process
        if process.neg_log_likelihood + evidence * process.used.sum() < empty.neg_log_likelihood
        else empty
    )


def _spread(process: Process, space: Space) -> float:
    """The standard deviation that the model explains: among the trials, or over the whole space."""
    if not process.used.any():
        return 0
    anywhere = space.inputs(space.in_use(space.draw(256, np.random.default_rng(0))))
    explained = max(0, 1 - (process.errors**2).mean() / process.y.var())
    return np.sqrt(explained * np.maximum(process.y.var(), process.predict(anywhere).var()))


def _terms(space: Space, j: int, places: Floats) -> Floats:
    """A slope and a bend, or contrasts of the choices, each of variance 1 over the whole range."""
    used = ~np.isnan(places)
    values, codes = np.unique(places[used], return_inverse=True)
    if space.is_choice[j] or len(values) < 3:
        table = np.linalg.svd(np.ones((1, len(values))))[2][1:].T * np.sqrt(len(values))
    else:
        table = np.polynomial.legendre.legvander(2 * values - 1, 2)[:, 1:] * np.sqrt([3, 5])
    terms = np.zeros((len(places), table.shape[1]))
    terms[used] = table[codes]
    return terms


def _steps(places: Floats) -> Floats:
    """Indicators of narrow stretches of a range, but for the first."""
    used = ~np.isnan(places)
    values = np.unique(places[used])
    count = int(np.clip(used.sum() // 5, 2, min(len(values), _MAX_STEPS)))
    stretch = np.searchsorted(values, places) * count // len(values)
    return 1.0 * (stretch[:, None] == np.arange(1, count))
