"""How one result depends on the parameters: which of them drive it, and which surely do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from whatmatters.arrays import Bools, Floats
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.kriging import (
    FIRST_LENGTHS,
    TUNING_ROWS,
    Kernel,
    Process,
    first_settings,
    gaussian,
    matern,
)
from whatmatters.statistics.scales import Logarithm, Standardised
from whatmatters.surrogate.space import Space

MIN_TRIALS, MAX_TRIALS = 10, 1000  # in one model

_LEAST_NOISE = 1e-11  # a simulation has none
_MAX_STEPS = 60
_BEYOND_DOUBT = 30.0
_CLEAR = 2  # standard errors
# P-values: below these an effect is real, or may be; above the last there is no hint of one.
_REAL, _MAYBE, _NO_HINT = 0.001, 0.005, 0.1
# The largest effect that an inert parameter may hide, as a share of the explained standard
# deviation: where there is a hint of an effect, and where there is none.
_TINY, _SMALL = 0.2, 0.5
_SURE = 0.02  # the least probability that a flag's model gives to either outcome
_LUCK = 0.15  # the share of a flag's fit that an idle parameter may add, by parting a few trials


class Model(Protocol):
    """A result's model. A parameter that neither `drives` it nor is `inert` is in doubt."""

    @property
    def drives(self) -> Bools: ...

    @property
    def inert(self) -> Bools: ...

    def predict(self, points: Floats) -> Floats: ...

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        """(count, points): functions that could have given the trials, without their noise."""

    def outcomes(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        """The same for what is promised: a study's next trial, or a table's mean."""


@dataclass(frozen=True, eq=False)
class Response:
    """A Gaussian process as a `Model`. Without a driver, it has only the trials' mean to give."""

    space: Space
    process: Process
    drives: Bools
    inert: Bools
    observed: Floats
    scale: Logarithm | None = None  # the process models the result on this scale, standardised
    centre: float = 0
    spread: float = 1
    logged: bool = False  # whether it takes the logarithms of the parameters
    sign: int = 1  # -1 if it models the negative, so that less is better

    def predict(self, points: Floats) -> Floats:
        if not self.drives.any():
            return np.full(len(points), self.sign * self.observed.mean())
        return self._in_units(self.process.predict(self.space.inputs(points, self.logged)))

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        if not self.drives.any():
            error = self.observed.std() / np.sqrt(len(self.observed))
            return self.predict(points) + error * rng.standard_normal((count, 1))
        return self._in_units(self.process.draw(self.space.inputs(points, self.logged), count, rng))

    def outcomes(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        if not self.drives.any():
            return self.sign * rng.choice(self.observed, (count, len(points)))
        inputs = self.space.inputs(points, self.logged)
        return self._in_units(self.process.draw(inputs, count, rng, noisy=True))

    def _in_units(self, standardised: Floats) -> Floats:
        values = self.centre + self.spread * standardised.clip(-99, 99)
        return self.sign * (self.scale.inverse(values) if self.scale else values)


class _FlagProcess(Process):
    """For a `y` of two values, where a normal likelihood would make too much of a few rare ones."""

    @cached_property
    def neg_log_likelihood(self) -> float:
        """By the probability that the other trials give to each one's outcome."""
        least = min(_SURE, np.mean(self.y == self.y.max()) / 2, np.mean(self.y == self.y.min()) / 2)
        return -np.log(np.clip(1 - np.abs(self.errors) / np.ptp(self.y), least, 1 - least)).sum()

    def test(self, terms: Floats) -> tuple[float, float]:
        return 1.0, np.inf


def fit(
    space: Space, points: Floats, y: Floats, *, is_flag: bool = False, is_detail: bool = False
) -> Response:
    """Choose the parameters, the scale and the kernel by likelihood, from trials in random order.

    A flag has two values. A detail is what is left beside a larger effect that is already known.
    """
    inputs, some = space.inputs(points), slice(TUNING_ROWS)
    varies = np.array([len(np.unique(x[~np.isnan(x)])) > 1 for x in points.T])
    # The mean is estimated, since that of an optimiser's trials is far better than the space's.
    empty = (_FlagProcess if is_flag else Process)(
        inputs[some],
        space.process_inputs.source,
        y[some],
        first_settings(np.inf, len(varies)),
        least_noise=_LEAST_NOISE,
        own_mean=True,
    )
    if len(y) < MIN_TRIALS or not np.ptp(y[some]):
        inert = varies & (len(y) >= MIN_TRIALS and not np.ptp(y))
        return Response(space, empty, empty.used, inert, y)
    scaled = {scale: Standardised.of(scale(y) if scale else y) for scale in _scales(y)}

    def likeliest(
        process: Process, kernels: Sequence[Kernel]
    ) -> tuple[float, Process, Logarithm | None]:
        options = []
        for scale, (values, _, spread) in scaled.items():
            jacobian = np.sum((scale.log_slope(y) if scale else 0 * y)[some] - np.log(spread))
            for kernel in kernels:
                tuned = replace(_with_kernel(process, kernel), y=values[some]).tuned()
                options.append((tuned.neg_log_likelihood - jacobian, tuned, scale))
        return min(options, key=lambda option: option[0])

    empty = replace(empty, y=next(iter(scaled.values())).values[some])
    starts = [empty.with_length(varies, np.log(length)).tuned() for length in FIRST_LENGTHS]
    fitted = likeliest(start := min(starts, key=lambda one: one.neg_log_likelihood), [matern])
    logged = False
    if space.can_log.any() and not is_flag:  # sizes often act by powers and products
        other = space.inputs(points, logged=True)
        rival = likeliest(replace(start, inputs=other[some]), [matern])
        if logged := rival[0] < fitted[0]:
            fitted, inputs = rival, other
    _, process, scale = fitted
    process = _pruned(process, evidence_needed(varies.sum(), len(y)), _LUCK * is_flag)
    _, process, scale = likeliest(process, [matern] if is_flag else [matern, gaussian])

    for choice in np.flatnonzero(process.used & space.is_choice & (not is_flag)).tolist():
        # To part trials that no smooth function fits adds likelihood, but predicts nothing.
        simpler = process.without(choice).tuned()
        gains = np.abs(simpler.errors) - np.abs(process.errors)
        if gains.mean() * np.sqrt(len(gains)) < _CLEAR * gains.std():
            process = simpler

    terms = [_terms(space, j, places) for j, places in enumerate(points.T)]
    while True:  # a weak and simple effect is easier to see as an extra term, and in all the trials
        whole = replace(process, inputs=inputs, y=scaled[scale].values)
        p_value, largest = np.ones(len(terms)), np.full(len(terms), np.inf)
        for j in np.flatnonzero(varies & ~process.used):
            p_value[j], largest[j] = whole.test(terms[j])
        if p_value.min() > _REAL / len(terms):
            break
        _, process, scale = likeliest(
            process.with_length(int(p_value.argmin()), 0), [process.kernel]
        )
    spread = max(_spread(whole, space, logged), is_detail)
    inert = (p_value > _MAYBE) & (largest < np.where(p_value > _NO_HINT, _SMALL, _TINY) * spread)
    if whole.errors.std() > _TINY / 2 * spread:  # a rugged effect has no slope and no bend
        for j in np.flatnonzero(inert & ~space.is_choice):
            inert[j] = whole.test(_steps(points[:, j]))[0] > _REAL
    drives = space.with_parents(whole.used)
    return Response(space, whole, drives, inert, y, scale, *scaled[scale][1:], logged)


def evidence_needed(n_parameters: int, n_trials: int) -> float:
    """The log likelihood that a driver adds, at least. With few trials, anything can be fitted."""
    return float(np.log((n_parameters or 1) / LEVEL) * (1 + 2 / n_trials))


def _scales(y: Floats) -> list[Logarithm | None]:
    """Logarithms of the distance from just past either end, and none. The safest comes first.

    On a log scale, terrible trials do not hide the shape of the good ones.
    """
    if len(values := np.unique(y)) < 3:
        return [None]
    low, near, middle, high = np.quantile(values, [0, 0.1, 0.5, 1])
    origins = low - (middle - low) / 2, low - (near - low) / 2, low - (high - low) / 10
    logs = [Logarithm(origin) for origin in origins if origin < low]
    if (origin := high + (high - middle) / 2) > high:  # for a narrow well in a plain
        logs.append(Logarithm(origin, -1))
    return [*logs, None]


def _with_kernel(process: Process, kernel: Kernel) -> Process:
    """With settings from which that kernel can be tuned."""
    if kernel is process.kernel:
        return process
    lengths = np.where(process.used, np.minimum(process.settings[:-1], 0.5), np.inf)
    settings = np.append(lengths, max(process.settings[-1], -9))
    return replace(process, kernel=kernel, settings=settings)


def _pruned(process: Process, evidence: float, luck: float) -> Process:
    """Backward elimination of the axes that add less than `evidence` to the log likelihood."""

    def loss(simpler: Process) -> float:
        return simpler.neg_log_likelihood - process.neg_log_likelihood

    empty, proven = process.without(process.used), set[int]()
    while doubtful := sorted(set(np.flatnonzero(process.used).tolist()) - proven):
        losses = {j: loss(process.without(j)) for j in doubtful}
        weakest, idle = min(losses, key=losses.__getitem__), [j for j in doubtful if losses[j] < 0]
        # Many can go at once, unless they stand in for each other.
        if len(idle) > 1 and loss(simpler := process.without(np.array(idle)).tuned()) < evidence:
            process = simpler
        elif losses[weakest] > _BEYOND_DOUBT:
            break
        elif loss(simpler := process.without(weakest).tuned()) < evidence + luck * loss(empty):
            process, proven = simpler, set()
        else:
            proven.add(weakest)
    return process if loss(empty) > evidence * process.used.sum() else empty


def _spread(process: Process, space: Space, logged: bool) -> float:
    """The standard deviation that the model explains: among the trials, or over the whole space."""
    if not process.used.any():
        return 0
    anywhere = space.inputs(space.in_use(space.draw(256, np.random.default_rng(0))), logged)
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
