"""Correcting probabilities that are off in level or slope, before a loss is taken of them.

Class weights, resampling and overfitting leave a model's order of the rows intact, but in a loss
on its own probabilities a shuffle can then help. The correction is Platt's: an intercept for each
class and one slope, on the logarithms. So few numbers can be fitted on the rows that judge.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.models import links
from whatmatters.statistics.held_out import BRIER_SKILL, HeldOutPredictions, Parts, gather
from whatmatters.statistics.losses import Loss, RowLoss, mean
from whatmatters.statistics.metrics import Metric
from whatmatters.text import option

_LEVEL = 0.001  # of the test that the probabilities are off at all
_OFF_LEVEL = 0.02  # of Brier skill, lost to the mean alone
_OFF_SLOPE, _OFF_SHARE = 0.03, 0.25  # of Brier skill lost in all; of the skill when corrected
_MAX_CLASSES = 200
_MAX_ERROR = 0.5  # beyond it, the importance itself is lost in its own error
_PRIOR = 0.1  # keeps the numbers finite where the classes are separated or one is absent
_GAMMA = ("gamma_deviance", "neg_mean_gamma_deviance")
LOGARITHMIC = {*_GAMMA, "poisson_deviance", "neg_mean_poisson_deviance", "tweedie_deviance"}
LOGARITHMIC |= {f"{prefix}squared_log_error" for prefix in ("", "neg_mean_", "neg_root_mean_")}


@dataclass(frozen=True, eq=False)
class Correction:
    """For one target's probabilities."""

    intercepts: Floats  # (classes,)
    slope: float
    floor: float
    error: float  # the standard error that it gives an importance, as a part of its size
    predicted: Floats  # (classes,) the mean probabilities before it
    observed: Floats

    @property
    def is_of_level(self) -> bool:
        spread = self.observed @ (1 - self.observed)
        return bool(np.sum((self.predicted - self.observed) ** 2) > _OFF_LEVEL * spread)

    def __call__(self, chance: Floats) -> Floats:
        if len(chance) > 1:
            logs = self.slope * np.log(np.maximum(chance, self.floor))
            return links.softmax((logs.T + self.intercepts).T)
        chance = np.clip(chance, self.floor, 1 - self.floor)
        logit = np.log(chance / (1 - chance))
        return links.sigmoid(self.slope * logit + (self.intercepts[1] - self.intercepts[0]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Recalibrated(RowLoss):
    """A loss of the corrected probabilities."""

    plain: RowLoss
    corrections: tuple[Correction | None, ...]  # for each target

    def constant(self, y: Floats, weight: Floats) -> float:
        return self.plain.constant(y, weight)

    def widened(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Intervals with the correction's own error, which scales an importance but keeps its sign.

        It comes from the same rows as the rest of the error, so the two add up in full.
        """
        factor = np.exp(2 * max(one.error for one in self.corrections if one))
        return np.minimum(low * factor, low / factor), np.maximum(high * factor, high / factor)


def recalibrated(loss: Loss, judged_rows: HeldOutPredictions) -> Loss:
    """`loss`, which is the Brier score, of corrected probabilities if they are clearly off."""
    assert isinstance(loss, RowLoss)
    if not any(found := corrections(judged_rows)):
        return loss
    correct = links.side_by_side(found, [len(target.outputs) for target in loss.targets])
    kept = {field.name: getattr(loss, field.name) for field in fields(loss)}
    kept |= {"each": partial(_each, correct, loss), "unit": f"{loss.unit}, recalibrated"}
    kept |= {"skill_name": f"recalibrated {BRIER_SKILL.name}"}
    return Recalibrated(**kept, plain=loss, corrections=found)


def _each(correct: links.Link, loss: RowLoss, y: Floats, prediction: Floats) -> Floats:
    return loss.each(y, links.apply(correct, prediction))


def corrections(judged_rows: HeldOutPredictions) -> tuple[Correction | None, ...]:
    """For each target, None unless its probabilities are off beyond chance and by much."""
    widths = [len(target.outputs) for target in judged_rows.parts[0][0].predictor.targets]
    y, weight, chance = judged_rows.some()[:3]
    weight = weight * weight.sum() / (weight @ weight or 1)  # its sum is the effective count
    by_target = zip(y, np.split(chance, np.cumsum(widths)[:-1]), strict=True)
    return tuple(_correction(*pair, weight) for pair in by_target)


def has_right_level(engine: Engine, train: Sample, seed: int) -> bool:
    """Whether nothing shows that a model misses the classes' rates on its own training rows."""
    rows = HeldOutPredictions([(engine, train.draw(5000, seed))], seed)
    return not (train.has_truth and any(one.is_of_level for one in corrections(rows) if one))


def _correction(y: Floats, chance: Floats, weight: Floats) -> Correction | None:
    if len(chance) > _MAX_CLASSES or not np.ptp(y) or not np.isfinite(chance).all():
        return None
    every = _every_class(chance)
    truth = 1.0 * (y == np.arange(len(every))[:, None])
    # A forest's 0 means less than its smallest vote, and a rounded 0 less than any number.
    floor = float(np.clip(every[every > 0].min(initial=1) / 2, 1e-12, 0.01))
    logs = np.log(np.maximum(every, floor))
    if (fitted := _platt(logs, truth, weight)) is None:
        return None
    (numbers, curvature, mended), observed = fitted, mean(truth, weight)
    # Importances scale with the covariance of the truth and the corrected probabilities.
    apart = truth - observed[:, None]
    influences = mended * (apart - (shared := (mended * apart).sum(axis=0)))
    slopes = np.append(influences @ weight, (influences * logs).sum(axis=0) @ weight)
    error = np.sqrt(slopes @ np.linalg.solve(curvature, slopes)) / (abs(shared @ weight) or np.inf)
    means = mean(every, weight), observed
    found = Correction(numbers[:-1], numbers[-1], floor, min(float(error), _MAX_ERROR), *means)
    before, after = (
        mean((answer - truth) ** 2, weight).sum() / (observed @ (1 - observed) or np.inf)
        for answer in (every, mended)
    )
    is_much = found.is_of_level or before - after > max(_OFF_SLOPE, _OFF_SHARE * (1 - after))
    # A slope below 0 would turn a model that is the wrong way round into a good one.
    return found if is_much and found.slope > 0 else None


def _every_class(chance: Floats) -> Floats:
    return np.concatenate([1 - chance, chance]) if len(chance) == 1 else chance


def _platt(logs: Floats, truth: Floats, weight: Floats) -> tuple[Floats, Floats, Floats] | None:
    """The intercepts and the slope, their information, and the corrected probabilities.

    None if the intercepts could be 0 and the slope 1.
    """
    start = np.append(np.zeros(len(logs)), 1)

    def at(numbers: Floats) -> tuple[float, Floats]:
        scores = numbers[:-1, None] + numbers[-1] * logs
        scores -= scores.max(axis=0)
        total = (odds := np.exp(scores)).sum(axis=0)
        cost = (np.log(total) - (truth * scores).sum(axis=0)) @ weight
        return cost + _PRIOR * np.sum((numbers - start) ** 2) / 2, odds / total

    numbers, (cost, chance) = start, at(start)
    first_cost, needed = cost, chdtri(len(logs), _LEVEL) / 2
    for _ in range(50):
        centred, mass = logs - (chance * logs).sum(axis=0), chance * weight
        slopes = np.append((chance - truth) @ weight, -(truth * centred).sum(axis=0) @ weight)
        slopes += _PRIOR * (numbers - start)
        curvature = _PRIOR * np.eye(len(start))
        curvature[:-1, :-1] += np.diag(mass.sum(axis=1)) - mass @ chance.T
        curvature[-1, :-1] = curvature[:-1, -1] = (mass * centred).sum(axis=1)
        curvature[-1, -1] += (mass * centred**2).sum()
        step = np.linalg.solve(curvature, slopes)
        if step @ slopes < (needed if numbers is start else 1e-6):  # twice the gain in sight
            break
        while (trial := at(numbers - step))[0] > cost and np.abs(step).max() > 1e-9:
            step /= 2
        numbers, (cost, chance) = numbers - step, trial
    return (numbers, curvature, chance) if first_cost - cost > needed else None


def floored(loss: Loss, parts: Parts, seed: int) -> Loss:
    """The same loss, of predictions that are raised to the lowest level that the rows bear out.

    It is for losses that take a logarithm, since our own models can go below 0.
    """
    (y,), _, _, (prediction,) = gather(parts, "response", seed)
    _check_truth(loss, y)
    floor = _lowest_level(y, prediction)
    if isinstance(loss, RowLoss):
        return replace(loss, each=partial(_from_floor, loss.each, floor))
    assert isinstance(loss, Metric)
    return replace(loss, measure=partial(_from_floor, loss.measure, floor))


def _check_truth(loss: Loss, y: Floats) -> None:
    if (y < 0).any():
        count, what, other = (y < 0).sum(), "below 0", "absolute_error"
    elif loss.name in _GAMMA and not y.all():
        count, what, other = (y == 0).sum(), "0", "tweedie_deviance"
    else:
        return
    raise ValueError(
        f"{loss.targets[0].name!r} is {what} in {count:,} of the rows, where the loss "
        f"{loss.name!r} is not defined. Try {option('loss', other)}."
    )


def _lowest_level(y: Floats, prediction: Floats) -> float:
    """The mean of y over the lowest predictions, as far up as those fall short of that mean.

    A fixed small floor would let the few rows that reach it decide every importance.
    """
    order = np.argsort(prediction, kind="stable")
    # One more row, of half the least value, keeps the mean of zeros above 0.
    means = (y[order].cumsum() + y[y > 0].min() / 2) / np.arange(2, len(y) + 2)
    return float(means[(prediction[order] < means).nonzero()[0].max(initial=0)])


def _from_floor(
    loss: Callable[..., Floats], floor: float, y: Floats, prediction: Floats, *rest: Any
) -> Floats:
    return loss(y, np.maximum(prediction, floor), *rest)
